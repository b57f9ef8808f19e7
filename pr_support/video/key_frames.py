"""What users hand to a model, checked and brought into the form that it was trained on."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from tqdm import tqdm

from pr_support.devices import send
from pr_support.errors import InputError
from pr_support.video import VideoSource, open_video
from pr_support.video.frames import Video
from pr_support.video.threads import ahead

MAX_KEY_FRAMES = 3000  # attention over time grows with the square of this
MAX_TEXT_FRAMES = 100_000  # each holds N_f tokens in memory


def as_texts(texts: Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        raise InputError(f"expected a list of texts, got one string: write [{texts!r}]")
    texts = list(texts)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError("expected a list of one or more texts")
    return texts


def in_batches(texts: Sequence[str], doing: str, size: int = 1024) -> Iterator[list[str]]:
    """The distinct texts, in sorted order so that similar ones share their sub-prompts, under a progress bar."""
    distinct = sorted(set(texts))
    with tqdm(total=len(distinct), desc=doing, unit="text", disable=len(distinct) < 500) as bar:
        for start in range(0, len(distinct), size):
            yield (some := distinct[start : start + size])
            bar.update(len(some))


def model_times(video: Video, fps: float) -> np.ndarray:
    """Each frame's time, in frames of a model that runs at `fps`. Frames with no rate are taken to be at that."""
    return np.arange(len(video), dtype=float) if video.times is None else np.array(video.times) * fps


def nearest(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each wanted number, the index of the closest of the ascending `values`."""
    return np.searchsorted((values[1:] + values[:-1]) / 2, wanted)


def oriented(size: tuple[int, int], video: Video) -> tuple[int, int]:
    """The (h, w) that a video's frames are resized to: its longer side gets the longer of the two."""
    return (size[1], size[0]) if video.size[0] > video.size[1] else (size[0], size[1])


def frames_at_once(size: Sequence[int], device: torch.device) -> int:
    """Few enough frames for a CPU's cache, or enough to fill a GPU."""
    return max(1, (300_000 if device.type == "cpu" else 2_000_000) // math.prod(size))


def as_tensor(frames: Iterable[np.ndarray]) -> Tensor:
    return rearrange(torch.from_numpy(np.stack(list(frames))), "f h w c -> f c h w")


class KeyFrames:
    """The frames of a video that fall on a model's own rate. Only they reach the Refiner, whatever the video's rate."""

    def __init__(self, source: VideoSource, fps: float | None, model_fps: float, size: tuple[int, int], texts: int):
        self.video = open_video(source, fps)
        self.size = oriented(size, self.video)
        self.all_times = model_times(self.video, model_fps)
        if self.all_times[-1] >= 1000 * MAX_KEY_FRAMES:
            raise InputError(
                f"{self.video.name} lasts {self.all_times[-1] / model_fps:.0f} s: cut it, or check its rate"
            )
        self.indices = np.unique(nearest(self.all_times, np.arange(math.floor(self.all_times[-1] + 0.01) + 1)))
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
