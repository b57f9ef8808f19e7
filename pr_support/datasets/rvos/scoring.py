"""J and F of a split, as MeViS averages them: over an expression's frames, then over expressions."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pr_support.datasets.json_files import field, read_json
from pr_support.datasets.masks import Expression, MaskVideo
from pr_support.errors import InputError
from pr_support.metrics import j_and_f

Segment = Callable[[MaskVideo], Iterable[np.ndarray]]  # bool [expressions, h, w] for each labelled frame
TEXTS_FILE = "texts.json"  # in a folder of predictions


class ExpressionScore(NamedTuple):
    video: str
    expression: Expression
    j: np.ndarray  # for each labelled frame, from 0 to 1
    f: np.ndarray


def write_texts(folder: Path, videos: Sequence[MaskVideo]) -> None:
    """Record what was asked, because own data's ids are positions, which move with their rows."""
    texts = {video.name: {expression.id: expression.text for expression in video.expressions} for video in videos}
    (folder / TEXTS_FILE).write_text(json.dumps(texts, indent=1), encoding="utf-8")


def with_predicted_ids(folder: Path, videos: Sequence[MaskVideo]) -> Sequence[MaskVideo]:
    """Give each text the id under which it was predicted. Other programs leave no record, so their ids are trusted."""
    if not (record := folder / TEXTS_FILE).is_file():
        return videos
    texts = read_json(record)

    def as_predicted(video: str, expression: Expression) -> Expression:
        if not (ids := [key for key, text in field(texts, video, dict, record).items() if text == expression.text]):
            raise InputError(f"{folder} has no prediction for {expression.text!r} in the video '{video}'")
        return expression if expression.id in ids else expression._replace(id=ids[0])

    return [replace(v, expressions=tuple(as_predicted(v.name, e) for e in v.expressions)) for v in videos]


def score_video(video: MaskVideo, predictions: Iterable[np.ndarray]) -> list[ExpressionScore]:
    """`predictions` are for the labelled frames, and only one of them is held at a time."""
    if not video.labelled:
        raise InputError(f"video {video.name} has no masks to score against")
    objects, scores = video.objects, []
    checked = every_frame(predictions, len(video.labelled), len(video.expressions))
    for predicted, frame in zip(checked, video.labelled):
        masks = video.masks(objects, [frame])[:, 0]
        if predicted.shape[1:] != masks.shape[1:]:
            raise InputError(f"video {video.name}: predictions are {predicted.shape[1:]}, the truth {masks.shape[1:]}")
        truths = {
            meant: union(masks, [objects.index(name) for name in meant])
            for meant in {expression.objects for expression in video.expressions}
        }
        scores.append([j_and_f(mask, truths[e.objects]) for mask, e in zip(predicted, video.expressions)])
    j, f = np.transpose(scores)
    return [ExpressionScore(video.name, *row) for row in zip(video.expressions, j, f)]


def union(masks: np.ndarray, rows: list[int]) -> np.ndarray:
    return masks[rows[0]] if len(rows) == 1 else np.logical_or.reduce(masks[rows])


def every_frame(predictions: Iterable[np.ndarray], frames: int, texts: int) -> Iterator[np.ndarray]:
    """Pass predictions on, making sure that no frame and no text is left out."""
    for _, masks in zip(range(frames), predictions, strict=True):
        masks = np.asarray(masks, bool)
        if masks.ndim != 3 or len(masks) != texts:
            raise ValueError(f"expected masks of shape [{texts}, h, w], got {list(masks.shape)}")
        yield masks


def summary(results: Sequence[ExpressionScore]) -> dict[str, float]:
    """J, F and J&F of all texts, in percent, and then of those with and without a target, if there are both.

    Finding nothing scores 100 on a text without a target, so a few such texts can hide a poor model.
    """
    if not results:
        raise InputError("there is no expression to score")
    present = [result for result in results if result.expression.objects]
    absent = [result for result in results if not result.expression.objects]
    if present and absent:
        return means(results) | means(present, " (target)") | means(absent, " (no target)")
    return means(results)


def means(results: Sequence[ExpressionScore], group: str = "") -> dict[str, float]:
    j, f = 100 * np.mean([(result.j.mean(), result.f.mean()) for result in results], axis=0)
    return {f"J{group}": float(j), f"F{group}": float(f), f"J&F{group}": float(j + f) / 2}
