"""Time the commands as users call them, from start to files on disk, each on an input and on ten times as much.

python -m tools.benchmark_commands --davis DAVIS --activitynet ActivityNet/train.json --model MODEL
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Literal, get_args

import tyro

from planner_refiner import VTG, load
from pr_support import commands
from pr_support.errors import InputError
from pr_support.video import open_video
from tools import large_inputs
from tools.benchmark_rvos import generated_texts
from tools.stopwatch import report
from train_vtg import PRESETS

Part = Literal["segment", "davis", "activitynet", "mask-file", "others"]
Jobs = Iterator[tuple[str, list[object]]]  # what is timed, and its command


@dataclass(frozen=True)
class Options:
    """Time each command from start to files on disk. All parts together take up to 90 minutes."""

    davis: Path
    """DAVIS 2016, the folder that holds JPEGImages and Annotations."""
    activitynet: Path
    """ActivityNet Captions' train.json."""
    model: Path
    """A trained RVOS model of the small preset. It is made to answer every text, so that no mask is skipped."""
    only: tuple[Part, ...] = get_args(Part)
    """davis and activitynet are split and score; mask-file is training's start; others are the remaining commands."""

    def __post_init__(self) -> None:
        if not (self.davis / "JPEGImages" / "480p").is_dir() or not (self.davis / "Annotations" / "480p").is_dir():
            raise InputError(f"--davis {self.davis} must hold JPEGImages/480p and Annotations/480p")
        if not self.activitynet.is_file():
            raise InputError(f"--activitynet {self.activitynet}: no such file")


def answering(options: Options, folder: Path) -> Path:
    model = load(options.model, "rvos")
    model.config = replace(model.config, one_target=True)
    model.save(folder / "small")
    return folder / "small"


def grounder(folder: Path, width: int) -> Path:
    VTG(replace(PRESETS["small"].model, feature_shape=(width,))).save(folder / "vtg")
    return folder / "vtg"


def bear_videos(options: Options, folder: Path) -> dict[int, Path]:
    scene = open_video(options.davis / "JPEGImages" / "480p" / "bear")
    return {frames: large_inputs.long_video(folder / f"{frames}.mp4", scene, frames) for frames in (30, 300)}


def segment(options: Options, folder: Path) -> Jobs:
    models = answering(options, folder), large_inputs.random_rvos(folder / "paper")
    for model, texts, (frames, video) in product(models, (1, 100), bear_videos(options, folder).items()):
        name = f"segment, {model.name}, {frames} frames, {texts} text(s)"
        yield name, ["predict", "segment", video, *generated_texts(texts), "--model", model, "--out", folder / name]


def davis(options: Options, folder: Path) -> Jobs:
    model = answering(options, folder)
    for videos in (5, 50):
        split = large_inputs.davis_split(folder / str(videos), options.davis, videos)
        yield f"split, {videos} videos", ["predict", "split", split, "--model", model, "--out", split / "out"]
        yield f"score rvos, {videos} videos", ["score", "rvos", split, split / "out"]


def mask_file(options: Options, folder: Path) -> Jobs:
    for videos in (160, 1603):
        split = large_inputs.davis_split(folder / str(videos), options.davis, videos, objects=4, texts=14)
        command = ["train_rvos", "--data", split, "--iterations", 0, "--out", split / "out"]
        yield f"train_rvos.py up to its first step, {videos} videos", command


def activitynet(options: Options, folder: Path) -> Jobs:
    model = grounder(folder, width := 500)
    for every in (10, 1):
        split, features = large_inputs.activitynet_split(folder / str(every), options.activitynet, every, width)
        command = ["predict", "split", split, "--features", features, "--model", model]
        yield f"split, 1 in {every} videos", [*command, "--out", out := split.with_name("out")]
        yield f"score vtg, 1 in {every} videos", ["score", "vtg", split, out / "predictions.jsonl"]


def others(options: Options, folder: Path) -> Jobs:
    (text,), model, vtg = generated_texts(1), answering(options, folder), grounder(folder, width=384)
    for frames, video in bear_videos(options, folder).items():
        yield (
            f"explain, {frames} frames",
            ["predict", "explain", video, text, "--model", model, "--out", f"{video}-out"],
        )
        yield f"extract, {frames} frames", ["predict", "extract", video, "--out", features := video.with_suffix(".h5")]
    for texts in (1, 100):
        yield f"plan, {texts} text(s)", ["predict", "plan", *generated_texts(texts)]
        yield f"ground, {texts} text(s)", ["predict", "ground", features, *generated_texts(texts), "--model", vtg]


def benchmark(options: Options) -> None:
    parts = dict(zip(get_args(Part), (segment, davis, activitynet, mask_file, others)))
    for part in options.only:
        with tempfile.TemporaryDirectory() as folder:
            for name, command in parts[part](options, Path(folder)):
                print(f"{name}: {report(command)}", flush=True)


if __name__ == "__main__":
    commands.run(lambda: benchmark(tyro.cli(Options)))
