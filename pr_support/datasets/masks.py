"""What every source of referring segmentation data is read into."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pr_support.video.frames import Video
from pr_support.video.images import Size


class Expression(NamedTuple):
    id: str
    text: str
    objects: tuple[str, ...]  # the expression means all of these, which may be none


@dataclass(frozen=True)
class StoredMasks(ABC):
    """A video's masks on disk, which can be checked much faster than they can be drawn."""

    video: Video

    @property
    def size(self) -> Size:
        return self.video.size

    def __call__(self, objects: Sequence[str], frames: Sequence[int]) -> np.ndarray:
        masks = np.zeros((len(objects), len(frames), *self.size), bool)
        for t, frame in enumerate(frames):
            self.draw(masks[:, t], objects, frame)
        return masks

    @abstractmethod
    def draw(self, masks: np.ndarray, objects: Sequence[str], frame: int) -> None:
        """Fill in blank [o, h, w] masks."""

    @abstractmethod
    def checked_content(self, objects: Sequence[str], frame: int) -> Iterator[bytes]:
        """Bytes that change whenever the masks do. Raises InputError at one that is damaged or of the wrong size."""


@dataclass(frozen=True)
class MaskVideo:
    name: str
    video: Video
    frame_names: tuple[str, ...]
    expressions: tuple[Expression, ...]
    labelled: tuple[int, ...]  # the frames that have truth; the others are unsupervised, not empty
    masks: Callable[[Sequence[str], Sequence[int]], np.ndarray]  # objects, labelled frames -> bool [o, t, h, w]

    @property
    def texts(self) -> list[str]:
        return [expression.text for expression in self.expressions]

    @property
    def objects(self) -> tuple[str, ...]:
        """Every object that an expression means, once."""
        return tuple(dict.fromkeys(name for expression in self.expressions for name in expression.objects))


@dataclass(frozen=True)
class MaskSplit:
    layout: str  # "mevis-v1", "mevis-v2", "refer-youtube-vos", "ref-davis" or "own", if it was read from disk
    videos: Sequence[MaskVideo]
    has_masks: bool = True
    always_one_target: bool = False
