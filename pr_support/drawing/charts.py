"""Charts of a run and of predictions. Users' texts are drawn as they are, never as mathematics."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pr_support.outputs import whole

VOTE_SHARPNESS = 20  # a span's vote is its score to this power, so only the good ones count

Strip = tuple[str, list[tuple[str, np.ndarray, np.ndarray]]]  # a title, and each image's caption, pixels and outline


class Timeline(NamedTuple):
    """A model's answer to one text."""

    text: str
    duration: float
    spans: np.ndarray  # [s, 2] candidates, in clips
    scores: np.ndarray  # [s], from 0 to 1
    truths: Sequence[tuple[float, float]] = ()  # in seconds
    found: Sequence[tuple[float, float, float]] = ()  # the spans as they are reported: seconds, and a score


def save(figure: Figure, path: str | Path) -> None:
    with whole(path, replace=True) as draft:
        figure.savefig(draft)


def draw_losses(records: Sequence[dict[str, Any]], measures: Sequence[str], path: Path) -> None:
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    windows = np.array_split(np.arange(len(records)), min(len(records), 200))
    for name in records[0]["losses"]:
        values = np.array([record["losses"][name] for record in records])
        left.plot([window[-1] + 1 for window in windows], [values[window].mean() for window in windows], label=name)
    left.set(xlabel="iteration", ylabel="loss", yscale="log")
    left.legend()
    scored = [record for record in records if record.get("validation")]
    measure = next((name for name in measures for record in scored if name in record["validation"]), "")
    right.plot([record["iteration"] for record in scored], [record["validation"][measure] for record in scored], "o-")
    right.set_visible(bool(scored))
    right.set(xlabel="iteration", ylabel=f"validation {measure}", ylim=(0, 100))
    save(figure, path)


def draw_strips(strips: Sequence[Strip], columns: int, note: str, path: Path) -> None:
    figure = Figure(figsize=(2.6 * columns, 2.2 * len(strips)))
    figure.text(0.995, 0, note, fontsize=9, ha="right", va="bottom")
    for (title, images), row in zip(strips, figure.subfigures(len(strips), squeeze=False)[:, 0]):
        row.suptitle(textwrap.shorten(title, 130), fontsize=10, parse_math=False)
        for column, (caption, image, mask) in enumerate(images):
            axes = row.add_axes(((column + 0.02) / columns, 0.08, 0.96 / columns, 0.72))
            axes.imshow(image)
            axes.contour(mask, [0.5], colors="white", linewidths=1)
            axes.set_title(caption, fontsize=8, pad=2, parse_math=False)
            axes.set_axis_off()
    save(figure, path)


def plot_timeline(axes: Axes, timeline: Timeline) -> None:
    """The curve is the best score, times the share of the good spans that cover each clip."""
    _, duration, spans, scores, truths, found = timeline
    clips = round(spans.max())
    votes = scores.astype(float).clip(min=1e-6) ** VOTE_SHARPNESS
    opened, closed = (np.bincount(side, votes / votes.sum(), clips + 1) for side in spans.round().astype(int).T)
    curve = scores.max() * (opened - closed).cumsum()[:-1]
    axes.stairs(curve, np.linspace(0, duration, clips + 1), fill=True, alpha=0.35, label="around the best span")
    best_start, best_end = spans[scores.argmax()] * duration / clips
    for index, (start, end, score) in enumerate(found or [(best_start, best_end, scores.max())]):
        axes.plot([start, end], [score] * 2, "|-", color="C3", label=None if index else "span, at its score")
    for index, span in enumerate(truths):
        axes.plot(span, [1.25, 1.25], "|-", color="C2", linewidth=3, label=None if index else "true span")
    axes.set(xlim=(0, duration), ylim=(0, 1.35), yticks=[0, 1])


def draw_timelines(timelines: Sequence[Timeline], path: Path) -> None:
    figure = Figure(figsize=(10, 0.4 + 1.4 * len(timelines)), layout="constrained")
    for timeline, axes in zip(timelines, figure.subplots(len(timelines), squeeze=False)[:, 0]):
        plot_timeline(axes, timeline)
        axes.set_title(textwrap.shorten(timeline.text, 120), fontsize=10, loc="left", parse_math=False)
    figure.supxlabel("seconds", fontsize=10)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    save(figure, path)
