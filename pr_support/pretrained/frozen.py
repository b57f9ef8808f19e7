"""How the ready models' frozen image networks are fetched, loaded and fed."""

import sys
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from pr_support.devices import default_device, has_bf16, send, to_device
from pr_support.pretrained.hub import fetch, load_whole
from pr_support.pretrained.mask2former import IMAGENET_MEAN, IMAGENET_STD

IMAGENET = IMAGENET_MEAN, IMAGENET_STD


@cache
def precision(device: torch.device) -> torch.dtype:
    """bf16 where the processor has instructions for it, which doubles the speed."""
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        print("this CPU has bf16, so the frozen image networks run in that", file=sys.stderr)
        return torch.bfloat16
    return torch.bfloat16 if has_bf16(device) else torch.float32


def _attend(_: Any, q: Tensor, k: Tensor, v: Tensor, *mask: Any, scaling: float, **rest: Any) -> tuple[Tensor, None]:
    """Attention as two products, which get a CPU's bf16 instructions. PyTorch's fused kernel takes twice as long.

    These networks are never given padding to ignore, so there is no mask.
    """
    weights = ((scaling * q) @ k.mT).softmax(-1)
    return rearrange(weights @ v, "b heads s d -> b s heads d").contiguous(), None


def load_frozen(model_class: Any, name: str, **options: Any) -> Any:
    from transformers import AttentionInterface

    device = default_device()
    if device.type == "cpu" and precision(device) == torch.bfloat16:
        AttentionInterface.register("two_products", _attend)
        options.setdefault("attn_implementation", "two_products")
    with torch.random.fork_rng():  # so that a seeded run does not depend on when a network is first needed
        network = load_whole(model_class, fetch(name), dtype=precision(device), **options)
    return to_device(network.requires_grad_(False).eval())


def as_input(image: Tensor, size: tuple[int, int], network: Any, statistics: tuple = IMAGENET) -> Tensor:
    """A uint8 [3, h, w] image -> [1, 3, *size], standardised, at the network's precision and on its device."""
    resized = F.interpolate(send(image, network.device)[None].float(), size, mode="bilinear", antialias=True)
    mean, deviation = resized.new_tensor(statistics)[..., None, None]
    return ((resized / 255 - mean) / deviation).to(network.dtype, memory_format=torch.channels_last)


def pixel_window(box: Tensor, size: tuple[int, int]) -> tuple[slice, slice]:
    """The rows and columns, one or more of each, that a box from 0 to 1 covers in a frame of (h, w)."""

    def covered(low: float, high: float, side: int) -> slice:
        start = min(max(round(low * side), 0), side - 1)
        return slice(start, min(max(round(high * side), start + 1), side))

    left, top, right, bottom = box.tolist()
    return covered(top, bottom, size[0]), covered(left, right, size[1])
