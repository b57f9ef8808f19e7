"""Masks kept as images. How they tell their objects apart is decided once for a video, and never for a frame."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pr_support.datasets.masks import StoredMasks
from pr_support.datasets.rvos.label_images import COLOUR, Picture, read_labels, read_picture
from pr_support.errors import InputError
from pr_support.video.images import Size, inspect_image

WHITE = VOID = 255  # beside other objects, PASCAL VOC and DAVIS use it for pixels that belong to none
BRIGHT = 128  # a grey from here up was chosen to be seen, not to be an object's number
NOISE = 1 / 8  # of the object's level: how far compression may move a flat patch
JPEG_SHADE = 24  # grey levels that count as one when looking for flat patches in a JPEG
FILLED_BORDER = 0.75  # a background keeps this share of the border, even where an object leaves the picture
MAX_VALUES = 32  # more than this in one mask are shades, not objects


class Encoding(NamedTuple):
    objects: dict[str, int]  # the number of the object that each name means
    by_index: bool = False  # whether the numbers are palette indices or values
    threshold: float | None = None  # for soft edges: values above it are WHITE, and the rest 0

    def numbers(self, picture: Picture) -> np.ndarray:
        if self.by_index:
            return picture.stored
        return picture.values if self.threshold is None else WHITE * (picture.values > self.threshold)


@dataclass(frozen=True)
class FrameImages(StoredMasks):
    """One image for each frame, with all its objects."""

    paths: Mapping[int, str]
    known_encoding: Encoding | None = None

    @cached_property
    def encoding(self) -> Encoding:
        """A benchmark has too many masks to survey, so its coloured palette is taken at its word."""
        if self.known_encoding:
            return self.known_encoding
        first = read_picture(self.paths[0])
        if first.palette is not None and first.palette[0] == 0 and first.has_coloured_palette:
            return Encoding({}, by_index=True)
        return find_encoding([survey(path, self.size) for path in self.paths.values()], Path(self.paths[0]).parent)

    def number(self, name: str) -> int:
        """A benchmark may list an object that is never seen, unless its masks have room for only one."""
        objects = self.encoding.objects
        if name not in objects and objects.get("1", 1) != 1:
            raise InputError(f"{Path(self.paths[0]).parent}: masks of one object have no object {name}")
        return objects[name] if name in objects else int(name)

    def draw(self, masks: np.ndarray, objects: Sequence[str], frame: int) -> None:
        numbers = self.encoding.numbers(read_picture(self.paths[frame], self.size))
        for mask, name in zip(masks, objects):
            np.equal(numbers, self.number(name), out=mask)

    def checked_content(self, objects: Sequence[str], frame: int) -> Iterator[bytes]:
        inspect_image(self.paths[frame], self.size)
        yield Path(self.paths[frame]).read_bytes()
        yield str([self.number(name) for name in objects]).encode()


@dataclass(frozen=True)
class ObjectImages(StoredMasks):
    """One image for each object and frame."""

    paths: Mapping[str, Sequence[str]]

    def draw(self, masks: np.ndarray, objects: Sequence[str], frame: int) -> None:
        for mask, name in zip(masks, objects):
            np.not_equal(read_labels(self.paths[name][frame], self.size), 0, out=mask)

    def checked_content(self, objects: Sequence[str], frame: int) -> Iterator[bytes]:
        for name in objects:
            inspect_image(self.paths[name][frame], self.size)
            yield Path(self.paths[name][frame]).read_bytes()


class Survey(NamedTuple):
    """The little of an image that its encoding depends on."""

    values: dict[int, int]  # of each number that it stores
    solid: set[int]  # the values that fill a patch somewhere, as objects do and soft edges do not
    border: Picture


def survey(path: str, size: Size) -> Survey:
    picture = read_picture(path, size)

    def values_in(pixels: np.ndarray) -> dict[int, int]:
        flat = pixels.ravel()
        kinds = np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]])  # far faster than sorting the whole mask
        return dict(zip(map(int, kinds), map(int, picture._replace(stored=kinds).values)))

    pixels = picture.stored
    shades = pixels // JPEG_SHADE if picture.lossy else pixels
    neighbours = shades[:-2, 1:-1], shades[2:, 1:-1], shades[1:-1, :-2], shades[1:-1, 2:]
    solid = pixels[1:-1, 1:-1][np.all([shades[1:-1, 1:-1] == other for other in neighbours], axis=0)]
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return Survey(values_in(pixels), set(values_in(solid).values()), picture._replace(stored=border))


def find_encoding(images: Sequence[Survey], where: object) -> Encoding:
    """Palette indices where those were chosen on purpose, and otherwise what the images show."""
    if not (drawn := [image for image in images if image.values != {0: 0}]):
        return Encoding({})
    legend = {index: value for image in drawn for index, value in image.values.items()}
    one_palette = all(image.border.palette is not None and image.values.items() <= legend.items() for image in drawn)
    if one_palette and indices_are_objects(legend, drawn[0].border.has_coloured_palette):
        encoding = Encoding({str(index): index for index in sorted(legend) if index}, by_index=True)
    else:
        encoding = encoding_by_value(drawn, where)
        if one_palette and encoding.threshold is None and legend.get(0) == 0:  # greys: the index is a name as well
            encoding = Encoding({str(index): value for index, value in legend.items() if value} | encoding.objects)
    check_background(encoding, images, where)
    return encoding


def check_background(encoding: Encoding, images: Sequence[Survey], where: object) -> None:
    """An object that surrounds everything is most likely the background: black on white, or a reordered palette."""
    values = {value for image in images for value in image.values.values()}
    if not encoding.by_index and encoding.threshold is None and len(values) > 2:
        return  # the table can only name the background on purpose
    for number in set(encoding.objects.values()) - ({VOID} if encoding.by_index else set()):
        if all(np.mean(encoding.numbers(image.border) == number) >= FILLED_BORDER for image in images):
            raise InputError(
                f"{where}: an object fills the border of every labelled frame, so it may be the background. "
                "Save masks with a black background or, if it is the object, as COCO JSON"
            )


def indices_are_objects(legend: Mapping[int, int], coloured: bool) -> bool:
    """An optimiser or a paint program keeps what an image shows, and numbers its palette in any order."""
    black_and_white = set(legend.values()) == {0, WHITE} and VOID not in legend
    grey_image = (black_and_white or not coloured) and len(set(legend.values())) == len(legend)
    black_moved = legend.get(0, 0) != 0 and any(value == 0 and index != VOID for index, value in legend.items())
    return not grey_image and not black_moved


def encoding_by_value(images: Sequence[Survey], where: object) -> Encoding:
    by_image = [set(image.values.values()) - {0} for image in images]
    values = set[int]().union(*by_image)
    solid = set[int]().union(*(image.solid for image in images))
    peak = max(values, default=0)
    if peak >= COLOUR:
        if len(values) > 1:
            raise InputError(
                f"{where} has {len(values)} colours, and nothing says which object each is: save masks with hard "
                "edges, in grey levels or with one palette for all frames, or export from CVAT with its labelmap.txt"
            )
        return Encoding({"1": peak})

    soft_edges = peak >= BRIGHT and any(peak / 2 < value < peak for value in values - solid)
    if soft_edges or any(image.border.lossy for image in images):
        if peak < BRIGHT or not solid or any(NOISE < value / peak < 1 - NOISE for value in solid):
            raise InputError(
                f"{where}: masks with soft edges or JPEG noise can only be one white object on black; "
                "save them as PNG, with hard edges"
            )
        return Encoding({str(WHITE): WHITE, "1": WHITE}, threshold=peak / 2)

    if (most := max(map(len, by_image)) + 1) > MAX_VALUES:
        raise InputError(f"{where} has a mask of {most} values: save masks as PNG, with hard edges")
    if values == {1, WHITE} and values not in by_image:
        raise InputError(f"{where}: some masks are 0 and 1, and others 0 and {WHITE}; save them all in the same way")
    objects = {str(value): value for value in sorted(values)}
    return Encoding(objects | {"1": peak} if len(values) == 1 and peak >= BRIGHT else objects)
