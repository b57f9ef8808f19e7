import re
import sys

import pytest
from models import ROOT

from tools.stopwatch import KINDS, kind_of, report


@pytest.mark.parametrize(
    ("outer", "inner", "kind"),
    [
        ("planner_refiner.py", "torch/functional.py", "model"),
        ("planner_refiner.py", "pr_support/video.py", "files"),
        ("pr_support/pretrained/hub.py", "transformers/modeling_utils.py", "start-up"),
        ("predict.py", "json/encoder.py", "files"),
    ],
)
def test_the_innermost_call_that_is_known_decides_what_time_is_spent_on(outer, inner, kind):
    names = {"look": lambda: kind_of(sys._getframe())}
    names["inner"] = eval(compile("lambda: look()", f"/project/{inner}", "eval"), names)
    assert eval(compile("inner()", f"/project/{outer}", "eval"), names) == kind


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_a_command_is_reported_with_its_own_memory_and_a_failure_with_its_message(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    (truth := tmp_path / "truth.csv").write_text("video,start,end,text\na,0,1,a dog runs\n")
    (found := tmp_path / "found.jsonl").write_text('{"qid": "a-0", "pred_relevant_windows": [[0, 1, 1]]}')
    total, *shares, peak = map(float, re.findall(r"\d+\.\d+", report(["score", "vtg", truth, found])))
    assert len(shares) == len(KINDS) and total == pytest.approx(sum(shares), abs=0.21)
    assert 0 < peak < 0.2  # this process, which holds torch, is larger
    with pytest.raises(RuntimeError, match=r"missing\.jsonl"):
        report(["score", "vtg", truth, tmp_path / "missing.jsonl"])
