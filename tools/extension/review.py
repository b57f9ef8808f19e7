"""§4's human review: a sheet for a random 2% of the expressions, then approval rates and Cohen's kappa."""

import csv
import math
import random
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
from einops import rearrange
from PIL import Image, ImageOps

from pr_support.datasets.tables import read_table
from pr_support.drawing.masks import overlay, spread
from pr_support.errors import InputError
from tools.extension.merging import Candidate

QUESTIONS = ("natural", "clear", "correct")
ANSWERS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
ROWS, COLUMNS, CELL = 2, 4, (400, 400)  # enough frames to show a motion, in a picture that fits a screen


def sample(count: int, percent: float, seed: int) -> list[int]:
    """The indices to review, rounded up to at least one."""
    return sorted(random.Random(seed).sample(range(count), math.ceil(count * percent / 100)))


def write_review(folder: Path, kept: Sequence[Candidate], percent: float, seed: int) -> None:
    """A sheet to fill in, and for each of its rows a picture of the target across the video."""
    folder.mkdir()
    chosen = {f"item-{index}.jpg": kept[index] for index in sample(len(kept), percent, seed)}
    write_sheet(folder / "sheet.csv", {name: candidate.text for name, candidate in chosen.items()})
    for name, (video, sources, _, _) in chosen.items():
        frames = spread(len(video.video), ROWS * COLUMNS)
        cells = []
        for frame, pixels in zip(frames, video.video.frames(frames)):
            target = np.any(video.masks(sources[0].objects, [frame]), axis=0)
            cells.append(np.array(ImageOps.contain(Image.fromarray(overlay(pixels, target)), CELL)))
        cells += [np.zeros_like(cells[0])] * (ROWS * COLUMNS - len(cells))
        Image.fromarray(rearrange(cells, "(y x) h w c -> (y h) (x w) c", y=ROWS)).save(folder / name)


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


def verdicts(paths: Sequence[Path]) -> dict[str, tuple[float, float | None]]:
    """For each question, the percentage of approvals, and the mean kappa of the pairs of reviewers that have one."""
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
        results[question] = (100 * fmean(map(fmean, answers)), fmean(kappas) if kappas else None)
    return results
