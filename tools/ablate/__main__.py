"""Table 4 and Figure 5: train every variant with the same budget and seeds, and compare them by the length of the plan.

    python -m tools.ablate --out runs/ablation [--tracks DIR | --data DIR]

Repeating the command continues where it stopped. docs/ablation.md has the results.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import tyro

from pr_support import commands
from pr_support.datasets.json_files import field, read_json
from pr_support.devices import choose_device
from pr_support.errors import InputError
from tools.ablate import report
from tools.ablate.pixels import run_on_pixels
from tools.ablate.rows import ROWS, Result
from tools.ablate.tracks import generated_world, real_world


class Experiment(NamedTuple):
    measure: str
    iterations: int | None  # None is the preset's own
    rates: tuple[float | None, ...]  # every row tries each on the first seed, and keeps the best for the others
    columns: dict[str, range]  # of the table, by numbers of steps


RATES = (0.002, 0.005, 0.012)
LENGTHS = {"all": range(1, 1000), "1 step": range(1, 2), "2": range(2, 3), "3 or more": range(3, 1000)}
TRAINED_LENGTHS = {"1-7 steps": range(1, 8), "1-2": range(1, 3), "3-4": range(3, 5), "5-7": range(5, 8)}
GENERATED = Experiment("accuracy", 600, RATES, TRAINED_LENGTHS | {"8-9, never trained on": range(8, 10)})
TRACKS = Experiment("accuracy", 150, RATES, LENGTHS)
PIXELS = Experiment("J&F", None, (None,), LENGTHS)


@dataclass(frozen=True)
class Ablation:
    """Train and compare the rows of Table 4. Without --tracks or --data, on generated tracks."""

    out: Path
    tracks: Path | None = None  # a folder with real box tracks and their texts, as train.jsonl and val.jsonl
    data: Path | None = None  # a data set of frames and masks, as train_rvos.py takes it
    preset: Literal["toy", "small", "finetune", "paper"] = "small"  # of train_rvos.py, for --data
    iterations: int | None = None
    seeds: int = 3
    variants: tuple[Literal[*ROWS], ...] = tuple(ROWS)  # type: ignore[valid-type]
    device: str | None = None


class Runs:
    """Each run's result is kept in a file, and is computed only if that is missing."""

    def __init__(self, options: Ablation, iterations: int | None) -> None:
        self.options, self.iterations = options, iterations
        self.world = cache(lambda: real_world(options.tracks) if options.tracks else generated_world())
        folders = {name: str(path.resolve()) for name in ("tracks", "data") if (path := getattr(options, name))}
        self.settings = folders | {"iterations": iterations, "preset": options.data and options.preset}
        for path in options.out.glob("*-seed-*.json"):
            if (before := field(read_json(path), "settings", dict, path)) != self.settings:
                raise InputError(f"{path} was made with other settings, {before}: choose another --out")

    def result(self, name: str, seed: int, rate: float | None) -> Result:
        path = self.options.out / (f"{name}-seed-{seed}" + (f"-rate-{rate}.json" if rate else ".json"))
        if not path.exists():
            print(f"training {path.stem}", flush=True)
            result = self.train(name, seed, rate)
            report.write(path, json.dumps({"settings": self.settings} | result._asdict()))
        saved = read_json(path)
        return Result(*(field(saved, key, object, path) for key in Result._fields))

    def train(self, name: str, seed: int, rate: float | None) -> Result:
        if rate and self.iterations and not self.options.data:
            return self.world().run(ROWS[name], seed, rate, self.iterations)
        flags = {flag: getattr(self.options, flag) for flag in ("data", "preset", "iterations", "device")}
        return run_on_pixels(ROWS[name], self.options.out / f"{name}-{seed}", seed=seed, **flags)

    def best_rate(self, name: str, rates: tuple[float | None, ...]) -> float | None:
        return max(rates, key=lambda rate: self.result(name, 0, rate).validation or 0)


def ablate(options: Ablation) -> None:
    if options.seeds < 1 or not options.variants or (options.iterations is not None and options.iterations < 1):
        raise InputError("an ablation needs at least one seed, one iteration and one variant")
    if options.tracks and options.data:
        raise InputError("--tracks and --data are two experiments: give one of them")
    choose_device(options.device)
    experiment = PIXELS if options.data else TRACKS if options.tracks else GENERATED
    runs = Runs(options, options.iterations or experiment.iterations)
    rates = {name: runs.best_rate(name, experiment.rates) for name in options.variants}

    results: dict[str, list[Result]] = {name: [] for name in rates}
    for seed in range(options.seeds):
        for name, rate in rates.items():
            results[name].append(runs.result(name, seed, rate))
        table = report.table(results, rates, experiment.columns)
        report.write(options.out / "table.md", table)
        report.draw(results, experiment.measure, options.out / "by_steps.png")
    print(table)


if __name__ == "__main__":
    commands.run(lambda: ablate(tyro.cli(Ablation)))
