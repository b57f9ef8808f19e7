"""How a training clip is cropped, resized and flipped. Its frames and its masks get the same view."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import resized_crop

from pr_support.pretrained.mask2former import STRIDE
from pr_support.video.frames import Video
from pr_support.video.images import Size
from pr_support.video.key_frames import as_tensor

HANDED = re.compile(r"left|right|clockwise|east|west|(?<![a-z])(port|starboard)", re.IGNORECASE)
# LMPM's augmentation. Half of all clips are cut to these sides, in a frame that has been brought to such a short side.
CROP_SIDES, SIDES_BEFORE_CROP = (384, 600), (400, 500, 600)
SHORT_SIDES, LONGEST_SIDE = range(288, 513, 32), 768


class View(NamedTuple):
    size: Size
    flipped: bool = False
    crop: tuple[int, int, int, int] | None = None  # top, left, height and width

    def frames(self, video: Video, indices: Sequence[int]) -> Tensor:
        """uint8 [t, 3, h, w]."""
        if self.crop is None:
            frames = as_tensor(video.frames(indices, self.size))
        else:
            frames = resized_crop(as_tensor(video.frames(indices)), *self.crop, list(self.size))
        return frames.flip(-1) if self.flipped else frames

    def masks(self, masks: Tensor) -> Tensor:
        """Boolean [..., H, W] -> [..., h, w]."""
        if not masks.numel():
            return masks.new_zeros(*masks.shape[:-2], *self.size)
        crop = self.crop or (0, 0, masks.shape[-2], masks.shape[-1])
        masks = resized_crop(masks.byte(), *crop, list(self.size), InterpolationMode.NEAREST_EXACT).bool()
        return masks.flip(-1) if self.flipped else masks


def may_flip(texts: Sequence[str]) -> bool:
    return not any(HANDED.search(text) for text in texts)


def random_view(frame: Size, flipped: bool, rng: np.random.Generator) -> View:
    sides = np.array(frame)
    if rng.random() < 0.5:
        pixel = min(frame) / rng.choice(SIDES_BEFORE_CROP)
        sides = np.ceil(rng.uniform(CROP_SIDES[0] * pixel, np.minimum(CROP_SIDES[1] * pixel, frame))).astype(int)
    top, left = rng.integers(frame - sides + 1).tolist()
    scale = min(rng.choice(SHORT_SIDES) / sides.min(), LONGEST_SIDE / sides.max())
    height, width = (STRIDE * max(1, round(side * scale / STRIDE)) for side in sides.tolist())
    return View((height, width), flipped, (top, left, *sides.tolist()))
