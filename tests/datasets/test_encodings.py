"""Mask images as different programs write them."""

import io

import numpy as np
import pytest
from mask_samples import NAMES, H, T, W, indices, palette_image, ramp, save, save_frames, save_palette, truth
from PIL import ExifTags, Image, ImageFilter

from pr_support.datasets.rvos import check, read_split
from pr_support.datasets.rvos.label_images import read_labels
from pr_support.errors import InputError

BOX = truth()[1]  # gone from the last two frames


def read(folder, images, objects=("1",), suffix="png", **options):
    save_frames(folder / "frames" / "clip")
    for name, image in zip(NAMES, images):
        save(folder / "labels" / "clip" / f"{name}.{suffix}", image, **options)
    (folder / "texts.csv").write_text("video,object,text\n" + "\n".join(f"clip,{o},box {o}" for o in objects))
    (video,) = read_split(folder).videos
    return video.masks(video.objects, video.labelled)


def painted(mask, colour=255, background=0):
    return Image.fromarray(np.array([background, colour], np.uint8)[mask.astype(int)])


def with_palette(numbers, *colours):
    image = Image.fromarray(numbers.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def once_jpeg(mask):
    painted(mask).save(content := io.BytesIO(), "JPEG", quality=95)
    return Image.open(content)


RED, GREEN, BLACK, WHITE = (255, 0, 0), (0, 128, 0), (0, 0, 0), (255, 255, 255)
ONE_OBJECT = {
    "one bit": Image.fromarray,
    "0 and 1": lambda mask: painted(mask, 1),
    "16 bits": lambda mask: Image.fromarray(mask * np.uint16(65535)),
    "red on black": lambda mask: painted(mask, RED, BLACK),
    "red on transparent white": lambda mask: painted(mask, (*RED, 255), (*WHITE, 0)),
    "adaptive palette": lambda mask: painted(mask, RED, BLACK).convert("P", palette=Image.Palette.ADAPTIVE),
    "web palette": lambda mask: painted(mask, WHITE, BLACK).convert("P"),
    "white first": lambda mask: with_palette(~mask, WHITE, BLACK),
    "palette all black": lambda mask: with_palette(mask, BLACK, BLACK),
    "palette with a coloured background": lambda mask: with_palette(mask, GREEN, RED),
}


@pytest.mark.parametrize("write", ONE_OBJECT.values(), ids=ONE_OBJECT)
def test_one_object_is_the_same_from_every_writer_as_a_label_and_as_a_prediction(tmp_path, write):
    assert np.array_equal(read(tmp_path, map(write, BOX))[0], BOX)
    assert np.array_equal([read_labels(tmp_path / "labels" / "clip" / f"{name}.png") != 0 for name in NAMES], BOX)


@pytest.mark.parametrize(
    ("write", "suffix"),
    [(painted, "jpg"), (once_jpeg, "png"), (lambda mask: painted(mask).filter(ImageFilter.BoxBlur(0.4)), "png")],
)
def test_noise_and_soft_edges_are_cut_at_half(tmp_path, write, suffix):
    assert np.array_equal(read(tmp_path, map(write, BOX), suffix=suffix)[0], BOX)


@pytest.mark.parametrize(
    "write",
    [
        Image.fromarray,
        lambda numbers: Image.fromarray(numbers.astype(np.uint16)),
        lambda numbers: Image.fromarray(numbers).convert("RGB").convert("P", palette=Image.Palette.ADAPTIVE),
        lambda numbers: with_palette(np.array([0, 2, 1])[numbers], BLACK, (2, 2, 2), (1, 1, 1)),
        lambda numbers: with_palette(numbers, BLACK, WHITE, (128, 128, 128)),
    ],
)
def test_two_objects_keep_their_numbers(tmp_path, write):
    assert np.array_equal(read(tmp_path, map(write, indices()), objects="12"), truth())


def with_void():
    numbers = BOX.astype(np.uint8)
    numbers[:, :4] = 255
    return numbers


@pytest.mark.parametrize("write", [Image.fromarray, palette_image])
def test_void_is_not_the_object_in_a_frame_that_lacks_it(tmp_path, write):
    assert np.array_equal(read(tmp_path, map(write, with_void()))[0], BOX)


@pytest.mark.parametrize("images", [map(palette_image, with_void()), with_void(), map(painted, BOX)])
def test_a_benchmarks_masks_are_decided_for_the_whole_video_too(tmp_path, images):
    split = save_palette(tmp_path)
    for name, image in zip(NAMES, images):
        save(split / "Annotations" / "clip" / f"{name}.png", image)
    assert np.array_equal(read_split(split).videos[0].masks(["1"], range(T))[0], BOX)


def test_a_benchmarks_black_and_white_masks_have_no_second_object(tmp_path):
    split = save_palette(tmp_path)
    for name, mask in zip(NAMES, BOX):
        save(split / "Annotations" / "clip" / f"{name}.png", mask)
    with pytest.raises(InputError, match="no object 2"):
        check(read_split(split))


@pytest.mark.parametrize(
    ("images", "suffix", "cause"),
    [
        ([painted(mask, 0, 255) for mask in BOX], "png", "fills the border"),
        ([painted(mask, 0, 255) for mask in BOX], "jpg", "fills the border"),
        ([with_palette(~mask, RED, WHITE) for mask in BOX], "png", "fills the border"),
        ([painted(mask, 2, 1) for mask in BOX], "png", "fills the border"),
        ([painted(BOX[0], 1), painted(BOX[1], 255)], "png", "in the same way"),
        ([palette_image(indices()[0]), with_palette(indices()[1], BLACK, GREEN, RED)], "png", "which object each is"),
        (indices(), "jpg", "one white object"),
        (indices(), "webp", "one white object|hard edges"),
        (indices() * 127, "jpg", "one white object"),
        (BOX * np.float32(0.7), "tif", "fractions"),
    ],
)
def test_masks_that_cannot_be_read_for_sure_are_refused(tmp_path, images, suffix, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, images, suffix=suffix)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_label_is_turned_upright_as_its_frame_is(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    frame = ramp()[0]
    corner = frame[..., 0] == 255
    save(tmp_path / "frames" / "clip" / "0.png", np.rot90(frame, turns), exif=exif)
    save(tmp_path / "labels" / "clip" / "0.png", palette_image(np.rot90(corner, turns).astype(np.uint8)), exif=exif)
    (tmp_path / "texts.csv").write_text("video,object,text\nclip,1,the corner")
    check(split := read_split(tmp_path))
    (video,) = split.videos
    assert video.video.size == (H, W)
    assert np.array_equal(video.masks(video.objects, [0])[0, 0], next(video.video.frames())[..., 0] == 255)

    save(tmp_path / "labels" / "clip" / "0.png", palette_image(np.rot90(corner, turns).astype(np.uint8)))
    with pytest.raises(InputError, match="has an EXIF rotation and"):  # without its tag, the label may be either way up
        read_split(tmp_path)
