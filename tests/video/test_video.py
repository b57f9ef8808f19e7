import pickle
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from mask_samples import H, W, cut, ramp, save, save_video, which
from PIL import Image

from pr_support.errors import InputError
from pr_support.video import open_video


def save_animation(path, frames, milliseconds=100):
    first, *rest = map(Image.fromarray, frames)
    return save(path, first, save_all=True, append_images=rest, duration=milliseconds, lossless=True)


def make_source(kind, frames, tmp_path):
    if kind in ("webp", "png"):
        return save_animation(tmp_path / f"a é.{kind}", frames)
    if kind in ("array", "file"):
        return frames if kind == "array" else save_video(tmp_path / "a é.mp4", frames)
    paths = [save(tmp_path / "a é" / f"frame{t}.PNG", frame) for t, frame in enumerate(frames)]
    for stray in ".DS_Store", "._frame1.PNG", "Thumbs.db":
        (tmp_path / "a é" / stray).write_text("stray")
    return paths if kind == "list" else tmp_path / "a é"


every_source = pytest.mark.parametrize("kind", ["array", "file", "folder", "list", "webp", "png"])


@every_source
def test_every_source_gives_its_frames_in_order_after_pickling(kind, tmp_path):
    video = pickle.loads(pickle.dumps(open_video(make_source(kind, ramp(12), tmp_path))))
    assert (len(video), video.size) == (12, (H, W))
    assert which(video.frames()) == list(range(12))
    chosen = list(video.frames([2, 2, 11], size=(13, 21)))
    assert which(chosen) == [2, 2, 11]
    assert all(f.shape == (13, 21, 3) and f.dtype == np.uint8 and f.flags.writeable for f in chosen)


@every_source
def test_several_threads_can_read_one_video_at_once(kind, tmp_path):
    video = open_video(make_source(kind, ramp(12), tmp_path))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda start: which(video.frames(range(start, 12, 3))), range(12)))
    assert found == [list(range(start, 12, 3)) for start in range(12)]


@every_source
def test_shrinking_averages_fine_stripes(kind, tmp_path):
    stripes = np.zeros((1, 48, 96, 3), np.uint8)
    stripes[:, :, 1::3] = 240
    (frame,) = open_video(make_source(kind, stripes, tmp_path)).frames(size=(16, 32))
    assert np.abs(frame[:, 2:-2] - 80.0).max() < 8


def test_frames_have_times_only_if_given_a_rate():
    video = open_video(ramp(3))
    timed = open_video(video, fps=4)
    assert (video.times, video.duration, timed.times, timed.duration) == (None, None, (0, 0.25, 0.5), 0.75)


@pytest.mark.parametrize("indices", [[2, 1], [-1], [6]])
def test_indices_must_ascend_within_the_video(indices):
    with pytest.raises(ValueError, match="ascending"):
        open_video(ramp()).frames(indices)


@pytest.mark.parametrize(
    ("source", "fps", "cause"),
    [
        (ramp() / 255, None, "uint8"),
        (ramp()[0], None, "t, h, w, 3"),
        ([], None, "list of frame paths"),
        ("absent.mp4", None, "absent.mp4: no such"),
        (["a/1.jpg", "a/1.png"], None, "2 frames are named '1'"),
        (ramp(), 0, "positive"),
    ],
)
def test_what_is_no_video_is_refused(source, fps, cause):
    with pytest.raises(InputError, match=cause):
        open_video(source, fps)


def test_a_frame_of_another_size_is_named(tmp_path):
    save(tmp_path / "1.png", ramp()[0])
    save(tmp_path / "2.png", ramp(h=30)[0])
    with pytest.raises(InputError, match=r"2\.png: 40x30 pixels, but the video has 40x24"):
        list(open_video(tmp_path).frames(size=(8, 8)))


@pytest.mark.parametrize("suffix", ["webp", "png"])
def test_an_animated_image_keeps_its_times_and_is_refused_when_cut_off(tmp_path, suffix):
    path = save_animation(tmp_path / f"a.{suffix}", ramp(3), [40, 500, 60])
    video = open_video(path)
    assert (video.name, video.times, video.duration) == ("a", (0, 0.04, 0.54), 0.6)
    cut(path, 0.8)
    with pytest.raises(InputError, match="not a readable image"):
        open_video(path)


def test_a_tiff_of_several_pages_is_not_taken_for_its_first(tmp_path):
    with pytest.raises(InputError, match="several pages"):
        open_video(save_animation(tmp_path / "a.tif", ramp(3)))


@pytest.mark.parametrize(
    "names",
    [
        ["0.0", "0.25", "0.5", "0.75", "1", "1.125", "10.0"],
        ["t=0.5s", "t=0.75s", "t=2s"],
        ["take1.1", "take1.2", "take1.10", "take2.1"],
        ["2024.1.9", "2024.1.10", "2024.2.1", "2024.10.1"],
    ],
)
def test_frames_named_by_seconds_or_by_counters_come_in_order(tmp_path, names):
    for name, frame in zip(names, ramp(7)):
        save(tmp_path / f"{name}.png", frame)
    assert open_video(tmp_path).frame_names == tuple(names)


@pytest.mark.parametrize(
    ("dtype", "scale", "suffix"),
    [("u2", 4, "png"), ("u2", 16, "png"), ("u2", 257, "tif"), ("f4", 1 / 255, "tif"), ("f4", 1, "tif")]
    + [("i4", scale, "tif") for scale in (1, 16, 257, 1 << 23)],
)
def test_frames_of_more_than_8_bits_look_like_their_8_bit_originals(tmp_path, dtype, scale, suffix):
    frames = ramp(4)
    frames[:2] //= 20  # dark, and not to be brightened
    for index, frame in enumerate(frames):
        save(tmp_path / f"{index}.{suffix}", (frame[..., 0].astype(float) * scale).astype(dtype))
    assert np.array_equal(list(open_video(tmp_path).frames()), frames)


@pytest.mark.parametrize("codec", ["png", "tiff"])
def test_12_bit_colour_looks_like_its_8_bit_original(tmp_path, codec):
    frame = np.random.default_rng(0).integers(0, 256, (H, W, 3), np.uint16)
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt = H, W, "rgb48be" if codec == "png" else "rgb48le"
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(frame * 16, format="rgb48le")) + encoder.encode()
    (tmp_path / f"0.{codec}").write_bytes(bytes(packet))
    assert np.array_equal(next(open_video(tmp_path).frames()), frame)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_values_that_are_no_brightness_are_refused(tmp_path, value):
    save(tmp_path / "0.tif", np.full((H, W), value, np.float32))
    with pytest.raises(InputError, match=r"0\.tif holds negative, NaN or infinite"):
        list(open_video(tmp_path).frames())


def test_frames_in_the_current_folder_have_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(save(tmp_path / "kitchen" / "0.png", ramp()[0]).parent)
    assert open_video(".").name == "kitchen"
