"""The tables of docs/ready.md: J&F of ready models on splits in MeViS's layout, and `refer` on real box tracks.

python -m tools.score_ready --splits unseen/alone unseen/pairs --tracks val.jsonl --models ready-rvos runs/no-refiner
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import tyro
from tqdm import tqdm

from planner_refiner import load
from pr_support import commands
from pr_support.datasets.box_tracks import read_tracks
from pr_support.datasets.masks import MaskVideo
from pr_support.datasets.rvos import read_split
from pr_support.datasets.rvos.scoring import ExpressionScore, score_video, summary
from pr_support.devices import choose_device
from pr_support.errors import InputError
from pr_support.pretrained.things import Things
from pr_support.tracking.cues import FIT_SCALE, LEAST_FIT, plain_scores
from pr_support.video.lazy_masks import Found
from ready import ReadyRVOS

PLAIN = "SigLIP's choice alone"


@dataclass(frozen=True)
class Options:
    """Score ready models beside SigLIP's choice alone. They share one pass of the first one's frozen networks."""

    splits: tuple[Path, ...] = ()
    tracks: tuple[Path, ...] = ()  # JSON Lines, as pr_support/datasets/box_tracks.py describes them
    models: tuple[str, ...] = ("ready-rvos",)
    device: str | None = None  # cpu, cuda or cuda:N; by default the GPU, if there is one


def plain_choice(things: Things, phrases: torch.Tensor) -> Found:
    """The track with the best fit to the sentence and the detector's word, if that is good enough. Nothing learned."""
    scores = torch.from_numpy(plain_scores(things.tracks, FIT_SCALE * (things.looks @ phrases.T).numpy()))
    if not len(scores):
        return Found(things.tracks.boxes.transpose(0, 1), [], 0.0)
    kept = (torch.arange(len(scores)) == scores.argmax()) & (scores > LEAST_FIT)
    return Found.among(things.tracks.boxes.transpose(0, 1), (scores - LEAST_FIT).sigmoid(), kept)


def score_choices(models: Sequence[ReadyRVOS], video: MaskVideo) -> Iterator[list[ExpressionScore]]:
    """Each model's scores, and then the plain choice's."""
    first, texts = models[0], video.texts
    frames, phrases = first.key_frames(video.video, len(texts)), first.phrases(texts)
    things = first.watch(frames)
    found = [own for model in models for own in model.find(frames, things, texts, phrases)]
    found += [plain_choice(things, own) for own in phrases]
    masks = list(first.masks(frames, found).at(video.labelled))
    for start in range(0, len(found), len(texts)):
        yield score_video(video, (frame[start : start + len(texts)] for frame in masks))


def score_tracks(model: ReadyRVOS, path: Path) -> float:
    """The percentage of texts whose likeliest track is the right one."""
    videos = read_tracks(path)
    model.remember([text for video in videos for text in video.texts])
    right = [model.refer(video.boxes, video.texts, video.fps).argmax(-1) == video.meant for video in videos]
    return 100 * float(np.concatenate(right).mean())


def print_table(options: Options) -> None:
    choose_device(options.device)
    models = [load(name) for name in options.models]
    if not models or not all(isinstance(model, ReadyRVOS) for model in models):
        raise InputError("--models takes ready-rvos, and folders that tools.train_ready wrote")
    print("| | " + " | ".join([*options.models, PLAIN]) + " |\n|" + "---|" * (len(models) + 2))
    for folder, split in [(folder, read_split(folder)) for folder in options.splits]:
        scores = defaultdict[int, list[ExpressionScore]](list)
        for video in tqdm(split.videos, desc=folder.name, leave=False, disable=None):
            for column, own in enumerate(score_choices(models, video)):
                scores[column] += own
        print(f"| {folder.name} |", *(f"{summary(own)['J&F']:.1f} |" for own in scores.values()), flush=True)
    for path in options.tracks:
        print(f"| {path.name} |", *(f"{score_tracks(model, path):.1f} |" for model in models), "|")


if __name__ == "__main__":
    commands.run(lambda: print_table(tyro.cli(Options)))
