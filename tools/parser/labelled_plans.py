"""Score plans against labelled ones.

A label is `subject:verb | subject:verb`, one pair for each step. `-` is none, `horse/it` allows either word, and
`verb+not` asks for both.
"""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from pr_support.errors import InputError
from pr_support.parsing.phrases import AUXILIARY


class Row(NamedTuple):
    source: str
    expression: str
    steps: str


def read_rows(path: Path) -> list[Row]:
    """A table with tabs and the columns of `Row`."""
    try:
        lines = [line for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as UTF-8: {error}") from error
    table = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE, restval="")
    table.fieldnames = [name.strip().lower() for name in table.fieldnames or []]
    if len(lines) < 2 or not set(Row._fields) <= set(table.fieldnames):
        raise InputError(f"{path} needs the header {', '.join(Row._fields)}, unquoted and split by tabs, then rows")
    rows = [Row(*(cells[name].strip() for name in Row._fields)) for cells in table]
    for row in rows:
        if any(pair.count(":") != 1 for pair in row.steps.split("|")):
            raise InputError(f"{path}: the steps of {row.expression!r} must be subject:verb pairs, got {row.steps!r}")
    return rows


def _terms(text: str) -> set[str]:
    return set(re.findall(r"n't|[a-z]+", text.lower().replace("n't", " n't")))


def is_right(plan: Sequence[tuple[str, str]], label: str) -> bool:
    """One (noun, verb) for each step. A noun has its subject and no verb; a verb phrase has no other step's verb."""
    pairs = [pair.strip().split(":") for pair in label.split("|")]
    main_verbs = {verb for _, wanted in pairs if not AUXILIARY.fullmatch(verb := wanted.split("+")[0])}

    def fits(noun: set[str], verb: set[str], subjects: str, wanted: set[str]) -> bool:
        named = any(_terms(subject) <= noun for subject in subjects.split("/")) and noun.isdisjoint(main_verbs)
        return (named or subjects == "-") and wanted <= verb and verb & main_verbs <= wanted

    return len(plan) == len(pairs) and all(
        fits(_terms(noun), _terms(verb), subjects, _terms(wanted))
        for (noun, verb), (subjects, wanted) in zip(plan, pairs)
    )


def percent_right(plans: Sequence[Sequence[tuple[str, str]]], rows: Sequence[Row]) -> dict[str, float]:
    """For each source."""
    return {
        source: 100 * mean(is_right(plan, row.steps) for plan, row in zip(plans, rows) if row.source == source)
        for source in dict.fromkeys(row.source for row in rows)
    }
