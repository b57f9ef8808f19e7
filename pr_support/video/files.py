"""Video files, read through PyAV. Their frames are those that decoding from the start gives, as in a player."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from pr_support.errors import InputError
from pr_support.video.clock import frame_times
from pr_support.video.frames import Limit, Video, check_length, numbered_frames
from pr_support.video.images import Size, check_size
from pr_support.video.truncation import is_cut_off, is_unfinished

# FFmpeg's names. Playlists are left out, because they name other files to read.
CONTAINERS = "mov,matroska,gif,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,rm,nut,ivf,yuv4mpegpipe,h264,hevc,m4v,mpegvideo"
INDEXED = ("mov", "matroska")  # these store every frame's stamp, where the others leave some to be guessed
REORDER_PROBE = 32  # frames: twice the longest run that H.264 and HEVC may store out of order
# Before version 19, PyAV refuses a file whose title is not UTF-8.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class Packet(NamedTuple):
    """A piece of the compressed stream, without its data. Most hold one frame."""

    pts: int | None  # when it is shown
    dts: int | None  # when it is decoded
    duration: int | None
    is_keyframe: bool


class VideoFile(Video):
    """Opening lists the frames: from the packets where each plainly holds one, and otherwise by decoding them all.

    Every read opens the file for itself, so a video can be pickled, and read from several threads at once.
    """

    def __init__(self, path: Path, limit: Limit | None) -> None:
        self.path, self.name = path.absolute(), path.stem
        with self.opened() as stream:
            packets = self.list_packets(stream)
        with self.opened() as stream:
            frames = decode(stream)
            if (first := next(frames, None)) is None:
                raise InputError(f"{path} is damaged: no frame can be decoded")
            self.transposed, *self.steps = orientation(first)
            self.size = self.turned(check_size((first.height, first.width), path))
            stated = stream.sample_aspect_ratio
            aspect = Fraction(stated.numerator, stated.denominator) if stated else Fraction(1)
            self.pixel_aspect = 1 / aspect if self.transposed else aspect
            indexed = stream.container.format.name.startswith(INDEXED)
            self.listed_by_packets = indexed and one_frame_each(packets, stream, first, frames)
        with self.opened(threads=True) as stream:
            if self.listed_by_packets:
                stamps = sorted((packet.pts, packet.duration) for packet in packets)
            else:
                if limit:
                    limit(len(packets), sum(packet.duration or 0 for packet in packets) * float(stream.time_base or 0))
                stamps = [(frame.pts, frame.duration) for frame in decode(stream)]
            self.times, self.duration = frame_times(stamps, packets[0].pts, stream)
        self.frame_names = numbered_frames(len(stamps), path)

        # After a seek, only its stamp tells which frame has come. Without stamps, frames are counted from the start.
        known = [pts for pts, _ in stamps if pts is not None]
        self.stamps = known if indexed and len(known) == len(stamps) and ascends(known) else []
        keys = {packet.pts for packet in packets if packet.is_keyframe}
        self.keyframes = [0, *(index for index, stamp in enumerate(self.stamps) if stamp in keys)]

    @contextmanager
    def opened(self, threads: bool = False) -> Iterator[av.VideoStream]:
        try:
            with av.open(str(self.path), container_options={"format_whitelist": CONTAINERS}, **ANY_TAGS) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                    raise InputError(f"{self.path} has no video stream that can be decoded")
                if threads:
                    stream.codec_context.thread_type = "AUTO"
                yield stream
        except av.FFmpegError as error:
            raise InputError(f"{self.path} is truncated, damaged or not a video: {error.strerror}") from None

    def list_packets(self, stream: av.VideoStream) -> list[Packet]:
        """Those to be shown, in the file's order. A phone trims a clip by marking the others as discarded."""
        packets, incomplete = [], False
        for packet in demux(stream):
            incomplete |= packet.is_corrupt
            if packet.size and not packet.is_discard:
                packets.append(Packet(packet.pts, packet.dts, packet.duration, packet.is_keyframe))
                check_length(len(packets), self.path)
        incomplete &= stream.container.format.name != "mpegts"  # which also marks a packet where two streams are joined
        last = max((packet.pts or 0 for packet in packets), default=0)
        if incomplete or is_cut_off(self.path, stream, len(packets)) or is_unfinished(self.path, stream, last):
            raise InputError(f"{self.path} is truncated: it breaks off after {len(packets)} frames")
        if not packets:
            raise InputError(f"{self.path} holds no frames")
        return packets

    def turned(self, size: Size) -> Size:
        return size[::-1] if self.transposed else size

    def read(self, indices: list[int], size: Size) -> Iterator[np.ndarray]:
        (h, w), (down, across), scaler = self.turned(size), self.steps, VideoReformatter()
        for frame in self.decoded(indices):
            pixels = scaler.reformat(frame, w, h, "rgb24").to_ndarray()
            pixels = pixels.swapaxes(0, 1) if self.transposed else pixels
            yield np.array(pixels[::down, ::across], order="C")

    def decoded(self, indices: list[int], seeks: bool = True) -> Iterator[av.VideoFrame]:
        with self.opened(threads=True) as stream:
            frames = self.numbered(stream)
            position, frame, before = -1, None, None
            for done, index in enumerate(indices):
                keyframe = self.keyframes[bisect_right(self.keyframes, index) - 1]
                if seeks and keyframe > position + 1:
                    cast(InputContainer, stream.container).seek(self.stamps[keyframe], stream=stream)
                    frames = self.numbered(stream)
                    position, frame = next((found for found in frames if found[0] >= keyframe), (-1, None))
                    # A seek may land elsewhere, or on a frame that only begins to refresh the picture.
                    if frame is None or position != keyframe or frame.pict_type != PictureType.I:
                        yield from self.decoded(indices[done:], seeks=False)
                        return
                while position < index:
                    before = frame
                    position, frame = next(frames, (index, None))
                # A packet that turns out to show nothing leaves the frame before it on the screen.
                if (shown := frame if position == index else before) is None:
                    raise InputError(f"{self.path} is damaged: frame {index} cannot be decoded")
                yield shown

    def numbered(self, stream: av.VideoStream) -> Iterator[tuple[int, av.VideoFrame]]:
        """The frames from where the stream stands, each with its index."""
        for count, frame in enumerate(decode(stream, strict=self.listed_by_packets)):
            yield bisect_left(self.stamps, frame.pts or 0) if self.stamps else count, frame


def orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """What turns a stored frame upright: whether to transpose it, then a step of 1 or -1 down it and across it."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, 1, 1
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()  # (x, y) is shown at (ax + cy, bx + dy)
    transposed = abs(b) > abs(a)
    down, across = (b, c) if transposed else (d, a)
    return transposed, -1 if down < 0 else 1, -1 if across < 0 else 1


def demux(stream: av.VideoStream) -> Iterator[av.Packet]:
    return cast(InputContainer, stream.container).demux(stream)


def decode(stream: av.VideoStream, strict: bool = False) -> Iterator[av.VideoFrame]:
    """Pass over packets that cannot be decoded, as a player does. If `strict`, only those before the first frame."""
    started = False
    for packet in demux(stream):
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            if strict and started:
                raise
        else:
            started |= bool(frames)
            yield from frames


def one_frame_each(
    packets: list[Packet], stream: av.VideoStream, first: av.VideoFrame, rest: Iterator[av.VideoFrame]
) -> bool:
    """Whether the packets' stamps, in order, are the frames'."""
    codec = stream.codec_context
    # A packet may be a hidden frame in VP8, two frames in DivX and Xvid, and half of a frame in interlaced video.
    if codec.name == "vp8" or (codec.name == "mpeg4" and codec.has_b_frames) or first.interlaced_frame:
        return False
    stamps = [packet.pts for packet in packets if packet.pts is not None]
    if len(set(stamps)) < len(packets) or not ascends([packet.dts for packet in packets if packet.dts is not None]):
        return False
    # A file that was cut begins with packets that cannot be decoded. One copied from AVI does not stamp its reordering.
    probed = REORDER_PROBE if codec.has_b_frames and ascends(stamps) else 1
    return [frame.pts for frame in islice(chain([first], rest), probed)] == sorted(stamps)[:probed]


def ascends(numbers: list[int]) -> bool:
    return all(a < b for a, b in pairwise(numbers))
