"""The experiment on a data set of frames and masks, such as MeViS. Each run is one of train_rvos.py."""

from pathlib import Path

from planner import Planner
from planner_refiner import load
from pr_support.datasets.rvos.scoring import summary
from pr_support.datasets.splits import texts_of
from pr_support.errors import InputError
from pr_support.training.flags import read_flags
from tools.ablate.rows import Result, Row
from train_rvos import PRESETS, read_data, run_training, score


def run_on_pixels(row: Row, out: Path, **flags: object) -> Result:
    given = [f"--{name}={value}" for name, value in (flags | row._asdict()).items() if value is not None]
    settings = read_flags(PRESETS, "rvos", ["--resume", f"--out={out}", *given])
    if not (videos := read_data(settings).test):
        raise InputError(f"{settings.data} has too few videos to hold any out")
    run_training(settings)
    model = load(out / "model")
    scores = [summary([own])["J&F"] for video in videos for own in score(model, video)]
    steps = [len(plan) for plan in Planner().plan_many(texts_of(videos))]
    return Result(None, scores, steps, [video.name for video in videos for _ in video.texts])
