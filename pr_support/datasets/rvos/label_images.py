"""Masks kept as one image for each frame, in which every object has its own value or colour."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pr_support.images import expect_size, inspect_image, read_labels
from pr_support.video import Video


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

    def check(self) -> None:
        for path in self.paths.values():
            expect_size(inspect_image(Path(path)), self.video.size, path)
