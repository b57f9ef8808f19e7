"""Masks drawn over frames."""

import textwrap
from pathlib import Path

import numpy as np
from PIL import Image

from pr_support.datasets.masks import MaskSplit
from pr_support.errors import InputError
from pr_support.images import Size
from pr_support.outputs import whole

COLOURS = np.array(
    [
        (255, 48, 48),
        (0, 200, 255),
        (255, 220, 0),
        (200, 64, 255),
        (48, 230, 80),
        (255, 140, 0),
        (48, 80, 255),
        (255, 140, 200),
    ],
    np.uint8,
)
PREVIEW_ROWS, PREVIEW_COLUMNS, PREVIEW_SIDE = 12, 4, 320


def overlay(frame: np.ndarray, masks: np.ndarray, step: int = 1) -> np.ndarray:
    """A uint8 [h, w, 3] frame with bool [texts, H, W] masks, `step` times its size, each tinted in its own colour."""
    image = Image.fromarray(frame)
    for index, mask in enumerate(np.asarray(masks, bool)[:, ::step]):
        if len(rows := np.flatnonzero(mask.any(axis=1))):
            band = mask[rows[0] : rows[-1] + 1]
            left, right = np.flatnonzero(band.any(axis=0))[[0, -1]] // step
            opacity = Image.fromarray(band[:, ::step][:, left : right + 1] * np.uint8(140))
            image.paste(tuple(COLOURS[index % len(COLOURS)].tolist()), (int(left), int(rows[0])), opacity)
    return np.array(image)


def preview(split: MaskSplit, path: str | Path) -> None:
    """Draw the labels as they were read: a row for each of some expressions, across its labelled frames."""
    from matplotlib.figure import Figure

    candidates = []
    for video in split.videos:
        first_of_each = {expression.objects: expression for expression in reversed(video.expressions)}
        candidates += [(video, e) for e in reversed(first_of_each.values()) if video.labelled]
    if not candidates:
        raise InputError("there are no labels to preview")
    rows = [candidates[index] for index in spread(len(candidates), PREVIEW_ROWS)]
    figure = Figure(figsize=(2.6 * PREVIEW_COLUMNS, 2.2 * len(rows)))
    for (video, expression), strip in zip(rows, figure.subfigures(len(rows), squeeze=False)[:, 0]):
        title = f"{video.name}, object {' + '.join(expression.objects) or 'none'}: {expression.text}"
        strip.suptitle(textwrap.shorten(title, 130), fontsize=10, parse_math=False)
        frames = [video.labelled[index] for index in spread(len(video.labelled), PREVIEW_COLUMNS)]
        for column, (frame, pixels) in enumerate(zip(frames, video.video.frames(frames))):
            image = Image.fromarray(overlay(pixels, video.masks(expression.objects, [frame])[:, 0]))
            image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
            axes = strip.add_axes(((column + 0.02) / PREVIEW_COLUMNS, 0.02, 0.96 / PREVIEW_COLUMNS, 0.76))
            axes.imshow(image)
            axes.set_title(video.frame_names[frame], fontsize=8, pad=2, parse_math=False)
            axes.set_axis_off()
    with whole(path, replace=True) as draft:
        figure.savefig(draft)


def shrunk(size: Size, side: int) -> tuple[Size, int]:
    """A size with no side above `side`, and the whole number that it is smaller by, so that masks shrink by slicing."""
    step = -(-max(size) // side)
    return (-(-size[0] // step), -(-size[1] // step)), step


def spread(length: int, most: int) -> list[int]:
    return np.linspace(0, length - 1, min(length, most)).round().astype(int).tolist()
