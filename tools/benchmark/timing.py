"""What the parts of the benchmark share."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch

from pr_support.devices import default_device, linear


class Ratio(NamedTuple):
    """Seconds for the same work."""

    what: str
    ours: float
    baseline: float

    def __str__(self) -> str:
        return f"{self.what}: {self.ours:.4g} s against {self.baseline:.4g} s, {self.baseline / self.ours:.2f}x"


def timed(
    job: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """The time of the fastest run, and its result."""
    seconds = []
    for _ in range(repeats):
        start, result = clock(), job()
        if on_gpu():
            torch.cuda.synchronize()
        seconds.append(clock() - start)
    return min(seconds), result


def timed_baseline(job: Callable[[], Any], *args: Any, **options: Any) -> tuple[float, Any]:
    """`timed`, with our oneDNN routine for every linear layer, those inside torch's own attention too."""
    with mock.patch("torch.nn.functional.linear", linear):
        return timed(job, *args, **options)


def on_gpu() -> bool:
    return default_device().type == "cuda"
