"""Batches for VTG: each video's pooled clip features, and its texts' spans as fractions of it."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pr_support.datasets.vtg import SpanVideo
from pr_support.devices import default_device, send
from pr_support.errors import InputError
from pr_support.features import Features
from pr_support.training.batches import Batches, BoundedCache, Sample, SpanBatch
from pr_support.training.settings import Settings

Rows = Features | dict[str, np.ndarray]  # each video's [rows, ...] features, by its name
VIDEOS_TO_FIT, CLIPS_APART = 200, 4  # enough for a mean and a variance


class Survey(NamedTuple):
    shape: tuple[int, ...]  # of one row
    rows: list[int]  # of each video
    extractor: dict[str, Any] | None
    digest: str  # of the texts, the spans and the features


def survey(videos: Sequence[SpanVideo], features: Rows, exact: bool = True) -> Survey:
    """Read every video's features once, so that damage shows before training.

    Those that a run computes itself are not `exact`: their last digits vary with the device, so the digest omits them.
    """
    shape, rows, digest = features[videos[0].name].shape[1:], [], 0
    for video in videos:
        if (own := features[video.name]).shape[1:] != shape:
            raise InputError(f"the rows of '{video.name}' have shape {own.shape[1:]}, and '{videos[0].name}' {shape}")
        labels = video.name, video.duration, [(query.text, query.spans) for query in video.queries]
        digest = zlib.crc32(ascii(labels).encode() + (own.tobytes() if exact else b""), digest)
        rows.append(len(own))
    return Survey(shape, rows, getattr(features, "extractor", None), f"{digest:08x}")


@dataclass
class Labelled(Sample):
    clips: Tensor
    seconds: float
    spans: list[Tensor]


class SpanBatches(Batches):
    """`pool` turns a video's rows into its [t, ...] clips."""

    def __init__(
        self, videos: Sequence[SpanVideo], features: Rows, pool: Callable[[Tensor], Tensor], settings: Settings
    ) -> None:
        super().__init__([len(video.queries) for video in videos], settings)
        self.videos, self.features, self.pool, self.cache = videos, features, pool, BoundedCache(settings.cache_gb)

    def clips(self, video: int) -> Tensor:
        (clips,) = self.cache.get(video) or [self.pool(torch.from_numpy(self.features[self.videos[video].name]))]
        self.cache.offer(video, [clips])
        return clips

    def some_clips(self) -> Tensor:
        """[any, d], from all over the data."""
        some = range(0, len(self.videos), len(self.videos) // VIDEOS_TO_FIT + 1)
        return torch.cat([rearrange(self.clips(video)[::CLIPS_APART], "... d -> (...) d") for video in some])

    def sample(self, video: int, texts: list[int], rng: np.random.Generator) -> Labelled:
        source = self.videos[video]
        queries = [source.queries[index] for index in texts]
        spans = [torch.tensor(query.spans) / source.duration for query in queries]
        clips = self.clips(video)
        return Labelled(source.name, [query.text for query in queries], clips.shape, clips, source.duration, spans)

    def collate(self, samples: list[Labelled], texts_in_iteration: float) -> SpanBatch:
        device, owners = default_device(), [index for index, sample in enumerate(samples) for _ in sample.texts]
        return SpanBatch(
            clips=send(torch.stack([sample.clips for sample in samples]), device),
            owners=send(torch.tensor(owners), device),
            texts=[text for sample in samples for text in sample.texts],
            seconds=send(torch.tensor([samples[owner].seconds for owner in owners]), device),
            spans=send(pad_sequence([x for sample in samples for x in sample.spans], batch_first=True), device),
            texts_in_iteration=texts_in_iteration,
        )
