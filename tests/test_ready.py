"""The ready model's plumbing around tiny random networks, and what its shipped weights know about boxes."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from test_scripts import call, refused
from tiny_networks import tiny_ready

import planner_refiner
import predict
import train_rvos
from planner import Planner
from pr_support.datasets.referrals import batches
from pr_support.datasets.rvos import read_split
from pr_support.datasets.wordings import descriptions
from pr_support.errors import InputError
from pr_support.parsing.subjects import subject_and_rest
from pr_support.pretrained import detr, sam2, things
from pr_support.tracking.boxes import BoxTracks
from pr_support.tracking.cues import USUAL_FIT
from pr_support.training.model_files import SHIPPED
from pr_support.video import open_video
from ready import ReadyConfig, ReadyRVOS
from tools import score_ready, train_ready

FRAMES = np.random.default_rng(0).integers(256, size=(1, 36, 48, 3), dtype=np.uint8).repeat(3, axis=0)
TEXTS = ["the dog that moves left and then stops", "the cat"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_ready(tmp_path_factory.mktemp("networks"), threshold=0.0)


@pytest.fixture(scope="module")
def shipped():
    return planner_refiner.load("ready-rvos")


def walks(*routes):
    """[t, n, 4] boxes, each in its own lane, that pass through the given places from left (0) to right (1)."""
    x = np.stack([np.interp(np.linspace(0, 1, 13), np.linspace(0, 1, len(route)), route) for route in routes], 1)
    y = np.broadcast_to(0.5 + 0.02 * np.arange(len(routes)), x.shape)
    return np.stack([x - 0.06, y - 0.08, x + 0.06, y + 0.08], axis=-1)


def test_every_frame_gets_masks_and_a_texts_do_not_depend_on_the_others(tiny):
    together = tiny.segment(FRAMES, TEXTS, fps=10, one_target=True)
    masks = np.stack(list(together))
    assert masks.shape == (3, 2, 36, 48) and masks.dtype == bool and masks.any(axis=(2, 3)).all()
    alone = tiny.segment(FRAMES, TEXTS[1:], fps=10, one_target=True)
    assert np.array_equal(alone[1][0], masks[1, 1])
    assert alone.found[0].confidence == pytest.approx(together.found[1].confidence, abs=0.01)


def test_a_video_in_which_nothing_is_detected_has_empty_masks(tiny, monkeypatch):
    monkeypatch.setattr(detr, "detect", lambda *_: (torch.tensor([[0.1, 0.1, 0.5, 0.5]]), torch.tensor([[0.001, 0]])))
    masks = tiny.segment(FRAMES, TEXTS, one_target=True)
    assert len(masks) == 3 and not np.any(list(masks)) and masks.found[0].confidence == 0


def test_the_detectors_class_decides_between_crops_that_fit_a_subject_alike(monkeypatch):
    person, dog, vague = torch.eye(3)
    monkeypatch.setattr(things, "_class_names", lambda *_: ([0, 1], torch.stack([person, dog])))
    tracks = BoxTracks(torch.from_numpy(walks([0.2], [0.8])).float(), torch.ones(13, 2), torch.zeros(13, 2))
    both = things.Things(tracks, looks=torch.stack([vague, vague]), classes=torch.eye(2))
    fits = things.fit_to_text("", "", both, torch.stack([person, person, vague]))
    assert fits[:, 1] == pytest.approx([USUAL_FIT, -things.OTHER_KIND], abs=1e-3) and fits[0, 2] == fits[1, 2]


def test_siglip_renames_a_track_only_where_the_detector_had_doubts():
    classes = torch.tensor([[0.1, 0.8], [1e-5, 0.9]])
    renamed = things.second_opinion(classes, [0, 1, 0], fits=torch.tensor([[2.0, 1, 9]] * 2))
    assert renamed.argmax(-1).tolist() == [0, 1] and torch.allclose(renamed.sum(-1), classes.sum(-1))


def test_a_tiny_box_is_cut_out_of_its_own_surroundings(tiny):
    frame = torch.zeros(3, 100, 200, dtype=torch.uint8)
    (mask,) = sam2.cut_out(tiny.config.cutter, frame, torch.tensor([[0.5, 0.5, 0.55, 0.6]]))
    assert mask[46:64, 96:114].sum() == mask.sum() > 0


def test_the_commands_take_a_saved_ready_model(tiny, tmp_path, capsys):
    tiny.save(model := tmp_path / "model")
    (video := tmp_path / "video").mkdir()
    for index, frame in enumerate(FRAMES[:2]):
        Image.fromarray(frame).save(video / f"{index}.png")
    call(predict, "segment", video, *TEXTS, "--model", model, "--out", tmp_path / "all")
    results = COCO(tmp_path / "all" / "results.json")
    objects = results.loadAnns(results.getAnnIds(imgIds=[2]))
    assert len({shape["attributes"]["track_id"] for shape in objects}) == len(objects) > 0
    (labels,) = read_split(tmp_path / "all").videos
    assert np.array_equal(
        255 * labels.masks(labels.expressions[0].objects, [1]).max(0)[0], Image.open(tmp_path / "all/0/1.png")
    )

    call(predict, "segment", video, *TEXTS, "--model", model, "--out", tmp_path / "none", "--threshold", 1)
    nothing = json.loads((tmp_path / "none" / "results.json").read_text())
    assert nothing["annotations"] == nothing["categories"] == []
    for text, some, none in zip(TEXTS, results.dataset["info"]["texts"], nothing["info"]["texts"], strict=True):
        assert some["category_ids"] and none == some | {"text": text, "category_ids": []}
    assert "from 0 to 1" in refused(capsys, predict, "segment", video, "a", "--out", tmp_path / "x", "--threshold", 80)

    call(predict, "explain", video, TEXTS[0], "--model", model, "--out", tmp_path / "why")
    assert np.std(Image.open(tmp_path / "why" / "explain.png")) > 10
    assert "ready model" in refused(capsys, train_rvos, "--init", "ready-rvos", "--out", tmp_path / "run")


@pytest.mark.parametrize(
    ("text", "parts"),
    [("the red car next to a tree", ("the red car", "next to a tree")), ("Find both dogs.", ("both dogs", ""))],
)
def test_siglip_reads_a_subject_apart_from_what_it_is_placed_by(text, parts):
    assert subject_and_rest(Planner().trees([text])[0], Planner()(text)[0].noun_positions) == parts


def test_the_shipped_model_is_small_and_names_its_frozen_networks(shipped):
    folder = SHIPPED[Path("ready-rvos")]
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5e6
    assert json.loads((folder / "config.json").read_text())["detector"] == shipped.config.detector == detr.NAME


@pytest.mark.parametrize(
    ("routes", "text", "meant"),
    [
        ([[0.2], [0.5], [0.8]], "the leftmost goat", [0]),
        ([[0.15], [0.4], [0.6], [0.85]], "the second goat from the right", [2]),
        ([[0.3, 0.7], [0.7, 0.3]], "a tram travelling to the left", [1]),
        ([[0.5, 0.2, 0.5], [0.5, 0.8, 0.5], [0.8, 0.2]], "the goat that walks right and then walks left", [1]),
        ([[0.5, 0.2, 0.5], [0.5, 0.8, 0.5], [0.8, 0.2]], "the goat that walks left and then walks right", [0]),
        ([[0.2], [0.3, 0.7], [0.8]], "the parked cars", [0, 2]),
        ([[0.3], [0.7]], "both goats", [0, 1]),
    ],
)
def test_the_shipped_model_reads_place_order_and_number(shipped, routes, text, meant):
    assert np.flatnonzero(shipped.refer(walks(*routes), [text])[0] > 0.5).tolist() == meant


def test_refer_ignores_the_order_of_tracks_and_crosses_gaps(shipped):
    boxes, texts = walks([0.3, 0.7], [0.7, 0.3], [0.5]), ["the one going left", "the one that stands still"]
    chances = shipped.refer(boxes, texts)
    assert shipped.refer(boxes[:, ::-1], texts)[:, ::-1] == pytest.approx(chances, abs=1e-4)
    boxes[4:7, 1] = np.nan
    with_a_ghost = np.concatenate([boxes, np.full((13, 1, 4), np.nan)], axis=1)
    assert shipped.refer(with_a_ghost, texts) == pytest.approx(np.pad(chances, [(0, 0), (0, 1)]), abs=1e-3)
    assert shipped.refer(boxes[:1], texts).shape == (2, 3) and shipped.refer(boxes[:, :0], texts).shape == (2, 0)


@pytest.mark.parametrize(
    ("boxes", "fps", "cause"),
    [
        (walks([0.5]) * 640, 5, "divide pixels"),
        (walks([0.5])[..., [2, 1, 0, 3]], 5, "x0 < x1"),
        (walks([0.5])[:, 0], 5, r"\[frames, tracks, 4\]"),
        ([[[0.1, 0.1, 0.2, 0.2], None]], 5, "NaN"),
        (walks([0.5]), 0, "frame rate"),
        (walks([0.5]).repeat(300, 1), 5, "limit"),
    ],
)
def test_refer_names_what_is_wrong_with_boxes(tiny, boxes, fps, cause):
    with pytest.raises(InputError, match=cause):
        tiny.refer(boxes, TEXTS, fps)


def test_training_lowers_the_loss(monkeypatch):
    monkeypatch.setattr(train_ready, "BATCH", 16)
    torch.manual_seed(0)
    said, model = descriptions("train", 24), ReadyRVOS(ReadyConfig(dim=16))
    train_ready.train(model, said, iterations=0, seed=0)
    some = [batch for batch, _ in zip(batches(1, said, 16), range(4))]
    before = sum(sum(model(batch).values()).mean() for batch in some)
    train_ready.train(model, said, iterations=20, seed=0)
    assert sum(sum(model(batch).values()).mean() for batch in some) < 0.9 * before


def test_the_table_scores_tracks_by_their_likeliest(shipped, tmp_path):
    tracks = (walks([0.2], [0.8]) * [200, 100, 200, 100]).swapaxes(0, 1).tolist()
    texts = [{"text": "the cow on the right", "track": track} for track in (1, 1, 1, 0)]
    tracks[0][0] = None
    (tmp_path / "a.jsonl").write_text(json.dumps({"size": [100, 200], "fps": 5, "tracks": tracks, "texts": texts}))
    assert score_ready.score_tracks(shipped, tmp_path / "a.jsonl") == 75


@pytest.mark.skipif(not os.environ.get("PLANNER_REFINER_REAL_NETWORKS"), reason="it downloads 1.1 GB")
def test_the_real_networks_tell_a_photograph_from_its_twin(shipped):
    from matplotlib.cbook import get_sample_data

    with get_sample_data("grace_hopper.jpg") as file:
        portrait = np.asarray(Image.open(file).resize((256, 300)))
    frames = np.stack([np.hstack([portrait, portrait])] * 2)
    texts = ["the person in uniform on the left", "the person in uniform on the right", "a yellow school bus"]
    left, right, bus = shipped.segment(open_video(frames), texts)[1]
    assert left[:, :256].mean() > 0.3 > 0.03 > left[:, 256:].mean()
    assert right[:, 256:].mean() > 0.3 > 0.03 > right[:, :256].mean()
    assert not bus.any()
