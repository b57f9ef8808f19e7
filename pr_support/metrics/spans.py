"""Rank n at IoU m, and mean IoU.

A tie is an IoU equal to m. It is a miss for 2D-TAN and the paper, and a hit for QVHighlights: `ties_hit` chooses, for
all queries or for each.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

RANKS = (1, 5)
THRESHOLDS = (0.1, 0.3, 0.5, 0.7)

Ranked = Sequence[Any]  # for each query, its (start, end) or (start, end, score), best first
Truths = Sequence[Any]  # for each query, one (start, end) or several


def span_iou(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """[..., 2] spans that broadcast against each other -> [...]."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    shared = np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])
    hull = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    return np.where(shared > 0, shared, 0) / np.where(shared > 0, hull, 1)


def best_ious(ranked: Ranked, truths: Truths, n: int) -> np.ndarray:
    """[queries, n]: each of a query's first n spans against the true span that suits it best, and 0 past its last."""
    if len(ranked) != len(truths) or not len(truths):
        raise ValueError(f"expected as many rankings as truths, and some, got {len(ranked)} and {len(truths)}")
    pairs = [
        (query, rank, span[0], span[1], *true)
        for query, (spans, truth) in enumerate(zip(ranked, truths))
        for true in np.reshape(truth, (-1, 2)).tolist()
        for rank, span in enumerate(spans[:n])
    ]
    table = np.array(pairs, float).reshape(-1, 6)
    ious = np.zeros((len(truths), n))
    np.maximum.at(ious, tuple(table[:, :2].T.astype(int)), span_iou(table[:, 2:4], table[:, 4:]))
    return ious


def hit_rate(ious: np.ndarray, m: float, ties_hit: ArrayLike) -> float:
    best = ious.max(axis=1)
    return 100 * float(np.mean(np.where(ties_hit, best >= m, best > m)))


def rank_at(ranked: Ranked, truths: Truths, n: int, m: float, ties_hit: ArrayLike = False) -> float:
    """The percentage of queries with an IoU above m among their first n spans."""
    return hit_rate(best_ious(ranked, truths, n), m, ties_hit)


def span_scores(ranked: Ranked, truths: Truths, ties_hit: ArrayLike = False) -> dict[str, float]:
    """R1@0.1 to R5@0.7, and the first span's mean IoU, in percent."""
    ious = best_ious(ranked, truths, max(RANKS))
    recalls = {f"R{n}@{m}": hit_rate(ious[:, :n], m, ties_hit) for n in RANKS for m in THRESHOLDS}
    return recalls | {"mIoU": 100 * float(ious[:, 0].mean())}
