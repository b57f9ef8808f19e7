"""Masks drawn over frames."""

import numpy as np
from PIL import Image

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


def shrunk(size: Size, side: int) -> tuple[Size, int]:
    """A size with no side above `side`, and the whole number that it is smaller by, so that masks shrink by slicing."""
    step = -(-max(size) // side)
    return (-(-size[0] // step), -(-size[1] // step)), step


def spread(length: int, most: int) -> list[int]:
    return np.linspace(0, length - 1, min(length, most)).round().astype(int).tolist()
