"""Batches for RVOS: short clips with their masks, passed through whichever stages of the segmenter are frozen."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import get_worker_info

from pr_support.datasets.masks import MaskVideo
from pr_support.devices import mixed_precision, send
from pr_support.training.batches import Batches, BoundedCache, ClipBatch, Sample
from pr_support.video.key_frames import as_tensor, frames_at_once, model_times, nearest, oriented

REACH = 8  # a clip's frames lie within this many of its anchor, at the model's rate
HANDED = re.compile(r"left|right|clockwise|east|west|(?<![a-z])(port|starboard)", re.IGNORECASE)


@dataclass
class Clip(Sample):
    video: int
    frames: list[int]
    flipped: bool
    times: Tensor
    masks: Tensor  # [e, o, t, h, w]
    labelled: Tensor
    pixels: Tensor | None = None


def pick_frames(times: np.ndarray, labelled: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """A labelled frame and others near it, `count` in all if there are as many. Labelled frames are preferred."""
    anchor = rng.choice(labelled)
    ticks = times[anchor] + np.arange(-REACH, REACH + 1)
    with_labels = labelled[nearest(times[labelled], ticks)]
    near = np.where(np.abs(times[with_labels] - ticks) <= 0.5, with_labels, nearest(times, ticks))
    others = np.setdiff1d(near[np.abs(times[near] - times[anchor]) <= REACH + 0.5], anchor)
    return sorted([int(anchor), *rng.permutation(others)[: count - 1].tolist()])


class ClipBatches(Batches):
    """`config` is the model's. `frozen` holds the stages that turn frames into the features that it is handed."""

    def __init__(
        self,
        videos: Sequence[MaskVideo],
        config: Any,
        settings: Any,
        frozen: Sequence[Callable[[list[Tensor]], Sequence[Tensor]]],
        device: torch.device,
    ) -> None:
        self.videos = [video for video in videos if video.labelled and video.expressions]
        super().__init__([len(v.expressions) for v in self.videos], settings.batch, settings.texts, settings.seed)
        self.config, self.settings, self.frozen, self.device = config, settings, frozen, device
        self.cache = BoundedCache(settings.cache_gb)

    def sample(self, video: int, texts: list[int], rng: np.random.Generator) -> Clip:
        source = self.videos[video]
        expressions = [source.expressions[index] for index in texts]
        times = model_times(source.video, self.config.fps)
        frames = pick_frames(times, np.array(source.labelled), self.settings.frames, rng)
        labelled = np.isin(frames, source.labelled)
        flipped = self.settings.flip and rng.random() < 0.5 and not any(HANDED.search(e.text) for e in expressions)

        objects = list(dict.fromkeys(name for expression in expressions for name in expression.objects))
        truth = source.masks(objects, np.array(frames)[labelled].tolist())
        size = oriented(self.config.size, source.video)
        rows, columns = (((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(size, truth.shape[2:]))
        truth = truth.take(rows, axis=2).take(columns[::-1] if flipped else columns, axis=3)
        # The answer is a union, so objects beyond the number of queries can share the last one.
        most = min(max(1, *(len(e.objects) for e in expressions)), self.config.video_queries, self.config.tracks)
        masks = np.zeros((len(expressions), most, len(frames), *size), bool)
        for own, expression in zip(masks, expressions):
            for slot, name in enumerate(expression.objects):
                own[min(slot, most - 1), labelled] |= truth[objects.index(name)]

        about = source.name, [e.text for e in expressions], (len(expressions), len(frames), size)
        elapsed = torch.tensor(times[frames] - times[frames[0]], dtype=torch.float32)
        clip = Clip(*about, video, frames, flipped, elapsed, torch.from_numpy(masks), torch.from_numpy(labelled))
        if get_worker_info():  # a worker cannot see the cache, and has the time
            clip.pixels = self.pixels(clip)
        return clip

    def pixels(self, clip: Clip, some: slice = slice(None)) -> Tensor:
        if clip.pixels is not None:
            return clip.pixels[some]
        video = self.videos[clip.video].video
        frames = as_tensor(video.frames(clip.frames[some], oriented(self.config.size, video)))
        return frames.flip(-1) if clip.flipped else frames

    def features(self, clip: Clip) -> Iterator[Sequence[Tensor]]:
        """For each frame, the frozen stages' output.

        A resumed run has an empty cache and must see the same numbers. So they are always rounded to half precision,
        and frames are always computed in the same groups.
        """
        if not self.frozen:
            yield from zip(self.pixels(clip))
            return
        at_once = frames_at_once(self.config.size, self.device)
        for some in (slice(start, start + at_once) for start in range(0, len(clip.frames), at_once)):
            keys = [(clip.video, frame, clip.flipped) for frame in clip.frames[some]]
            if all(key in self.cache for key in keys):
                yield from map(self.cache.__getitem__, keys)
                continue
            x = [send(self.pixels(clip, some), self.device)]
            with torch.no_grad(), mixed_precision(self.device):
                for stage in self.frozen:
                    x = list(stage(x))
            for key, parts in zip(keys, zip(*(part.half() for part in x))):
                self.cache.offer(key, parts)
                yield parts

    def collate(self, samples: list[Clip]) -> ClipBatch:
        frames = [[send(part, self.device) for part in frame] for clip in samples for frame in self.features(clip)]
        most = max(clip.masks.shape[1] for clip in samples)
        masks = [F.pad(send(clip.masks, self.device), (0,) * 7 + (most - clip.masks.shape[1],)) for clip in samples]
        return ClipBatch(
            features=[torch.stack(parts).float() for parts in zip(*frames)],
            stages_done=len(self.frozen),
            times=send(torch.stack([clip.times for clip in samples]), self.device),
            texts=[text for clip in samples for text in clip.texts],
            masks=torch.stack(masks),
            labelled=send(torch.stack([clip.labelled for clip in samples]), self.device),
        )
