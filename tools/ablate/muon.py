"""Muon for a model so small that torch's own, which takes one matrix at a time, would cost a quarter of each step."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM, NEWTON_SCHULZ, ROUNDS = 0.95, (3.4445, -4.7750, 2.0315), 5  # torch.optim.Muon's
ADAMW_RMS = 0.2  # the size of AdamW's usual update, so that one learning rate serves both


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring all singular values of [k, rows, columns] matrices near to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x, (a, b, c) = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7), NEWTON_SCHULZ
    for _ in range(ROUNDS):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


class StackedMuon:
    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.by_shape = defaultdict(list)
        for weight in weights:
            self.by_shape[weight.shape].append(weight)
        self.momenta = {shape: torch.zeros_like(torch.stack(own)) for shape, own in self.by_shape.items()}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for shape, weights in self.by_shape.items():
            gradients = torch.stack([torch.zeros_like(own) if own.grad is None else own.grad for own in weights])
            momentum = self.momenta[shape].lerp_(gradients, 1 - MOMENTUM)
            for weight, update in zip(weights, orthogonalise(gradients.lerp(momentum, MOMENTUM))):
                weight -= rate * ADAMW_RMS * max(shape) ** 0.5 * update
