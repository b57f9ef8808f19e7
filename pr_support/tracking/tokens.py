"""Eq. 3 attends along each object, but a segmenter's token n is not one object throughout. This links them."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from pr_support.devices import full_precision, send
from pr_support.tracking.assignment import assign

NEARNESS_DECAY = 5.0  # a token a fifth of the frame off a track's course counts 1/e as much as one on it
LONGEST_COAST = 2.0  # frames for which a track's velocity is trusted
LEAST_WEIGHT = 0.1  # so that unsure tracks and tokens are still paired by place and looks
MEMORY = 0.95  # of its sureness, that a track keeps through a frame in which its object is hidden
SMOOTHING = 0.5  # how far a sure token moves its track's look and velocity towards its own


@torch.no_grad()
@full_precision()
def follow(tokens: Tensor, places: Tensor, times: Tensor, tracks: int) -> Tensor:
    """Which of the [b, t, n, c] tokens each track takes in each frame: [b, t, tracks].

    A frame's likeliest objects are assigned to the tracks that they resemble and whose course they lie on. A track that
    meets no sure object keeps its memory, so that it can take its object back when that reappears.
    """
    device = tokens.device
    tokens, places, times = tokens.cpu(), places.cpu(), times.cpu()  # one wait for a GPU, not one in every frame
    likeliest = places[..., 3].topk(tracks).indices
    looks = F.normalize(tokens.float().take_along_dim(likeliest[..., None], dim=2), dim=-1)
    spots, chances = places.take_along_dim(likeliest[..., None], dim=2).split([3, 1], dim=-1)

    look, spot, sureness, velocity = looks[:, 0], spots[:, 0], chances[:, 0], torch.zeros_like(spots[:, 0])
    order = [likeliest[:, 0]]
    for t in range(1, tokens.shape[1]):
        elapsed = rearrange(times[:, t] - times[:, t - 1], "b -> b 1 1")
        expected = spot + velocity * elapsed.clamp(max=LONGEST_COAST)
        nearness = (-NEARNESS_DECAY * torch.cdist(expected, spots[:, t])).exp()
        likeness = (1 + F.normalize(look, dim=-1) @ looks[:, t].mT) / 2
        taken = assign(-(nearness + likeness) * (sureness + LEAST_WEIGHT) * (chances[:, t].mT + LEAST_WEIGHT))
        order.append(likeliest[:, t].gather(1, taken))

        new_look, new_spot, chance = (x[:, t].take_along_dim(taken[..., None], dim=1) for x in (looks, spots, chances))
        sureness = torch.maximum(chance, MEMORY * sureness)
        trust = chance / sureness.clamp(min=1e-6)
        velocity = velocity.lerp((new_spot - spot) / elapsed, SMOOTHING * trust)
        look, spot = look.lerp(new_look, SMOOTHING * trust), expected.lerp(new_spot, trust)
    return send(torch.stack(order, dim=1), device)
