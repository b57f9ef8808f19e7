"""A model has one frame rate and one frame size. This brings any video to them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from pr_support.devices import send
from pr_support.errors import InputError
from pr_support.video import VideoSource, open_video
from pr_support.video.frames import Video
from pr_support.video.threads import ahead

MAX_KEY_FRAMES = 3000  # attention over time grows with the square of this
MAX_TEXT_FRAMES = 100_000  # each holds N_f tokens in memory
ROUNDING = 0.01  # of a frame: how far a file's stored times may fall short
PIXELS_AT_ONCE = {"cpu": 300_000, "cuda": 2_000_000}  # few enough for a CPU's cache, and enough to fill a GPU


def model_times(video: Video, fps: float) -> np.ndarray:
    """Each frame's time from the first, in frames at the model's `fps`. Frames with no rate are taken to be at it."""
    return np.arange(len(video), dtype=float) if video.times is None else (np.array(video.times) - video.times[0]) * fps


def nearest(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted number, the index of the closest of the ascending `values`."""
    return np.searchsorted((values[1:] + values[:-1]) / 2, wanted)


def oriented(size: tuple[int, int], video: Video) -> tuple[int, int]:
    """The (h, w) that a video's frames are resized to: its longer side gets the longer of the two."""
    return (size[1], size[0]) if video.size[0] > video.size[1] else (size[0], size[1])


def frames_at_once(size: Sequence[int], device: torch.device) -> int:
    return max(1, PIXELS_AT_ONCE["cpu" if device.type == "cpu" else "cuda"] // math.prod(size))


def as_tensor(frames: Iterable[np.ndarray]) -> Tensor:
    return rearrange(torch.from_numpy(np.stack(list(frames))), "f h w c -> f c h w")


def open_to_segment(source: VideoSource, fps: float | None, model_fps: float) -> Video:
    def limit(frames: int, seconds: float) -> None:
        if min(frames, seconds * model_fps) > MAX_KEY_FRAMES + 1:
            too_many = f"over {MAX_KEY_FRAMES:,} frames at the model's {model_fps:g} a second"
            raise InputError(f"{source} has {too_many}, which is the limit: cut it into shorter videos")

    return open_video(source, fps, limit)


class KeyFrames:
    """The frames of a video that fall on a model's own rate. Only they reach the Refiner, whatever the video's rate."""

    def __init__(self, source: VideoSource, fps: float | None, model_fps: float, size: tuple[int, int], texts: int):
        self.video = open_to_segment(source, fps, model_fps)
        self.size = oriented(size, self.video)
        self.all_times = model_times(self.video, model_fps)
        # A tick takes a frame only if it is the last before that frame or the first after it.
        ticks = np.union1d(np.floor(self.all_times), np.ceil(self.all_times))
        self.indices = np.unique(nearest(self.all_times, ticks[ticks <= self.all_times[-1] + ROUNDING]))
        self.times = torch.tensor(self.all_times[self.indices], dtype=torch.float32)
        count = f"{self.video.name} has {len(self.indices):,} frames at the model's {model_fps:g} a second"
        if len(self.indices) > MAX_KEY_FRAMES:
            raise InputError(f"{count}, and the limit is {MAX_KEY_FRAMES:,}: cut it into shorter videos")
        if len(self.indices) * texts > MAX_TEXT_FRAMES:
            raise InputError(f"{count}, so the limit is {MAX_TEXT_FRAMES // len(self.indices)} texts at a time")

    def chunks(self, device: torch.device, indices: Any = None) -> Iterator[Tensor]:
        """The key frames, or other ascending ones, as uint8 [f, 3, h, w]. The next chunk is decoded meanwhile."""
        indices = self.indices if indices is None else indices
        frames, at_once = self.video.frames(indices, self.size), frames_at_once(self.size, device)
        for chunk in ahead(lambda _: as_tensor(islice(frames, at_once)), range(0, len(indices), at_once), threads=1):
            yield send(chunk, device)
