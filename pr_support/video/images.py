"""Image files: finding them in a folder, and reading them as frames or as masks."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pr_support.errors import InputError

Size = tuple[int, int]  # h, w
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
MAX_SIDE = 8192
ENDINGS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # the last bytes of a whole JPEG and of a whole PNG


def visible_entries(folder: Path) -> list[Path]:
    """What a folder holds, hidden files aside, with frame2 before frame10."""

    def natural(name: str) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.casefold()))]

    return [folder / name for name in sorted(sorted(os.listdir(folder)), key=natural) if not name.startswith(".")]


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
def open_image(path: Path) -> Iterator[Image.Image]:
    """Pillow decodes on first use, so faults are caught for as long as the image is open."""
    try:
        with Image.open(path) as image:
            check_size((image.height, image.width), path)
            yield image
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image: {error}") from None


def is_sideways(image: Image.Image) -> bool:
    return "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def upright_size(image: Image.Image) -> Size:
    return (image.width, image.height) if is_sideways(image) else (image.height, image.width)


def inspect_image(path: Path) -> Size:
    """The size of an image that is all there. Only a file that does not end as it should is decoded."""
    with open_image(path) as image, path.open("rb") as file:
        size = upright_size(image)
        file.seek(-8, os.SEEK_END)
        if not file.read().endswith(ENDINGS):
            image.load()
        return size


def read_frame(path: Path, stored: Size, size: Size) -> np.ndarray:
    """uint8 [h, w, 3] at `size`, from an image that must measure `stored`."""
    with open_image(path) as image:
        expect_size(upright_size(image), stored, path)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode != "RGB":
            image = image.convert("RGBA").convert("RGB")
        return np.array(image.resize(size[::-1], Image.Resampling.BILINEAR))
