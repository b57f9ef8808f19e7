"""One picture of the recurrence: for each step its sub-prompt, its two attentions and the answer so far."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from pr_support.drawing.charts import Timeline, plot_timeline, save

HALO = withStroke(linewidth=2, foreground="white")
SMALL = 7  # points, for ticks


class Step(NamedTuple):
    noun: str
    verb: str
    spatial: np.ndarray  # [t, n]: how much a frame's tokens attend to each of them
    temporal: np.ndarray  # [n, t]: how much a track attends to each of its frames


class Scene(NamedTuple):
    """What is drawn of a video."""

    frames: np.ndarray  # uint8 [shown, h, w, 3]
    middle: int  # the key frame in the middle of those
    objects: np.ndarray  # boolean [n, h, w]: the tracks in that frame
    tracks: Sequence[int]  # those to show
    time_unit: str = "key frame"


def draw_mask_steps(
    text: str,
    steps: Sequence[Step],
    scene: Scene,
    scores: Sequence[np.ndarray],
    masks: Sequence[np.ndarray],
    path: Path,
) -> None:
    """For each step, `scores` holds the [n] chances that a track is meant, and `masks` boolean [shown, h, w]."""
    figure, grid = _rows(text, steps, {"score of each track": 1.8, "masks so far": 7})
    strip, tracks = np.hstack(list(scene.frames)), list(scene.tracks)
    for step, chances, own, (_, spatial, temporal, bars, answer) in zip(steps, scores, masks, grid):
        weights = (scene.objects * step.spatial[scene.middle, :, None, None]).max(0)
        spatial.imshow(scene.frames[len(scene.frames) // 2].mean(-1), cmap="gray", vmin=0, vmax=255)
        _with_scale(spatial, np.ma.masked_equal(weights, 0), alpha=0.9)
        spatial.set_axis_off()
        for track in (track for track in tracks if scene.objects[track].any()):
            y, x = np.argwhere(scene.objects[track]).mean(0)
            spatial.text(x, y, str(track), fontsize=8, ha="center", va="center", path_effects=[HALO])

        _heat(temporal, step.temporal[tracks], scene.time_unit, "track")
        temporal.set_yticks(range(len(tracks)), tracks)
        bars.bar_label(bars.barh(list(map(str, tracks)), chances[tracks]), fmt="%.2f", fontsize=SMALL, padding=2)
        bars.set(xlim=(0, 1.3), xticks=[0, 0.5, 1], ylim=(len(tracks) - 0.5, -0.5))
        bars.tick_params(labelsize=SMALL)

        inside = np.hstack(list(own))
        answer.imshow(np.where(inside[..., None], strip, strip // 2))
        answer.contour(inside, [0.5], colors="white")
        answer.vlines(np.arange(1, len(own)) * own.shape[2], 0, len(strip) - 1, colors="white")
        answer.set_axis_off()
    save(figure, path)


def draw_span_steps(text: str, steps: Sequence[Step], timelines: Sequence[Timeline], path: Path) -> None:
    figure, grid = _rows(text, steps, {"scores so far, and the best span in red": 5})
    for step, timeline, (_, spatial, temporal, answer) in zip(steps, timelines, grid):
        extent = (0, timeline.duration, len(step.temporal) - 0.5, -0.5)
        _heat(spatial, step.spatial.T, "seconds", "token", extent)
        _heat(temporal, step.temporal, "seconds", "token", extent)
        plot_timeline(answer, timeline)
        answer.set_xlabel("seconds")
    save(figure, path)


def _rows(text: str, steps: Sequence[Step], last_columns: dict[str, float]) -> tuple[Figure, np.ndarray]:
    """A row for each step, with its sub-prompt written in. Columns are given by their titles and widths."""
    columns = {"sub-prompt": 1.6, "spatial attention": 2, "temporal attention": 2.4} | last_columns
    figure = Figure(figsize=(1.5 + sum(columns.values()), 0.8 + 1.5 * len(steps)), layout="constrained")
    figure.suptitle(textwrap.fill(f"“{text}”", 110), parse_math=False)
    grid = figure.subplots(len(steps), len(columns), squeeze=False, width_ratios=list(columns.values()))
    for axes, title in zip(grid[0], columns):
        axes.set_title(title, fontsize=10)
    for number, (step, row) in enumerate(zip(steps, grid), start=1):
        phrases = (textwrap.fill(f"{name}: {words or '-'}", 24) for name, words in (("N", step.noun), ("V", step.verb)))
        row[0].text(0, 0.5, "\n".join([f"step {number}", *phrases]), va="center", parse_math=False)
        row[0].set_axis_off()
    return figure, grid


def _with_scale(axes: Any, values: np.ndarray, **options: Any) -> None:
    image = axes.imshow(values, cmap="magma", vmin=0, interpolation="nearest", **options)
    axes.figure.colorbar(image, ax=axes).ax.tick_params(labelsize=SMALL)


def _heat(axes: Any, values: np.ndarray, across: str, down: str, extent: tuple | None = None) -> None:
    _with_scale(axes, values, aspect="auto", extent=extent)
    axes.locator_params(integer=True)
    axes.tick_params(labelsize=SMALL)
    axes.set_xlabel(across, fontsize=8, labelpad=0)
    axes.set_ylabel(down, fontsize=8, labelpad=0)
