import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from pr_support.metrics import boundary_f, j_and_f, jaccard


def plain_f(a, b):
    """The definition, on lists of boundary points."""

    def points(mask):
        m = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
        return np.argwhere((mask != m[:-1, 1:]) | (mask != m[1:, :-1]) | (mask != m[1:, 1:]))

    p, q = points(a), points(b)
    if not len(p) or not len(q):
        return float(len(p) == len(q))
    radius = math.ceil(0.008 * np.linalg.norm(a.shape))
    precision, recall = (np.mean(KDTree(y).query(x)[0] <= radius) for x, y in [(p, q), (q, p)])
    return 2 * precision * recall / (precision + recall) if precision else 0.0


@settings(max_examples=80)
@given(
    st.sampled_from([1, 2, 37, 130, 700]),
    st.sampled_from([1, 63, 64, 65, 128, 854, 1920]),
    st.sampled_from([0, 1, 30, 600]),
    st.booleans(),
    st.integers(0, 99),
)
@example(150, 8192, 60, False, 0)  # the tolerance is wider than a word
def test_packed_measures_equal_their_definitions(h, w, specks, inverted, seed):
    rng = np.random.default_rng(seed)
    masks = np.zeros((2, h, w), bool)
    for mask in masks:
        mask[rng.integers(0, h, specks), rng.integers(0, w, specks)] = True
        mask[slice(*rng.integers(0, h + 9, 2)), slice(*rng.integers(0, w + 9, 2))] = True
    a, b = masks ^ inverted
    expected = ((a & b).sum() / (a | b).sum() if (a | b).any() else 1, plain_f(a, b))
    assert j_and_f(a, b) == expected == (jaccard(a[None], b[None])[0], boundary_f(a[None], b[None])[0])


def test_absence_scores_one_only_if_both_agree():
    empty, box = np.zeros((2, 3, 9, 9), bool)
    box[:, 2:5, 2:5] = True
    for measure in jaccard, boundary_f:
        assert measure(empty, empty).tolist() == [1] * 3
        assert measure(empty, box).tolist() == measure(box, empty).tolist() == [0] * 3


def test_shapes_must_agree():
    with pytest.raises(ValueError, match="one shape"):
        jaccard(np.zeros((2, 4, 4)), np.zeros((1, 4, 4)))
