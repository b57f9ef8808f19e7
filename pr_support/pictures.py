"""Pictures of a run and of predictions. Users' texts are drawn as they are, never as mathematics."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from pr_support.datasets.masks import MaskVideo
from pr_support.drawing_masks import PREVIEW_SIDE, overlay, shrunk, spread
from pr_support.outputs import whole


def save(figure: Figure, path: Path) -> None:
    with whole(path, replace=True) as draft:
        figure.savefig(draft, dpi=100)


def draw_losses(records: Sequence[dict[str, Any]], measure: str, path: Path) -> None:
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    windows = np.array_split(np.arange(len(records)), min(len(records), 200))
    for name in records[0]["losses"]:
        values = np.array([record["losses"][name] for record in records])
        left.plot([window[-1] + 1 for window in windows], [values[window].mean() for window in windows], label=name)
    left.set(xlabel="iteration", ylabel="loss", yscale="log")
    left.legend()
    scored = [record for record in records if record.get("validation")]
    right.plot([record["iteration"] for record in scored], [record["validation"][measure] for record in scored], "o-")
    right.set_visible(bool(scored))
    right.set(xlabel="iteration", ylabel=f"validation {measure}", ylim=(0, 100))
    save(figure, path)


def draw_masks(
    videos: Sequence[MaskVideo],
    segment: Callable[[MaskVideo], Sequence[np.ndarray]],
    path: Path,
    rows: int = 6,
    columns: int = 4,
) -> None:
    """For some expressions, from as many videos as there are: the prediction, and beside it the truth."""
    some = [videos[index] for index in spread(len(videos), rows)]
    shown = [
        (v, (k + n) % len(v.expressions))
        for n, v in enumerate(some)
        for k in range(min(rows // len(some), len(v.expressions)))
    ]
    columns, segmented = min(columns, max(len(v.labelled) for v in some)), {v.name: segment(v) for v in some}
    figure = Figure(figsize=(max(7, 1.6 * 2 * columns), 1.9 * len(shown)), layout="constrained")
    for (video, index), strip in zip(shown, figure.subfigures(len(shown), squeeze=False)[:, 0]):
        predicted = segmented[video.name]
        expression = video.expressions[index]
        strip.suptitle(textwrap.shorten(expression.text, 140), parse_math=False)
        frames = [video.labelled[k] for k in spread(len(video.labelled), columns)]
        pairs = strip.subplots(1, 2 * columns).reshape(2, columns).T
        for axes in pairs.flat:
            axes.set_axis_off()
        size, step = shrunk(video.video.size, PREVIEW_SIDE)
        for frame, pixels, pair in zip(frames, video.video.frames(frames, size), pairs):
            masks = np.stack([predicted[frame][index], video.masks(expression.objects, [frame]).any(axis=(0, 1))])
            for axes, mask, title in zip(pair, masks[:, ::step, ::step], ("predicted", "true")):
                axes.imshow(overlay(pixels, mask[None]))
                axes.contour(mask, [0.5], colors="white", linewidths=1)
                axes.set_title(f"{title}, {video.frame_names[frame]}", fontsize=8, parse_math=False)
    save(figure, path)


def along_timeline(spans: Tensor, scores: Tensor) -> np.ndarray:
    """For each clip, the best score times the share of the good spans that cover it."""
    clips, votes = torch.arange(int(spans.max()), device=spans.device), (20 * scores.clamp(min=1e-6).log()).softmax(0)
    return (scores.max() * votes @ ((spans[:, :1] <= clips) & (clips < spans[:, 1:])).float()).cpu().numpy()


def draw_timelines(rows: Sequence[tuple[str, float, np.ndarray, Sequence[Any], Sequence[Any]]], path: Path) -> None:
    """Each row is a text, its video's duration, its scores along the timeline, its ranked spans and any true ones."""
    figure = Figure(figsize=(10, 0.4 + 1.4 * len(rows)), layout="constrained")
    for (text, duration, scores, ranked, truths), axes in zip(rows, figure.subplots(len(rows), squeeze=False)[:, 0]):
        axes.stairs(scores, np.linspace(0, duration, len(scores) + 1), fill=True, alpha=0.35, label="score")
        axes.plot(ranked[0][:2], [1.1, 1.1], "|-", color="C3", linewidth=3, label="best span")
        for index, span in enumerate(truths):
            axes.plot(span, [1.25, 1.25], "|-", color="C2", linewidth=3, label=None if index else "true span")
        axes.set(xlim=(0, duration), ylim=(0, 1.35), yticks=[0, 1])
        axes.set_title(textwrap.shorten(text, 120), fontsize=10, loc="left", parse_math=False)
    figure.supxlabel("seconds", fontsize=10)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper")
    save(figure, path)
