"""Time this code beside its baselines, in one run. docs/performance.md has the results.

python -m tools.benchmark [--only refiner start-up ...]
"""

import copy
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

import torch
import tyro

from pr_support import commands
from pr_support.devices import default_device, use_onednn, work_in_pieces
from refiner import Refiner
from tools.benchmark import rvos as benchmark_rvos
from tools.benchmark.literal import literal_refiner
from tools.benchmark.presets import time_presets
from tools.benchmark.timing import Ratio, timed

Part = Literal["inference", "training", "presets", "refiner", "vtg", "metrics", "start-up"]
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Options:
    """Time this code beside its baselines. All parts together take about ten minutes on two cores."""

    only: tuple[Part, ...] = get_args(Part)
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


def time_refiner(b: int = 16, t: int = 64, n: int = 20, dim: int = 256, p: int = 7) -> Iterator[Ratio]:
    torch.manual_seed(0)
    with default_device():
        refiner, tokens, (nouns, verbs) = Refiner(dim, heads=8), torch.randn(b, t, n, dim), torch.randn(2, b, p, dim)
    plain, num_steps = copy.deepcopy(refiner), torch.arange(b) % p + 1
    use_onednn(refiner)  # as the models do
    work_in_pieces(refiner)

    def both_ways(forward: Any) -> torch.Tensor:
        refined = forward(tokens, nouns, verbs, num_steps)
        refined.square().mean().backward()
        return refined.detach()

    ours, refined = timed(partial(both_ways, refiner), repeats=4)  # the first passes also pay for the heap to grow
    baseline, expected = timed(partial(both_ways, partial(literal_refiner, plain)), repeats=4)
    torch.testing.assert_close(refined, expected, atol=1e-2, rtol=1e-3)
    yield Ratio("Refiner, forward and backward", ours, baseline)


def time_start_up() -> Iterator[Ratio]:
    def seconds(*arguments: str) -> float:
        command = [sys.executable, *arguments]
        return timed(lambda: subprocess.run(command, cwd=ROOT, check=True, capture_output=True), repeats=3)[0]

    baseline = seconds("-c", "import torch")
    for script in ("score.py", "predict.py"):
        yield Ratio(f"{script} --help, beside import torch", seconds(script, "--help"), baseline)


def time_peers(options: Options, part: str) -> Iterator[Ratio]:
    if part == "vtg" and options.tan and options.tacos:
        from tools.benchmark.vtg import time_grounding

        yield from time_grounding(options.tan, options.tacos)
    elif part == "metrics" and options.evaluator:
        from tools.benchmark.metrics import time_metrics

        for timing in time_metrics(options.evaluator, options.masks, pairs=50):
            yield Ratio(f"J and F, {timing.size}, per mask", timing.ours, timing.peer)
    else:
        print(f"{part}: not timed, because it needs {'--tan and --tacos' if part == 'vtg' else '--evaluator'}")


def benchmark(options: Options) -> None:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    print(f"torch {torch.__version__} on {device}")
    parts: dict[str, Callable[[], Iterable[object]]] = {
        "inference": partial(benchmark_rvos.time_inference, options.frames, options.offline),
        "training": benchmark_rvos.time_training,
        "presets": partial(time_presets, options.micro_batch),
        "refiner": time_refiner,
        "start-up": time_start_up,
    }
    for part in options.only:
        for result in parts.get(part, partial(time_peers, options, part))():
            print(result, flush=True)


if __name__ == "__main__":
    commands.run(lambda: benchmark(tyro.cli(Options)))
