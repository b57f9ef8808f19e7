"""Muon (Jordan et al. 2024): momentum, with each weight matrix's update made orthogonal.

It takes the steps of torch's own. That one works in bf16, which is very slow on a CPU without instructions for it, and
takes one matrix at a time. This one works in float32, on all matrices of a shape at once.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM, NEWTON_SCHULZ, ROUNDS = 0.95, (3.4445, -4.7750, 2.0315), 5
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


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group], by_shape = self.param_groups, defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                momentum = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                by_shape[weight.shape].append((weight, weight.grad.lerp(momentum, MOMENTUM)))
        for shape, pairs in by_shape.items():
            weights, directions = zip(*pairs)
            for weight, update in zip(weights, orthogonalise(torch.stack(directions))):
                weight *= 1 - group["lr"] * group["weight_decay"]
                weight -= group["lr"] * ADAMW_RMS * max(shape) ** 0.5 * update
