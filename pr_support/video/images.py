"""Image files: finding them in a folder, and reading them as frames or as masks."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pr_support.errors import InputError
from pr_support.video.threads import ahead

Size = tuple[int, int]  # h, w
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_SIDE = 8192
ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # the last bytes of a whole JPEG and of a whole PNG
USUAL_BITS = (8, 10, 12, 14, 16)  # of cameras' sensors
WHITE = 2**16  # unless a video's values show that it uses fewer bits
WHOLE_NUMBER = re.compile(r"(\d+)")
DECIMAL = re.compile(r"((?<!\d\.)\d+\.\d+(?!\.?\d)|\d+)")  # with one point at most: 2024.1.9 is three numbers


def visible_entries(folder: Path) -> list[Path]:
    return [folder / name for name in in_order(name for name in os.listdir(folder) if not name.startswith("."))]


def in_order(names: Iterable[str]) -> list[str]:
    """With frame2 before frame10, and 0.25 before 0.5."""
    names = sorted(names)
    decimals, counters = ({name: sort_key(name, number) for name in names} for number in (DECIMAL, WHOLE_NUMBER))
    # A point parts two counters if decimals would not tell the names apart, as with take1.1 and take1.10.
    keys = decimals if len(set(decimals.values())) >= len(set(counters.values())) else counters
    return sorted(names, key=keys.__getitem__)


def sort_key(name: str, number: re.Pattern[str]) -> tuple[str | Decimal, ...]:
    return tuple(Decimal(part) if i % 2 else part for i, part in enumerate(number.split(name.casefold())))


def list_images(folder: Path) -> list[Path]:
    return [path for path in visible_entries(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def check_size(size: Size, source: object) -> Size:
    if not 1 <= min(size) <= max(size) <= MAX_SIDE:
        raise InputError(f"{source}: {size[1]}x{size[0]} pixels, but each side must be from 1 to {MAX_SIDE}")
    return size


def expect_size(found: tuple[int, ...], expected: tuple[int, ...], source: object) -> None:
    if found != expected:
        raise InputError(f"{source}: {found[1]}x{found[0]} pixels, but the video has {expected[1]}x{expected[0]}")


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Pillow decodes on first use, so faults are caught for as long as the image is open."""
    try:
        with Image.open(path) as image:
            check_size((image.height, image.width), path)
            yield image
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except (OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image: {error}") from None


def inspect_image(path: str | Path, expected: Size | None = None) -> Size:
    """The upright size of an image that is all there. Only a file that does not end as it should is decoded."""
    with open_image(path) as image, open(path, "rb") as file:
        sideways = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        size = (image.width, image.height) if sideways else (image.height, image.width)
        file.seek(-8, os.SEEK_END)
        if not file.read().endswith(ENDINGS):
            image.load()
    expect_size(size, expected or size, path)
    return size


def deep_values(image: Image.Image, path: str | Path) -> np.ndarray | None:
    """The values of an image with more than 8 bits to each, as it stores them, or else None."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    if any(re.search(r"RGB\w?;16[BLN]", str(tile)) for tile in getattr(image, "tile", None) or ()):
        import av  # Pillow would keep only the upper 8 bits of each colour

        with open(path, "rb") as file, av.open(file, "r", f"{image.format}_pipe".lower()) as container:
            return next(container.decode(video=0)).to_ndarray(format="rgb48le")
    return None


def brightest_value(path: str | Path) -> float | None:
    """That of an image with more than 8 bits, or else None."""
    with open_image(path) as image:
        if (values := deep_values(image, path)) is None:
            return None
    if not 0 <= values.min() <= values.max() < math.inf:
        raise InputError(f"{path} holds negative, NaN or infinite values: save the frames with 8 or 16 bits")
    return float(values.max())


def white_level(paths: Sequence[str]) -> float:
    """The value of white in frames of more than 8 bits. It is one for all of a video's, or the video would flicker.

    Files do not say how many of their bits are used, so take the fewest of the usual ones that hold every value.
    """
    if brightest_value(paths[0]) is None:
        return WHITE
    brightest = max(value or 0 for value in ahead(brightest_value, paths))
    if brightest < 2:
        return 1  # from 0 to 1, which resampling may overshoot
    bits = int(brightest).bit_length()
    return 2 ** next((usual for usual in USUAL_BITS if usual >= bits), bits)


def as_frame(image: Image.Image, path: str | Path, stored: Size, size: Size, white: float = WHITE) -> np.ndarray:
    """uint8 [h, w, 3] at `size`, from an image that must measure `stored`. `white` is for one of more than 8 bits."""
    if (values := deep_values(image, path)) is not None:
        info, image = image.info, Image.fromarray((values * (256 / white)).clip(0, 255).astype(np.uint8))
        image.info = info
    ImageOps.exif_transpose(image, in_place=True)
    expect_size((image.height, image.width), stored, path)
    if image.mode != "RGB":
        image = image.convert("RGBA").convert("RGB")
    return np.array(image.resize(size[::-1], Image.Resampling.BILINEAR))


def read_frame(path: str | Path, stored: Size, size: Size, white: float = WHITE) -> np.ndarray:
    with open_image(path) as image:
        return as_frame(image, path, stored, size, white)
