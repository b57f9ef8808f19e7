"""What the parts of the benchmark share."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from backbones import Phrases
from pr_support.pretrained import roberta


class Ratio(NamedTuple):
    """Seconds for the same work."""

    what: str
    ours: float
    baseline: float

    def __str__(self) -> str:
        return f"{self.what}: {self.ours:.4g} s against {self.baseline:.4g} s, {self.baseline / self.ours:.2f}x"


def timed(job: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The wall time of the fastest run, and its result."""
    seconds = []
    for _ in range(repeats):
        start, result = time.perf_counter(), job()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def random_phrases(texts: Sequence[str]) -> dict[str, Phrases]:
    """Stand-ins for RoBERTa's vectors, two steps for each text, for timings that must not download it."""
    return {text: Phrases(*(torch.randn(rows, roberta.WIDTH).half() for rows in (10, 2, 2))) for text in texts}
