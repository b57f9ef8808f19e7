import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mask_samples import EXPRESSIONS, NAMES, H, T, W, cut, indices, perfect, save, save_frames, save_json, save_mevis

import score
from pr_support.datasets.rvos import read_split
from pr_support.datasets.rvos.predictions import write_submission


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["score.py", *map(str, arguments)])
        score.main()
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return call


@pytest.fixture
def predictions(tmp_path):
    split = read_split(save_mevis(tmp_path / "split"))
    write_submission(tmp_path / "good", split, perfect)
    write_submission(tmp_path / "silent", split, lambda _: np.zeros((T, 3, H, W), bool))
    return tmp_path / "good"


def test_two_methods_are_compared_by_steps(command, predictions, tmp_path):
    plans = [{"text": text, "steps": [{}] * (1 if objects else 2)} for text, objects in EXPRESSIONS.values()]
    save_json(tmp_path / "plans.json", plans)
    scores = json.loads(command("rvos", "split", "good", "silent", "--by-steps", "plans.json", "--json"))
    assert scores["J&F"] == 100 and scores["baseline"]["J&F"] == pytest.approx(100 / 3)
    assert [(row["steps"], row["queries"], row["J"]) for row in scores["baseline"]["by_steps"]] == [
        (1, 2, 0),
        (2, 1, 100),
    ]
    assert (tmp_path / "by-steps.png").stat().st_size
    header, row = command("rvos", "split", "silent").splitlines()
    assert header.split()[:5] == ["J", "F", "J&F", "J", "(target)"]
    assert row.split() == ["silent", *["33.33"] * 3, *["0.00"] * 3, *["100.00"] * 3]


@pytest.mark.parametrize("damage", [Path.unlink, cut, lambda path: save(path, np.ones((3, 3), bool))])
def test_a_faulty_prediction_is_one_line_and_no_score(command, predictions, damage, capsys):
    damage(predictions / "clip" / "1" / "00004.png")
    with pytest.raises(SystemExit, match="1"):
        command("rvos", "split", "good")
    out, error = capsys.readouterr()
    assert not out and error.count("\n") == 1 and "00004.png" in error


def test_a_query_without_a_prediction_is_not_skipped(command, capsys):
    truth = [{"qid": qid, "vid": "v", "query": "cut", "duration": 9, "relevant_windows": [[0, 4]]} for qid in (1, 2)]
    Path("truth.jsonl").write_text("\n".join(map(json.dumps, truth)))
    answers = [json.dumps({"qid": qid, "pred_relevant_windows": [[0, 2 * qid, 1]]}) for qid in (1, 2)]
    Path("all.jsonl").write_text("\n".join(answers))
    assert json.loads(command("vtg", "truth.jsonl", "all.jsonl", "--json"))["mIoU"] == 75
    Path("half.jsonl").write_text(answers[0])
    with pytest.raises(SystemExit, match="1"):
        command("vtg", "truth.jsonl", "half.jsonl")
    assert "lacks 1 of the 2 queries" in capsys.readouterr().err


def test_a_mask_is_scored_against_its_own_texts_truth_after_the_table_is_edited(command, tmp_path, capsys):
    def table(*rows):
        Path("own/texts.csv").write_text("\n".join(["video,object,text", *rows]))

    save_frames(tmp_path / "own" / "frames" / "clip")
    for name, numbers in zip(NAMES, indices()):
        save(tmp_path / "own" / "labels" / "clip" / f"{name}.png", numbers)
    table("clip,1,it moves", "clip,2,it leaves")
    write_submission("found", read_split("own"), perfect)
    table("clip,2,it leaves", "clip,1,it moves")
    assert json.loads(command("rvos", "own", "found", "--json"))["J&F"] == 100
    table("clip,2,it waits")
    with pytest.raises(SystemExit, match="1"):
        command("rvos", "own", "found")
    assert "no prediction for 'it waits'" in capsys.readouterr().err


def write_lines(name, *records):
    Path(name).write_text("\n".join(map(json.dumps, records)))


@pytest.mark.parametrize(
    ("truth", "flags", "recall"),
    [("a.jsonl", [], 100), ("a.csv", [], 0), ("a.jsonl", ["--ties", "miss"], 0), ("a.csv", ["--ties", "hit"], 100)],
)
def test_a_tie_counts_as_the_evaluator_of_the_truths_format_counts_it(command, truth, flags, recall):
    write_lines("a.jsonl", {"qid": "v-0", "vid": "v", "query": "cut", "relevant_windows": [[10, 30]]})
    Path("a.csv").write_text("video,start,end,text\nv,10,30,cut")
    write_lines("found.jsonl", {"qid": "v-0", "pred_relevant_windows": [[10, 20, 1]]})
    assert json.loads(command("vtg", truth, "found.jsonl", "--json", *flags))["R1@0.5"] == recall


def test_a_span_is_scored_against_its_own_texts_truth_after_the_table_is_edited(command, capsys):
    write_lines(
        "found.jsonl",
        {"qid": "v-0", "vid": "v.mp4", "query": "It stops.", "pred_relevant_windows": [[0, 4, 1]]},
        {"qid": "v-1", "vid": "v.mp4", "query": "it turns", "pred_relevant_windows": [[5, 9, 1]]},
    )
    for rows in "v,5,9,it turns\nv,0,4,it stops", "v,5,9,it turns":
        Path("a.csv").write_text(f"video,start,end,text\n{rows}")
        assert json.loads(command("vtg", "a.csv", "found.jsonl", "--json"))["mIoU"] == 100
    Path("a.csv").write_text("video,start,end,text\nv,0,4,it reverses")
    with pytest.raises(SystemExit, match="1"):
        command("vtg", "a.csv", "found.jsonl")
    assert "lacks 1 of the 1 queries, such as 'v-0', 'it reverses'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("task", "truth", "predicted", "scale"),
    [("rvos", "valid_u", "predictions", 100), ("vtg", "truth.jsonl", "predictions.jsonl", 1)],
)
def test_published_predictions_get_their_known_scores(command, reference_data, task, truth, predicted, scale):
    folder = reference_data / "scoring" / task
    known = json.loads((folder / "expected.json").read_text())
    expected = {key: scale * value for key, value in known.items() if key != "per_frame"}
    assert json.loads(command(task, folder / truth, folder / predicted, "--json")) == pytest.approx(expected, abs=1e-9)


def test_scoring_imports_no_heavy_library():
    program = "import sys, score, pr_support.span_files; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], cwd=Path(score.__file__).parent, text=True)
    assert not {"torch", "matplotlib", "scipy"} & set(modules.split())
