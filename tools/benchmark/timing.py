"""What the parts of the benchmark share."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from pr_support.devices import default_device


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


def on_gpu() -> bool:
    return default_device().type == "cuda"
