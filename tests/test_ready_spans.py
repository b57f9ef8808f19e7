"""What ready-vtg's shipped weights know about curves, and its commands around a tiny random SigLIP."""

import json
import os
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_scripts import call, refused
from tiny_networks import tiny_siglip

import planner_refiner
import predict
import score
from pr_support.datasets import curves
from pr_support.devices import inference
from pr_support.errors import InputError
from pr_support.pretrained import siglip
from pr_support.pretrained.frame_vectors import frame_vectors
from pr_support.training.model_files import SHIPPED
from pr_support.video import open_video
from pr_support.video.windows import windows
from tools import score_ready_spans, train_ready_spans

COLOURS = {".": (90, 90, 90), "r": (250, 0, 0), "b": (0, 0, 250)}


def scenes(letters):
    return np.array([np.full((16, 16, 3), COLOURS[letter]) for letter in letters], np.uint8)


def save_frames(folder, letters):
    folder.mkdir(parents=True)
    for number, frame in enumerate(scenes(letters)):
        Image.fromarray(frame).save(folder / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def shipped():
    return planner_refiner.load("ready-vtg")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The folder of the shipped weights over a tiny SigLIP."""
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("ready"), planner_refiner.load("ready-vtg")
    network, rng = tiny_siglip(folder / "matcher"), np.random.default_rng(3)
    for _, weight in sorted(network.named_parameters()):  # releases of transformers draw other starting weights
        if weight.ndim > 1:
            weight.data = torch.tensor(rng.normal(size=weight.shape) / weight[0].numel() ** 0.5, dtype=torch.float32)
    network.save_pretrained(folder / "matcher")
    model.config = replace(model.config, matcher=str(folder / "matcher"))
    model.save(folder / "model")
    return folder / "model"


def found(model, frames, *steps, top=13.0):
    """The spans that fit, in frames, on noisy curves that are high during each step's own spans."""
    fits = top - 10 + 0.7 * torch.randn(frames, len(steps), generator=torch.Generator().manual_seed(0))
    for step, spans in enumerate(steps):
        for start, end in spans:
            fits[start:end, step] += 10
    with inference(model):
        ranked = model.rank(torch.cat([fits.amax(1, keepdim=True), fits], dim=1), duration=frames, top=8)
    return [span[:2] for span in ranked if span.score >= model.config.threshold]


def test_the_shipped_model_is_small_and_names_its_frozen_network():
    folder = SHIPPED[Path("ready-vtg")]
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5e6
    assert json.loads((folder / "config.json").read_text())["matcher"] == siglip.NAME


@pytest.mark.parametrize(
    ("frames", "spans"),
    [(60, [(0, 7), (25, 31), (50, 60)]), (2400, [(31, 35), (507, 521), (1003, 1090), (1777, 2203)])],
)
def test_each_occurrence_is_found_to_a_frame_in_a_short_or_a_long_video(shipped, frames, spans):
    np.testing.assert_allclose(sorted(found(shipped, frames, spans)), spans, atol=1)


def test_steps_are_found_in_their_order(shipped):
    first, second = [(5, 15), (60, 68)], [(15, 22), (48, 60)]
    assert found(shipped, 80, first, second)[0] == pytest.approx((5, 22), abs=1.5)
    assert found(shipped, 80, second, first)[0] == pytest.approx((48, 68), abs=1.5)


def test_a_curve_that_rises_but_stays_low_does_not_fit(shipped):
    assert found(shipped, 60, [(20, 30)], top=0.0) == []


def test_a_step_that_begins_with_after_comes_earlier(shipped):
    (plan,) = shipped.plan(["a man sits after he opens the door"])
    assert [step.verb for step in plan] == ["after he opens the door", "sits"]


@given(st.integers(1, 20_000), st.floats(0, 1), st.floats(0, 1))
def test_every_span_lies_whole_in_a_window_of_which_it_fills_a_fair_share(frames, place, share):
    length = max(1, round(frames**share))
    start, (first, last) = round(place * (frames - length)), windows(frames, 64).T
    holding = (first <= start) & (start + length <= last)
    assert (last - first)[holding].min() <= max(96, 9 * length)


def test_generated_steps_are_high_within_their_spans_and_depend_only_on_the_seed():
    batches = list(islice(curves.batches([0], 8), 30))
    assert torch.equal(batches[0].fits, next(curves.batches([0], 8)).fits)
    videos = [(fits, (len(fits) * spans[0]).round().int()) for batch in batches for fits, spans in zip(*batch)]
    high = [(fits[start:end].amax(0) > fits.mean(0)).all() for fits, (start, end) in videos if end]
    assert 0.6 < len(high) / len(videos) < 0.9 and np.mean(high) > 0.95


def test_a_long_video_is_sampled_sparsely_and_each_frame_is_encoded_once(monkeypatch):
    seen = []
    monkeypatch.setattr(siglip, "encode_images", lambda _, images: seen.extend(images) or torch.ones(len(images), 2))
    assert len(frame_vectors("", open_video(scenes("." * 600), fps=1))[0]) == len(seen) == 400
    seen.clear()
    assert len(frame_vectors("", open_video(scenes("..."), fps=1))[0]) == 12 and len(seen) == 3


@pytest.mark.parametrize(("letters", "fps", "duration"), [("r", None, 0.2), ("..rr", 1e-6, 4e6), (".r" * 9, 900, 0.02)])
def test_any_video_gets_ranked_spans_within_it(tiny, letters, fps, duration):
    for spans in planner_refiner.load(tiny).ground(scenes(letters), ["the dog", "the cat sits and eats"], fps=fps):
        assert len(spans) == 5 and sorted(spans, key=lambda span: -span.score) == spans
        assert all(0 <= start < end <= duration and 0 <= own <= 1 for start, end, own in spans)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (np.zeros((9, 5)), {"duration": 3}, "reads a video"),
        (np.full((9, 16), np.nan), {"duration": 3}, "reads a video"),
        (scenes("r"), {"duration": 0}, "duration"),
        (scenes("r"), {"top": 0}, "number of spans"),
    ],
)
def test_bad_input_is_named(tiny, source, options, cause):
    with pytest.raises(InputError, match=cause):
        planner_refiner.load(tiny).ground(source, ["the dog"], **options)


@pytest.mark.parametrize("threshold", [0.0, 1.0])
def test_the_command_prints_what_python_returns_and_says_if_nothing_fits(tiny, threshold, tmp_path, capsys):
    model = planner_refiner.load(tiny)
    model.config = replace(model.config, threshold=threshold)
    model.save(tmp_path / "model")
    video = save_frames(tmp_path / "frames", "..rr..bb")
    command = "ground", video, "the dog", "--model", tmp_path / "model", "--fps", 2
    call(predict, *command, "--json", "--out", tmp_path / "scores.png")
    spans = [span._asdict() for span in model.ground(video, ["the dog"], duration=4)[0]]
    assert json.loads(capsys.readouterr().out) == [{"text": "the dog", "fits": not threshold, "spans": spans}]
    assert (tmp_path / "scores.png").exists()
    call(predict, *command)
    assert ("does not fit" in capsys.readouterr().out) == bool(threshold)


def test_a_split_is_predicted_from_its_videos_and_scored(tiny, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(SHIPPED, Path("ready-vtg"), tiny)
    video = save_frames(tmp_path / "videos" / "one", "..rr..bb")
    start, end, _ = planner_refiner.load(tiny).ground(video, ["the dog"], duration=16)[0][0]
    (labels := tmp_path / "labels.csv").write_text(f"video,start,end,text,duration\none,{start},{end},the dog,16")
    call(predict, "split", labels, "--out", tmp_path / "out")
    capsys.readouterr()
    call(score, "vtg", labels, tmp_path / "out" / "predictions.jsonl", "--json")
    assert json.loads(capsys.readouterr().out)["mIoU"] == pytest.approx(100)
    score_ready_spans.print_table(score_ready_spans.Options(labels, each=True))
    assert "| one event (1) | 100.0 / 100.0 |" in capsys.readouterr().out
    command = "split", labels, "--videos", tmp_path, "--out", tmp_path / "other"
    assert "no file or folder of frames for the video 'one'" in refused(capsys, predict, *command)


def test_explain_draws_a_row_for_each_step(tiny, tmp_path):
    video, heights = save_frames(tmp_path / "frames", "..rr..bb"), []
    for name, text in (("one", "the dog sits"), ("two", "the dog sits and then eats")):
        call(predict, "explain", video, text, "--model", tiny, "--fps", 2, "--out", tmp_path / name)
        heights.append(Image.open(tmp_path / name / "explain.png").height)
    assert heights[0] < heights[1]


def test_the_plain_chain_keeps_the_order_of_its_steps():
    fits = np.array([[0, 9, 9, 0, 0, 0, 0, 9, 0], [0, 0, 0, 9, 0, 9, 9, 0, 0]], float).T
    assert score_ready_spans.best_chain(fits[:, ::-1], 9) == [(5, 8)]


def test_the_rebuilding_command_writes_a_model_that_loads(tmp_path):
    train_ready_spans.rebuild(train_ready_spans.Options(tmp_path / "model", iterations=2, validation=1))
    assert planner_refiner.load(tmp_path / "model").config == planner_refiner.load("ready-vtg").config


@pytest.mark.skipif(not os.environ.get("PLANNER_REFINER_REAL_NETWORKS"), reason="needs the real SigLIP")
def test_the_real_siglip_finds_a_car_by_its_colour_and_no_elephant(shipped, reference_data):
    red, absent = shipped.ground(reference_data / "videos" / "cars.mp4", ["a red car appears", "an elephant dances"])
    assert red[0][:2] == pytest.approx((15.2, 19), abs=1) and absent[0].score < shipped.config.threshold < red[0].score
