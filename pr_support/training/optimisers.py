"""AdamW, and for presets that must learn in a few hundred steps, Muon on the weight matrices."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from pr_support.training.muon import Muon

SWIN, SWIN_RATE = "pixel_level_module.encoder.", 0.1  # the pretrained backbone learns more slowly, as in LMPM
NEVER_DECAYS = ("queries", "level_embed", "bias")
LEAST_MUON_SIDE = 17  # a thinner matrix is an input or an output layer, which Muon serves badly


class Optimiser:
    def __init__(self, model: nn.Module, weight_decay: float, muon: bool) -> None:
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        groups: dict[tuple[bool, float, float], list[Tensor]] = defaultdict(list)
        for name, weight in self.weights.items():
            decays = weight.ndim > 1 and not any(part in name for part in NEVER_DECAYS)
            is_matrix = decays and weight.ndim == 2 and min(weight.shape) >= LEAST_MUON_SIDE and "residual" not in name
            groups[muon and is_matrix, SWIN_RATE if SWIN in name else 1.0, weight_decay * decays].append(weight)
        self.scales = {
            Muon(weights, decay) if by_muon else torch.optim.AdamW(weights, weight_decay=decay, fused=True): scale
            for (by_muon, scale, decay), weights in groups.items()
        }

    def set_rate(self, rate: float) -> None:
        for part, scale in self.scales.items():
            part.param_groups[0]["lr"] = scale * rate

    def step(self) -> None:
        for part in self.scales:
            part.step()

    def zero_grad(self) -> None:
        for part in self.scales:
            part.zero_grad()

    def states(self) -> dict[str, dict[str, Tensor]]:
        """Each weight's state by its name. Filling these restores it."""
        owners = {weight: part for part in self.scales for weight in part.param_groups[0]["params"]}
        return {name: owners[weight].state[weight] for name, weight in self.weights.items()}
