"""Batches for VTG: each video's pooled clip features, and its queries' spans as fractions of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pr_support.datasets.vtg import SpanVideo
from pr_support.devices import send
from pr_support.errors import InputError
from pr_support.training.batches import Batches, BoundedCache, Sample, SpanBatch


def count_rows(features: Any, names: Sequence[str]) -> tuple[tuple[int, ...], list[int]]:
    """The shape of one row, which all videos must share, and each one's rows. Damage shows here, before training."""
    shapes = {name: features[name].shape for name in names}
    for name, shape in shapes.items():
        if shape[1:] != (first := shapes[names[0]])[1:]:
            raise InputError(f"the features of '{name}' have shape {shape}, and those of '{names[0]}' {first}")
    return first[1:], [shape[0] for shape in shapes.values()]


@dataclass
class Labelled(Sample):
    clips: Tensor
    seconds: float
    spans: list[Tensor]


class SpanBatches(Batches):
    """`pooled` reads a video's [t, ...] clips by its name."""

    def __init__(
        self, videos: Sequence[SpanVideo], pooled: Callable[[str], Tensor], settings: Any, device: torch.device
    ) -> None:
        super().__init__([len(video.queries) for video in videos], settings.batch, settings.texts, settings.seed)
        self.videos, self.pooled, self.device = videos, pooled, device
        self.cache = BoundedCache(settings.cache_gb / max(1, settings.workers))

    def sample(self, video: int, texts: list[int], rng: np.random.Generator) -> Labelled:
        source = self.videos[video]
        (clips,) = self.cache.get(video) or [self.pooled(source.name)]
        self.cache.offer(video, [clips])
        queries = [source.queries[index] for index in texts]
        spans = [torch.tensor(query.spans) / source.duration for query in queries]
        return Labelled(source.name, [query.text for query in queries], None, clips, source.duration, spans)

    def collate(self, samples: list[Labelled]) -> SpanBatch:
        owners = [index for index, sample in enumerate(samples) for _ in sample.texts]
        return SpanBatch(
            clips=send(torch.stack([sample.clips for sample in samples]), self.device),
            owners=send(torch.tensor(owners), self.device),
            texts=[text for sample in samples for text in sample.texts],
            seconds=send(torch.tensor([samples[owner].seconds for owner in owners]), self.device),
            spans=send(pad_sequence([x for sample in samples for x in sample.spans], batch_first=True), self.device),
        )
