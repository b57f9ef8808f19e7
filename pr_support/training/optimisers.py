"""AdamW, and for presets that must learn in a few hundred steps, Muon on the weight matrices."""

import torch
from torch import Tensor, nn

PRETRAINED = "pixel_level_module.encoder."  # Swin learns at a tenth of the rate


class Optimiser:
    def __init__(self, model: nn.Module, weight_decay: float, muon: bool) -> None:
        self.weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        groups: dict[tuple[bool, float, float], list[Tensor]] = {}
        for name, weight in self.weights.items():
            decays = weight.ndim > 1 and not any(part in name for part in ("queries", "level_embed", "bias"))
            is_matrix = decays and weight.ndim == 2 and min(weight.shape) > 16 and "residual" not in name
            key = (muon and is_matrix, 0.1 if PRETRAINED in name else 1.0, weight_decay * decays)
            groups.setdefault(key, []).append(weight)
        self.parts = [
            (scale, torch.optim.Muon(weights, weight_decay=decay, adjust_lr_fn="match_rms_adamw"))
            if by_muon
            else (scale, torch.optim.AdamW(weights, weight_decay=decay, fused=True))
            for (by_muon, scale, decay), weights in groups.items()
        ]

    def clip(self, norm: float) -> Tensor:
        """Scale the gradient down to `norm`, and return the norm that it had."""
        return nn.utils.clip_grad_norm_(self.weights.values(), norm)

    def step(self, rate: float) -> None:
        for scale, part in self.parts:
            part.param_groups[0]["lr"] = scale * rate
            part.step()
            part.zero_grad()

    def states(self) -> dict[str, dict[str, Tensor]]:
        """Each weight's state by its name. Filling these restores it."""
        owners = {weight: part for _, part in self.parts for weight in part.param_groups[0]["params"]}
        return {name: owners[weight].state[weight] for name, weight in self.weights.items()}
