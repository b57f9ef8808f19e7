"""What every video offers, and the kinds that need no video decoder: an array, image files, an animated image."""

import copy
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from pr_support.errors import InputError
from pr_support.video.images import Size, as_frame, check_size, inspect_image, open_image, read_frame, white_level
from pr_support.video.threads import ahead

MAX_FRAMES = 1_000_000
CHECK_SIZE = (16, 16)  # small, since a check wants only the decoding
BLANK_GREY = 64
UNTIMED_MILLISECONDS = 100  # how long browsers show a frame of an animation that states no time

Limit = Callable[[int, float], None]  # raises InputError for too many frames, or seconds


class Video(ABC):
    name: str
    frame_names: tuple[str, ...]
    size: Size  # upright
    times: tuple[float, ...] | None = None  # when each frame appears, in seconds from the start of the file
    duration: float | None = None  # when the last frame ends
    pixel_aspect = Fraction(1)  # a pixel's width over its height, on a screen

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

    def retimed(self, times: Iterable[float], duration: float) -> "Video":
        video = copy.copy(self)
        video.times, video.duration = tuple(times), duration
        return video

    def check(self) -> None:
        """Raise InputError if a frame cannot be read."""
        for _ in self.frames(size=CHECK_SIZE):
            pass


class FrameArray(Video):
    def __init__(self, array: np.ndarray) -> None:
        if array.dtype != np.uint8 or array.ndim != 4 or array.shape[-1] != 3 or not len(array):
            raise InputError(f"a video array must be uint8 [t, h, w, 3], not {array.dtype} {list(array.shape)}")
        self.name, self.array, self.frame_names = "array", array, numbered_frames(len(array), "array")
        self.size = check_size((array.shape[1], array.shape[2]), self.name)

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
        self.name = Path(os.path.abspath(paths[0])).parent.name
        self.frame_names = tuple(Path(path).stem for path in paths)
        check_length(len(paths), self.name)
        name, count = Counter(self.frame_names).most_common(1)[0]
        if count > 1:
            raise InputError(f"{Path(paths[0]).parent}: {count} frames are named {name!r}")

    @cached_property
    def size(self) -> Size:  # type: ignore[override]
        return inspect_image(self.paths[0])

    @cached_property
    def white(self) -> float:
        return white_level(self.paths)

    def read(self, indices: list[int], size: Size) -> Iterator[np.ndarray]:
        stored, white = self.size, self.white
        return ahead(lambda index: read_frame(self.paths[index], stored, size, white), indices)

    def check(self) -> None:
        for path in self.paths:
            inspect_image(path, self.size)


class BlankFrames(Video):
    """Stands in for a video of which only the frames' names and size are known."""

    def __init__(self, source: Path, frame_names: Sequence[str], size: Size) -> None:
        check_length(len(frame_names), source)
        self.name, self.frame_names, self.size = source.stem, tuple(frame_names), check_size(size, source)

    def read(self, indices: list[int], size: Size) -> Iterator[np.ndarray]:
        return (np.full((*size, 3), BLANK_GREY, np.uint8) for _ in indices)

    def check(self) -> None:
        pass


class AnimatedImage(Video):
    """An animated WebP or PNG."""

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.size = path.absolute(), path.stem, inspect_image(path)
        milliseconds = []
        with open_image(path) as image:
            self.frame_names = numbered_frames(getattr(image, "n_frames", 1), path)
            for frame in ImageSequence.Iterator(image):
                frame.load()  # a WebP frame's duration is known only then
                milliseconds.append(frame.info.get("duration") or UNTIMED_MILLISECONDS)
        *starts, self.duration = (end / 1000 for end in accumulate(milliseconds, initial=0))
        self.times = tuple(starts)

    def read(self, indices: list[int], size: Size) -> Iterator[np.ndarray]:
        with open_image(self.path) as image:
            for index in indices:
                image.seek(index)
                yield as_frame(image.copy(), self.path, self.size, size)


def check_length(frames: int, source: object) -> None:
    if frames > MAX_FRAMES:
        raise InputError(f"{source} has more than {MAX_FRAMES:,} frames: cut it into shorter videos")


def numbered_frames(frames: int, source: object) -> tuple[str, ...]:
    check_length(frames, source)
    return tuple(f"{index:05d}" for index in range(frames))
