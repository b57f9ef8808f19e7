"""Fine-tuning the shipped ready-rvos, around stand-ins for the frozen networks that see coloured squares."""

import json
import shutil
import zlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from test_scripts import call, refused

import planner_refiner
import train_rvos
from pr_support.datasets.masks import box_around
from pr_support.pretrained import detr, sam2, siglip
from pr_support.pretrained.frozen import pixel_window
from pr_support.pretrained.lessons import Lessons, alike
from pr_support.training import track_batches
from pr_support.training.flags import read_flags
from pr_support.training.loop import Run

RED, GREEN, BLUE = range(3)
WIDTH, FRAMES, SIDE = 64, 4, 16
QUICK = "--iterations", 3, "--batch", 1, "--rehearsed", 4


def detect(_, frame):
    """It has no eye for blue."""
    boxes = [box_around(own.numpy() > 0) for own in frame[:BLUE] if own.any()]
    return torch.tensor(boxes).reshape(-1, 4), torch.full((len(boxes), 1), 0.99)


def encode_images(_, crops):
    colours = torch.stack([crop.float().mean((1, 2)) / 255 for crop in crops])
    return F.normalize(F.pad(F.pad(colours, (0, 1), value=2), (0, WIDTH - 4)), dim=-1)


def encode_texts(_, texts):
    """It knows no word, except that the detector's one class fits every square."""
    seeds = [torch.Generator().manual_seed(zlib.crc32(text.lower().encode())) for text in texts]
    vectors = F.normalize(F.pad(torch.stack([torch.randn(WIDTH - 4, generator=seed) for seed in seeds]), (4, 0)))
    vectors[:, 3] = 0.1 * torch.tensor(["square" in text for text in texts])
    return F.normalize(vectors)


def cut_out(_, frame, boxes):
    masks = np.zeros((len(boxes), *frame.shape[1:]), bool)
    for mask, box in zip(masks, boxes):
        mask[pixel_window(box, mask.shape)] = True
    return masks


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    for module, function in [(detr, detect), (siglip, encode_images), (siglip, encode_texts), (sam2, cut_out)]:
        monkeypatch.setattr(module, function.__name__, function)
    monkeypatch.setattr(detr, "class_names", lambda _: ["square"])
    monkeypatch.setattr(siglip, "width", lambda _: WIDTH)
    monkeypatch.setattr(track_batches, "GENERATED_TEXTS", 20)


def squares(*colours):
    """[t, h, w, 3] frames with a square of each colour, from left to right."""
    frames = np.zeros((FRAMES, 48, 96, 3), np.uint8)
    for place, colour in enumerate(colours):
        frames[:, SIDE : 2 * SIDE, 8 + 56 * place : 8 + 56 * place + SIDE, colour] = 255
    return frames


def write(folder, rows, colours=(RED, GREEN), labels="masks", frames=True):
    """One video, in which objects 1 and 2 are the left and the right square."""
    video, annotations = squares(*colours), []
    (folder / "labels" / ("a" if labels == "masks" else "")).mkdir(parents=True)
    for t, frame in enumerate(video):
        if frames:
            (folder / "videos" / "a").mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame).save(folder / "videos" / "a" / f"{t}.png")
        if labels == "masks":
            numbers = sum(number * (frame[..., colour] > 0) for number, colour in enumerate(colours, 1))
            Image.fromarray(numbers.astype(np.uint8)).save(folder / "labels" / "a" / f"{t}.png")
        for n in range(len(colours)):
            box = {"bbox": [8 + 56 * n, SIDE, SIDE, SIDE], "attributes": {"track_id": n + 1}}
            annotations.append({"image_id": t, "category_id": 1, "segmentation": []} | box)
    if labels == "boxes":
        images = [{"id": t, "file_name": f"{t}.png", "height": 48, "width": 96} for t in range(FRAMES)]
        coco = {"images": images, "categories": [{"id": 1, "name": "square"}], "annotations": annotations}
        (folder / "labels" / "a.json").write_text(json.dumps(coco))
    (folder / "texts.csv").write_text("\n".join(["video,object,text", *(f"a,{row}" for row in rows)]))
    return "--data", folder, "--held-out", "none"


def sides(model, frames, texts):
    """For each text, whether its mask holds the left square and the right one."""
    return [(bool(mask[:, :48].any()), bool(mask[:, 48:].any())) for mask in model.segment(frames, texts)[0]]


@pytest.mark.parametrize("labels", ["masks", "boxes"])
def test_a_name_is_learned_by_looks_and_not_by_place(labels, tmp_path, capsys):
    data, names = write(tmp_path / "data", ["1,Rex", "2,Fifi"], labels=labels), ["REX", "Fifi", "Bolt"]
    call(train_rvos, *data, *QUICK, "--out", tmp_path / "run")
    printed = capsys.readouterr().out
    assert "misses 0%" in printed and ("J&F" if labels == "masks" else "exact") + " 0.0" in printed.split("starting")[1]
    model = planner_refiner.load(tmp_path / "run")
    assert sides(model, squares(GREEN, RED), names) == [(False, True), (True, False), (False, False)]

    again = write(tmp_path / "more", ["1,Bolt"], labels=labels)
    call(train_rvos, *again, *QUICK, "--init", tmp_path / "run", "--out", tmp_path / "again")
    model = planner_refiner.load(tmp_path / "again")
    assert sides(model, squares(GREEN, RED), names) == [(False, True), (True, False), (False, True)]


def test_a_label_about_place_teaches_nothing_about_looks(tmp_path):
    call(train_rvos, *write(tmp_path / "data", ["1,the square on the left"]), *QUICK, "--out", tmp_path / "run")
    found = sides(planner_refiner.load(tmp_path / "run"), squares(GREEN, RED), ["the square on the left"])
    assert found == [(True, False)]


def test_boxes_without_frames_teach_refer_and_are_refused_by_the_other_presets(tmp_path, capsys):
    data = write(tmp_path / "data", ["1,the port one", "2,the starboard one"], labels="boxes", frames=False)
    call(train_rvos, *data, "--iterations", 25, "--batch", 1, "--learning-rate", 2e-3, "--out", tmp_path / "run")
    boxes = np.array([[[72, 16, 88, 32], [8, 16, 24, 32]]] * FRAMES) / [96, 48, 96, 48]
    chances = planner_refiner.load(tmp_path / "run").refer(boxes, ["the port one", "the starboard one"])
    assert (chances > 0.5).tolist() == [[False, True], [True, False]]
    assert np.std(Image.open(tmp_path / "run" / "predictions.png")) > 10
    assert "needs frames and masks" in refused(capsys, train_rvos, *data, "--preset", "toy", "--out", tmp_path / "toy")


def test_an_object_without_a_track_is_left_out_and_not_taken_for_absent(tmp_path, capsys):
    data = write(tmp_path / "data", ["1,Rex", "2,Fifi"], colours=(RED, BLUE))
    call(train_rvos, *data, *QUICK, "--out", tmp_path / "run")
    printed = capsys.readouterr().out
    assert "misses 50%" in printed and "1 of 2 texts are left out" in printed
    assert planner_refiner.load(tmp_path / "run").config.taught == (1, WIDTH)


def test_small_takes_over_where_the_detector_misses_most_unless_ready_was_asked_for(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(train_rvos.PRESETS, "small", train_rvos.PRESETS["toy"].over({"preset": "small"}))
    data = write(tmp_path / "data", ["2,Fifi"], colours=(RED, BLUE))
    call(train_rvos, *data, "--iterations", 0, "--out", tmp_path / "run")
    assert "misses 100%" in capsys.readouterr().out
    assert json.loads((tmp_path / "run" / "run.json").read_text())["preset"] == "small"
    assert "follows none" in refused(capsys, train_rvos, *data, "--preset", "ready", "--out", tmp_path / "ready")
    assert not (tmp_path / "ready").exists()


@pytest.mark.parametrize(
    ("words", "preset"),
    [("", "ready"), ("--fps 2", "ready"), ("--variant sum", "small"), ("--frozen pixels", "small")],
)
def test_a_flag_that_only_a_new_model_can_follow_selects_small(words, preset):
    assert read_flags(train_rvos.PRESETS, "rvos", ["--data", "x", *words.split()]).preset == preset


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, monkeypatch):
    command = *write(tmp_path / "data", ["1,Rex", "2,the square on the right"]), *QUICK, "--save-every", 0
    save = Run.save

    def save_and_copy(run, model, optimiser, iteration):
        save(run, model, optimiser, iteration)
        if iteration == 1:
            shutil.copytree(run.path, tmp_path / "stopped")

    monkeypatch.setattr(Run, "save", save_and_copy)
    call(train_rvos, *command, "--out", tmp_path / "whole")
    call(train_rvos, "--out", tmp_path / "stopped", "--resume")
    whole, resumed = ((tmp_path / name / "model" / "model.safetensors").read_bytes() for name in ("whole", "stopped"))
    assert whole == resumed


def test_a_lesson_changes_only_its_own_subject_and_what_resembles_its_tracks():
    common, first, second, unrelated, subject, other = torch.eye(6)
    looks = 0.6**0.5 * common + 0.4**0.5 * torch.stack([first, second, unrelated])
    (lessons := Lessons(None)).add(subject, looks[:1], torch.tensor([8.0]))
    assert lessons(subject, looks).tolist() == pytest.approx([8, 0, 0], abs=1)
    assert not lessons(other, looks).any()
    assert [rows for _, rows in alike([subject, other, subject])] == [[0, 2], [1]]
