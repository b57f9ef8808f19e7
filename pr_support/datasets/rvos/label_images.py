"""Masks kept as one image for each frame, in which every object has its own value or colour."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from pr_support.video.frames import Video
from pr_support.video.images import (
    expect_size,
    inspect_image,
    open_image,
)


@dataclass(frozen=True)
class ImageMasks:
    paths: Mapping[int, str]  # by frame
    video: Video
    colours: Mapping[str, int] | None = None  # without them, an object's name is its palette index or grey level

    def __call__(self, objects: Sequence[str], frames: Sequence[int]) -> np.ndarray:
        masks = np.zeros((len(objects), len(frames), *self.video.size), bool)
        for t, frame in enumerate(frames):
            labels = read_labels(Path(self.paths[frame]), by_colour=self.colours is not None)
            expect_size(labels.shape, self.video.size, self.paths[frame])
            for o, name in enumerate(objects):
                masks[o, t] = labels == self.value(name, labels)
        return masks

    def value(self, name: str, labels: np.ndarray) -> int:
        if self.colours is not None:
            return self.colours[name]
        black_and_white = name == "1" and labels.max() == 255 and np.array_equal(labels > 0, labels == 255)
        return 255 if black_and_white else int(name)

    def checked_content(self, objects: Sequence[str], frames: Sequence[int]) -> Iterator[bytes]:
        yield repr(self.colours).encode()
        for path in (Path(self.paths[frame]) for frame in frames):
            expect_size(inspect_image(path), self.video.size, path)
            yield path.read_bytes()


WHITE_FIRST = (b"\xff\xff\xff", b"\xff\xff\xff\0\0\0")  # palettes that an optimiser may give a black-and-white mask


def colour_codes(image: Image.Image) -> np.ndarray:
    """[h, w] of 0xBBGGRR, and 0 where the image is transparent."""
    codes = np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
    return np.where(codes >> 24, codes & 0xFFFFFF, 0)


def read_labels(path: Path, by_colour: bool = False) -> np.ndarray:
    """[h, w] integers, 0 for the background: a mask's palette indices or grey levels, or else its colour codes."""
    with open_image(path) as image:
        if by_colour:
            return colour_codes(image)
        white_first = image.mode == "P" and bytes(image.getpalette() or ()) in WHITE_FIRST
        if image.mode == "1" or white_first:
            return np.asarray(image.convert("L"))
        if len(image.getbands()) == 1:
            return np.asarray(image)
        codes = colour_codes(image)
        grey = codes & 0xFF
        return grey if np.array_equal(grey * 0x010101, codes) else codes
