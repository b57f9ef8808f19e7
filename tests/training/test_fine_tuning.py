"""The ready preset, the choice of held-out videos, and the starting model's score."""

import json
import re
from pathlib import Path

import pytest
import torch
from models import vtg_model
from test_ready_spans import save_frames, scenes, tiny  # noqa: F401
from test_scripts import call, masks, refused  # noqa: F401

import planner_refiner
import train_rvos
import train_vtg
from pr_support.datasets import shapes
from pr_support.datasets.splits import Splits
from pr_support.errors import InputError
from pr_support.training.flags import read_flags
from pr_support.training.loop import Run
from pr_support.training.model_files import SHIPPED

LABELS = """video,start,end,text,duration
a,4,8,the dog,20
b,9,12,the dog,14
"""


def flags(*words):
    return read_flags(train_vtg.PRESETS, "vtg", list(map(str, words)))


@pytest.fixture
def labels(tiny, tmp_path, monkeypatch):  # noqa: F811
    """The dog is red, and not blue, which a random SigLIP cannot know."""
    monkeypatch.setitem(SHIPPED, Path("ready-vtg"), tiny)
    save_frames(tmp_path / "a", "....rrrr....bbbb....")
    save_frames(tmp_path / "b", "..bbb....rrr..")
    (tmp_path / "labels.csv").write_text(LABELS)
    return tmp_path / "labels.csv"


def test_the_preset_follows_what_is_given(tmp_path):
    vtg_model().save(tmp_path)
    for words, preset in [([], "ready"), (["--features", "y"], "small"), (["--init", tmp_path], "small")]:
        assert flags("--data", "x", *words).preset == preset
    assert flags("--data", "x", "--init", "ready-vtg").preset == "ready" and flags().preset == "toy"
    for init, preset in [(tmp_path, "ready"), ("ready-vtg", "small")]:
        with pytest.raises(InputError, match=f"the {preset} preset"):
            flags("--init", init, "--preset", preset)


def test_labels_and_videos_alone_teach_a_phrase_that_holds_on_a_new_video(labels, tmp_path, capsys):
    call(
        train_vtg, "--data", labels, "--held-out", "b", "--batch", 1, "--learning-rate", 1e-4, "--out", tmp_path / "run"
    )
    after, before = map(float, re.findall(r"(?:held-out videos|starting model): .*mIoU (\S+)", capsys.readouterr().out))
    assert before < 30 and after > 80
    (spans,) = planner_refiner.load(tmp_path / "run").ground(scenes("rrr...bbb.....rrrr.."), ["the dog"], fps=1, top=2)
    assert sorted((round(start), round(end)) for start, end, _ in spans) == [(0, 3), (14, 18)]


def test_a_lesson_reaches_a_rewording_and_no_other_phrase_and_survives_more_teaching():
    model, (taught, other, third) = planner_refiner.load("ready-vtg"), torch.eye(3)
    model.known.update(taught=taught[None], third=third[None])
    model.teach(["taught"])
    model.lessons.data[0] = third
    model.teach(["taught", "third"])
    phrases = torch.stack([taught, 0.96 * taught + 0.28 * other, 0.8 * taught + 0.6 * other])
    own, reworded, unrelated = model.fits(third[None], phrases)[0].tolist()
    assert len(model.lessons) == 2 and own == pytest.approx(reworded) and own > 0 == unrelated


def test_a_ready_run_resumes_from_anywhere_to_the_same_weights(labels, tmp_path, monkeypatch, capsys):
    command = "--data", labels, "--held-out", "None", "--iterations", 2, "--batch", 2, "--save-every", 0, "--out"
    call(train_vtg, *command, tmp_path / "whole")
    assert re.search("training videos: .*\n starting model: ", capsys.readouterr().out)
    assert not (tmp_path / "whole" / "metrics.json").exists()
    with monkeypatch.context() as patch:
        save = Run.save
        patch.setattr(Run, "save", lambda *given: save(*given) or exit(1))
        refused(capsys, train_vtg, *command, tmp_path / "broken")
    monkeypatch.chdir(tmp_path / "a")
    call(train_vtg, "--out", tmp_path / "broken", "--resume")
    whole, resumed = ((tmp_path / run / "model" / "model.safetensors").read_bytes() for run in ("whole", "broken"))
    recorded = json.loads((tmp_path / "broken" / "run.json").read_text())
    assert whole == resumed and recorded["test_videos"] == recorded["validation_videos"] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--held-out", "c"], "'c' is not a training video"),
        (["--held-out", "a", "B.mp4"], "none to train on"),
        (["--held-out"], "takes the names"),
        (["--videos", "nowhere"], "holds no videos"),
        (["--preset", "ready", "--features", "x"], "no --features"),
        (["--preset", "small"], "go together"),
    ],
)
def test_flags_that_do_not_fit_the_data_are_named(labels, words, cause, tmp_path, capsys):
    assert cause in refused(capsys, train_vtg, "--data", labels, "--out", tmp_path / "run", *words)


def test_named_videos_replace_the_test_set_and_none_leaves_a_data_sets_own():
    a, b, c = shapes.generate("test", 3).videos
    assert list(map(list, Splits([a, b], test=[c]).hold_out_named([b.name]))) == [[a], [], [b]]
    assert list(map(list, Splits([a, b], test=[c]).hold_out_named(["none"]))) == [[a, b], [], [c]]


def test_a_run_on_masks_holds_out_the_named_video_and_scores_its_start(masks, tmp_path, capsys):  # noqa: F811
    name = min(path.name for path in (masks / "data" / "train" / "JPEGImages").iterdir())
    data = "--data", masks / "data" / "train", "--held-out", name, "--preset", "toy", "--batch", 1
    call(train_rvos, *data, "--init", masks / "run", "--iterations", 1, "--out", tmp_path)
    assert re.search("held-out videos: .*J&F.*\n starting model: .*J&F", capsys.readouterr().out)
    assert json.loads((tmp_path / "run.json").read_text())["test_videos"] == [name]
