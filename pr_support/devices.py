"""Where a model runs, in what precision, and the tuning that makes it faster on a CPU without changing its results."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import linear as stock_linear
from torch.utils.checkpoint import checkpoint

from pr_support.errors import InputError

M = TypeVar("M", bound=nn.Module)
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
ONEDNN_MIN_PRODUCTS = 1 << 24  # below this, setting up oneDNN's kernel costs more than it saves
VALUES_IN_CACHE = 1 << 19  # 2 MB of float32, which stays in a core's cache from one operation to the next
VALUES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 24}  # enough to keep the device busy

_chosen: torch.device | None = None


def choose_device(name: str | None, mixed: bool = True) -> torch.device:
    """Make `name` this process's device, and say so. `mixed` is whether the command uses `mixed_precision`."""
    global _chosen
    name = (name or ("cuda" if torch.cuda.is_available() else "cpu")).lower()
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise InputError(f"unknown device '{name}': choose cpu, cuda or cuda:N")
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
    about = f"{torch.get_num_threads()} thread(s)"
    if device.type == "cuda":
        if device.index >= torch.cuda.device_count():
            raise InputError(f"cannot use {device}: torch {torch.__version__} finds {torch.cuda.device_count()} GPU(s)")
        torch.cuda.set_device(device)
        about = torch.cuda.get_device_name()
    print(f"using {device} ({about}) in {'bf16' if mixed and has_bf16(device) else 'float32'}", file=sys.stderr)
    _chosen = device
    return device


def default_device() -> torch.device:
    """The chosen device. Without a choice, the GPU if there is one."""
    if _chosen is not None:
        return _chosen
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def to_device(model: M) -> M:
    """Move a model to the default device and tune it for a CPU, in place. Weights and their names stay as they are."""
    use_onednn(model)
    if hasattr(model, "refiner"):
        work_in_pieces(model.get_submodule("refiner"))
    return model.to(default_device())


def send(x: Tensor, device: torch.device) -> Tensor:
    """`x.to(device)`. A plain copy to a GPU would first wait for all the work that is queued there."""
    return x.pin_memory().to(device, non_blocking=True) if x.is_cpu and device.type == "cuda" else x.to(device)


def has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def mixed_precision(device: torch.device) -> AbstractContextManager:
    """bf16 on a GPU that has it. Elsewhere, whatever the caller has set."""
    return torch.autocast("cuda", torch.bfloat16) if has_bf16(device) else nullcontext()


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


def slices(count: int, values_each: int, device: torch.device) -> list[slice]:
    """Slices of `count` items, each with enough values to keep the device busy and no more."""
    size = max(1, VALUES_AT_ONCE["cpu" if device.type == "cpu" else "cuda"] // values_each)
    return [slice(start, start + size) for start in range(0, count, size)]


def in_chunks(function: Callable[[Any, Any], Iterable], visual: Any, language: Any, head_values: int = 0) -> list:
    """The rows of `function(visual, language)`, a few texts at a time, so that memory does not grow with their number.

    Both are named tuples of tensors with a row for each text. `visual` may have one row, which all texts share.
    A text costs its tokens, and `head_values` more.
    """
    tokens, rows = visual[0], list[Any]()
    for some in slices(len(language[0]), tokens[0].numel() + head_values, tokens.device):
        own = visual._make(x[some] for x in visual) if len(tokens) > 1 else visual
        rows.extend(function(own, language._make(x[some] for x in language)))
    return rows


def recompute(owner: object, method: str) -> None:
    """Activation checkpointing: the backward pass runs `owner.method` again, in place of storing what is inside it."""
    setattr(owner, method, partial(checkpoint, getattr(owner, method), use_reentrant=False))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, through oneDNN on large CPU inputs.

    PyTorch gives matrix products to MKL and convolutions to oneDNN. Only oneDNN uses AVX-512 on AMD processors.
    Its own product has no gradient, so training runs a 1x1 convolution.
    """
    plain_cpu = x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) and not torch.is_autocast_enabled("cpu")
    if not (HAS_ONEDNN and plain_cpu) or x.numel() * len(weight) < ONEDNN_MIN_PRODUCTS:
        return stock_linear(x, weight, bias)
    if not torch.is_grad_enabled():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    image = rearrange(x.reshape(1, 1, -1, x.shape[-1]), "b h w c -> b c h w")
    dilation = (2, 2)  # nothing to a 1x1 kernel, but without it a single thread's backward pass leaves oneDNN
    out = torch.mkldnn_convolution(image, weight[:, :, None, None], bias, (0, 0), (1, 1), dilation, 1)
    return rearrange(out, "b c h w -> b h w c").reshape(*x.shape[:-1], len(weight))


class OneDnnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def use_onednn(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = OneDnnLinear


def _piecewise(stage: nn.Module, axis: int, tokens: Tensor, phrase: Tensor) -> Tensor:
    pieces = tokens.chunk(tokens.numel() // VALUES_IN_CACHE + 1 if tokens.is_cpu else 1, axis)
    outputs = [type(stage).forward(stage, piece, phrase) for piece in pieces]
    return torch.cat(outputs, axis) if len(outputs) > 1 else outputs[0]


def work_in_pieces(refiner: nn.Module) -> None:
    """On a CPU, give the spatial stage a few frames at a time and the temporal one a few tracks, to stay in cache."""
    for name, axis in (("spatial", 1), ("temporal", 2)):
        if stage := getattr(refiner, name, None):
            stage.forward = partial(_piecewise, stage, axis)
