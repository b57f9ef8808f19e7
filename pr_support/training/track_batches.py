"""Batches for fine-tuning ready-rvos: labelled texts with their tracks' cues, and generated ones beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pr_support.datasets import referrals
from pr_support.datasets.referrals import Referrals
from pr_support.datasets.wordings import descriptions
from pr_support.training import processes
from pr_support.training.batches import Batches, Drawn, Sample
from pr_support.training.settings import Settings

GENERATED_TEXTS = 600  # enough for every kind of fact, and read in seconds


class TrackBatch(NamedTuple):
    texts: list[str]
    cues: Tensor  # [b, m, n, CUES]
    meant: Tensor  # [b, n], boolean
    texts_in_iteration: float


@dataclass
class Referring(Sample):
    cues: Tensor
    meant: Tensor


class TrackBatches(Batches):
    """`videos` has each video's name, and its labelled texts. Each iteration adds `rehearsed` generated ones."""

    def __init__(self, videos: Sequence[tuple[str, Referrals]], rehearsed: int, settings: Settings) -> None:
        super().__init__([len(labelled.texts) for _, labelled in videos], settings)
        self.videos, self.rehearsed = videos, rehearsed
        self.generated = descriptions("train", GENERATED_TEXTS if self.rehearsed else 0)

    def sample(self, video: int, texts: list[int], rng: np.random.Generator) -> Referring:
        name, (said, cues, meant) = self.videos[video]
        return Referring(name, [said[k] for k in texts], meant.shape[1], cues[texts], meant[texts])

    def draw(self, iteration: int) -> Drawn:
        _, samples, count = super().draw(iteration)
        if self.rehearsed:
            seed = f"{self.seed} {iteration} {processes.rank()}"
            texts, cues, meant = next(referrals.batches(seed, self.generated, self.rehearsed))
            samples.append(Referring("generated scenes", texts, meant.shape[1], cues, meant))
        return Drawn(iteration, samples, count + self.rehearsed * processes.count())

    def collate(self, samples: list[Referring], texts_in_iteration: float) -> TrackBatch:
        texts = [text for sample in samples for text in sample.texts]
        cues, meant = torch.cat([own.cues for own in samples]), torch.cat([own.meant for own in samples])
        return TrackBatch(texts, cues, meant, texts_in_iteration)
