"""Masks drawn over frames."""

import colorsys
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pr_support.video.images import Size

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
THUMBNAIL_SIDE = 320
OPACITY = 0.55
STRIPES = 100  # across a frame's longer side
LEGEND_LINES, LEGEND_WIDTH = 24, 320  # at most, and in pixels at least

Window = tuple[slice, slice]  # rows and columns


def colour(index: int) -> tuple[int, ...]:
    """After the listed colours, hues a golden angle apart, so that none comes twice."""
    if index < len(COLOURS):
        return tuple(COLOURS[index].tolist())
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.382 % 1, 0.6, 0.9))


def cropped(mask: np.ndarray, step: int) -> tuple[Window, np.ndarray]:
    """Where the object lies once an [H, W] mask is made `step` times smaller, and that part of it."""
    mask = mask[::step]
    rows = extent(np.any(mask, axis=1))
    columns = extent(np.any(mask[rows], axis=0)[::step])
    return (rows, columns), np.array(mask[rows, ::step][:, columns], bool)


def extent(filled: np.ndarray) -> slice:
    places = np.flatnonzero(filled)
    return slice(places[0], places[-1] + 1) if len(places) else slice(0, 0)


def overlay(frame: np.ndarray, masks: Iterable[np.ndarray], step: int = 1) -> np.ndarray:
    """A uint8 [h, w, 3] frame with bool [H, W] masks, `step` times its size, each tinted in its own colour.

    Where masks overlap they take turns, in stripes, so that none hides another.
    """
    parts = [cropped(mask, step) for mask in masks]
    sharing, turn, owners = np.zeros((3, *frame.shape[:2]), np.int16)
    for window, part in parts:
        sharing[window] += part
    rows, columns = np.nonzero(sharing > 1)
    turn[rows, columns] = (rows + columns) // max(1, max(frame.shape) // STRIPES) % sharing[rows, columns]
    for index, (window, part) in enumerate(parts):
        np.copyto(owners[window], index, where=part & (turn[window] == 0))
        turn[window] -= part
    palette, covered = np.array([colour(index) for index in range(len(parts))]).reshape(-1, 3), np.nonzero(sharing)
    tinted = frame.copy()
    tinted[covered] = (1 - OPACITY) * frame[covered] + OPACITY * palette[owners[covered]]
    return tinted


def numbered(frame: np.ndarray, masks: Iterable[np.ndarray], step: int = 1) -> np.ndarray:
    """The frame with each mask's number, counted from 1, above it."""
    image, font = Image.fromarray(frame), ImageFont.load_default(height := line_height(frame.shape[1]) * 0.75)
    for number, ((rows, columns), part) in enumerate((cropped(mask, step) for mask in masks), start=1):
        if part.size:
            fullest = part.sum(axis=0).argmax()
            place = columns.start + fullest, max(rows.start + part[:, fullest].argmax() - 2, height)
            ImageDraw.Draw(image).text(place, str(number), "white", font, "ms", stroke_width=1, stroke_fill="black")
    return np.array(image)


def line_height(width: int) -> int:
    return max(16, width // 40)


def legend(labels: Sequence[str], width: int) -> np.ndarray:
    """A uint8 [h, w, 3] band, `width` or LEGEND_WIDTH wide, with a line for each mask's colour and label."""
    width, line = max(width, LEGEND_WIDTH), line_height(width)
    lines = [*labels[:LEGEND_LINES], *[f"and {len(labels) - LEGEND_LINES} more"] * (len(labels) > LEGEND_LINES)]
    image, font = Image.new("RGB", (width, line * len(lines) + 4)), ImageFont.load_default(0.75 * line)
    draw = ImageDraw.Draw(image)
    for index, label in enumerate(lines):
        top, label = 2 + index * line, label[:width]
        if index < LEGEND_LINES:
            draw.rectangle((4, top + 2, line, top + line - 2), colour(index))
        while font.getlength(label) > width - line - 8:
            label = label[:-4] + "..."
        draw.text((line + 6, top + line / 2), label, "white", font, anchor="lm")
    return np.array(image)


def shrunk(size: Size, side: int) -> tuple[Size, int]:
    """A size with no side above `side`, and the whole number that it is smaller by, so that masks shrink by slicing."""
    step = -(-max(size) // side)
    return (-(-size[0] // step), -(-size[1] // step)), step


def spread(length: int, most: int) -> list[int]:
    return np.linspace(0, length - 1, min(length, most)).round().astype(int).tolist()
