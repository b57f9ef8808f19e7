"""What labels teach ready-rvos about looks that SigLIP has no word for, such as which dog is called Rex.

A lesson belongs to one subject, and is a linear function of a track's crops that is added to its fit to that subject.

Axes: k lessons, n tracks, c SigLIP's channels.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SAME_SUBJECT = 0.99  # SigLIP's cosine for the same words, whatever their case. "The dog" and "the dogs" have 0.95.
STRANGER = 0.6  # about its cosine between crops of unrelated things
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

    def add(self, subject: Tensor, looks: Tensor, gains: Tensor) -> None:
        """Learn the [n] gains of [n, c] looks by ridge regression. Things that resemble none of them gain nothing."""
        stranger = STRANGER * F.normalize(gains.abs() @ looks, dim=0)
        inputs = F.pad(torch.cat([looks, stranger[None]]), (0, 1), value=1).double()
        moments = inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1])
        weights = torch.linalg.solve(moments, inputs.T @ F.pad(gains, (0, 1)).double()).float()
        self.subjects, self.weights = _with_row(self.subjects, subject), _with_row(self.weights, weights)


def alike(subjects: Sequence[Tensor]) -> Iterator[tuple[Tensor, list[int]]]:
    """Each distinct one of [c] subjects, and the places at which it stands."""
    every, is_new = torch.stack([*subjects] or [torch.empty(0)]), torch.ones(len(subjects), dtype=torch.bool)
    for place, subject in enumerate(subjects):
        if is_new[place]:
            same = is_new & (every @ subject > SAME_SUBJECT)
            is_new &= ~same
            yield subject, same.nonzero()[:, 0].tolist()


def _with_row(rows: Tensor | None, row: Tensor) -> Tensor:
    return row[None].clone() if rows is None else torch.cat([rows, row[None].to(rows.device)])
