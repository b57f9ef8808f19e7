"""The commands as users type them, from data on disk to scores."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from models import CHECKPOINT, FEATURES, ROOT, SPAN_VIDEOS, TEXTS, VIDEOS, rvos_model, vtg_model
from PIL import Image

import planner_refiner
import predict
import score
import train_rvos
import train_vtg


def call(script, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script.__name__, *map(str, arguments)])
        script.main()


def refused(capsys, script, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="1"):
        call(script, *arguments)
    return capsys.readouterr().err.splitlines()[-1]


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    """Three generated videos in Refer-YouTube-VOS's layout, and a run on them."""
    root = tmp_path_factory.mktemp("my vidéos")
    for split, videos in (("train", VIDEOS[1:3]), ("valid", VIDEOS[3:])):
        meta = {}
        for video in videos:
            labels = (video.masks(list("1234"), range(9)) * np.arange(1, 5)[:, None, None, None]).sum(0)
            for kind, images, suffix in (("JPEGImages", video.video.array, "jpg"), ("Annotations", labels, "png")):
                (folder := root / "data" / split / kind / video.name).mkdir(parents=True)
                for name, image in zip(video.frame_names, images.astype(np.uint8)):
                    Image.fromarray(image).save(folder / f"{name}.{suffix}", quality=95)
            expressions = {e.id: {"exp": e.text, "obj_id": e.objects[0]} for e in video.expressions}
            meta[video.name] = {"expressions": expressions, "frames": video.frame_names}
        (folder := root / "data" / "meta_expressions" / split).mkdir(parents=True)
        (folder / "meta_expressions.json").write_text(json.dumps({"videos": meta}))
    call(train_rvos, "--data", root / "data", "--preset", "toy", "--iterations", 3, "--batch", 2, "--out", root / "run")
    return root


@pytest.fixture(scope="module")
def spans(tmp_path_factory):
    root = tmp_path_factory.mktemp("spans")
    (root / "features").mkdir()
    for name, rows in FEATURES.items():
        np.save(root / "features" / name, rows)
    for split, videos in (("train", SPAN_VIDEOS[:3]), ("test", SPAN_VIDEOS[3:])):
        rows = [f'{v.name},{q.spans[0][0]},{q.spans[0][1]},"{q.text}",64' for v in videos for q in v.queries]
        (root / f"{split}.csv").write_text("\n".join(["video,start,end,text,duration", *rows]))
    call(train_vtg, "--data", root, "--features", root / "features", "--iterations", 3, "--out", root / "run")
    return root


@pytest.mark.parametrize("task", ["masks", "spans"])
def test_a_run_leaves_its_model_scores_log_and_pictures(task, request):
    names = {path.name for path in (request.getfixturevalue(task) / "run").iterdir()}
    assert names == {"model", "metrics.json", "log.jsonl", "run.json", "labels.png", "losses.png", "predictions.png"}


def test_scoring_a_predicted_split_of_masks_gives_the_runs_own_score(masks, tmp_path, capsys):
    call(predict, "split", masks / "data" / "valid", "--model", masks / "run" / "model", "--out", tmp_path)
    assert len(zipfile.ZipFile(tmp_path / "submission.zip").namelist()) == 4 * 9
    capsys.readouterr()
    call(score, "rvos", masks / "data" / "valid", tmp_path, "--json")
    expected = json.loads((masks / "run" / "metrics.json").read_text())
    assert json.loads(capsys.readouterr().out) == pytest.approx(expected, abs=0.1) and expected["J&F"] > 0


@pytest.mark.parametrize("at_once", [1, 128])
def test_scoring_a_predicted_split_of_spans_gives_the_runs_own_score(spans, at_once, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("predict.VIDEOS_READ_AT_ONCE", at_once)
    call(
        predict,
        "split",
        spans / "test.csv",
        "--features",
        spans / "features",
        "--model",
        spans / "run",
        "--out",
        tmp_path,
    )
    capsys.readouterr()
    call(score, "vtg", spans / "test.csv", tmp_path / "predictions.jsonl", "--json")
    assert json.loads(capsys.readouterr().out) == pytest.approx(
        json.loads((spans / "run" / "metrics.json").read_text())
    )


def test_segment_writes_what_the_python_api_returns_and_never_overwrites(masks, tmp_path, capsys):
    frames = masks / "data" / "train" / "JPEGImages" / VIDEOS[1].name
    command = "segment", frames, *TEXTS[:2], "--model", masks / "run" / "model", "--out", tmp_path
    call(predict, *command)
    expected = planner_refiner.load(masks / "run" / "model").segment(frames, TEXTS[:2])[4][1]
    assert np.array_equal(np.array(Image.open(tmp_path / "1" / "00004.png")) > 0, expected)
    assert (tmp_path / "overlay.mp4").stat().st_size and "already exists" in refused(capsys, predict, *command)


def test_what_segment_writes_can_be_trained_on(masks, tmp_path, capsys):
    frames = masks / "data" / "train" / "JPEGImages" / VIDEOS[1].name
    call(predict, "segment", frames, *TEXTS[:2], "--model", masks / "run" / "model", "--out", tmp_path / "labels")
    call(train_rvos, "--data", tmp_path / "labels", "--preset", "toy", "--iterations", 1, "--out", tmp_path / "run")
    assert "J&F" in capsys.readouterr().out and (tmp_path / "run" / "model").is_dir()


def test_segment_says_when_a_target_is_absent(masks, tmp_path, capsys):
    rvos_model(one_target=False, threshold=0.999).save(tmp_path / "model")
    frames = masks / "data" / "train" / "JPEGImages" / VIDEOS[1].name
    call(predict, "segment", frames, "a dog", "--model", tmp_path / "model", "--out", tmp_path / "out")
    assert "nothing in the video matches 'a dog'" in capsys.readouterr().out


def test_ground_prints_ranked_spans_and_draws_any_text_as_text(spans, tmp_path, capsys):
    command = "ground", spans / "features", r"pays $\bad{ and $5", "--model", spans / "run", "--duration", 64
    assert "name one with --video" in refused(capsys, predict, *command)
    call(predict, *command, "--video", SPAN_VIDEOS[0].name, "--top", 3, "--out", tmp_path / "scores.png")
    assert capsys.readouterr().out.count(" s to ") == 3 and Image.open(tmp_path / "scores.png").width > 500


def test_explain_draws_a_row_for_each_step(masks, spans, tmp_path):
    frames, features = masks / "data" / "train" / "JPEGImages" / VIDEOS[1].name, spans / "features" / "train-0000.npy"
    call(predict, "explain", frames, "the circle rises", "--model", masks / "run", "--out", tmp_path / "1")
    text = "the person sits down and laughs"
    call(predict, "explain", features, text, "--model", spans / "run", "--duration", 64, "--out", tmp_path / "2")
    one, two = (Image.open(tmp_path / name / "explain.png").height for name in "12")
    assert two - one == pytest.approx(150, abs=1)  # releases of matplotlib round differently


def test_plan_reads_a_file_of_texts_and_prints_json(tmp_path, capsys):
    (tmp_path / "texts.txt").write_bytes(b"\xef\xbb\xbfPanda lying down and eating\r\n\r\n")
    call(predict, "plan", "--file", tmp_path / "texts.txt", "--json")
    steps = [{"noun": "Panda", "verb": "lying down"}, {"noun": "Panda", "verb": "eating"}]
    assert json.loads(capsys.readouterr().out) == [{"text": "Panda lying down and eating", "steps": steps}]


def test_fine_tuning_starts_from_the_given_model_and_refuses_one_for_the_other_task(masks, spans, tmp_path, capsys):
    data = "--data", masks / "data", "--iterations", 0
    call(train_rvos, *data, "--init", masks / "run" / "model", "--out", tmp_path / "a")
    before, after = (folder / "model" / "model.safetensors" for folder in (masks / "run", tmp_path / "a"))
    assert before.read_bytes() == after.read_bytes() and not (tmp_path / "a" / "metrics.json").exists()
    assert "grounds texts in time" in refused(
        capsys, train_rvos, *data, "--init", spans / "run", "--out", tmp_path / "b"
    )
    assert not (tmp_path / "b").exists()


def test_a_missing_frame_is_named_before_training_starts(masks, tmp_path, capsys):
    data = shutil.copytree(masks / "data", tmp_path / "data")
    (data / "valid" / "JPEGImages" / VIDEOS[3].name / "00005.jpg").unlink()
    assert "00005" in refused(capsys, train_rvos, "--data", data, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_limits_are_checked_before_the_first_step(masks, spans, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("pr_support.video.key_frames.MAX_KEY_FRAMES", 8)
    too_long = "--data", masks / "data", "--preset", "toy"
    assert f"{VIDEOS[3].name} has 9 frames" in refused(capsys, train_rvos, *too_long, "--out", tmp_path / "run")
    assert "one size" in refused(capsys, train_rvos, *too_long, "--augment", True, "--out", tmp_path / "run")
    for name in FEATURES:
        np.save(tmp_path / name, np.ones((4, 512)))
    too_wide = "--data", spans, "--features", tmp_path, "--preset", "paper", "--variant", "joint"
    assert "needs 69 GB" in refused(capsys, train_vtg, *too_wide, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_names_its_device_and_its_held_out_videos(spans, tmp_path, capsys):
    data = "--data", spans, "--features", spans / "features"
    call(train_vtg, *data, "--iterations", 0, "--device", "cpu", "--out", tmp_path)
    recorded, printed = json.loads((tmp_path / "run.json").read_text()), capsys.readouterr()
    assert recorded["test_videos"] == [SPAN_VIDEOS[3].name] and len(recorded["validation_videos"]) == 1
    assert all(name in printed.out for name in recorded["test_videos"] + recorded["validation_videos"])
    assert "using cpu" in printed.err and "float32" in printed.err


def test_resuming_refuses_a_mask_or_a_span_that_has_changed(masks, spans, tmp_path, capsys):
    def stopped(script, data, *flags):
        call(script, "--data", data, *flags, "--iterations", 0, "--out", out := tmp_path / script.__name__)
        shutil.rmtree(out / "model")
        return script, "--out", out, "--resume"

    resume = stopped(train_rvos, data := shutil.copytree(masks / "data", tmp_path / "masks"), "--preset", "toy")
    label = data / "train" / "Annotations" / VIDEOS[1].name / "00003.png"
    Image.fromarray(np.roll(Image.open(label), 1, axis=0)).save(label)
    assert "labels have changed" in refused(capsys, *resume)

    resume = stopped(train_vtg, table := shutil.copy(spans / "train.csv", tmp_path), "--features", spans / "features")
    end = SPAN_VIDEOS[0].queries[0].spans[0][1]
    Path(table).write_text(Path(table).read_text().replace(f",{end},", f",{end + 1},", 1))
    assert "labels have changed" in refused(capsys, *resume)


def test_fine_tuning_on_features_of_unknown_origin_forgets_the_old_extractor(spans, tmp_path):
    vtg_model(extractor={"name": "old", "weights": "0"}).save(tmp_path / "old")
    data = "--data", spans, "--features", spans / "features", "--iterations", 0
    call(train_vtg, *data, "--init", tmp_path / "old", "--out", tmp_path / "new")
    assert planner_refiner.load(tmp_path / "new").config.extractor is None


def test_evaluation_computes_masks_only_for_labelled_frames(monkeypatch):
    monkeypatch.setattr("pr_support.video.lazy_masks.fill_masks", fill := Mock())
    train_rvos.evaluate(rvos_model(), [replace(VIDEOS[1], labelled=(2, 7))])
    assert fill.call_count == 2


def test_sigterm_leaves_no_partial_output(masks, tmp_path, monkeypatch):
    monkeypatch.setattr("pr_support.video.lazy_masks.fill_masks", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    frames = masks / "data" / "train" / "JPEGImages" / VIDEOS[1].name
    with pytest.raises(SystemExit, match=str(128 + signal.SIGTERM)):
        call(predict, "segment", frames, TEXTS[0], "--model", masks / "run", "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="starts training eleven times; set SLOW_TESTS=1")
def test_a_run_killed_at_ten_random_moments_ends_with_the_weights_of_an_unbroken_one(masks, tmp_path):
    flags = "--data", masks / "data", "--preset", "toy", "--frozen", "backbone", "--iterations", 90, "--batch", 2
    command = [sys.executable, "-m", "train_rvos", *map(str, flags), "--resume", "--save-every", "0", "--out"]
    rng, log = random.Random(0), tmp_path / "cut" / "log.jsonl"
    for iteration in [0, *(9 * k + rng.randint(0, 4) for k in range(1, 9)), 90]:  # from start-up to the final scoring
        with subprocess.Popen([*command, log.parent], cwd=ROOT) as process:
            while iteration > (log.read_bytes().count(b"\n") if log.exists() else 0) and process.poll() is None:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.2))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    for name in ("cut", "whole"):
        subprocess.run([*command, tmp_path / name], cwd=ROOT, check=True)
    for file in ("model/model.safetensors", "log.jsonl", "metrics.json"):
        assert (tmp_path / "cut" / file).read_bytes() == (tmp_path / "whole" / file).read_bytes()


def test_the_paper_preset_trains_on_real_video(reference_data, tmp_path):
    data = "--data", reference_data / "palette-layout", "--segmenter", CHECKPOINT, "--parser", "builtin"
    sizes = "--iterations", 1, "--batch", 1, "--texts", 2, "--workers", 0
    call(train_rvos, *data, "--preset", "paper", *sizes, "--out", tmp_path)
    losses = json.loads((tmp_path / "log.jsonl").read_text())["losses"]
    assert losses.keys() == {"frame", "video"} and min(losses.values()) > 0
