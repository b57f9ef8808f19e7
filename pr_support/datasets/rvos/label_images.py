"""One mask image as integers, before anyone has decided what they mean.

A pixel's *value* is what it shows: 0 if it is black or transparent, else its grey level, or a code for its colour.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, ImageOps

from pr_support.errors import InputError
from pr_support.video.images import Size, expect_size, open_image

COLOUR = 1 << 24  # a colour's code is this plus 0xBBGGRR, which keeps it apart from the grey levels
HALF_OPAQUE = 128


class Picture(NamedTuple):
    stored: np.ndarray  # palette indices if there is a palette, and otherwise values
    palette: np.ndarray | None  # each index's value
    lossy: bool

    @property
    def values(self) -> np.ndarray:
        return self.stored if self.palette is None else self.palette[self.stored]

    @property
    def has_coloured_palette(self) -> bool:
        return self.palette is not None and bool(self.palette.max() >= COLOUR)


def colour_values(rgba: np.ndarray) -> np.ndarray:
    """uint8 [..., 4] -> [...]."""
    codes = rgba.view("<u4")[..., 0] & 0xFFFFFF
    red = codes & 0xFF
    values = np.where(codes == red * 0x010101, red, codes + COLOUR)
    return np.where(rgba[..., 3] >= HALF_OPAQUE, values, 0)


def read_picture(path: str | Path, size: Size | None = None) -> Picture:
    """Turned upright as frames are. It must then measure `size`."""
    with open_image(path) as image:
        # Pillow does not say which kind a WebP is. Only a lossless one has a chunk named VP8L.
        lossy = image.format == "JPEG" or (image.format == "WEBP" and b"VP8L" not in Path(path).read_bytes())
        ImageOps.exif_transpose(image, in_place=True)
        expect_size(image.size[::-1], size or image.size[::-1], path)
        if image.mode == "P":
            image.apply_transparency()
            entries = bytes(image.getpalette("RGBA") or ()).ljust(4 * 256, b"\0")
            return Picture(np.asarray(image), colour_values(np.frombuffer(entries, np.uint8).reshape(256, 4)), lossy)
        if len(image.getbands()) > 1:
            return Picture(colour_values(np.asarray(image.convert("RGBA"))), None, lossy)
        levels = np.asarray(image.convert("L") if image.mode == "1" else image)
    if levels.dtype.kind == "f" and (levels % 1).any():
        raise InputError(f"{path} holds fractions: save masks as whole numbers")
    return Picture(levels, None, lossy)


def check_turned_alike(mask: Path, frame: str) -> None:
    """Some tools show a photo upright, and others as it is stored. A mask of the stored size may be of either."""
    with open_image(frame) as photo, open_image(mask) as label:
        turned = ["exif" in x.info and x.getexif().get(ExifTags.Base.Orientation, 1) > 1 for x in (photo, label)]
        if turned == [True, False] and photo.size == label.size:
            raise InputError(
                f"{frame} has an EXIF rotation and {mask} has none, so they may not line up: save the frames as they "
                "were shown while labelling, without that tag"
            )


def read_labels(path: str | Path, size: Size | None = None) -> np.ndarray:
    """[h, w] numbers of a mask that needs no names: 0 is the background, and all the rest is the object."""
    picture = read_picture(path, size)
    if picture.palette is None or picture.palette[0] == 0:
        return picture.stored
    values = picture.values  # an optimiser may have moved black away from index 0
    return picture.stored if picture.has_coloured_palette and values.all() else values
