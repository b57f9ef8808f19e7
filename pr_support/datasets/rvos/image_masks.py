"""Masks kept as images: one for each frame with all its objects, or one for each object and frame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pr_support.datasets.rvos.encodings import Encoding, find_encoding, survey
from pr_support.datasets.rvos.label_images import read_labels, read_picture
from pr_support.errors import InputError
from pr_support.video.frames import Video
from pr_support.video.images import Size, expect_size, inspect_image


@dataclass(frozen=True)
class ImageMasks:
    paths: Mapping[int, str]  # by frame
    video: Video
    known_encoding: Encoding | None = None

    @cached_property
    def encoding(self) -> Encoding:
        """A benchmark has too many masks to survey, so its coloured palette is taken at its word."""
        if self.known_encoding:
            return self.known_encoding
        first = self.paths[min(self.paths)]
        if has_benchmark_palette(first):
            return Encoding({}, by_index=True)
        return find_encoding([survey(path, self.video.size) for path in self.paths.values()], Path(first).parent)

    def number(self, name: str) -> int:
        """A benchmark may list an object that is never seen, unless its masks have room for only one."""
        objects = self.encoding.objects
        if name not in objects and objects.get("1", 1) != 1:
            raise InputError(f"{Path(self.paths[min(self.paths)]).parent}: masks of one object have no object {name}")
        return objects[name] if name in objects else int(name)

    def __call__(self, objects: Sequence[str], frames: Sequence[int]) -> np.ndarray:
        masks = np.zeros((len(objects), len(frames), *self.video.size), bool)
        for t, frame in enumerate(frames):
            numbers = self.encoding.numbers(read_picture(self.paths[frame], self.video.size))
            for o, name in enumerate(objects):
                masks[o, t] = numbers == self.number(name)
        return masks

    def checked_content(self, objects: Sequence[str], frames: Sequence[int]) -> Iterator[bytes]:
        for frame in frames:
            yield checked_bytes(self.paths[frame], self.video.size)
            yield str([self.number(name) for name in objects]).encode()


@dataclass(frozen=True)
class ObjectImages:
    paths: Mapping[str, Sequence[str]]  # by object, and then by frame
    video: Video

    def __call__(self, objects: Sequence[str], frames: Sequence[int]) -> np.ndarray:
        masks = np.zeros((len(objects), len(frames), *self.video.size), bool)
        for o, t in np.ndindex(masks.shape[:2]):
            path = self.paths[objects[o]][frames[t]]
            labels = read_labels(path)
            expect_size(labels.shape, self.video.size, path)
            masks[o, t] = labels != 0
        return masks

    def checked_content(self, objects: Sequence[str], frames: Sequence[int]) -> Iterator[bytes]:
        return (checked_bytes(self.paths[name][frame], self.video.size) for name in objects for frame in frames)


def has_benchmark_palette(path: str) -> bool:
    picture = read_picture(path)
    return picture.palette is not None and picture.palette[0] == 0 and picture.has_coloured_palette


def checked_bytes(path: str, size: Size) -> bytes:
    expect_size(inspect_image(Path(path)), size, path)
    return Path(path).read_bytes()
