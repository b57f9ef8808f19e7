"""Eq. 2-4 as printed, with a Refiner's weights: the oracle of the tests and the baseline of the benchmark.

The language is really replicated and concatenated, attention is written out, and every sample takes every step.
"""

from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor

from refiner import Refiner


def literal_refiner(
    refiner: Refiner, tokens: Tensor, nouns: Tensor, verbs: Tensor, num_steps: Tensor | None = None
) -> Tensor:
    """What `refiner(tokens, nouns, verbs, num_steps)` computes. Padded steps are computed and then discarded."""
    for p in range(nouns.shape[1]):
        within_frames = self_attention(refiner.spatial, join(tokens, nouns[:, p]), "n")  # Eq. 2
        along_tracks = self_attention(refiner.temporal, join(within_frames, verbs[:, p]), "t")  # Eq. 3
        refined = F.linear(tokens, refiner.residual.weight) + along_tracks  # Eq. 4
        if num_steps is not None:
            refined = torch.where(rearrange(num_steps.to(tokens.device) > p, "b -> b 1 1 1"), refined, tokens)
        tokens = refined
    return tokens


def join(tokens: Tensor, phrase: Tensor) -> Tensor:
    """[O; Rep(phrase)]."""
    _, t, n, _ = tokens.shape
    return torch.cat([tokens, repeat(phrase, "b c -> b t n c", t=t, n=n)], dim=-1)


def self_attention(layer: Any, joined: Tensor, across: str) -> Tensor:
    """One guided layer on [b, t, n, 2c] inputs, across "n", "t" or "t n"."""
    b, t, n, _ = joined.shape
    sequences = {"n": "(b t) n c", "t": "(b n) t c", "t n": "b (t n) c"}[across]
    projection = torch.cat([half.weight for half in (layer.from_tokens, layer.from_guide) if half is not None], dim=1)
    x = F.linear(rearrange(joined, f"b t n c -> {sequences}"), projection, layer.from_tokens.bias)
    q, k, v = rearrange(layer.to_qkv(layer.norm(x)), "s l (qkv heads d) -> qkv s heads l d", qkv=3, heads=layer.heads)
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if "t" in across:
        frames = torch.arange(t, device=x.device).repeat_interleave(n if "n" in across else 1)
        scores = scores + time_scores(layer.time_bias, frames)
    x = x + layer.to_out(rearrange(scores.softmax(dim=-1) @ v, "s heads l d -> s l (heads d)"))
    return rearrange(x + layer.feed_forward(x), f"{sequences} -> b t n c", b=b, t=t, n=n)


def time_scores(bias: Any, frames: Tensor) -> Tensor:
    """[heads, queries, keys] relative positions, for a sequence whose tokens lie in these frames."""
    query, key = frames[:, None], frames[None, :]
    back, same, ahead = rearrange(bias.direction, "heads side -> side heads 1 1")
    distance = (key - query).abs().to(bias.decay.dtype)
    direction = back * (key < query) + same * (key == query) + ahead * (key > query)
    return direction - rearrange(bias.decay, "heads -> heads 1 1") * torch.log(1 + distance)
