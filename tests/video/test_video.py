import pickle

import numpy as np
import pytest
from mask_samples import H, W, ramp, save, save_video, which

from pr_support.errors import InputError
from pr_support.video import open_video


def make_source(kind, frames, tmp_path):
    if kind in ("array", "file"):
        return frames if kind == "array" else save_video(tmp_path / "a é.mp4", frames)
    paths = [save(tmp_path / "a é" / f"frame{t}.PNG", frame) for t, frame in enumerate(frames)]
    for stray in ".DS_Store", "._frame1.PNG", "Thumbs.db":
        (tmp_path / "a é" / stray).write_text("stray")
    return paths if kind == "list" else tmp_path / "a é"


every_source = pytest.mark.parametrize("kind", ["array", "file", "folder", "list"])


@every_source
def test_every_source_gives_its_frames_in_order_after_pickling(kind, tmp_path):
    video = pickle.loads(pickle.dumps(open_video(make_source(kind, ramp(12), tmp_path))))
    assert (len(video), video.size) == (12, (H, W))
    assert which(video.frames()) == list(range(12))
    chosen = list(video.frames([2, 2, 11], size=(13, 21)))
    assert which(chosen) == [2, 2, 11]
    assert all(f.shape == (13, 21, 3) and f.dtype == np.uint8 and f.flags.writeable for f in chosen)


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
