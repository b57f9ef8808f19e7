"""Training batches, grouped by video. What an iteration holds depends only on the seed and its number."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pr_support.training import processes
from pr_support.training.settings import Settings


class ClipBatch(NamedTuple):
    """v clips of t frames, with e texts each."""

    features: list[Tensor]  # [(v t), ...]: the frames, or the output of the frozen stages
    stages_done: int
    times: Tensor  # [v, t], in frames at the model's rate
    texts: list[str]  # (v e)
    masks: Tensor  # boolean [v, e, o, t, h, w], padded with empty objects
    labelled: Tensor  # boolean [v, t]
    sampled_pixels: Tensor  # [v, s]: where among the h x w pixels the losses look
    texts_in_iteration: float


class SpanBatch(NamedTuple):
    """b texts about v videos."""

    clips: Tensor  # [v, t, ...], pooled features
    owners: Tensor  # [b]: each text's video
    texts: list[str]
    seconds: Tensor  # [b]: the duration of each text's video
    spans: Tensor  # [b, o, 2], as fractions of the video, padded with empty spans
    texts_in_iteration: float


@dataclass
class Sample:
    """One video's part of a batch. Samples of one `kind` can be stacked."""

    name: str
    texts: list[str]
    kind: Hashable


class Drawn(NamedTuple):
    iteration: int
    samples: list[Any]  # this process's
    texts: int  # in the samples of all processes


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


class Batches(ABC):
    """Each iteration takes the next `batch` videos of a shuffled epoch, and up to `texts` texts of each."""

    def __init__(self, text_counts: Sequence[int], settings: Settings) -> None:
        self.text_counts, self.batch, self.texts, self.seed = text_counts, settings.batch, settings.texts, settings.seed

    @abstractmethod
    def sample(self, video: int, texts: list[int], rng: np.random.Generator) -> Sample:
        """Read a video's sample. This may run in a loader thread, so it uses no model and only `rng` for chance."""

    @abstractmethod
    def collate(self, samples: list[Any], texts_in_iteration: float) -> Any:
        """Stack samples of one kind, on the model's device."""

    def draw(self, iteration: int) -> Drawn:
        count, choices = len(self.text_counts), []
        for position in range(iteration * self.batch, (iteration + 1) * self.batch):
            video = int(_order(self.seed, position // count, count)[position % count])
            rng = np.random.default_rng([self.seed, 1, position])
            choices.append((video, rng.permutation(self.text_counts[video])[: self.texts].tolist(), rng))
        samples = [self.sample(*choice) for choice in choices[processes.rank() :: processes.count()]]
        return Drawn(iteration, samples, sum(len(texts) for _, texts, _ in choices))


def micro_batches(samples: list[Sample], size: int) -> list[list[Sample]]:
    kinds = [[sample for sample in samples if sample.kind == kind] for kind in dict.fromkeys(s.kind for s in samples)]
    return [alike[start : start + size] for alike in kinds for start in range(0, len(alike), size)]


class BoundedCache(dict):
    """Tensors that are kept until `gigabytes` are full. An epoch visits everything once, so evicting gains nothing.

    It lives in memory for one run, in which what it holds is frozen, so it is never stale.
    """

    def __init__(self, gigabytes: float) -> None:
        super().__init__()
        self.room = gigabytes * 1e9

    def offer(self, key: Hashable, tensors: Sequence[Tensor]) -> None:
        if key not in self and (size := sum(tensor.nbytes for tensor in tensors)) <= self.room:
            self.room -= size
            self[key] = [tensor.to("cpu", copy=True) for tensor in tensors]
