"""A forward pass over the modules of transformers' Mask2Former pixel decoder, with the same values and gradients.

On a CPU, deformable attention samples by four weighted lookups in one table, in place of `grid_sample`. That has not
been timed on a GPU, which therefore samples as transformers does.
Axes: f frames, s positions of all levels, c channels.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from einops import pack, rearrange, repeat, unpack
from torch import Tensor

from pr_support.devices import send


class Samples(NamedTuple):
    """Facts about each of a position's (heads, levels, points) samples, which all layers share."""

    x: Tensor  # [s, samples]: the position itself, in pixels of the sample's level
    y: Tensor
    width: Tensor  # [samples]: the size of the level
    height: Tensor
    pitch: Tensor  # [samples]: table rows from one line of the padded level to the next
    origin: Tensor  # [samples]: the table row of the level's pixel (0, 0) for the sample's head


def _samples(shapes: list[Any], heads: int, points: int, device: torch.device) -> Samples:
    def each_sample(values: Any) -> Tensor:
        return repeat(send(torch.tensor(values), device), "level -> (heads level points)", heads=heads, points=points)

    centres = [[(torch.arange(side, device=device).double() + 0.5) / side for side in shape] for shape in shapes]
    y, x = torch.cat([torch.cartesian_prod(*centre) for centre in centres]).T[..., None]
    height, width = (each_sample(sides) for sides in zip(*shapes))
    starts = each_sample([sum((h + 3) * (w + 3) for h, w in shapes[:level]) for level in range(len(shapes))])
    head = repeat(torch.arange(heads, device=device), "heads -> (heads k)", k=len(shapes) * points)
    origin = (starts + width + 3 + 1) * heads + head
    return Samples(x * width - 0.5, y * height - 0.5, width, height, ((width + 3) * heads).int(), origin.int())


def _sample_by_lookups(values: Tensor, x: Tensor, y: Tensor, weights: Tensor, shapes: list[Any], at: Samples) -> Tensor:
    """[f, s, c] values -> for each head, the sum of its samples at `x` and `y`, by [f, s, heads, bag] weights."""
    frames, _, heads, bag = weights.shape
    # With a border of zeros around each level, a sample outside it needs no test.
    levels = [F.pad(level, (0, 0, 1, 2, 1, 2)) for level in unpack(values, shapes, "f * c")]
    table = rearrange(pack(levels, "f * c")[0], "f s (heads d) -> (f s heads) d", heads=heads).to(at.x.dtype)
    first_rows = torch.arange(0, len(table), len(table) // frames, dtype=torch.int32, device=table.device)

    x, y = x.clamp(min=-1).minimum(at.width), y.clamp(min=-1).minimum(at.height)
    left, top = x.detach().nan_to_num().floor(), y.detach().nan_to_num().floor()
    rows = at.origin + first_rows[:, None, None] + top.int() * at.pitch + left.int() * heads
    weights = rearrange(weights, "f s heads bag -> f s (heads bag)")

    def look_up(rows: Tensor, weights: Tensor) -> Tensor:
        return F.embedding_bag(rows.reshape(-1, bag), table, per_sample_weights=weights.reshape(-1, bag), mode="sum")

    lower, across = weights * (y - top), x - left
    total: Any = None
    for line, weight in ((rows, weights - lower), (rows + at.pitch, lower)):
        right = weight * across
        pair = look_up(line, weight - right).add_(look_up(line + heads, right))
        total = pair if total is None else total.add_(pair)
    return rearrange(total, "(f s heads) d -> f s (heads d)", f=frames, heads=heads)


def _sample_on_grid(values: Tensor, x: Tensor, y: Tensor, weights: Tensor, shapes: list[Any], at: Samples) -> Tensor:
    """The same, by transformers' own routine."""
    from transformers.models.mask2former.modeling_mask2former import multi_scale_deformable_attention

    heads, levels = weights.shape[2], len(shapes)
    places = [(x + 0.5) / at.width, (y + 0.5) / at.height]  # from 0 to 1
    grid = rearrange(places, "xy f s (heads levels k) -> f s heads levels k xy", heads=heads, levels=levels)
    values = rearrange(values, "f s (heads d) -> f s heads d", heads=heads).to(grid.dtype)
    return multi_scale_deformable_attention(values, shapes, grid, weights)


def _deformable_attention(module: Any, tokens: Tensor, queries: Tensor, shapes: list[Any], at: Samples) -> Tensor:
    offset_x, offset_y = rearrange(module.sampling_offsets(queries), "f s (samples xy) -> xy f s samples", xy=2)
    logits = rearrange(module.attention_weights(queries), "f s (heads bag) -> f s heads bag", heads=module.n_heads)
    sample = _sample_by_lookups if tokens.is_cpu else _sample_on_grid
    sampled = sample(module.value_proj(tokens), at.x + offset_x, at.y + offset_y, logits.softmax(-1), shapes, at)
    return module.output_proj(sampled)


def flat_positions(embedder: Any, level: Tensor, dtype: torch.dtype) -> Tensor:
    """The sine positions of an [f, c, h, w] level: [1, h·w, c]."""
    return rearrange(embedder(level[:1].shape, level.device, dtype), "1 c h w -> 1 (h w) c")


def decode_pixels(decoder: Any, maps: list[Tensor]) -> list[Tensor]:
    """Swin's four maps -> three levels from coarse to fine, then the mask features. All are [f, c, h, w]."""
    maps = [x.contiguous(memory_format=torch.channels_last) for x in maps]
    dtype = decoder.level_embed.dtype
    levels = [project(x) for project, x in zip(decoder.input_projections, reversed(maps))]
    tokens, shapes = pack([rearrange(level, "f c h w -> f h w c") for level in levels], "f * c")
    positions = [flat_positions(decoder.position_embedding, level, dtype) for level in levels]
    position = torch.cat([sines + embedding for sines, embedding in zip(positions, decoder.level_embed)], dim=1)
    first = decoder.encoder.layers[0].self_attn
    at = _samples(shapes, first.n_heads, first.n_points, tokens.device)
    at = at._replace(x=at.x.to(dtype), y=at.y.to(dtype), width=at.width.to(dtype), height=at.height.to(dtype))

    for layer in decoder.encoder.layers:
        attended = _deformable_attention(layer.self_attn, tokens, tokens + position, shapes, at)
        tokens = layer.self_attn_layer_norm(tokens + attended)
        tokens = layer.final_layer_norm(tokens + layer.fc2(layer.fc1(tokens).relu_()))

    levels = [rearrange(level.contiguous(), "f h w c -> f c h w") for level in unpack(tokens, shapes, "f * c")]
    finest = levels[-1]
    finer_maps = reversed(maps[: decoder.num_fpn_levels])
    for lateral, output, x in zip(decoder.lateral_convolutions, decoder.output_convolutions, finer_maps):
        finest = output(lateral(x) + F.interpolate(finest, x.shape[-2:], mode="bilinear"))
    return [*levels, decoder.mask_projection(finest)]
