"""What every source of referring segmentation data is read into."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pr_support.video.frames import BlankFrames, Video
from pr_support.video.images import Size

Box = tuple[float, float, float, float]  # x0, y0, x1, y1, from 0 to 1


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
class Rectangles(StoredMasks):
    """Boxes, filled in so that they can be looked at. They are no truth for masks."""

    boxes: Mapping[int, Mapping[str, Box]]

    def draw(self, masks: np.ndarray, objects: Sequence[str], frame: int) -> None:
        h, w = self.size
        for mask, name in zip(masks, objects):
            if name in self.boxes[frame]:
                x0, y0, x1, y1 = self.boxes[frame][name]
                mask[round(y0 * h) : round(y1 * h), round(x0 * w) : round(x1 * w)] = True

    def checked_content(self, objects: Sequence[str], frame: int) -> Iterator[bytes]:
        yield str(self.boxes[frame]).encode()


@dataclass(frozen=True)
class MaskVideo:
    name: str
    video: Video
    frame_names: tuple[str, ...]
    expressions: tuple[Expression, ...]
    labelled: tuple[int, ...]  # the frames that have truth; the others are unsupervised, not empty
    masks: Callable[[Sequence[str], Sequence[int]], np.ndarray]  # objects, labelled frames -> bool [o, t, h, w]
    listed_boxes: Mapping[int, Mapping[str, Box]] | None = None  # by frame, if the labels come with them

    @property
    def has_masks(self) -> bool:
        """False if the labels are boxes. `masks` then gives filled rectangles."""
        return not isinstance(self.masks, Rectangles)

    @property
    def has_frames(self) -> bool:
        """False if there are only labels. `video` then gives blank frames."""
        return not isinstance(self.video, BlankFrames)

    def boxes(self, frame: int) -> dict[str, Box]:
        """Of the objects that a labelled frame shows: those that a text means, and a COCO file's other tracks too."""
        if self.listed_boxes is not None:
            return dict(self.listed_boxes[frame])
        masks = self.masks(self.objects, [frame])[:, 0]
        return {name: box_around(mask) for name, mask in zip(self.objects, masks) if mask.any()}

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
    has_masks: bool = True  # False for a benchmark's split whose labels are not public
    always_one_target: bool = False


def box_around(mask: np.ndarray) -> Box:
    rows, columns = np.flatnonzero(mask.any(axis=1)).tolist(), np.flatnonzero(mask.any(axis=0)).tolist()
    h, w = mask.shape
    return columns[0] / w, rows[0] / h, (columns[-1] + 1) / w, (rows[-1] + 1) / h
