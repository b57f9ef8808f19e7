"""Where tensors live, and how matrices are multiplied there."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
VALUES_IN_CACHE = 1 << 19
ONEDNN_MIN_PRODUCTS = 1 << 24  # below this, setting up oneDNN's kernel costs more than it saves


def default_device() -> torch.device:
    """This process's GPU if there is one, else the CPU."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def send(x: Tensor, device: torch.device) -> Tensor:
    """`x.to(device)`. A plain copy to a GPU would first wait for all the work that is queued there."""
    return x.pin_memory().to(device, non_blocking=True) if x.is_cpu and device.type == "cuda" else x.to(device)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, run as a 1x1 convolution on large float32 CPU inputs.

    PyTorch gives matrix products to MKL and convolutions to oneDNN. Only oneDNN uses AVX-512 on AMD processors.
    """
    plain_cpu = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (HAS_ONEDNN and plain_cpu) or x.numel() * len(weight) < ONEDNN_MIN_PRODUCTS:
        return F.linear(x, weight, bias)
    image = rearrange(x.reshape(1, 1, -1, x.shape[-1]), "b h w c -> b c h w")
    dilation = (2, 2)  # nothing to a 1x1 kernel, but without it a single thread's backward pass leaves oneDNN
    out = torch.mkldnn_convolution(image, weight[:, :, None, None], bias, (0, 0), (1, 1), dilation, 1)
    return rearrange(out, "b c h w -> b h w c").reshape(*x.shape[:-1], len(weight))


class OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def use_onednn(model: nn.Module) -> None:
    """Make a model's linear layers use `linear`, in place. Weights and their names stay as they are."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """bf16 on a GPU that has it. Elsewhere, whatever the caller has set."""
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda", torch.bfloat16) if has_bf16 else nullcontext()


@contextmanager
def full_precision() -> Iterator[None]:
    """Switch autocast off, for a block or a function."""
    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        yield


@contextmanager
def inference(model: nn.Module) -> Iterator[None]:
    """No gradients, no dropout and mixed precision, for a block or a function."""
    training = [module for module in model.modules() if module.training]  # frozen parts stay out of training mode
    try:
        for module in training:
            module.training = False
        with torch.no_grad(), mixed_precision(next(model.parameters()).device):
            yield
    finally:
        for module in training:
            module.training = True


def in_chunks(count: int, values_each: int, device: torch.device) -> list[slice]:
    """Slices of `count` items, each with enough values to keep the device busy and no more."""
    size = max(1, (1 << 20 if device.type == "cpu" else 1 << 24) // values_each)
    return [slice(start, start + size) for start in range(0, count, size)]


def _piecewise(stage: nn.Module, axis: int, tokens: Tensor, guide: Tensor) -> Tensor:
    pieces = tokens.chunk(tokens.numel() // VALUES_IN_CACHE + 1 if tokens.is_cpu else 1, axis)
    outputs = [type(stage).forward(stage, piece, guide) for piece in pieces]
    return torch.cat(outputs, axis) if len(outputs) > 1 else outputs[0]


def work_in_pieces(refiner: nn.Module) -> None:
    """On a CPU, give the spatial stage a few frames at a time and the temporal one a few tracks, to stay in cache."""
    for name, axis in (("spatial", 1), ("temporal", 2)):
        if stage := getattr(refiner, name, None):
            stage.forward = partial(_piecewise, stage, axis)


def recompute(owner: object, method: str) -> None:
    """Activation checkpointing: the backward pass runs `owner.method` again, in place of storing what is inside it."""
    setattr(owner, method, partial(checkpoint, getattr(owner, method), use_reentrant=False))
