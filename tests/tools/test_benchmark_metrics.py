import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pr_support.metrics import boundary_f, jaccard
from tools.benchmark.metrics import time_metrics


def test_timings_are_given_only_where_the_values_agree(monkeypatch):
    peer = SimpleNamespace(db_eval_iou=jaccard, db_eval_boundary=boundary_f)
    monkeypatch.setitem(sys.modules, "peer", peer)
    monkeypatch.setitem(sys.modules, "cv2", Mock())
    assert [ratio.what.split(", ")[1] for ratio in time_metrics("peer", pairs=1)] == ["480p", "1080p"]
    peer.db_eval_boundary = jaccard
    with pytest.raises(AssertionError):
        time_metrics("peer", pairs=1)
