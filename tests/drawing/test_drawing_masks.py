import numpy as np
import pytest
from mask_samples import edit_json, ramp, save_mevis, truth
from PIL import Image

from pr_support.datasets.rvos import read_split
from pr_support.datasets.rvos.pictures import preview
from pr_support.drawing.masks import LEGEND_LINES, colour, legend, overlay


def test_overlay_tints_each_mask_its_own_way_and_nothing_else():
    frame, masks = ramp()[2], truth()[:, 2]
    drawn = overlay(frame, masks)
    assert np.array_equal((drawn != frame).any(axis=-1), masks.any(axis=0))
    assert drawn[9, 14].tolist() != drawn[15, 30].tolist()
    assert np.array_equal(frame, ramp()[2])


@pytest.mark.parametrize("step", [2, 3])
def test_overlay_takes_masks_that_are_larger_than_the_frame(step):
    frame, masks = np.ascontiguousarray(ramp()[2][::step, ::step]), truth()[:, 2]
    assert np.array_equal(overlay(frame, masks, step), overlay(frame, masks[:, ::step, ::step]))


def test_no_mask_hides_another():
    drawn = overlay(np.zeros((40, 40, 3), np.uint8), np.ones((10, 40, 40), bool))
    _, areas = np.unique(drawn.reshape(-1, 3), axis=0, return_counts=True)
    assert areas.tolist() == [160] * 10


def test_a_legend_shows_each_colour_beside_its_label_however_long_or_many():
    band = legend(["a dog", "a cat " * 400], 400)
    assert band.shape[1] == 400 and [tuple(band[row, 8]) for row in (10, 26)] == [colour(0), colour(1)]
    assert band[20:, 350:].any() and not band[:16, 100:].any()
    assert len(legend(["a"] * 500, 64)) == len(legend(["a"] * (LEGEND_LINES + 1), 64))


def test_preview_shows_masks_and_takes_any_text(tmp_path):
    meta = save_mevis(tmp_path) / "meta_expressions.json"
    edit_json(meta, lambda content: content["videos"]["clip"]["expressions"]["0"].update(exp=r"$\nonsense{$"))
    preview(read_split(tmp_path), tmp_path / "preview.png")
    pixels = np.asarray(Image.open(tmp_path / "preview.png")).astype(int)
    assert np.mean(pixels[..., 0] - pixels[..., 1] > 80) > 0.01
