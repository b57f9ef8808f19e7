"""Predict, correct, read back: every correction takes effect, or is refused with its cause."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mask_samples import H, T, W, edit_json, ramp, save, save_frames, save_json, save_video, truth

import predict
from heads import mask_logits
from pr_support.datasets.masks import box_around
from pr_support.datasets.rvos import check, read_split, read_splits
from pr_support.errors import InputError
from pr_support.video.files import VideoFile
from pr_support.video.key_frames import KeyFrames
from pr_support.video.lazy_masks import BoxMasks, Found, LazyMasks, Spill

MEANT = {"the moving box": [0], "both boxes": [0, 1], "a camel": [], '=1+1, "café"': [1]}
TRACKS = torch.tensor([[box_around(mask) if mask.any() else [np.nan] * 4 for mask in track] for track in truth()])


def key_frames(video, texts, fps=None):
    return KeyFrames(video, fps, 10, (H, W), texts)


def fill(frame, boxes):
    masks = np.zeros((len(boxes), H, W), bool)
    for mask, (x0, y0, x1, y1) in zip(masks, (boxes * torch.tensor([W, H, W, H])).round().int()):
        mask[y0:y1, x0:x1] = True
    return masks


def by_boxes(video, texts):
    found = [Found(TRACKS[MEANT[text]], [0.9] * len(MEANT[text]), 0.9) for text in texts]
    return BoxMasks(key_frames(video, len(texts)), found, fill)


def by_vectors(video, texts):
    """As in a trained model, no two texts have the same vectors for an object."""
    spill, vectors = Spill(T), torch.eye(2)[:, None].expand(2, T, 2)
    spill.extend(torch.from_numpy(truth()).transpose(0, 1).float() - 0.5)
    found = [Found(k * vectors[MEANT[text]], [0.9] * len(MEANT[text]), 0.9) for k, text in enumerate(texts, 1)]
    return LazyMasks(key_frames(video, len(texts)), found, spill, None, mask_logits)


def segment(video, out, texts=tuple(MEANT), fps=None, masks=by_boxes):
    predict.segment(SimpleNamespace(key_frames=key_frames, segment=masks), video, list(texts), out, fps, None)
    return out


@pytest.fixture
def clip(tmp_path):
    return save_video(tmp_path / "project" / "clip.mp4", ramp())


@pytest.fixture
def out(clip):
    return segment(clip, clip.parent / "labels" / "first")


def meanings(folder):
    (video,) = read_split(folder).videos
    return {expression.text: "+".join(expression.objects) for expression in video.expressions}


def all_masks(folder):
    return read_split(folder).videos[0].masks(["object1", "object2"], range(T))


def rewrite(path, old, new):
    assert old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))


def through_cvat(folder):
    """CVAT names a video's frames in its own way and drops the masks' track ids. Here the first mask is deleted."""
    content = json.loads((folder / "results.json").read_text())
    for t, image in enumerate(content["images"]):
        image["file_name"] = f"frame_{t:06d}.png"
    content["annotations"] = [shape | {"attributes": {"occluded": False}} for shape in content["annotations"][1:]]
    return content


@pytest.mark.parametrize("masks", [by_boxes, by_vectors])
def test_predictions_read_back_with_one_object_for_each_thing(clip, tmp_path, caplog, masks):
    out = segment(clip, tmp_path / "out", masks=masks)
    assert meanings(out) == dict(zip(MEANT, ["object1", "object1+object2", "", "object2"]))
    assert np.array_equal(all_masks(out), truth()) and check(read_split(out))
    assert "found nothing for 'a camel'" in caplog.text
    assert ",\"'=1+1" in (out / "texts.csv").read_text("utf-8")


def test_writing_decodes_the_video_once(clip, tmp_path, monkeypatch):
    reads, read = [], VideoFile.read
    monkeypatch.setattr(VideoFile, "read", lambda *arguments: reads.append(1) or read(*arguments))
    segment(clip, tmp_path / "out")
    assert reads == [1]


def test_rows_can_be_deleted_reworded_and_pointed_elsewhere(out):
    rewrite(out / "texts.csv", "clip.mp4,none,a camel,0.9000", "")
    shutil.rmtree(out / "2")
    rewrite(out / "texts.csv", "object1,the moving box", "object2,the still box")
    assert meanings(out) == {"the still box": "object2", "both boxes": "object1+object2", '=1+1, "café"': "object2"}


@pytest.mark.parametrize(
    "place", ["results.json", "mine.json", "annotations/instances_default.json", "task 7/annotations/a.json"]
)
def test_an_export_is_read_wherever_it_is_dropped(out, place):
    save_json(out / place, through_cvat(out))
    expected = truth()
    expected[0, 0] = False
    assert np.array_equal(all_masks(out), expected)


def test_a_track_that_is_drawn_under_an_objects_label_is_that_object(out):
    box = {"image_id": 1, "category_id": 1, "segmentation": [], "bbox": [0, 2, 9, 8], "attributes": {"track_id": 0}}
    content = through_cvat(out)
    save_json(out / "results.json", content | {"annotations": [box, *content["annotations"]]})
    assert meanings(out)["the moving box"] == "object1" and not read_split(out).videos[0].has_masks
    assert np.array_equal(all_masks(out), truth())


def drop_object(content):
    content["annotations"] = [shape for shape in content["annotations"] if shape["category_id"] != 2]


def export_and_edit(out):
    save_json(out / "mine.json", through_cvat(out))
    edit_json(out / "results.json", drop_object)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda out: edit_json(out / "results.json", drop_object), "line 3: .* has no object 'object2'"),
        (lambda out: (out / "0" / "00002.png").unlink(), "masks of 'the moving box' were edited or deleted"),
        (lambda out: save(out / "2" / "00002.png", truth()[0, 0]), "masks of 'a camel' were edited"),
        (lambda out: shutil.rmtree(out / "1"), "masks of 'both boxes' were edited or deleted"),
        (lambda out: rewrite(out / "texts.txt", "camel", "dog"), "make the change in texts.csv"),
        (lambda out: rewrite(out / "texts.csv", "clip.mp4", "other"), "line 2: this folder's video is 'clip.mp4'"),
        (lambda out: rewrite(out / "texts.csv", "a camel,0.9000", "Rex, the dog"), "line 4: 'the dog' is no conf"),
        (lambda out: (out / "task.zip").touch(), "unzip"),
        (lambda out: (out / "annotations.xml").touch(), "XML"),
        (export_and_edit, r"both .*mine.json and .*results.json"),
        (lambda out: (out / "texts.csv").unlink(), "texts.csv is missing"),
        (lambda out: (out / "results.json").unlink(), "results.json is missing"),
        (lambda out: (out / "segment.json").unlink(), "segment.json: No such file"),
        (lambda out: (out.parents[1] / "clip.mp4").unlink(), "no longer at .*clip.mp4: put it back, or copy it to"),
        (lambda out: save_video(out.parents[1] / "clip.mp4", ramp(8)), "has 8 frames, but .* made from 6"),
    ],
)
def test_a_change_that_cannot_take_effect_is_refused(out, change, cause):
    change(out)
    for data in out, out.parent:
        with pytest.raises(InputError, match=cause):
            read_splits(data)


def test_what_is_not_read_is_named(out, caplog):
    read_split(out.parent)
    assert "and not" not in caplog.text
    save_json(out / "yolo" / "0.txt", 0)
    save_json(out.parent / "instances_default.json", {})
    read_split(out.parent)
    assert "and not yolo" in caplog.text and "and not instances_default.json" in caplog.text


def test_the_copies_of_the_labels_may_all_be_deleted(out):
    for index in range(len(MEANT)):
        shutil.rmtree(out / str(index))
    (out / "texts.txt").unlink()
    assert np.array_equal(all_masks(out), truth())


def test_a_folder_finds_its_video_after_moving_alone_or_with_it_or_around_it(clip, out, tmp_path):
    digest = check(read_split(out))
    alone = shutil.copytree(out, tmp_path / "far" / "away" / "alone")
    assert check(read_split(alone)) == digest
    moved = clip.parent.rename(tmp_path / "moved")
    assert check(read_split(moved / "labels" / "first")) == digest
    (alone / "videos").mkdir()
    (moved / "clip.mp4").rename(alone / "videos" / "clip.mp4")
    assert check(read_split(alone)) == digest


def test_a_parent_gives_every_folders_video_at_its_rate(clip, out, tmp_path):
    save_frames(tmp_path / "frames", [f"f{t}" for t in range(T)])
    segment(tmp_path / "frames", out.parent / "train", ["a camel"], fps=10)
    first, second = read_splits(out.parent, held_out=["none"]).train
    assert (first.name, second.name, second.video.duration) == ("clip", "frames", T / 10)
    assert second.labelled == tuple(range(T)) and second.boxes(0) == {} and check([second])
    segment(clip, out.parent / "again")
    assert [video.name for video in read_split(out.parent).videos] == ["again", "first", "train"]
