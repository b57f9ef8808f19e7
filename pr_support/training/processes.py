"""Data parallelism under torchrun. Without it, this is the only process and everything here is the identity."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from pr_support.devices import default_device, send

V = TypeVar("V")
R = TypeVar("R")
PATIENCE = timedelta(hours=2)  # a process may wait for another's share of an evaluation


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def joined() -> Iterator[None]:
    """Join the other processes, if torchrun started this one."""
    if not dist.is_torchelastic_launched():
        yield
        return
    dist.init_process_group("nccl" if default_device().type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()


def shared(model: nn.Module) -> nn.Module:
    """The model, such that a backward pass averages the gradients of all processes."""
    return DistributedDataParallel(model) if count() > 1 else model


def total(values: Sequence[Any]) -> list[float]:
    """Each number, or tensor of one number, summed over the processes."""
    summed = torch.stack([send(torch.as_tensor(value, dtype=torch.float64), default_device()) for value in values])
    if dist.is_initialized():
        dist.all_reduce(summed)
    return summed.tolist()


def share_out(work: Callable[[V], Sequence[R]], videos: Sequence[V]) -> list[R]:
    """Each process works on some of the videos, and all get every result."""
    own = [result for video in videos[rank() :: count()] for result in work(video)]
    everyone = [own] * count()
    if dist.is_initialized():
        dist.all_gather_object(everyone, own)
    return [result for results in everyone for result in results]
