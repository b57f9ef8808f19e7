"""§4's human review: a sheet for a random 2% of the expressions, then approval rates and Cohen's kappa."""

import csv
import math
import random
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pr_support.datasets.tables import read_table
from pr_support.errors import InputError

QUESTIONS = ("natural", "clear", "correct")
ANSWERS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


class Verdict(NamedTuple):
    """`approval` is in percent. `kappa` is the mean over the pairs of reviewers for which it is defined."""

    approval: float
    kappa: float | None


def sample(count: int, percent: float, seed: int) -> list[int]:
    """The indices to review, rounded up to at least one."""
    return sorted(random.Random(seed).sample(range(count), math.ceil(count * percent / 100)))


def write_sheet(path: Path, texts: Mapping[str, str]) -> None:
    """`texts` maps each picture's file name, which no spreadsheet turns into a number or a date, to its expression."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # without the mark, Excel misreads accents
        sheet = csv.writer(file)
        sheet.writerow(["picture", "text", *QUESTIONS])
        for picture, text in texts.items():
            inert = f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
            sheet.writerow([picture, inert, *[""] * len(QUESTIONS)])


def read_sheet(path: Path) -> dict[str, list[bool]]:
    """Each picture's answers to the three questions."""
    answers = {}
    for row in read_table(path, ("picture", *QUESTIONS)):
        if (picture := row["picture"].lower()) in answers:
            raise InputError(f"{row.where}: a second row for '{picture}'")
        for question in QUESTIONS:
            if row[question].lower() not in ANSWERS:
                raise InputError(f"{row.where}: expected yes or no under '{question}', got {row[question]!r}")
        answers[picture] = [ANSWERS[row[question].lower()] for question in QUESTIONS]
    if not answers:
        raise InputError(f"{path}: holds no answers")
    return answers


def kappa(first: Sequence[bool], second: Sequence[bool]) -> float | None:
    """Cohen's kappa. It is undefined when both reviewers give one and the same answer throughout."""
    observed = fmean(a == b for a, b in zip(first, second, strict=True))
    chance = fmean(first) * fmean(second) + (1 - fmean(first)) * (1 - fmean(second))
    return None if chance == 1 else (observed - chance) / (1 - chance)


def verdicts(paths: Sequence[Path]) -> dict[str, Verdict]:
    """The result for each question, from one filled-in sheet for each reviewer. Rows may be in any order."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("a sheet is named twice, and would agree with itself")
    sheets = [read_sheet(path) for path in paths]
    pictures = sorted(set().union(*sheets))
    for path, sheet in zip(paths, sheets):
        if missing := [picture for picture in pictures if picture not in sheet]:
            raise InputError(f"{path}: has no row for '{missing[0]}', which another sheet has")
    results = {}
    for index, question in enumerate(QUESTIONS):
        answers = [[sheet[picture][index] for picture in pictures] for sheet in sheets]
        kappas = [value for pair in combinations(answers, 2) if (value := kappa(*pair)) is not None]
        results[question] = Verdict(100 * fmean(map(fmean, answers)), fmean(kappas) if kappas else None)
    return results
