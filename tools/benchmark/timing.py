"""What the parts of the benchmark share."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from backbones import Phrases
from pr_support.pretrained import roberta
from pr_support.training.batches import Batches, Sample
from pr_support.training.loop import Training, accumulate
from pr_support.training.optimisers import Optimiser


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
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds.append(clock() - start)
    return min(seconds), result


def iteration(model: Any, batches: Batches, read: tuple[list[Sample], int], settings: Training) -> Callable[[], None]:
    """What the training loop does with one batch that has been read."""
    optimiser = Optimiser(model, settings.weight_decay, settings.muon)

    def step() -> None:
        accumulate(model, batches, *read, settings.micro_batch, seed=0)
        float(optimiser.clip(settings.clip_norm))  # the loop waits here, to see that the gradient is finite
        optimiser.step(settings.learning_rate)

    return step


def random_phrases(texts: Sequence[str]) -> dict[str, Phrases]:
    """Stand-ins for RoBERTa's vectors, two steps for each text, for timings that must not download it."""
    return {text: Phrases(*(torch.randn(rows, roberta.WIDTH).half() for rows in (10, 2, 2))) for text in texts}
