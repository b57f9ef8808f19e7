"""Table 4 and Figure 5: train every variant with the same budget and seeds, and compare them by the length of the plan.

    python -m tools.ablate --out runs/ablation [--data DIR]

Repeating the command continues where it stopped.
"""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from planner import Planner
from planner_refiner import load
from pr_support import commands
from pr_support.datasets import shapes
from pr_support.datasets.rvos.scoring import summary
from pr_support.datasets.splits import texts_of
from pr_support.devices import choose_device
from pr_support.drawing.by_steps import Group, draw_steps
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.pretrained.text_cache import TextCache
from pr_support.training.batches import BoundedCache
from pr_support.training.flags import read_flags
from pr_support.training.loop import Run
from refiner import VARIANTS
from train_rvos import PRESETS, RVOSSettings, prepare, read_data, score, start_model, train_and_score

PAPER = {  # J&F on MeViS's validation set
    "full": 46.0,
    "no-spatial": 41.8,
    "no-temporal": 40.8,
    "no-language": 39.8,
    "joint": 42.0,
    "swapped": 44.6,
    "average": 44.7,
    "sum": 43.8,
}
COLUMNS = {"J&F": ("test", 1, 999), "1-2 steps": ("test", 1, 2), "3 or more": ("test", 3, 999)}
LONGER = {"5-7 steps, never trained on": ("longer", 1, 999)}


@dataclass(frozen=True)
class Ablation:
    out: Path
    data: Path | None = None
    """A data set's folder. Without it, the generated shapes."""
    preset: str | None = None
    iterations: int | None = None
    seeds: int = 3
    variants: tuple[str, ...] = tuple(VARIANTS)
    device: str | None = None

    def settings(self, variant: str, seed: int) -> RVOSSettings:
        flags = {"data": self.data, "preset": self.preset, "iterations": self.iterations}
        flags |= {"variant": variant, "seed": seed, "out": self.out / f"{variant}-{seed}"}
        given = [f"--{name}={value}" for name, value in flags.items() if value is not None]
        return read_flags(PRESETS, "rvos", ["--resume", *given])


class Shared:
    """What runs that differ only in variant and seed pass on to each other: their data and their frozen features."""

    def __init__(self, settings: RVOSSettings) -> None:
        self.splits, self.features = read_data(settings), BoundedCache(0 if settings.augment else settings.cache_gb)
        self._known: dict[bool, TextCache] = defaultdict(TextCache)

    def known(self, variant: str) -> TextCache:
        return self._known[variant == "no-planner"]  # that variant's plans are whole sentences

    def train(self, settings: RVOSSettings) -> None:
        if not (run := Run(settings, "rvos")).finished:
            model = start_model(settings, self.splits)
            batches = prepare(model, self.splits.train, settings)
            model.known, batches.cache = self.known(settings.model.variant), self.features
            train_and_score(model, batches, self.splits, run)


def score_run(folder: Path, parts: dict[str, Any], shared: Shared) -> dict[str, list[float]]:
    """Each expression's J&F, kept in the run's folder."""
    if not (path := folder / "expressions.json").exists():
        model = load(folder)
        model.known = shared.known(model.config.variant)
        model.remember([text for videos in parts.values() for text in texts_of(videos)])
        results = {name: [r for video in videos for r in score(model, video)] for name, videos in parts.items()}
        with whole(path) as draft:
            draft.write_text(json.dumps({name: [summary([r])["J&F"] for r in own] for name, own in results.items()}))
    return json.loads(path.read_bytes())


def tabulate(runs: dict[str, list[dict[str, list[float]]]], steps: dict[str, np.ndarray]) -> dict[str, Any]:
    """For each variant and column, the score of each seed. A column with no expression is left out."""
    chosen = {
        column: (part, among)
        for column, (part, least, most) in (COLUMNS | LONGER).items()
        if part in steps and (among := (least <= steps[part]) & (steps[part] <= most)).any()
    }
    return {
        variant: {
            column: [np.mean(run[part], where=among) for run in seeds] for column, (part, among) in chosen.items()
        }
        for variant, seeds in runs.items()
    }


def markdown(table: dict[str, dict[str, list[float]]]) -> str:
    def spread(scores: list[float]) -> str:
        return f"{np.mean(scores):.1f}" + (f" ± {np.std(scores, ddof=1):.1f}" if len(scores) > 1 else "")

    header = ["variant", *next(iter(table.values())), "the paper's, on MeViS"]
    rows = [[f"`{name}`", *map(spread, row.values()), str(PAPER.get(name, "-"))] for name, row in table.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def report(out: Path, runs: dict[str, list[dict[str, list[float]]]], steps: dict[str, np.ndarray]) -> str:
    table = tabulate(runs, steps)
    lengths = np.concatenate(list(steps.values()))
    means = {name: np.mean([np.concatenate([run[part] for part in steps]) for run in runs[name]], 0) for name in runs}
    by_steps = {
        int(length): {name: {"J&F": float(scores[lengths == length].mean())} for name, scores in means.items()}
        for length in np.unique(lengths)
    }
    for name, text in (
        ("results.json", json.dumps({"table": table, "by_steps": by_steps})),
        ("table.md", markdown(table)),
    ):
        with whole(out / name, replace=True) as draft:
            draft.write_text(text, encoding="utf-8")
    pair = [name for name in ("full", "average") if name in runs] or list(runs)[:2]
    groups = [Group(k, int((lengths == k).sum()), {name: own[name] for name in pair}) for k, own in by_steps.items()]
    draw_steps(groups, "J&F", out / "by_steps.png")
    return markdown(table)


def ablate(options: Ablation) -> None:
    if options.seeds < 1 or options.iterations == 0 or not options.variants:
        raise InputError("an ablation needs at least one seed, one iteration and one variant")
    choose_device(options.device)
    variants = list(dict.fromkeys(options.variants))
    settings = [options.settings(variant, seed) for seed in range(options.seeds) for variant in variants]
    shared = Shared(settings[0])
    parts = {"test": shared.splits.test}
    if not parts["test"]:
        raise InputError(f"{options.data} has too few videos to hold any out")
    if options.data is None:
        parts["longer"] = shapes.generate("longer", 40, steps=(5, 7)).videos
    steps = {name: np.array(list(map(len, Planner().plan_many(texts_of(own))))) for name, own in parts.items()}

    runs: dict[str, list[dict[str, list[float]]]] = {}
    for own in settings:
        shared.train(own)
        runs.setdefault(own.model.variant, []).append(
            score_run(options.out / f"{own.model.variant}-{own.seed}", parts, shared)
        )
        table = report(options.out, runs, steps)
    print(table)


if __name__ == "__main__":
    commands.run(lambda: ablate(tyro.cli(Ablation)))
