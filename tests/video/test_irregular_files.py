"""Files whose packets, stamps or keyframes are not simply their frames. Decoding from the start is the oracle."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from mask_samples import cut, ramp, save_video, which

from pr_support.errors import InputError
from pr_support.pretrained import extraction
from pr_support.video import files, key_frames, open_video

FPS, FRAMES = 10, 60
OPEN_GOP = "keyint=12:min-keyint=12:scenecut=0:open-gop=1:bframes=3:b-adapt=0"
H264 = ("libx264", {"x264-params": OPEN_GOP})
HEVC = ("libx265", {"x265-params": f"{OPEN_GOP}:log-level=none:pools=none"})


def encode(path, codec, options, start=0, frames=FRAMES):
    """A texture that slides, so that every frame differs and leans on its neighbours."""
    texture = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25 if path.suffix == ".mxf" else FPS, options=options)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = 64, 96, "yuv420p"
        for t in range(frames):
            frame = av.VideoFrame.from_ndarray(np.roll(texture, t, axis=1), format="rgb24")
            frame.pts = start + t
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(source, path, change):
    """Copy the packets that `change` returns, without decoding them."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in change([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return path


def played(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def assert_plays(path, expected):
    video = open_video(path)
    assert len(video) == len(expected) and np.all(np.diff([*video.times, video.duration]) > 0)
    assert np.array_equal(list(video.frames()), expected)
    assert np.array_equal(list(video.frames(range(1, len(video), 14))), expected[1::14])
    assert [t for t in range(len(video)) if not np.array_equal(next(video.frames([t])), expected[t])] == []
    return video


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("codec", [H264, HEVC], ids=["h264", "hevc"])
@pytest.mark.parametrize("past_keyframe", [0, 5])
def test_a_file_cut_without_encoding_again_starts_where_it_can_be_decoded(tmp_path, codec, suffix, past_keyframe):
    def from_second_keyframe(packets):
        return packets[[i for i, packet in enumerate(packets) if packet.is_keyframe][1] + past_keyframe :]

    whole = encode(tmp_path / f"whole.{suffix}", *codec)
    path = remux(whole, tmp_path / f"a.{suffix}", from_second_keyframe)
    assert_plays(path, played(whole)[24 if past_keyframe else 12 :])


def test_packets_that_show_nothing_are_no_frames(tmp_path):
    def with_hidden_copies(packets):
        for index, packet in enumerate(packets):
            yield packet
            if index % 10 == 5:
                hidden = av.Packet(bytes([bytes(packet)[0] & ~0x10]) + bytes(packet)[1:])  # VP8's show_frame bit
                hidden.pts = hidden.dts = 100 * index + 1
                hidden.time_base = Fraction(1, 1000)
                yield hidden

    path = remux(encode(tmp_path / "whole.webm", "libvpx", {"g": "12"}), tmp_path / "a.webm", with_hidden_copies)
    assert assert_plays(path, played(path)).times == pytest.approx(np.arange(FRAMES) / FPS)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("b_frames", [0, 3])
def test_keyframes_that_only_begin_a_refresh_give_the_same_frames(tmp_path, suffix, b_frames):
    options = {"x264-params": f"intra-refresh=1:keyint=12:scenecut=0:bframes={b_frames}"}
    path = encode(tmp_path / f"a.{suffix}", "libx264", options)
    assert_plays(path, played(path))


def test_frames_stamped_in_the_order_of_their_decoding_come_in_the_order_of_showing(tmp_path):
    def as_in_avi(packets):
        for packet, stamp in zip(packets, sorted(packet.pts for packet in packets)):
            packet.pts = packet.dts = stamp
        return packets

    whole = encode(tmp_path / "whole.mp4", *H264)
    assert_plays(remux(whole, tmp_path / "a.mp4", as_in_avi), played(whole))


@pytest.mark.parametrize("parts", [[(3, 10), (30, 20)], [(40, 15), (5, 15)], [(0, 20), (15, 20), (50, 10)]])
def test_an_edit_list_in_several_parts_plays_them_in_turn(tmp_path, parts):
    path = encode(tmp_path / "a.mp4", "libx264", {"g": "12"})
    whole, data = played(path), bytearray(path.read_bytes())
    at = data.rindex(b"elst")
    (delay,) = struct.unpack_from(">i", data, at + 16)
    (movie_rate,), (track_rate,) = (struct.unpack_from(">I", data, data.rindex(box) + 16) for box in (b"mvhd", b"mdhd"))
    edits = [(length * movie_rate // FPS, delay + start * track_rate // FPS, 1 << 16) for start, length in parts]
    data[at + 8 : at + 24] = struct.pack(">I", len(edits)) + b"".join(struct.pack(">Iii", *edit) for edit in edits)
    for size_at in (data.rindex(box) - 4 for box in (b"moov", b"trak", b"edts", b"elst")):
        struct.pack_into(">I", data, size_at, struct.unpack_from(">I", data, size_at)[0] + 12 * (len(edits) - 1))
    path.write_bytes(data)
    assert_plays(path, [frame for start, length in parts for frame in whole[start : start + length]])


@pytest.mark.parametrize("starts", [(0, 0), (5000, 0), (0, 5000)])
def test_joined_streams_play_one_after_the_other(tmp_path, starts):
    parts = [encode(tmp_path / f"{i}.ts", *H264, start=start, frames=20 + i) for i, start in enumerate(starts)]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert assert_plays(path, played(parts[0]) + played(parts[1])).times == pytest.approx(np.arange(41) / FPS)


def test_frames_that_share_a_stamp_are_all_kept_with_times_of_their_own(tmp_path):
    def with_a_repeat(packets):
        packets[4].pts = packets[4].dts = packets[3].pts
        return packets

    whole = encode(tmp_path / "whole.mkv", "libx264", {"bf": "0", "g": "5"}, frames=12)
    video = assert_plays(remux(whole, tmp_path / "a.mkv", with_a_repeat), played(whole))
    assert video.times[5:] == pytest.approx(np.arange(5, 12) / FPS)


def test_mxf_is_read_and_refused_when_cut_off(tmp_path):
    path = encode(tmp_path / "a.mxf", "mpeg2video", {}, frames=20)
    assert_plays(path, played(path))
    cut(path)
    with pytest.raises(InputError, match="truncated"):
        open_video(path)


@pytest.mark.parametrize("suffix", ["mkv", "avi", "flv"])
def test_a_download_whose_second_half_is_still_zeros_is_refused(tmp_path, suffix):
    data = (path := encode(tmp_path / f"a.{suffix}", *H264)).read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(InputError, match="truncated"):
        open_video(path)


def test_tags_need_not_be_utf8(tmp_path):
    path = save_video(tmp_path / "a.avi", ramp())
    path.write_bytes(path.read_bytes().replace(b"Lavf", "café".encode("latin-1")))
    assert which(open_video(path).frames()) == list(range(6))


def test_a_gif_may_have_bytes_after_its_end(tmp_path):
    path = save_video(tmp_path / "a.gif", ramp())
    path.write_bytes(path.read_bytes() + b"\n")
    assert which(open_video(path).frames()) == list(range(6))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_times_count_from_the_start_of_the_sound(tmp_path, suffix):
    video = open_video(save_video(tmp_path / f"a.{suffix}", ramp(3), milliseconds=[4000, 4100, 4200], sound=5))
    warm_up = 0 if suffix == "mp4" else 1024 / 8000  # AAC's, which the others may count as sound
    assert 4 <= video.times[0] <= 4 + warm_up and video.duration == pytest.approx(video.times[0] + 0.3)


def test_a_frame_that_the_decoder_passes_over_leaves_the_one_before_on_the_screen(tmp_path):
    def with_an_empty_picture(packets):
        filler = b"\x4c\x01".ljust(packets[7].size - 5, b"\xff") + b"\x80"  # HEVC's unit of padding
        packets[7].update(struct.pack(">I", len(filler)) + filler)
        return packets

    whole = encode(tmp_path / "whole.mp4", "libx265", {"x265-params": "keyint=1:log-level=none:pools=none"}, frames=12)
    frames = played(whole)
    assert_plays(remux(whole, tmp_path / "a.mp4", with_an_empty_picture), [*frames[:7], frames[6], *frames[8:]])


def test_a_packet_that_is_damaged_is_named_when_it_is_read(tmp_path):
    def with_zeros(packets):
        packets[30].update(bytes(packets[30].size))
        return packets

    video = open_video(remux(encode(tmp_path / "whole.mp4", *H264), tmp_path / "a.mp4", with_zeros))
    with pytest.raises(InputError, match=r"a\.mp4 is .*damaged"):
        video.check()


def test_an_ordinary_file_is_opened_and_sought_in_without_decoding_it_all(tmp_path, monkeypatch):
    path, decode, decoded = encode(tmp_path / "a.mp4", *H264), files.decode, []
    monkeypatch.setattr(files, "decode", lambda *a, **k: (decoded.append(0) or frame for frame in decode(*a, **k)))
    next(open_video(path).frames([50]))
    assert len(decoded) == 1 + 3  # the first, and those from the keyframe at 48


@pytest.mark.parametrize("suffix", ["avi", "ts", "mxf"])
def test_a_file_past_a_limit_is_refused_before_it_is_decoded(tmp_path, monkeypatch, suffix):
    path = encode(tmp_path / f"a.{suffix}", *(("mpeg2video", {}) if suffix == "mxf" else H264))
    monkeypatch.setattr(key_frames, "MAX_KEY_FRAMES", FRAMES // 2)
    assert len(key_frames.open_to_segment(path, None, model_fps=1)) == FRAMES

    def first_frame_only(stream, decode=files.decode):
        yield next(decode(stream))
        pytest.fail("decoded")

    monkeypatch.setattr(files, "decode", first_frame_only)
    with pytest.raises(InputError, match="which is the limit"):
        key_frames.open_to_segment(path, None, model_fps=100)
    monkeypatch.setattr(extraction, "MAX_HOURS", 1e-4)
    with pytest.raises(InputError, match="is longer than"):
        extraction.open_timed(path)
