import pickle
import shutil
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from mask_samples import (
    H,
    T,
    W,
    edit_json,
    indices,
    palette_image,
    ramp,
    save,
    save_frames,
    save_json,
    save_video,
    truth,
)

import score
from pr_support.datasets.rvos import check, preview, read_split, read_splits
from pr_support.errors import InputError

LABELLED = (1, 3, 4)


def palettes(folder):
    for t in LABELLED:
        save(folder / f"{t}.png", palette_image(indices()[t]))
    return "1", "2"


def colours(folder):
    table = np.array([(0, 128, 0), (250, 50, 83), (0, 0, 0)], np.uint8)
    for t in range(T):
        save(folder / "SegmentationClass" / f"frame_{t:06d}.png", table[indices()[t] * (t in LABELLED)])
    lines = "# label:color_rgb:parts:actions\r\nbackground:0,128,0::\r\n\r\nRed box:250,50,83::\r\nother:0,0,0::\r\n"
    (folder / "labelmap.txt").write_text(lines, encoding="utf-8-sig")
    return "red box", "other"


def coco(folder):
    def shape(t, track, segmentation):
        return {"image_id": t + 1, "category_id": 1, "segmentation": segmentation, "attributes": {"track_id": track}}

    shapes = [shape(t, 0, [[3 * t, 2, 3 * t + 9, 2, 3 * t + 9, 10, 3 * t, 10]]) for t in LABELLED]
    for t in LABELLED[:2]:
        counts = [len(list(run)) for _, run in groupby(truth()[1, t].ravel(order="F"))]
        shapes.append(shape(t, 1, {"size": [H, W], "counts": counts}))
    content = {
        "images": [{"id": t + 1, "file_name": f"frame_{t:06d}.PNG", "height": H, "width": W} for t in range(T)],
        "categories": [{"id": 1, "name": "box"}],
        "annotations": [*shapes, shape(0, 2, [])],
    }
    save_json(folder / "annotations" / "instances_default.json", content)
    return "0", "Box 1"


def table(folder, *rows):
    (folder / "texts.csv").write_text("\n".join(["video,object,text", *rows]), encoding="utf-8")
    return folder


@pytest.fixture
def data(tmp_path):
    save_video(tmp_path / "videos" / "clip.mp4", ramp())
    return tmp_path


@pytest.mark.parametrize("export", [palettes, colours, coco])
def test_every_kind_of_labels_gives_the_same_masks_on_the_labelled_frames_only(data, export):
    a, b = export(data / "labels" / "clip")
    rows = [f"clip,{a},first", f"Clip.mp4,{b},second", f"clip,{a} + {b},both", "clip,none,a camel"]
    split = pickle.loads(pickle.dumps(read_split(table(data, *rows, f"clip,{a},two rows", f"clip,{b},two rows"))))
    check(split)
    (video,) = split.videos
    one, two = video.objects
    assert video.labelled == LABELLED and len(video.video) == T
    assert [e.objects for e in video.expressions] == [(one,), (two,), (one, two), (), (one, two)]
    assert np.array_equal(video.masks(video.objects, LABELLED), truth()[:, LABELLED])


def test_an_export_with_its_images_needs_no_video_and_a_label_means_all_its_tracks(tmp_path):
    coco(tmp_path / "cafe\u0301 1")
    save_frames(tmp_path / "cafe\u0301 1" / "images" / "default", [f"frame_{t:06d}" for t in range(T)])
    (video,) = read_split(table(tmp_path, "café 1,box,the boxes")).videos
    assert np.array_equal(video.masks(video.objects, LABELLED), truth()[:, LABELLED])


@pytest.mark.parametrize("white", [1, 255])
def test_a_black_and_white_mask_is_object_one(tmp_path, white):
    save_frames(tmp_path / "frames" / "clip", [f"f{t}" for t in range(7, 13)])
    save(tmp_path / "Masks" / "clip" / "f10.PNG", truth()[0, 3] * np.uint8(white))
    (video,) = read_split(table(tmp_path, "clip,1,a box")).videos
    assert video.labelled == (3,) and np.array_equal(video.masks(video.objects, [3])[0, 0], truth()[0, 3])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("clip,3,a box", "line 2: .* has no object '3'. It has 1, 2"),
        ("clip,,a box", "write none"),
        ("clip,1,", "no word"),
        ("other,1,a box", "'other' has no labels"),
        ("../clip,1,a box", "not a plain file name"),
        ("", "has no rows"),
    ],
)
def test_a_faulty_row_is_named(data, row, cause):
    palettes(data / "labels" / "clip")
    with pytest.raises(InputError, match=cause):
        read_split(table(data, row))


def in_coco(change):
    return lambda folder: edit_json(folder / "annotations" / "instances_default.json", change)


@pytest.mark.parametrize(
    ("export", "damage", "cause"),
    [
        (palettes, lambda folder: save(folder / "6.png", indices()[0]), "6.png matches no frame"),
        (palettes, lambda folder: save(folder / "01.png", indices()[0]), "both .* label frame 00001"),
        (palettes, lambda folder: save(folder / "2.png", indices()[0, 1:]), "2.png: 40x23 pixels"),
        (palettes, lambda folder: save(folder / "2.png", np.indices((H, W), np.uint8)[1]), "hard edges"),
        (palettes, lambda folder: save(folder / "2.png", palette_image(indices()[0]).convert("RGB")), "labelmap"),
        (palettes, lambda folder: save_frames(folder.parents[1] / "frames" / "clip"), "could mean"),
        (palettes, lambda folder: (shutil.make_archive(folder, "zip", folder), shutil.rmtree(folder)), "unzip"),
        (colours, lambda folder: (folder / "labelmap.txt").write_text("background:0,128,0::"), "not in labelmap"),
        (colours, lambda folder: (folder / "labelmap.txt").write_text("\nbox red"), "line 2"),
        (coco, in_coco(lambda c: [shape.update(segmentation=[]) for shape in c["annotations"]]), "holds no masks"),
        (coco, in_coco(lambda c: c["annotations"][0].update(segmentation=[[0, 0, 1e9, 0, 1, 1]])), "polygon"),
        (coco, in_coco(lambda c: c["annotations"][-1].update(bbox=[50, 2, 9, 8])), "6: 'bbox' must"),
        (coco, in_coco(lambda c: c["annotations"][-1].update(bbox=[2, 2, 9])), "6: 'bbox' must"),
        (coco, in_coco(lambda c: c["annotations"][0].update(image_id=99)), "not listed"),
        (coco, in_coco(lambda c: c["images"][1].update(width=H, height=W)), "24x40 pixels"),
    ],
)
def test_faulty_labels_are_named(data, export, damage, cause):
    name, _ = export(data / "labels" / "clip")
    damage(data / "labels" / "clip")
    with pytest.raises(InputError, match=cause):
        read_split(table(data, f"clip,{name},a box"))


@pytest.mark.parametrize("name", ["3", "mask-003", "Clip_2-3", "clip_2.mp4_frame3", "cam1_frame_000003"])
def test_a_name_that_plainly_ends_in_a_number_labels_that_frame(tmp_path, name):
    save_video(tmp_path / "videos" / "clip_2.mp4", ramp())
    save(tmp_path / "labels" / "clip_2" / f"{name}.png", truth()[0, 3])
    assert read_split(table(tmp_path, "clip_2,1,a box")).videos[0].labelled == (3,)


@pytest.mark.parametrize("name", ["task-4-annotation-9-0", "clip_mp4-0004_jpg.rf.9c1b03", "frame_000004_1", "0.5"])
def test_a_name_with_other_digits_is_refused(data, name):
    save(data / "labels" / "clip" / f"{name}.png", truth()[0, 3])
    with pytest.raises(InputError, match="does not plainly end in a frame's number"):
        read_split(table(data, "clip,1,a box"))


def test_two_files_that_list_the_same_frames_are_both_named(data):
    coco(data / "labels" / "clip")
    folder = data / "labels" / "clip" / "annotations"
    shutil.copy(folder / "instances_default.json", folder / "instances_Test.json")
    with pytest.raises(InputError, match=r"instances_default\.json and .*instances_Test\.json"):
        read_split(table(data, "clip,box,a box"))


@pytest.mark.parametrize(("export", "frames"), [(coco, "images/Train"), (colours, "JPEGImages/day/one")])
def test_an_exports_images_are_found_in_one_subfolder_but_not_in_two(tmp_path, export, frames):
    name, _ = export(tmp_path / "clip")
    save_frames(tmp_path / "clip" / frames, [f"frame_{t:06d}" for t in range(T)])
    (video,) = read_split(table(tmp_path, f"clip,{name},a box")).videos
    assert np.array_equal(video.masks(video.objects, LABELLED)[0], truth()[0, LABELLED])
    save_frames(tmp_path / "clip" / "images" / "Test")
    with pytest.raises(InputError, match="could mean"):
        read_split(tmp_path)


@pytest.mark.parametrize(
    "files", [["clip/annotations.xml"], ["clip/0.json"], ["clip/0.json", "clip/0.jpg"], ["clip.json"]]
)
def test_an_export_that_is_not_read_is_answered_with_those_that_are(data, files):
    for file in files:
        save_json(data / "labels" / file, {"shapes": []})
    with pytest.raises(InputError, match=r"export them as 'COCO 1\.0'"):
        read_split(table(data, "clip,box,a box"))


@pytest.mark.parametrize("export", [palettes, colours, coco])
def test_the_digest_follows_the_objects_and_the_labelled_frames(data, export):
    a, b = export(data / "labels" / "clip")
    first, again, other = (read_split(table(data, f"clip,{name},a box")).videos[0] for name in (a, a, b))
    fewer = replace(first, labelled=LABELLED[1:])
    assert check([first]) == check([again]) not in (check([other]), check([fewer]))


def test_shapes_of_one_label_in_one_frame_are_joined(data):
    coco(data / "labels" / "clip")
    in_coco(lambda content: [shape.pop("attributes") for shape in content["annotations"]])(data / "labels" / "clip")
    (video,) = read_split(table(data, "clip,box,the boxes")).videos
    assert np.array_equal(video.masks(video.objects, LABELLED)[0], truth()[:, LABELLED].any(axis=0))


def boxes(folder):
    """`coco`, as CVAT exports rectangles."""
    coco(folder)

    def as_boxes(content):
        del content["annotations"][-1]
        for shape in content["annotations"]:
            t, first = shape["image_id"] - 1, shape["attributes"]["track_id"] == 0
            shape.update(segmentation=[], bbox=[3 * t, 2, 9, 8] if first else [25, 14, 15, 8])

    in_coco(as_boxes)(folder)
    return "0", "1"


@pytest.mark.parametrize("export", [palettes, colours, coco, boxes])
def test_every_kind_of_labels_gives_the_same_boxes(data, export):
    a, b = export(data / "labels" / "clip")
    (video,) = read_split(table(data, f"clip,{a},first", f"clip,{b},second")).videos
    one, two = video.objects
    assert (video.has_masks, video.has_frames) == (export != boxes, True)
    assert video.boxes(3) == {one: (9 / W, 2 / H, 18 / W, 10 / H), two: (25 / W, 14 / H, 1, 22 / H)}
    assert list(video.boxes(4)) == [one]
    assert np.array_equal(video.masks(video.objects, LABELLED), truth()[:, LABELLED])


def test_boxes_need_no_frames_and_include_the_tracks_that_no_text_means(tmp_path, caplog):
    for split in "train", "val":
        boxes(tmp_path / split / "labels" / "clip")
        in_coco(lambda content: content["images"].reverse())(tmp_path / split / "labels" / "clip")
        table(tmp_path / split, "clip,0,a box")
    (video,) = pickle.loads(pickle.dumps(read_splits(tmp_path).test))
    assert (video.name, video.has_frames, video.video.size, len(video.video)) == ("clip", False, (H, W), T)
    assert video.labelled == LABELLED and list(video.boxes(1)) == ["box 0", "box 1"]
    assert "has no frames for 1 of 1 videos" in caplog.text
    preview([video], tmp_path / "labels.png")
    in_coco(lambda content: content["annotations"][-1].update(bbox=[1, 1, 5, 5]))(tmp_path / "train/labels/clip")
    assert check([video]) != check(read_split(tmp_path / "train"))


def test_a_rotated_box_becomes_the_upright_one_around_it(data):
    boxes(data / "labels" / "clip")
    in_coco(lambda content: content["annotations"][0]["attributes"].update(rotation=90))(data / "labels" / "clip")
    (video,) = read_split(table(data, "clip,0,a box")).videos
    assert video.boxes(1)["box 0"] == pytest.approx((3.5 / W, 1.5 / H, 11.5 / W, 10.5 / H))


def test_a_bare_box_among_masks_counts_only_if_a_text_means_it(data, caplog):
    coco(data / "labels" / "clip")
    in_coco(lambda content: content["annotations"][-1].update(bbox=[0, 0, 4, 6]))(data / "labels" / "clip")
    (video,) = read_split(table(data, "clip,0,a mask")).videos
    assert video.has_masks and video.labelled == LABELLED and not caplog.text
    (video,) = read_split(table(data, "clip,0,a mask", "clip,2,a box")).videos
    assert not video.has_masks and video.labelled == (0, *LABELLED) and "box 2 has a box" in caplog.text


def test_boxes_are_no_truth_for_masks(data):
    boxes(data / "labels" / "clip")
    with pytest.raises(InputError, match="labels of clip are boxes"):
        score.rvos(table(data, "clip,0,a box"), data, report=score.Report())
