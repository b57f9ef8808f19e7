"""Score plans against a table of labelled ones, with the columns source, expression and steps.

`steps` is `subject:verb | subject:verb`, one pair for each step. `-` is none, `horse/it` allows either word, and
`verb+not` asks for both.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from planner import Planner
from pr_support.datasets.tables import read_table
from pr_support.errors import InputError
from pr_support.parsing.phrases import AUXILIARY


def percent_right(table: Path, planner: Planner) -> dict[str, float]:
    """For each source."""
    rows = read_table(table, ("source", "expression", "steps"))
    if not rows:
        raise InputError(f"{table}: holds no plans")
    for row in rows:
        if any(pair.count(":") != 1 for pair in row["steps"].split("|")):
            raise InputError(f"{row.where}: the steps must be subject:verb pairs, got {row['steps']!r}")
    marks = defaultdict(list)
    for row, plan in zip(rows, planner.plan_many([row["expression"] for row in rows])):
        marks[row["source"]].append(is_right([(step.noun, step.verb) for step in plan], row["steps"]))
    return {source: 100 * mean(own) for source, own in marks.items()}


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


def _terms(text: str) -> set[str]:
    return set(re.findall(r"n't|[a-z]+", text.lower().replace("n't", " n't")))
