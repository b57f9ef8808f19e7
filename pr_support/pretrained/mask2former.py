"""transformers' Mask2Former, driven in three stages so that a video's pixels are computed once for all texts.

Axes: f frames, e texts, n queries, s positions, c channels, k decoder layers.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor, nn

from pr_support.devices import linear, send
from pr_support.errors import InputError
from pr_support.pretrained.pixel_decoder import decode_pixels, flat_positions

STRIDE = 32  # of the coarsest level. The levels cover the same pixels only if a frame's sides are multiples of it.
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _attention(q: Tensor, k: Tensor, v: Tensor, heads: int, allowed: Tensor | None = None) -> Tensor:
    q, k, v = (rearrange(x, "b s (heads d) -> b heads s d", heads=heads) for x in (q, k, v))
    return rearrange(F.scaled_dot_product_attention(q, k, v, allowed), "b heads s d -> b s (heads d)")


class Segmenter(nn.Module):
    """`network` is a `Mask2FormerForUniversalSegmentation`, whose modules and weights are used as they are."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.dim: int = network.config.hidden_dim
        self.mask_dim: int = network.config.mask_feature_size

    @property
    def swin(self) -> Any:
        return self.network.model.pixel_level_module.encoder

    @property
    def pixel_decoder(self) -> Any:
        return self.network.model.pixel_level_module.decoder

    @property
    def transformer(self) -> Any:
        return self.network.model.transformer_module

    @property
    def queries(self) -> Tensor:
        """[n, c]: the learned queries."""
        return self.transformer.queries_features.weight

    @property
    def only_size(self) -> tuple[int, int] | None:
        """A Swin with absolute positions reads frames of no other size."""
        swin = self.swin.config
        return (swin.image_size, swin.image_size) if getattr(swin, "use_absolute_embeddings", False) else None

    def check(self, size: tuple[int, int], tracks: int) -> None:
        if self.only_size not in (None, size):
            raise InputError(f"this segmenter reads only frames of size {self.only_size}, not {size}")
        if tracks > len(self.queries):
            raise InputError(f"this segmenter has {len(self.queries)} queries, too few for {tracks} tracks")

    def encode_frames(self, frames: list[Tensor]) -> list[Tensor]:
        """One [f, 3, h, w] tensor of values from 0 to 255 -> Swin's four maps."""
        statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], dtype=self.queries.dtype, device="cpu")
        mean, std = send(statistics, self.queries.device)[..., None, None]
        return list(self.swin((frames[0].to(mean.dtype) / 255 - mean) / std).feature_maps)

    def decode_pixels(self, maps: list[Tensor]) -> list[Tensor]:
        """Swin's maps -> three levels for the queries to read, then the mask features."""
        return decode_pixels(self.pixel_decoder, maps)

    def mask_features(self, frames: Tensor) -> Tensor:
        return self.decode_pixels(self.encode_frames([frames]))[-1]

    def mask_values(self, size: tuple[int, int]) -> int:
        """How many numbers the mask features of one frame hold."""
        return self.mask_dim * math.prod(math.ceil(side / self.network.config.common_stride) for side in size)

    def decode_queries(self, pixels: list[Tensor], queries: Tensor) -> Tensor:
        """[f, e, n, c] queries -> [f, e, k, n, c] tokens, before the first layer and after each."""
        *levels, mask_features = pixels
        transformer, decoder, e = self.transformer, self.transformer.decoder, queries.shape[1]
        place, heads = transformer.queries_embedder.weight, self.network.config.num_attention_heads
        memories = []
        for level, project, embedding in zip(levels, transformer.input_projections, transformer.level_embed.weight):
            values = rearrange(project(level), "f c h w -> f (h w) c") + embedding
            keys = values + flat_positions(transformer.position_embedder, level, embedding.dtype)
            # Resizing is linear, so a mask at a level's size is a dot product with features at that size.
            features = F.interpolate(mask_features.detach(), level.shape[-2:], mode="bilinear")
            memories.append((keys, values, rearrange(features, "f c h w -> f (h w) c")))

        x, tokens = queries, [decoder.layernorm(queries)]
        for index, layer in enumerate(decoder.layers):
            keys, values, features = memories[index % len(memories)]
            with torch.no_grad():
                inside = einsum(self.mask_vectors(tokens[-1]), features, "f e n c, f s c -> f e n s") >= 0
                empty = inside.view(torch.uint8).amax(-1, keepdim=True) == 0
                allowed = rearrange(inside | empty, "f e n s -> f 1 (e n) s")

            # Queries do not meet in cross-attention, so all texts share one axis and one set of keys.
            cross, inputs = layer.cross_attn, (rearrange(x + place, "f e n c -> f (e n) c"), keys, values)
            q, k, v = map(linear, inputs, cross.in_proj_weight.chunk(3), cross.in_proj_bias.chunk(3))
            read = linear(_attention(q, k, v, heads, allowed), cross.out_proj.weight, cross.out_proj.bias)
            x = layer.cross_attn_layer_norm(x + rearrange(read, "f (e n) c -> f e n c", e=e))

            own, x = layer.self_attn, rearrange(x, "f e n c -> (f e) n c")
            read = own.out_proj(_attention(own.q_proj(x + place), own.k_proj(x + place), own.v_proj(x), heads))
            x = rearrange(layer.self_attn_layer_norm(x + read), "(f e) n c -> f e n c", e=e)

            x = layer.final_layer_norm(x + layer.fc2(layer.activation_fn(layer.fc1(x))))
            tokens.append(decoder.layernorm(x))
        return torch.stack(tokens, dim=2)

    def mask_vectors(self, tokens: Tensor) -> Tensor:
        """[..., c] tokens -> the vectors whose dot products with the mask features are their masks."""
        return self.transformer.decoder.mask_predictor.mask_embedder(tokens)

    def objectness(self, tokens: Tensor) -> Tensor:
        """[..., c] tokens -> the logit of "any of the classes" against "no object"."""
        logits = self.network.class_predictor(tokens)
        return logits[..., :-1].logsumexp(-1) - logits[..., -1]
