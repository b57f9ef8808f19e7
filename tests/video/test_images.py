import numpy as np
import pytest
from mask_samples import H, W, cut, palette_image, ramp, save, truth
from PIL import Image

from pr_support.datasets.rvos.label_images import read_labels
from pr_support.errors import InputError
from pr_support.video.images import inspect_image, read_frame

MASK = truth()[0, 0]
WHITE = Image.fromarray(MASK * np.uint8(255))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
def test_every_kind_of_image_is_read_as_rgb(tmp_path, mode):
    frame = ramp()[3]
    grey = frame[..., 0]
    image = Image.fromarray(grey * np.uint16(257)) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    assert np.array_equal(read_frame(save(tmp_path / "a.png", image), (H, W), (H, W)), frame)


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned clockwise
    path = save(tmp_path / "a.jpg", ramp()[0], exif=exif)
    assert inspect_image(path) == (W, H)
    frame = read_frame(path, (W, H), (W // 2, H // 2))
    assert frame.shape == (W // 2, H // 2, 3) and frame[1, -2].min() > 200 > frame[1, 1].max()


@pytest.mark.parametrize(
    "image",
    [Image.fromarray(MASK.astype(np.uint8)), palette_image(MASK.astype(np.uint8))]
    + [WHITE.convert(mode) for mode in ("1", "L", "LA", "RGB", "RGBA")]
    + [WHITE.quantize(2), Image.merge("RGBA", [Image.new("L", (W, H), 255)] * 3 + [WHITE])],
)
def test_every_kind_of_mask_has_a_background_of_zero(tmp_path, image):
    assert np.array_equal(read_labels(save(tmp_path / "a.png", image)) != 0, MASK)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_cut_off_image_is_named(tmp_path, name):
    cut(save(tmp_path / name, np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)))
    with pytest.raises(InputError, match=f"{name} is not a readable image"):
        inspect_image(tmp_path / name)


def test_an_oversized_image_is_refused(tmp_path):
    with pytest.raises(InputError, match="8192"):
        inspect_image(save(tmp_path / "a.png", Image.new("1", (8193, 1))))
