"""What labels teach ready-rvos about looks that SigLIP has no word for, such as which dog is called Rex.

A lesson belongs to one subject, and is a linear function of a track's crops that is added to its fit to that subject.

Axes: k lessons, n tracks, c SigLIP's channels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SAME_SUBJECT = 0.97  # SigLIP's cosine between two subjects that differ only in their article
STRANGER = 0.6  # and about its cosine between crops of unrelated things
RIDGE = 0.01  # two crops of one object are about ten times this far apart, so a lesson cannot tell those apart


class Lessons(nn.Module):
    subjects: Tensor | None  # [k, c]
    weights: Tensor | None  # [k, c + 1], the last being a bias

    def __init__(self, shape: tuple[int, int] | None) -> None:
        super().__init__()
        self.register_buffer("subjects", torch.zeros(shape) if shape else None)
        self.register_buffer("weights", torch.zeros(shape[0], shape[1] + 1) if shape else None)

    @property
    def shape(self) -> tuple[int, int] | None:
        return None if self.subjects is None else (len(self.subjects), self.subjects.shape[1])

    def forward(self, subject: Tensor, looks: Tensor) -> Tensor:
        """What the [n] fits of [n, c] looks to a [c] subject gain."""
        if self.subjects is None or self.weights is None:
            return torch.zeros(len(looks))
        applies = self.subjects @ subject.to(self.subjects.device) > SAME_SUBJECT
        return F.pad(looks, (0, 1), value=1) @ self.weights[applies].sum(0).cpu()
