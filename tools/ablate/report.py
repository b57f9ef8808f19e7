"""Runs' scores -> Table 4, with standard errors, and Figure 5."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pr_support.drawing.by_steps import Group, draw_steps
from pr_support.outputs import whole
from tools.ablate.rows import Result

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


def estimate(scores: np.ndarray, videos: np.ndarray) -> tuple[float, float]:
    """[seeds, texts] scores -> their mean, and its standard error over other seeds and other videos."""
    errors = scores - scores.mean()
    by_seed = errors.mean(1) / len(scores)
    by_video = np.bincount(np.unique(videos, return_inverse=True)[1], errors.mean(0)) / len(videos)
    variance = sum((shares**2).sum() * len(shares) / max(len(shares) - 1, 1) for shares in (by_seed, by_video))
    return scores.mean(), variance**0.5


def table(runs: Mapping[str, Sequence[Result]], rates: Mapping[str, object], columns: Mapping[str, range]) -> str:
    """In Markdown. `columns` are ranges of steps, and the first is the one in which rows are compared with `full`."""
    first = next(iter(runs.values()))[0]
    scores = {name: np.array([run.scores for run in seeds]) for name, seeds in runs.items()}
    chosen = {title: among for title, steps in columns.items() if (among := np.isin(first.steps, steps)).any()}
    overall = next(iter(chosen.values()))

    def cell(values: np.ndarray, among: np.ndarray, form: str = "{:.1f} ± {:.1f}") -> str:
        return form.format(*estimate(values[:, among], np.array(first.videos)[among]))

    def row(name: str) -> list[str]:
        is_compared = name != "full" and "full" in scores
        gap = cell(scores[name] - scores["full"], overall, "{:+.1f} ± {:.1f}") if is_compared else "-"
        cells = [cell(scores[name], among) for among in chosen.values()]
        return [f"`{name}`", *cells, gap, str(rates[name] or "-"), str(PAPER.get(name, "-"))]

    titles = [f"{title} ({among.sum():,})" for title, among in chosen.items()]
    header = ["row", *titles, "against `full`", "learning rate", "the paper's J&F"]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *map(row, runs)])


def draw(runs: Mapping[str, Sequence[Result]], measure: str, path: Path) -> None:
    """Chained steps beside averaged ones or, without those, the first two rows."""
    pair = ["full", "average"] if {"full", "average"} <= runs.keys() else list(runs)[:2]
    means, steps = {name: np.mean([run.scores for run in runs[name]], 0) for name in pair}, runs[pair[0]][0].steps

    def group(length: int) -> Group:
        among = np.equal(steps, length)
        return Group(length, among.sum(), {name: {measure: own[among].mean()} for name, own in means.items()})

    draw_steps([group(length) for length in sorted(set(steps))], measure, path)


def write(path: Path, text: str) -> None:
    with whole(path, replace=True) as draft:
        draft.write_text(text, encoding="utf-8")
