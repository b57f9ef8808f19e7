import os
import zipfile
from fractions import Fraction

import av
import numpy as np
import pytest
from mask_samples import NAMES, H, T, W, indices, perfect, ramp, save_mevis, save_palette, save_video, truth
from PIL import Image
from pycocotools.coco import COCO

from pr_support.datasets.rvos import read_split
from pr_support.datasets.rvos.predictions import read_predicted_masks, write_segmentation, write_submission
from pr_support.datasets.rvos.segmented import Answer, Origin
from pr_support.drawing.masks import legend
from pr_support.errors import InputError
from pr_support.video import open_video

BOX = [Answer("box", 0.9, {0: 0.9}, mask=0)]


def write(out, video, answers, masks):
    write_segmentation(out, Origin(["clip"], None), video, answers, lambda size: zip(video.frames(size=size), masks))


def test_segmentation_is_black_and_white_masks_with_an_overlay_and_reports_absent_targets(tmp_path):
    masks = np.stack([truth()[0], np.zeros((T, H, W), bool)], axis=1)
    out = tmp_path / "out é"
    answers = [Answer("../box", 0.9, {0: 0.9}, mask=0), Answer("camel", 0.1, {}, mask=1)]
    write(out, open_video(ramp(), fps=5), answers, masks)
    assert sorted(os.listdir(out)) == [
        "0",
        "1",
        "overlay.mp4",
        "results.json",
        "segment.json",
        "texts.csv",
        "texts.txt",
    ]
    results = COCO(out / "results.json")
    assert list(results.cats.values()) == [{"id": 1, "name": "object1"}]
    rows = (out / "texts.csv").read_text("utf-8-sig").splitlines()
    assert rows[1:] == ["clip,object1,../box,0.9000", "clip,none,camel,0.1000"]
    assert np.array_equal([results.annToMask(shape) for shape in results.anns.values()], truth()[0])
    rows, columns = truth()[0, 0].nonzero()
    assert results.anns[1]["bbox"] == [columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]
    for name, mask in zip(NAMES, truth()[0]):
        image = Image.open(out / "0" / f"{name}.png")
        assert np.array_equal(image, 255 * mask) and np.array_equal(image.convert("L"), 255 * mask)
    video = open_video(out / "overlay.mp4")
    assert video.times == pytest.approx(np.arange(T) / 5)
    red, green, _ = list(video.frames())[-1][6, 22].astype(int)
    assert red - green > 60


def test_a_large_video_keeps_its_size_in_the_masks_and_shrinks_in_the_overlay(tmp_path):
    write(tmp_path, open_video(ramp(1, 35, 1301)), BOX, np.ones((1, 1, 35, 1301), bool))
    assert Image.open(tmp_path / "0" / "00000.png").size == (1301, 35)
    assert open_video(tmp_path / "overlay.mp4").size == (18 + len(legend(["box"], 651)), 652)


@pytest.mark.parametrize(("rotation", "shown"), [(0, Fraction(4, 3)), (90, Fraction(3, 4))])
def test_the_overlay_keeps_the_pixels_aspect(tmp_path, rotation, shown):
    video = open_video(save_video(tmp_path / "a.mp4", ramp(), rotation=rotation, aspect=Fraction(4, 3)))
    write(tmp_path / "out", video, BOX, np.ones((T, 1, *video.size), bool))
    with av.open(str(tmp_path / "out" / "overlay.mp4")) as container:
        assert container.streams.video[0].sample_aspect_ratio == shown


def test_the_overlay_keeps_the_clock_of_a_picture_that_starts_late(tmp_path):
    video = open_video(save_video(tmp_path / "a.mp4", ramp(3), milliseconds=[2000, 2100, 2200], sound=3))
    write(tmp_path / "out", video, BOX, np.ones((3, 1, H, W), bool))
    assert open_video(tmp_path / "out" / "overlay.mp4").times == pytest.approx([0, 2.1, 2.2])


@pytest.mark.parametrize("shape", [(T - 1, 1, H, W), (T, 1, W, H)])
def test_masks_that_do_not_fit_leave_no_output(tmp_path, shape):
    with pytest.raises(ValueError):
        write(tmp_path / "out", open_video(ramp()), BOX, np.zeros(shape, bool))
    assert not os.listdir(tmp_path)


def test_a_mevis_submission_reads_back_and_its_zip_starts_at_the_videos(tmp_path):
    split, out = read_split(save_mevis(tmp_path / "valid_u")), tmp_path / "out"
    with zipfile.ZipFile(write_submission(out, split, perfect)) as archive:
        assert archive.namelist() == [f"clip/{key}/{name}.png" for key in "012" for name in NAMES]
    assert np.array_equal(list(read_predicted_masks(out, split.videos[0])), list(perfect(split.videos[0])))


def test_a_youtube_submission_is_zipped_under_annotations(tmp_path):
    split = read_split(save_palette(tmp_path, "valid", masks=False))
    with zipfile.ZipFile(write_submission(tmp_path / "out", split, lambda _: truth().swapaxes(0, 1))) as archive:
        assert archive.namelist()[0] == "Annotations/clip/0/00000.png"


def test_a_davis_submission_merges_the_objects_of_each_description(tmp_path):
    def without_third_description_of_second_object(video):
        return (masks & (np.arange(8) != 6)[:, None, None] for masks in perfect(video))

    split = read_split(save_palette(tmp_path, "valid", descriptions=4))
    write_submission(tmp_path / "out", split, without_third_description_of_second_object)
    merged = [Image.open(tmp_path / "out" / f"anno_{k}" / "clip" / "00001.png") for k in range(4)]
    assert np.array_equal(merged, [indices()[1], indices()[1], truth()[0, 1], indices()[1]])


def test_a_missing_frame_stops_a_submission_before_any_prediction(tmp_path):
    (save_mevis(tmp_path / "valid", ("a", "b")) / "JPEGImages" / "b" / "00003.jpg").unlink()
    with pytest.raises(InputError, match=r"00003\.jpg is missing"):
        write_submission(tmp_path / "out", read_split(tmp_path / "valid"), lambda _: pytest.fail("predicted"))
