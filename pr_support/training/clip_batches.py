"""Batches for RVOS: short clips with their masks, passed through whichever stages of the segmenter are frozen."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pr_support.datasets.masks import Expression, MaskVideo
from pr_support.devices import default_device, mixed_precision, send
from pr_support.training.batches import Batches, BoundedCache, ClipBatch, Sample
from pr_support.training.settings import Settings, Switch
from pr_support.training.views import View, may_flip, random_view
from pr_support.video.key_frames import frames_at_once, model_times, nearest, oriented

REACH = 8  # a clip's frames lie within this many of its anchor, at the model's rate, as in LMPM


@dataclass(frozen=True, kw_only=True)
class ClipSettings(Settings):
    frames: int = 6  # T, the frames of a training clip
    flip: Switch = True  # mirror half of the clips, unless a text names a side or a direction of turning
    augment: Switch = False  # crop and scale clips at random, as LMPM does. Their features cannot be cached.


@dataclass
class Clip(Sample):
    keys: list[Hashable]  # in the cache, for each frame
    frames: dict[int, Tensor]  # the [3, h, w] frames whose features must be computed, by their place in the clip
    times: Tensor
    masks: Tensor  # [e, o, t, h, w]
    labelled: Tensor
    pixels: Tensor


def pick_frames(times: np.ndarray, labelled: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """A labelled frame and others near it, `count` in all if there are as many. Labelled frames are preferred."""
    anchor = rng.choice(labelled)
    ticks = times[anchor] + np.arange(-REACH, REACH + 1)
    with_labels = labelled[nearest(times[labelled], ticks)]
    near = np.where(np.abs(times[with_labels] - ticks) <= 0.5, with_labels, nearest(times, ticks))
    others = np.setdiff1d(near[np.abs(times[near] - times[anchor]) <= REACH + 0.5], anchor)
    return sorted([int(anchor), *rng.permutation(others)[: count - 1].tolist()])


class ClipBatches(Batches):
    """`frozen` holds the stages that turn frames into the features that the model is handed."""

    def __init__(
        self, videos: Sequence[MaskVideo], settings: ClipSettings, frozen: Sequence[Callable[[list[Tensor]], Sequence]]
    ) -> None:
        self.videos = [video for video in videos if video.labelled and video.expressions]
        super().__init__([len(video.expressions) for video in self.videos], settings)
        self.settings, self.frozen, self.device = settings, frozen, default_device()
        self.cache = BoundedCache(settings.cache_gb if frozen and not settings.augment else 0)
        # A resumed run has an empty cache, and must see the same numbers. On a CPU they depend on how many frames are
        # computed together, so that is always one or, where frames are tiny, the whole clip.
        on_cpu, at_once = self.device.type == "cpu", frames_at_once(settings.model.size, self.device)
        self.whole_clips = on_cpu and at_once >= settings.frames
        self.at_once = 1 if on_cpu and not self.whole_clips else at_once

    def sample(self, video: int, texts: list[int], rng: np.random.Generator) -> Clip:
        source, settings = self.videos[video], self.settings
        expressions, own_texts = [source.expressions[k] for k in texts], [source.texts[k] for k in texts]
        times = model_times(source.video, settings.model.fps)
        frames = pick_frames(times, np.array(source.labelled), settings.frames, rng)
        labelled = np.isin(frames, source.labelled)
        flipped = settings.flip and rng.random() < 0.5 and may_flip(own_texts)
        view = View(oriented(settings.model.size, source.video), flipped)
        if settings.augment:
            view = random_view(source.video.size, flipped, rng)

        keys: list[Hashable] = [(video, frame, flipped) for frame in frames]
        missing = [t for t, key in enumerate(keys) if key not in self.cache]
        missing = list(range(len(frames))) if missing and self.whole_clips else missing
        return Clip(
            name=source.name,
            texts=own_texts,
            kind=(len(texts), len(frames), view.size),
            keys=keys,
            frames=dict(zip(missing, view.frames(source.video, [frames[t] for t in missing]))) if missing else {},
            times=torch.tensor(times[frames] - times[frames[0]], dtype=torch.float32),
            masks=self.masks(source, expressions, frames, labelled, view),
            labelled=torch.from_numpy(labelled),
            pixels=torch.from_numpy(rng.integers(view.size[0] * view.size[1], size=settings.model.points)),
        )

    def masks(
        self, video: MaskVideo, expressions: list[Expression], frames: list[int], labelled: np.ndarray, view: View
    ) -> Tensor:
        objects = list(dict.fromkeys(name for expression in expressions for name in expression.objects))
        truth = view.masks(torch.from_numpy(video.masks(objects, np.array(frames)[labelled].tolist()))).numpy()
        # The answer is a union, so objects beyond the number of queries can share the last one.
        most = max(1, *(len(expression.objects) for expression in expressions))
        slots = min(most, self.settings.model.video_queries, self.settings.model.tracks)
        masks = np.zeros((len(expressions), slots, len(frames), *view.size), bool)
        for own, expression in zip(masks, expressions):
            for slot, name in enumerate(expression.objects):
                own[min(slot, slots - 1), labelled] |= truth[objects.index(name)]
        return torch.from_numpy(masks)

    def features(self, clip: Clip) -> list[Sequence[Tensor]]:
        """For each frame, the frozen stages' output, which is always rounded to the cache's half precision."""
        places, fresh = list(clip.frames), dict[int, Sequence[Tensor]]()
        for some in (places[start : start + self.at_once] for start in range(0, len(places), self.at_once)):
            x = [send(torch.stack([clip.frames[t] for t in some]), self.device)]
            with torch.no_grad(), mixed_precision(self.device):
                for stage in self.frozen:
                    x = list(stage(x))
            fresh.update(zip(some, zip(*(part.half() for part in x))))
        for t, parts in fresh.items():
            self.cache.offer(clip.keys[t], parts)
        return [fresh.get(t) or self.cache[key] for t, key in enumerate(clip.keys)]

    def collate(self, samples: list[Clip], texts_in_iteration: float) -> ClipBatch:
        def stacked(field: Literal["times", "labelled", "pixels"]) -> Tensor:
            return send(torch.stack([getattr(clip, field) for clip in samples]), self.device)

        frames = [[send(part, self.device) for part in frame] for clip in samples for frame in self.features(clip)]
        most = max(clip.masks.shape[1] for clip in samples)
        masks = [F.pad(send(clip.masks, self.device), (0,) * 7 + (most - clip.masks.shape[1],)) for clip in samples]
        return ClipBatch(
            features=[torch.stack(parts).float() for parts in zip(*frames)],
            stages_done=len(self.frozen),
            times=stacked("times"),
            texts=[text for clip in samples for text in clip.texts],
            masks=torch.stack(masks),
            labelled=stacked("labelled"),
            sampled_pixels=stacked("pixels"),
            texts_in_iteration=texts_in_iteration,
        )
