"""What a model that was trained on the generated shapes has learned, on videos that it has not seen.

python -m tools.probe_shapes runs/my-run/model
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from planner_refiner import RVOS, load
from pr_support import commands
from pr_support.datasets import shapes
from pr_support.datasets.masks import Expression, MaskVideo
from pr_support.devices import choose_device
from pr_support.metrics import jaccard
from train_rvos import evaluate

# Training uses none of these words and wordings.
NEW_COLOURS = ["purple", "orange", "cyan", "magenta"]
NEW_THINGS = ["star", "hexagon", "heart", "dog", "man", "car", "elephant", "umbrella"]
NEW_WORDINGS = [
    "{}",
    "the {} in the corner",
    "Find the {} which drifts sideways.",
    "the small {} that first jumps and later swells",
    "there is a {} wandering about",
    "Which {} is heading upwards?",
]


def with_others_texts(video: MaskVideo) -> MaskVideo:
    """Each object's truth under the next object's text. Objects are in random order, so a third meet their twin."""
    texts = video.texts
    swapped = (expression._replace(text=text) for expression, text in zip(video.expressions, texts[1:] + texts[:1]))
    return replace(video, expressions=tuple(swapped))


def with_no_target(video: MaskVideo, text: str) -> MaskVideo:
    return replace(video, expressions=(Expression("0", text, ()),))


def absent_trials(videos: Sequence[MaskVideo], rng: random.Random) -> dict[str, list[MaskVideo]]:
    """Three kinds of text that match nothing, for each video."""
    absent = [shapes.describe_absent(rng, video.expressions) for video in videos]
    kinds = {
        "a shape that is not there": absent,
        "the same, in new wordings": [rng.choice(NEW_WORDINGS).format(*shapes.LOOK.findall(text)) for text in absent],
        "a new colour or noun": [shapes.describe_other(rng, text, NEW_COLOURS, NEW_THINGS) for text in absent],
    }
    return {name: list(map(with_no_target, videos, texts)) for name, texts in kinds.items()}


def frames_on_one_object(model: RVOS, frames: int) -> float:
    """In a long video that plays a scene back and forth, the share of masks that are on the first frame's object."""
    (video,) = shapes.generate("long", 1).videos
    last = len(video.video) - 1
    order = np.abs((np.arange(frames) + last) % (2 * last) - last)
    pixels, truths = np.stack(list(video.video.frames()))[order], video.masks(video.objects, video.labelled)[:, order]
    masks = np.stack(list(model.segment(pixels, video.texts, one_target=True)), axis=1)
    overlaps = np.array([[jaccard(mask, truth) for truth in truths] for mask in masks])
    return float(np.mean([own[own[:, 0].argmax()] > 0.5 for own in overlaps]))


def probe(model_folder: Path, /, videos: int = 100, long_frames: int = 1000, device: str | None = None) -> None:
    choose_device(device)
    model, test, rng = load(model_folder, "rvos"), shapes.generate("test", videos).videos, random.Random(0)
    trials = {
        "unseen videos": test,
        "given another object's text": [with_others_texts(video) for video in test],
        "shapes that may cross": shapes.generate("crossing", videos, crossing=True).videos,
        **absent_trials(test, rng),
    }
    model.remember([text for own in trials.values() for video in own for text in video.texts])
    for name, own in trials.items():
        print(f"{name}: J&F {evaluate(model, own)['J&F']:.1f}")
    print(f"{long_frames} frames: {frames_on_one_object(model, long_frames):.1%} of masks stay on their first object")


if __name__ == "__main__":
    commands.run(lambda: tyro.cli(probe))
