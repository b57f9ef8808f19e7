"""Masks for videos of any length. None exists until the Refiner has seen every frame, so features wait on disk."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from pr_support.errors import InputError
from pr_support.inputs import KeyFrames, as_tensor


class Spill:
    """[c, h, w] maps in a temporary file that has no name, at 8 bits with a scale for each channel."""

    def __init__(self, count: int) -> None:
        self.count, self.scales, self.lock = count, list[Tensor](), threading.Lock()
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def extend(self, maps: Tensor) -> None:
        maps = rearrange(maps.float(), "f c h w -> f h w c")
        if not self.scales:
            self.shape, needed = maps.shape[1:], self.count * maps[0].numel()
            if needed > (free := shutil.disk_usage(folder := tempfile.gettempdir()).free):
                sizes = f"{needed / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB free"
                raise InputError(f"this video's mask features need {sizes}: set TMPDIR to a larger disk")
        scales = torch.maximum(maps.amax((1, 2)), -maps.amin((1, 2))).clamp(min=1e-12) / 127
        self.file.write((maps / scales[:, None, None]).round_().to(torch.int8).contiguous().cpu().numpy().data)
        self.scales += scales

    def __getitem__(self, index: int) -> Tensor:
        values = np.empty(self.shape, np.int8)
        with self.lock:
            self.file.seek(index * values.size)
            self.file.readinto(values.data)
        scale = self.scales[index]
        return rearrange(torch.from_numpy(values).to(scale).mul_(scale), "h w c -> c h w")


class LazyMasks(Sequence):
    """One boolean [texts, h, w] array for each frame, at the video's own size, computed when it is asked for.

    `vectors` holds each text's [q, key frames, c] mask vectors. A frame between two key frames takes a blend of theirs,
    and gets its own mask features from `features_of`.
    """

    def __init__(
        self,
        frames: KeyFrames,
        vectors: list[Tensor],
        spill: Spill,
        features_of: Callable[[Tensor], Tensor],
        mask_logits: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        self.frames, self.spill, self.features_of, self.mask_logits = frames, spill, features_of, mask_logits
        self.vectors, self.counts = torch.cat(vectors).float(), [len(found) for found in vectors]
        self.keys = {int(frame): key for key, frame in enumerate(frames.indices)}
        self.positions = np.interp(frames.all_times, frames.all_times[frames.indices], np.arange(len(self.keys)))

    def __len__(self) -> int:
        return len(self.frames.video)

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.at(range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return next(self.at([wanted]))
        return list(self.at(sorted(wanted)))[:: 1 if wanted.step > 0 else -1]

    def at(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """The masks of ascending frames."""
        video, size = self.frames.video, self.frames.size
        between = video.frames([i for i in indices if i not in self.keys and len(self.vectors)], size)
        for index in indices:
            masks = np.zeros((len(self.counts), *video.size), bool)
            if len(self.vectors):
                if index in self.keys:
                    features = self.spill[self.keys[index]]
                else:
                    features = self.features_of(as_tensor([next(between)]).to(self.vectors.device))[0].float()
                key, share = divmod(float(self.positions[index]), 1)
                vectors = self.vectors[:, int(key)].lerp(self.vectors[:, int(key) + (share > 0)], share)
                for mask, logits in zip(masks, self.mask_logits(vectors, features).split(self.counts)):
                    if len(logits):
                        union = F.interpolate(logits.amax(0)[None, None].float(), video.size, mode="bilinear")
                        mask[:] = union[0, 0].cpu().numpy() > 0
            yield masks
