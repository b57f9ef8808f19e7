"""§5's metrics: J and F on a few drawn masks, as DAVIS and MeViS define them, and Rank n@m on a few spans."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from pr_support.conformance.report import Example, Failure, blaming
from pr_support.metrics import boundary_f, jaccard

SQUARE = (10, 30, 10, 30)  # top, bottom, left, right
SIZES = [(48, 64), (200, 340)]  # F's tolerance is 1 and 4 pixels
# Each mask is the pixels that lie in an odd number of its boxes.
MASKS: dict[str, tuple[list, list]] = {
    "equal masks": ([SQUARE], [SQUARE]),
    "masks far apart": ([(2, 8, 2, 8)], [(30, 40, 40, 60)]),
    "one mask inside the other": ([SQUARE], [(10, 30, 10, 18)]),
    "two empty masks, which score 1": ([], []),
    "an empty first mask": ([], [SQUARE]),
    "an empty second mask": ([SQUARE], []),
    "a hole, whose rim is boundary too": ([SQUARE, (16, 24, 16, 24)], [SQUARE]),
    "masks at the frame's edge, which is no boundary": ([(0, 999, 0, 20)], [(0, 999, 0, 40)]),
    **{f"a shift of {d} to the right": ([SQUARE], [(10, 30, 10 + d, 30 + d)]) for d in (1, 2, 4, 5)},
    **{f"a shift of {d} down and right": ([SQUARE], [(10 + d, 30 + d, 10 + d, 30 + d)]) for d in (1, 3, 4)},
}

TRUTH = (10.0, 20.0)
MISSES = [(100.0 + 20 * i, 110.0 + 20 * i) for i in range(6)]  # apart, so that suppression changes nothing
# What the case is about; the spans that are ranked ahead of the misses; n; m; whether the query counts as correct.
QUERIES = [
    ("no span overlaps the truth", [(30.0, 40.0)], 5, 0.1, False),
    ("the right span is second, outside the top 1", [MISSES[0], TRUTH], 1, 0.5, False),
    ("the right span is second, inside the top 5", [MISSES[0], TRUTH], 5, 0.5, True),
    ("the right span is fifth, inside the top 5", [*MISSES[:4], TRUTH], 5, 0.5, True),
    ("the right span is sixth, outside the top 5", [*MISSES[:5], TRUTH], 5, 0.5, False),
    ("a span inside the truth has IoU 0.4", [(10.0, 14.0)], 1, 0.5, False),
    ("a span inside the truth has IoU 0.4", [(10.0, 14.0)], 1, 0.3, True),
    ("a span around the truth has IoU 0.25", [(0.0, 40.0)], 1, 0.3, False),
    ("a shifted span has IoU 0.54", [(13.0, 23.0)], 1, 0.5, True),
    ("a span has IoU 0.09: times are continuous, so lengths get no +1", [(10.0, 10.9)], 1, 0.1, False),
    ("a span has IoU 0.5 exactly, which does not exceed m", [(10.0, 15.0)], 1, 0.5, False),
    ("a query with two right spans counts once", [(10.0, 14.0), (16.0, 20.0)], 5, 0.3, True),
]


def expect(rule: str, about: str, metric: Callable, example: Example, *allowed: np.ndarray | float) -> np.ndarray:
    with blaming(example):
        got = np.array(metric(*deepcopy(example.arguments)), dtype=float, ndmin=1)
    if not any(got.shape == (np.size(value),) and np.allclose(got, value, rtol=0, atol=1e-4) for value in allowed):
        expected = " or ".join(str(np.round(value, 4)) for value in allowed)
        raise Failure(rule, f"{about}: expected {expected}, got {got.squeeze().round(4)}", example)
    return got


def check_masks(metric: Callable, name: str) -> None:
    """Drawn masks, frame by frame and as a video."""
    videos = {about: [pair] for about, pair in MASKS.items()}
    videos["a video, whose frames are scored one by one"] = list(MASKS.values())
    for size in SIZES:
        for about, pairs in videos.items():
            a, b = masks = np.zeros((2, len(pairs), *size), dtype=bool)
            for t, pair in enumerate(pairs):
                for mask, boxes in zip(masks[:, t], pair):
                    for top, bottom, left, right in boxes:
                        mask[top:bottom, left:right] ^= True
            example = Example(f"{list(a.shape)} masks, from the boxes (top, bottom, left, right) {pairs[0]}", (a, b))
            expect(f"§5.1, {name}", about, metric, example, jaccard(a, b) if name == "J" else boundary_f(a, b))


def check_rank(rank_at: Callable) -> None:
    """A query counts once, if one of its first n spans has an IoU above m."""

    def rank(about: str, ranked: list, truths: list, n: int, m: float, *allowed: float) -> float:
        example = Example(f"ranked = {ranked}, truths = {truths}, n = {n}, m = {m}", (ranked, truths, n, m))
        return expect("§5.2, Rank n@m", about, rank_at, example, *allowed).item()

    right = [TRUTH, *MISSES[1:]]
    full_marks = rank("the first span is the truth", [right], [TRUTH], 1, 0.5, 100, 1)  # a percentage or a fraction
    for about, first, n, m, correct in QUERIES:
        rank(about, [[*first, *MISSES[len(first) :]]], [TRUTH], n, m, full_marks * correct)
    ranked, truths = [right, MISSES, MISSES, right], [TRUTH, MISSES[0], TRUTH, TRUTH]
    rank("three queries of four are right, each by its own truth", ranked, truths, 1, 0.5, 0.75 * full_marks)
