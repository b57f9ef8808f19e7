"""Data parallelism under torchrun. Without it, this is the only process and everything here is the identity."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from pr_support.devices import default_device, send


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
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo", timeout=timedelta(hours=2))
    try:
        yield
    finally:
        dist.destroy_process_group()


def total(values: Sequence[Any]) -> list[float]:
    """Each number, or tensor of one number, summed over the processes."""
    summed = torch.stack([send(torch.as_tensor(value, dtype=torch.float64), default_device()) for value in values])
    if dist.is_initialized():
        dist.all_reduce(summed)
    return summed.tolist()


def mean_scores(
    videos: Sequence[Any], score: Callable[[Sequence[Any]], tuple[dict[str, float], int]]
) -> dict[str, float]:
    """Share the videos out. `score` gives the means of some videos, and the number of texts behind them."""
    scores, texts = score(videos[rank() :: count()] if len(videos) >= count() else videos)
    *sums, all_texts = total([*(value * texts for value in scores.values()), texts])
    return {name: value / all_texts for name, value in zip(scores, sums)}
