"""One view of a video, whether it is a file, a folder of frames or an array. Frames are read only when asked for."""

import copy
import hashlib
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from numbers import Real
from pathlib import Path

import numpy as np
from PIL import Image

from pr_support.errors import InputError
from pr_support.images import (
    IMAGE_SUFFIXES,
    Size,
    check_size,
    expect_size,
    inspect_image,
    list_images,
    read_frame,
)
from pr_support.threads import ahead

MAX_FRAMES = 1_000_000


class Video(ABC):
    name: str
    frame_names: tuple[str, ...]
    times: tuple[float, ...] | None = None  # when each frame appears, in seconds from the first
    duration: float | None = None

    @property
    @abstractmethod
    def size(self) -> Size:
        """(h, w), upright."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content, taken on first use."""

    @abstractmethod
    def read(self, indices: list[int], size: Size) -> Iterator[np.ndarray]:
        """`frames`, once its arguments are known to be good."""

    def __len__(self) -> int:
        return len(self.frame_names)

    def frames(self, indices: Iterable[int] | None = None, size: Size | None = None) -> Iterator[np.ndarray]:
        """uint8 [h, w, 3] for each of the ascending `indices`, which may repeat, resized with antialiasing."""
        wanted = [int(index) for index in (range(len(self)) if indices is None else indices)]
        if any(a > b for a, b in pairwise([0, *wanted, len(self) - 1])):
            raise ValueError(f"expected ascending indices from 0 to {len(self) - 1}, got {wanted}")
        return self.read(wanted, self.size if size is None else (int(size[0]), int(size[1])))

    def check(self) -> None:
        """Raise InputError if a frame cannot be read."""
        for _ in self.frames(size=(16, 16)):
            pass


class FrameArray(Video):
    def __init__(self, array: np.ndarray) -> None:
        if array.dtype != np.uint8 or array.ndim != 4 or array.shape[-1] != 3 or not len(array):
            raise InputError(f"a video array must be uint8 [t, h, w, 3], not {array.dtype} {list(array.shape)}")
        self.name, self.array, self.frame_names = "array", array, numbered_frames(len(array), "array")
        check_size(self.size, self.name)

    @property
    def size(self) -> Size:
        return self.array.shape[1], self.array.shape[2]

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(self.array.shape).encode())
        for frame in self.array:
            digest.update(frame.tobytes())
        return digest.hexdigest()

    def read(self, indices: list[int], size: Size) -> Iterator[np.ndarray]:
        for index in indices:
            frame = self.array[index]
            if size != self.size:
                frame = Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR)
            yield np.array(frame, order="C")


class FrameFiles(Video):
    """Touches no file until it must, so that a split can be listed, and scored, without its frames."""

    def __init__(self, paths: Sequence[str | Path]) -> None:
        self.paths = tuple(map(str, paths))  # a Path takes several times the memory, and a data set has many
        self.name, self.frame_names = Path(paths[0]).parent.name, tuple(Path(path).stem for path in paths)
        check_length(len(paths), self.name)
        name, count = Counter(self.frame_names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{Path(paths[0]).parent}: {count} frames are named {name!r}")

    @cached_property
    def size(self) -> Size:
        return inspect_image(Path(self.paths[0]))

    @cached_property
    def fingerprint(self) -> str:
        return hash_files(self.paths)

    def read(self, indices: list[int], size: Size) -> Iterator[np.ndarray]:
        return ahead(lambda index: read_frame(Path(self.paths[index]), self.size, size), indices)

    def check(self) -> None:
        for path in self.paths:
            expect_size(inspect_image(Path(path)), self.size, path)


VideoSource = Video | np.ndarray | str | Path | Sequence[str | Path]


def open_video(source: VideoSource, fps: float | None = None) -> Video:
    """`fps` gives a rate to frames that have none, and overrides a file's own."""
    if fps is not None and not (isinstance(fps, Real) and 0 < fps < math.inf):
        raise InputError(f"the frame rate must be a positive number, not {fps!r}")
    if isinstance(source, Video):
        video = source
    elif isinstance(source, np.ndarray):
        video = FrameArray(source)
    elif isinstance(source, str | Path):
        video = open_path(Path(source))
    elif isinstance(source, Sequence) and source and all(isinstance(path, str | Path) for path in source):
        video = FrameFiles(source)
    else:
        raise InputError("a video must be a file, a folder of frames, a list of frame paths or a uint8 NumPy array")
    if fps is not None:
        video = copy.copy(video)
        video.times, video.duration = tuple(index / fps for index in range(len(video))), len(video) / fps
    return video


def open_path(path: Path) -> Video:
    if path.is_dir():
        if not (frames := list_images(path)):
            raise InputError(f"{path} holds no frames ({', '.join(IMAGE_SUFFIXES)}): name a video by its file")
        return FrameFiles(frames)
    if not path.is_file():
        raise InputError(f"{path}: no such video file or folder")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return FrameFiles([path])
    from pr_support.video_files import VideoFile

    return VideoFile(path)


def check_length(frames: int, source: object) -> None:
    if frames > MAX_FRAMES:
        raise InputError(f"{source} has more than {MAX_FRAMES:,} frames: cut it into shorter videos")


def numbered_frames(frames: int, source: object) -> tuple[str, ...]:
    check_length(frames, source)
    return tuple(f"{index:05d}" for index in range(frames))


def hash_files(paths: Iterable[str | Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
