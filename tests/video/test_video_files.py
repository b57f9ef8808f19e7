import av
import numpy as np
import pytest
from mask_samples import cut, ramp, save_video, turn, which

from pr_support.errors import InputError
from pr_support.video import open_video
from pr_support.video.writer import video_writer

FORMATS = ["mp4", "MOV", "mkv", "webm", "gif", "avi"]


@pytest.mark.parametrize("suffix", [*FORMATS, "ts"])
def test_any_frame_of_any_container_can_be_reached(tmp_path, suffix):
    video = open_video(save_video(tmp_path / f"a.{suffix}", ramp(23, 25, 41)))
    assert video.size == (25, 41) and video.duration == pytest.approx(2.3)
    assert video.times == pytest.approx(np.arange(23) / 10)
    for indices in range(23), [4, 5, 17], [9], [22]:
        assert which(video.frames(indices)) == list(indices)


@pytest.mark.parametrize("suffix", FORMATS)
def test_one_frame_is_a_video(tmp_path, suffix):
    assert which(open_video(save_video(tmp_path / f"a.{suffix}", ramp(4)[3:])).frames()) == [3]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm"])
def test_a_variable_rate_keeps_each_frames_time(tmp_path, suffix):
    video = open_video(save_video(tmp_path / f"a.{suffix}", ramp(5), milliseconds=[0, 30, 500, 540, 2000]))
    assert video.times == pytest.approx([0, 0.03, 0.5, 0.54, 2])
    assert which(video.frames()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_rotation_and_mirroring_are_applied(tmp_path, rotation, mirrored):
    video = open_video(turn(save_video(tmp_path / "a.mov", ramp(2)), rotation, mirrored))
    upright = np.rot90(ramp(2)[0], rotation // 90)[:, :: -1 if mirrored else 1]
    assert video.size == upright.shape[:2]
    assert np.abs(next(video.frames()) - upright.astype(int)).mean() < 2
    assert next(video.frames(size=(10, 6))).shape == (10, 6, 3)


def test_frames_that_a_trim_hides_are_left_out(tmp_path):
    video = open_video(save_video(tmp_path / "a.mp4", ramp(12), milliseconds=list(range(-300, 900, 100))))
    assert which(video.frames()) == list(range(3, 12)) and len(video) == 9


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_sound_that_outlasts_the_picture_is_no_truncation(tmp_path, suffix):
    assert which(open_video(save_video(tmp_path / f"a.{suffix}", ramp(5), sound=2)).frames()) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("share", [0, 0.5, 0.85])
@pytest.mark.parametrize("name", [f"a.{suffix}" for suffix in FORMATS] + ["streamable.mp4"])
def test_a_truncated_file_is_refused_on_opening(tmp_path, name, share):
    noise = np.random.default_rng(0).integers(0, 255, (20, 32, 48, 3), np.uint8)
    cut(save_video(tmp_path / name, noise, options={"movflags": "+faststart"} if "stream" in name else None), share)
    with pytest.raises(InputError, match=f"{name} is truncated"):
        open_video(tmp_path / name)


def test_a_playlist_is_not_followed(tmp_path):
    save_video(tmp_path / "other.mp4", ramp())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="not a video"):
        open_video(tmp_path / "list.mp4")


@pytest.mark.parametrize("times", [[0], [0, 0.04, 0.5]])
def test_written_video_is_what_browsers_play_with_true_colours_and_times(tmp_path, times):
    frame = np.full((25, 41, 3), (200, 40, 90), np.uint8)
    with video_writer(tmp_path / "a.mp4", (25, 41)) as write:
        for time in times:
            write(frame, time)
    with av.open(str(tmp_path / "a.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("h264", "yuv420p", 26, 42)
    video = open_video(tmp_path / "a.mp4")
    assert video.times == pytest.approx(times)
    assert np.abs(next(video.frames())[:25, :41] - frame.astype(int)).max() <= 4
