import pytest

from pr_support.metrics import rank_at, span_iou, span_scores


def test_iou_broadcasts_and_is_zero_without_overlap():
    assert span_iou([(0, 4), (2, 6), (4, 9), (2, 2)], (0, 4)).tolist() == [1, 1 / 3, 0, 0]
    assert span_iou((2, 2), (2, 2)) == 0


def test_a_hit_lies_strictly_above_the_threshold_within_the_first_n():
    ranked, truths = [[(0, 5, 0.9), (0, 9, 0.1)]], [(0, 10)]
    assert [rank_at(ranked, truths, n, m) for n, m in [(1, 0.49), (1, 0.5), (2, 0.5)]] == [100, 0, 100]


def test_any_true_span_counts_and_no_answer_is_a_miss():
    scores = span_scores([[(20, 28)], []], [[(0, 10), (20, 30)], (0, 1)])
    assert (scores["R1@0.7"], scores["R5@0.1"], scores["mIoU"]) == (50, 50, 40)


def test_no_query_may_be_left_out():
    with pytest.raises(ValueError, match="as many"):
        span_scores([[(0, 1)]], [(0, 1), (0, 1)])
