"""Box tracks without pixels and texts about them, as JSON Lines with a video on each.

A line has `size` (height, width), `fps`, `tracks` (for each frame, x0 y0 x1 y1 in pixels or null) and `texts` (each
with `text` and the number of its `track`).
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pr_support.errors import InputError


class TrackedVideo(NamedTuple):
    boxes: np.ndarray  # [t, n, 4] from 0 to 1, NaN where a track is absent
    fps: float
    texts: list[str]
    meant: list[int]  # each text's track


def read_tracks(path: Path) -> list[TrackedVideo]:
    def parse(video: dict) -> TrackedVideo:
        pixels = np.array([[box or [np.nan] * 4 for box in track] for track in video["tracks"]]).swapaxes(0, 1)
        texts, meant = ([said[key] for said in video["texts"]] for key in ("text", "track"))
        return TrackedVideo(pixels / np.tile(video["size"][::-1], 2), video["fps"], texts, meant)

    try:
        return [parse(json.loads(line)) for line in path.read_bytes().splitlines() if line.strip()]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: each line needs size, fps, tracks and texts ({error!r:.80})") from error
