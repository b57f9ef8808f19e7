"""Video files, read and written through PyAV."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from pr_support.errors import InputError
from pr_support.video.frames import MAX_FRAMES, Video, numbered_frames
from pr_support.video.images import Size, check_size

CONTAINERS = "mov,matroska,gif,avi,mpegts,mpeg,flv,asf,ogg"  # no playlists, which would name other files to read
EXACT_SEEKING = ("mov", "matroska")


class VideoFile(Video):
    """Opening reads the packets without decoding them. That gives every frame's time, and shows a cut-off file."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path.absolute(), path.stem
        with self.opened() as (container, stream):
            packets = (packet for packet in container.demux(stream) if packet.size)
            found = [
                (p.dts if p.pts is None else p.pts, p.duration or 0, p.is_keyframe, p.is_discard, p.is_corrupt)
                for p in islice(packets, MAX_FRAMES + 1)
            ]
            # A phone trims a clip by marking packets as not to be shown.
            shown = sorted((stamp or 0, length, key) for stamp, length, key, hidden, _ in found if not hidden)
            self.frame_names = numbered_frames(len(shown), path)
            if not shown or not stream.time_base:
                raise InputError(f"{path} holds no frames")
            self.stamps = [stamp for stamp, _, _ in shown]
            self.times = tuple(float((stamp - self.stamps[0]) * stream.time_base) for stamp in self.stamps)
            last = float(shown[-1][1] * stream.time_base) or 1 / float(stream.guessed_rate or 25)
            self.duration = self.times[-1] + last
            end = float(self.stamps[-1] * stream.time_base) + last
            if any(corrupt for *_, corrupt in found) or self.ends_early(container, stream, len(found), end):
                raise InputError(f"{path} is truncated: it breaks off after {len(shown)} frames")
            self.seeks = container.format.name.startswith(EXACT_SEEKING)
            self.keyframes = [0, *(index for index, (_, _, key) in enumerate(shown) if key and self.seeks)]
        with self.opened() as (container, stream):
            check_size((stream.codec_context.height, stream.codec_context.width), path)
            if (first := next(container.decode(stream), None)) is None:
                raise InputError(f"{path} is damaged: no frame can be decoded")
            self.turns = round(first.rotation / 90) % 4
            self.stored = first.height, first.width

    def ends_early(self, container: InputContainer, stream: av.VideoStream, packets: int, end: float) -> bool:
        """Whether the file holds less than it promises. Each container makes its promise in its own way."""
        if container.format.name == "gif":
            with self.path.open("rb") as file:
                file.seek(-1, 2)
                return file.read() != b";"
        if container.format.name.startswith("mov"):
            return packets < len(stream.index_entries)
        if container.format.name == "avi":
            return end < float((stream.frames - 1) * (stream.time_base or 0))
        if container.format.name.startswith("matroska") and container.duration:
            with self.opened() as (again, _):  # the promise is for the longest stream, which may be the sound
                start = 0.0  # sound may begin before 0
                for packet in again.demux():
                    if packet.pts is not None:
                        start = min(start, float(packet.pts * packet.time_base))
                        end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            return end - start < container.duration / av.time_base - 0.1
        return False

    @contextmanager
    def opened(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            with av.open(str(self.path), container_options={"format_whitelist": CONTAINERS}) as container:
                if (stream := container.streams.best("video")) is None:
                    raise InputError(f"{self.path} has no video stream")
                assert isinstance(stream, av.VideoStream)
                yield container, stream
        except av.FFmpegError as error:
            raise InputError(f"{self.path} is truncated, damaged or not a video: {error.strerror}") from None

    def turned(self, size: Size) -> Size:
        return (size[1], size[0]) if self.turns % 2 else size

    @property
    def size(self) -> Size:
        return self.turned(self.stored)

    def read(self, indices: list[int], size: Size) -> Iterator[np.ndarray]:
        h, w = self.turned(size)
        scaler, position = VideoReformatter(), -1
        with self.opened() as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            decoded = container.decode(stream)
            for index in indices:
                keyframe = self.keyframes[bisect_right(self.keyframes, index) - 1]
                if keyframe > position + 1:
                    container.seek(self.stamps[keyframe], stream=stream)
                    decoded = container.decode(stream)
                while position < index:
                    frame = next(decoded, None)
                    if frame is None or frame.is_corrupt:
                        raise InputError(f"{self.path} is damaged: frame {index} cannot be decoded")
                    position = bisect_left(self.stamps, frame.pts or 0) if self.seeks else position + 1
                assert frame is not None
                pixels = scaler.reformat(frame, w, h, "rgb24").to_ndarray()
                yield np.array(np.rot90(pixels, self.turns), order="C")
