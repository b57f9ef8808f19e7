"""How a video's mask images tell their objects apart. This is decided once, from all of them, and never for a frame."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pr_support.datasets.rvos.label_images import COLOUR, Picture, read_picture
from pr_support.errors import InputError
from pr_support.video.images import Size

WHITE = VOID = 255  # beside other objects, PASCAL VOC and DAVIS use it for pixels that belong to none
BRIGHT = 128  # a grey from here up was chosen to be seen, not to be an object's number
NOISE = 1 / 8  # of the object's level: how far compression may move a flat patch
JPEG_SHADE = 24  # grey levels that count as one when looking for flat patches in a JPEG
FILLED_BORDER = 0.75  # a background keeps this share of the border, even where an object leaves the picture
MAX_VALUES = 32  # more than this in one mask are shades, not objects


class Encoding(NamedTuple):
    objects: Mapping[str, int]  # the number of the object that each name means
    by_index: bool = False  # whether the numbers are palette indices or values
    threshold: float | None = None  # for soft edges: values above it are WHITE, and the rest 0

    def numbers(self, picture: Picture) -> np.ndarray:
        if self.by_index:
            return picture.stored
        return picture.values if self.threshold is None else WHITE * (picture.values > self.threshold)


class Survey(NamedTuple):
    """The few pixels of an image that its encoding depends on."""

    path: str
    distinct: Picture  # one of each kind
    solid: Picture  # one of each kind that fills a 3x3 square somewhere, as objects do and soft edges do not
    border: Picture


def survey(path: str, size: Size) -> Survey:
    picture = read_picture(path, size)
    pixels = picture.stored
    shades = pixels // JPEG_SHADE if picture.lossy else pixels
    solid = pixels[1:-1, 1:-1][like_all_neighbours(shades)]
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return Survey(path, *(picture._replace(stored=part) for part in (distinct(pixels), distinct(solid), border)))


def like_all_neighbours(pixels: np.ndarray) -> np.ndarray:
    """[h, w] -> bool [h - 2, w - 2]."""
    centres = pixels[:, 1:-1]
    across = (pixels[:, :-2] == centres) & (centres == pixels[:, 2:])
    down = (centres[:-2] == centres[1:-1]) & (centres[1:-1] == centres[2:])
    return across[:-2] & across[1:-1] & across[2:] & down


def distinct(pixels: np.ndarray) -> np.ndarray:
    """Sorting only the ends of runs is many times faster than sorting a mask."""
    flat = pixels.ravel()
    return np.union1d(flat[:1], flat[1:][flat[1:] != flat[:-1]])


def values_of(picture: Picture) -> set[int]:
    return set(map(int, picture.values))


def find_encoding(images: Sequence[Survey], where: object) -> Encoding:
    """Palette indices where those were chosen on purpose, and otherwise what the images show."""
    drawn = [image for image in images if image.distinct.stored.any() or image.distinct.values.any()]
    if not drawn:
        return Encoding({})
    legend = common_legend(drawn)
    if legend and indices_are_objects(legend, drawn[0].distinct.has_coloured_palette):
        encoding = Encoding({str(index): index for index in sorted(legend) if index}, by_index=True)
    else:
        encoding = encoding_by_value(drawn, where)
        if encoding.threshold is None and legend.get(0) == 0:  # a palette of greys: the index is a name as well
            indices = {str(index): value for index, value in legend.items() if value}
            encoding = encoding._replace(objects=indices | dict(encoding.objects))
    check_background(encoding, images, where)
    return encoding


def common_legend(images: Sequence[Survey]) -> dict[int, int]:
    """The value of each palette index in use. Empty unless all images have palettes, and these agree."""
    legend: dict[int, int] = {}
    for picture in (image.distinct for image in images):
        for index, value in zip(picture.stored.tolist(), picture.values.tolist()):
            if picture.palette is None or legend.setdefault(index, value) != value:
                return {}
    return legend


def indices_are_objects(legend: Mapping[int, int], coloured: bool) -> bool:
    """An optimiser or a paint program keeps what an image shows, and numbers its palette in any order."""
    black_and_white = set(legend.values()) == {0, WHITE} and VOID not in legend
    grey_image = (black_and_white or not coloured) and len(set(legend.values())) == len(legend)
    black_moved = legend.get(0, 0) != 0 and any(value == 0 and index != VOID for index, value in legend.items())
    return not grey_image and not black_moved


def encoding_by_value(images: Sequence[Survey], where: object) -> Encoding:
    by_image = [values_of(image.distinct) - {0} for image in images]
    values = set[int]().union(*by_image)
    solid = set[int]().union(*(values_of(image.solid) for image in images))
    peak = max(values, default=0)
    if peak >= COLOUR:
        if len(values) > 1:
            raise InputError(
                f"{where} has {len(values)} colours, and nothing says which object each is: save masks with hard "
                "edges, in grey levels or with one palette for all frames, or export from CVAT with its labelmap.txt"
            )
        return Encoding({"1": peak})

    soft_edges = peak >= BRIGHT and any(peak / 2 < value < peak for value in values - solid)
    if soft_edges or any(image.distinct.lossy for image in images):
        if peak < BRIGHT or not solid or any(NOISE < value / peak < 1 - NOISE for value in solid):
            raise InputError(
                f"{where}: masks with soft edges or JPEG noise can only be one white object on black; "
                "save them as PNG, with hard edges"
            )
        return Encoding({str(WHITE): WHITE, "1": WHITE}, threshold=peak / 2)

    for image, found in zip(images, by_image):
        if len(found) >= MAX_VALUES:
            raise InputError(f"{image.path} has {len(found) + 1} values: save masks as PNG, with hard edges")
    if values == {1, WHITE} and values not in by_image:
        raise InputError(f"{where}: some masks are 0 and 1, and others 0 and {WHITE}; save them all in the same way")
    objects = {str(value): value for value in sorted(values)}
    return Encoding(objects | {"1": peak} if len(values) == 1 and peak >= BRIGHT else objects)


def check_background(encoding: Encoding, images: Sequence[Survey], where: object) -> None:
    """An object that surrounds everything is most likely the background: black on white, or a reordered palette."""
    numbers = set(encoding.objects.values())
    if encoding.by_index:
        numbers.discard(VOID)
    elif len({int(number) for image in images for number in encoding.numbers(image.distinct)}) > 2:
        return  # the table can only name the background on purpose
    for number in numbers:
        if all(np.mean(encoding.numbers(image.border) == number) >= FILLED_BORDER for image in images):
            raise InputError(
                f"{where}: an object fills the border of every labelled frame, so it may be the background. "
                "Save masks with a black background or, if it is the object, as COCO JSON"
            )
