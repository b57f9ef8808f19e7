"""Scores by the number of steps in each text's plan, as in Figure 5."""

from collections.abc import Sequence
from pathlib import Path

from pr_support.datasets.json_files import field, read_json
from pr_support.drawing.by_steps import Group, relative_gain
from pr_support.errors import InputError
from pr_support.video.names import tidy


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
