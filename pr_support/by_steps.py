"""Scores by the number of steps in each text's plan, as in Figure 5."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pr_support.datasets.rvos.annotations import field, read_json, tidy
from pr_support.errors import InputError
from pr_support.outputs import whole


class Group(NamedTuple):
    """The queries whose plans have one length."""

    steps: int
    queries: int
    scores: Mapping[str, Mapping[str, float]]  # by method, then by measure


def group_by_steps(plans: str | Path, texts: Sequence[str]) -> dict[int, list[int]]:
    """For each length of plan, shortest first, the indices of its texts. `plans` is from `predict.py plan --json`."""
    if not isinstance(records := read_json(Path(plans)), list):
        raise InputError(f"{plans}: expected a list of plans, as `predict.py plan --json` prints it")
    lengths: dict[str, int] = {}
    for number, record in enumerate(records, start=1):
        where = f"{plans}, plan {number}"
        text, length = tidy(field(record, "text", str, where)), len(field(record, "steps", list, where))
        if lengths.setdefault(text, length) != length:
            raise InputError(f"{where}: {text!r} has {length} steps here and {lengths[text]} earlier")
    groups: dict[int, list[int]] = {}
    for index, text in enumerate(map(tidy, texts)):
        if text not in lengths:
            raise InputError(f"{plans} has no plan for {text!r}")
        groups.setdefault(lengths[text], []).append(index)
    return dict(sorted(groups.items()))


def relative_gain(group: Group, measure: str) -> float | None:
    """Of the first method over the second, in percent."""
    first, second = (scores[measure] for scores in group.scores.values())
    return 100 * (first / second - 1) if second else None


def steps_table(groups: Sequence[Group], measure: str) -> str:
    methods = list(groups[0].scores)
    rows = [["steps", "queries", *(f"{measure} of {method}" for method in methods)]]
    rows += [[str(g.steps), str(g.queries), *(f"{g.scores[m][measure]:.2f}" for m in methods)] for g in groups]
    if len(methods) == 2:
        gains = [relative_gain(group, measure) for group in groups]
        for row, cell in zip(rows, ["gain", *("-" if gain is None else f"{gain:+.1f}%" for gain in gains)]):
            row.append(cell)
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in rows)


def draw_steps(groups: Sequence[Group], measure: str, path: str | Path) -> None:
    """Bars for each method and, for two methods, the first one's relative gain as a red line."""
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.figure import Figure

    if Path(path).suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: a figure's name must end in .png, .svg or .pdf")
    figure = Figure(figsize=(max(6, 0.9 * len(groups) + 2), 4), dpi=130, layout="constrained")
    axes, methods = figure.subplots(), list(groups[0].scores)
    width, handles = 0.8 / len(methods), []
    for index, method in enumerate(methods):
        places = [place - 0.4 + width * (index + 0.5) for place in range(len(groups))]
        bars = axes.bar(places, [group.scores[method][measure] for group in groups], width)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
        handles.append(bars[0])
    axes.set_xticks(range(len(groups)), [f"{group.steps}\n({group.queries})" for group in groups])
    axes.set(xlabel="steps in the plan (queries)", ylabel=measure)
    if len(methods) == 2:
        right = axes.twinx()
        right.plot([relative_gain(group, measure) for group in groups], "o-", color="tab:red")  # type: ignore[arg-type]
        right.set_ylabel("relative gain of the first (%)", color="tab:red")
    legend = figure.legend(handles, [" "] * len(methods), loc="outside upper center", frameon=False)
    for label, method in zip(legend.get_texts(), methods):  # a name is text, even if it holds $ or starts with _
        label.set(text=method, parse_math=False)
    with whole(path, replace=True) as draft:
        figure.savefig(draft)
