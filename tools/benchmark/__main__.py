"""Time this code beside its baselines, in one run. docs/performance.md has the results.

python -m tools.benchmark [--only refiner training ...]
"""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import torch
import tyro

from pr_support import commands
from pr_support.devices import choose_device, default_device, use_onednn, work_in_pieces
from refiner import Refiner
from tools.benchmark.commands import time_commands
from tools.benchmark.kernels import time_kernels
from tools.benchmark.literal import literal_refiner
from tools.benchmark.metrics import time_metrics
from tools.benchmark.ready import time_ready
from tools.benchmark.rvos import time_inference
from tools.benchmark.timing import Ratio, timed, timed_baseline
from tools.benchmark.training import time_presets, time_training
from tools.benchmark.vtg import time_grounding

Part = Literal["inference", "training", "presets", "refiner", "kernels", "vtg", "metrics", "ready", "commands"]


@dataclass(frozen=True)
class Options:
    """Time this code beside its baselines. That takes about ten minutes on two cores, without --davis."""

    only: tuple[Part, ...] = get_args(Part)
    device: str | None = None
    """cpu, cuda or cuda:N. By default the GPU, if there is one."""
    frames: int = 48
    """Of the video in `inference`."""
    offline: bool = False
    """Leave the text encoder out of RVOS inference, so that nothing is downloaded."""
    micro_batch: int | None = None
    """For `presets`, in place of each one's own."""
    tan: str | None = None
    """The import path of 2D-TAN's `models` package, with its lib/ on PYTHONPATH."""
    tacos: Path | None = None
    """TACoS's test.json."""
    evaluator: str | None = None
    """The import path of MeViS's tools/metrics.py."""
    masks: Path | None = None
    """Real masks for J and F, in a folder of PNGs for each video."""
    davis: Path | None = None
    """DAVIS 2016, for `ready` and `commands`."""
    baseline_frames: int = 8
    """How many frames SAM 2's video predictor gets in `ready`. Its memory is full at the eighth."""
    seconds: tuple[int, ...] = (3, 12)
    """The lengths of the 1080p videos in `commands`."""


def time_refiner(b: int = 16, t: int = 64, n: int = 20, dim: int = 256, p: int = 7) -> Iterator[Ratio]:
    torch.manual_seed(0)
    with default_device():
        refiner, tokens, (nouns, verbs) = Refiner(dim, heads=8), torch.randn(b, t, n, dim), torch.randn(2, b, p, dim)
    plain, num_steps = copy.deepcopy(refiner), torch.arange(b) % p + 1
    use_onednn(refiner)  # as to_device does for a model
    work_in_pieces(refiner)

    def both_ways(forward: Any) -> torch.Tensor:
        refined = forward(tokens, nouns, verbs, num_steps)
        refined.square().mean().backward()
        return refined.detach()

    ours, refined = timed(partial(both_ways, refiner), repeats=4)  # early passes are slowed by allocating memory
    baseline, expected = timed_baseline(partial(both_ways, partial(literal_refiner, plain)), repeats=4)
    torch.testing.assert_close(refined, expected, atol=1e-2, rtol=1e-3)
    yield Ratio("Refiner, forward and backward", ours, baseline)


def benchmark(options: Options) -> None:
    choose_device(options.device)
    parts: dict[str, Callable[[], Iterable[object]]] = {
        "inference": partial(time_inference, options.frames, options.offline),
        "training": time_training,
        "presets": partial(time_presets, options.micro_batch),
        "refiner": time_refiner,
        "kernels": time_kernels,
    }
    if options.tan and options.tacos:
        parts["vtg"] = partial(time_grounding, options.tan, options.tacos)
    if options.evaluator:
        parts["metrics"] = partial(time_metrics, options.evaluator, options.masks)
    if options.davis:
        parts["ready"] = partial(time_ready, options.davis, options.baseline_frames)
        parts["commands"] = partial(time_commands, options.davis, options.seconds)
    for part in options.only:
        for result in (
            parts[part]() if part in parts else [f"{part}: not timed, because a flag that it needs is missing"]
        ):
            print(result, flush=True)


if __name__ == "__main__":
    commands.run(lambda: benchmark(tyro.cli(Options)))
