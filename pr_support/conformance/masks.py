"""§5.1's J and F, as the DAVIS and MeViS benchmarks define them, on a few drawn masks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pr_support import metrics
from pr_support.conformance.report import Example, Failure, blaming

Box = tuple[int, int, int, int]  # top, bottom, left, right
REFERENCES = {"J": metrics.jaccard, "F": metrics.boundary_f}


class Case(NamedTuple):
    """Each mask is the pixels that lie in an odd number of its boxes."""

    about: str
    first: list[Box]
    second: list[Box]


SQUARE = (10, 30, 10, 30)
SIZES = [(48, 64), (200, 340)]  # tolerances of 1 and 4 pixels
CASES = [
    Case("equal masks", [SQUARE], [SQUARE]),
    Case("masks far apart", [(2, 8, 2, 8)], [(30, 40, 40, 60)]),
    Case("one mask inside the other", [SQUARE], [(10, 30, 10, 18)]),
    Case("two empty masks, which score 1", [], []),
    Case("an empty first mask", [], [SQUARE]),
    Case("an empty second mask", [SQUARE], []),
    Case("a hole, whose rim is boundary too", [SQUARE, (16, 24, 16, 24)], [SQUARE]),
    Case("masks at the frame's edge, which is no boundary", [(0, 999, 0, 20)], [(0, 999, 0, 40)]),
    *(Case(f"a shift of {d} to the right", [SQUARE], [(10, 30, 10 + d, 30 + d)]) for d in (1, 2, 4, 5)),
    *(Case(f"a shift of {d} down and right", [SQUARE], [(10 + d, 30 + d, 10 + d, 30 + d)]) for d in (1, 3, 4)),
]


def draw(boxes: list[Box], size: tuple[int, int]) -> np.ndarray:
    mask = np.zeros(size, dtype=bool)
    for top, bottom, left, right in boxes:
        mask[top:bottom, left:right] ^= True
    return mask


def check_metric(metric: Callable, name: str) -> None:
    """§5.1's score of drawn masks, one frame at a time and as a video."""
    for size in SIZES:
        for video in [*([case] for case in CASES), CASES]:
            a = np.stack([draw(case.first, size) for case in video])
            b = np.stack([draw(case.second, size) for case in video])
            about, first, second = video[0]
            text = f"boxes (top, bottom, left, right) {first} and {second}"
            if len(video) > 1:
                about, text = "a video, whose frames are scored one by one", "every earlier case"
            example = Example(f"{list(a.shape)} masks of {text}", (a, b))
            with blaming(example):
                got = np.atleast_1d(np.asarray(metric(a.copy(), b.copy()), dtype=float))
            expected = REFERENCES[name](a, b)
            if got.shape != expected.shape or not np.allclose(got, expected, rtol=0, atol=1e-4):
                raise Failure(
                    f"§5.1, {name}", f"for {about}: expected {expected.round(4)}, got {got.round(4)}", example
                )
