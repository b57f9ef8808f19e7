"""Masks drawn over frames."""

import colorsys
from collections.abc import Sequence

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
OPACITY = 140  # of 255
STRIPES = 100  # across a frame's longer side
LEGEND_LINES, LEGEND_WIDTH = 24, 320  # at most, and in pixels at least


def colour(index: int) -> tuple[int, ...]:
    """After the listed colours, hues a golden angle apart, so that none comes twice."""
    if index < len(COLOURS):
        return tuple(COLOURS[index].tolist())
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(index * 0.382 % 1, 0.6, 0.9))


def overlay(frame: np.ndarray, masks: np.ndarray, step: int = 1) -> np.ndarray:
    """A uint8 [h, w, 3] frame with bool [texts, H, W] masks, `step` times its size, each tinted in its own colour.

    Where masks overlap they take turns, in stripes, so that none hides another.
    """
    image, masks = Image.fromarray(frame), np.asarray(masks, bool)[:, ::step, ::step]
    sharing, turn = masks.sum(0, dtype=np.int16), np.zeros(frame.shape[:2], np.int16)
    rows, columns = np.nonzero(sharing > 1)
    turn[rows, columns] = (rows + columns) // max(1, max(frame.shape) // STRIPES) % sharing[rows, columns]
    for index, mask in enumerate(masks):
        if mask.any():
            image.paste(colour(index), mask=Image.fromarray((mask & (turn == 0)) * np.uint8(OPACITY)))
            turn -= mask
    return np.array(image)


def legend(labels: Sequence[str], width: int) -> np.ndarray:
    """A uint8 [h, w, 3] band, `width` or LEGEND_WIDTH wide, with a line for each mask's colour and label."""
    width, line = max(width, LEGEND_WIDTH), max(16, width // 40)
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
