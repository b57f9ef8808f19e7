"""Table 4 and Figure 5: train every variant with the same budget and seeds, and compare them by the length of the plan.

    python -m tools.ablate --out runs/ablation [--data DIR]

Repeating the command continues where it stopped.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import tyro

from planner import Planner
from planner_refiner import load
from pr_support import commands
from pr_support.datasets import shapes
from pr_support.datasets.rvos.scoring import score_masks, summary
from pr_support.drawing.by_steps import Group, draw_steps
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.training.flags import Variant
from train_rvos import PresetName, RVOSFlags, Shared, labelled_masks, read_data, run_training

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
    preset: PresetName | None = None
    iterations: int | None = None
    seeds: int = 3
    variants: tuple[Variant, ...] = get_args(Variant)


def score_run(folder: Path, parts: dict[str, Any], shared: Shared) -> dict[str, list[float]]:
    """Each expression's J&F, kept in the run's folder."""
    if not (path := folder / "expressions.json").exists():
        model = load(folder)
        model.known = shared.phrases
        model.remember([e.text for videos in parts.values() for video in videos for e in video.expressions])
        results = {name: score_masks(videos, partial(labelled_masks, model)) for name, videos in parts.items()}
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
    flags = RVOSFlags(data=options.data, preset=options.preset, iterations=options.iterations, resume=True)
    shared, sentences = Shared(read_data(flags)), dict[str, Any]()
    parts = {"test": shared.splits.test}
    if not parts["test"]:
        raise InputError(f"{options.data} has too few videos to hold any out")
    if options.data is None:
        parts["longer"] = shapes.generate("longer", 40, steps=(5, 7)).videos
    texts = {name: [e.text for video in videos for e in video.expressions] for name, videos in parts.items()}
    steps = {name: np.array([len(plan) for plan in Planner().plan_many(own)]) for name, own in texts.items()}

    runs: dict[str, list[dict[str, list[float]]]] = {}
    for seed in range(options.seeds):
        for variant in dict.fromkeys(options.variants):
            own = replace(shared, phrases=sentences) if variant == "no-planner" else shared
            folder = options.out / f"{variant}-{seed}"
            run_training(replace(flags, variant=variant, seed=seed, out=folder), own)
            runs.setdefault(variant, []).append(score_run(folder, parts, own))
            table = report(options.out, runs, steps)
    print(table)


if __name__ == "__main__":
    commands.run(lambda: ablate(tyro.cli(Ablation)))
