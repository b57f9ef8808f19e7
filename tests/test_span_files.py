import json

import numpy as np
import pytest

from pr_support.datasets.vtg import Query, SpanVideo
from pr_support.errors import InputError
from pr_support.span_files import read_predictions, write_predictions

VIDEOS = [SpanVideo("café", 9.0, (Query(7, "runs"), Query("b", "sits")))]


def test_predictions_come_back_with_their_ids_order_and_values(tmp_path):
    ranked = {7: [(1 / 3, 2.0, np.float32(0.25)), (0.0, 9.0, 0.5)], "b": []}
    write_predictions(tmp_path / "out.jsonl", VIDEOS, ranked)
    assert read_predictions(tmp_path / "out.jsonl") == ranked
    last = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[-1])
    assert last == {"qid": "b", "vid": "café", "query": "sits", "pred_relevant_windows": []}


def test_a_non_finite_prediction_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="query 'b'"):
        write_predictions(tmp_path / "out.jsonl", VIDEOS, {7: [(0, 1, 1)], "b": [(0, 1, np.nan)]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"qid": 1, "pred_relevant_windows": []}', "a second prediction"),
        ('{"qid": 2, "pred_relevant_windows": [[2, 1, 0]]}', "a span ends before"),
        ('{"qid": 2, "pred_relevant_windows": [[1, 2]]}', "expected a list"),
        ('{"qid": [], "pred_relevant_windows": []}', "'qid' cannot be"),
        ('{"qid": 2, "pred_relevant_wi', "is not valid JSON"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "p.jsonl").write_text('{"qid": 1, "pred_relevant_windows": []}\n' + line)
    with pytest.raises(InputError, match=f"line 2:? {message}"):
        read_predictions(tmp_path / "p.jsonl")
