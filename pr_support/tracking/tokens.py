"""Eq. 3 attends along each object, but a segmenter's token n is not one object throughout. This links them."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from pr_support.devices import full_precision
from pr_support.tracking.assignment import assign


@torch.no_grad()
@full_precision()
def follow(tokens: Tensor, places: Tensor, times: Tensor, tracks: int) -> Tensor:
    """Which token each track takes in each frame: [b, t, tracks].

    A frame's likeliest objects are assigned to the tracks that they resemble and whose course they lie on. A track that
    meets no sure object keeps its memory, so that it can take its object back when that reappears.
    """
    tokens, places, times = tokens.cpu(), places.cpu(), times.cpu()  # one wait for a GPU, not one in every frame
    likeliest = places[..., 3].topk(tracks).indices
    looks = F.normalize(tokens.float().take_along_dim(likeliest[..., None], dim=2), dim=-1)
    spots, chances = places.take_along_dim(likeliest[..., None], dim=2).split([3, 1], dim=-1)
    look, spot, sureness, velocity = looks[:, 0], spots[:, 0], chances[:, 0], torch.zeros_like(spots[:, 0])
    order = [likeliest[:, 0]]
    for t in range(1, tokens.shape[1]):
        elapsed = rearrange(times[:, t] - times[:, t - 1], "b -> b 1 1")
        expected = spot + velocity * elapsed.clamp(max=2)
        nearness = (-5 * torch.cdist(expected, spots[:, t])).exp()
        likeness = (1 + F.normalize(look, dim=-1) @ looks[:, t].mT) / 2
        taken = assign(-(nearness + likeness) * (sureness + 0.1) * (chances[:, t].mT + 0.1))
        new_look, new_spot, chance = (x[:, t].take_along_dim(taken[..., None], dim=1) for x in (looks, spots, chances))
        sureness = torch.maximum(chance, 0.95 * sureness)
        trust = chance / sureness.clamp(min=1e-6)
        velocity = velocity.lerp((new_spot - spot) / elapsed, trust / 2)
        look, spot = look.lerp(new_look, trust / 2), expected.lerp(new_spot, trust)
        order.append(likeliest[:, t].gather(1, taken))
    return torch.stack(order, dim=1)
