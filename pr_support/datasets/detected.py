"""Labels as boxes, beside a detector's: how many it misses, and which of its tracks is which labelled object.

Axes: t frames, n tracks, o labelled objects.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from pr_support.datasets.masks import MaskVideo
from pr_support.drawing.masks import spread
from pr_support.pretrained import detr
from pr_support.tracking.boxes import UNSURE
from pr_support.video.key_frames import KeyFrames, as_tensor, nearest

SAME_BOX = 0.5  # the usual IoU from which a detection is a hit
SAME_OBJECT = 0.3  # the same for a mean over frames, in some of which a track may be lost
FRAMES_TO_TRY = 16  # enough to tell most from few, in seconds


class LabelledBoxes:
    def __init__(self, video: MaskVideo, frames: KeyFrames) -> None:
        shown = [video.boxes(frame) for frame in video.labelled]
        self.names = list(dict.fromkeys(name for boxes in shown for name in boxes))
        listed = [[boxes.get(name, [np.nan] * 4) for name in self.names] for boxes in shown]
        self.boxes = torch.tensor(listed).reshape(len(shown), len(self.names), 4)  # NaN where an object is absent
        self.keys = nearest(frames.all_times[frames.indices], frames.all_times[list(video.labelled)])

    def as_tracks(self, key_frames: int) -> Tensor:
        tracks = torch.full((key_frames, len(self.names), 4), torch.nan)
        tracks[self.keys] = self.boxes
        return tracks

    def overlaps(self, tracks: Tensor) -> dict[str, Tensor]:
        """For each object, the [n] mean IoU of [t, n, 4] tracks with it, or 0 for a track of something else."""
        mean = box_iou(self.boxes, tracks[self.keys]).nan_to_num().sum(0) / self.boxes[..., :1].isfinite().sum(0)
        return {name: own * (own > SAME_OBJECT) * (own == mean.amax(0)) for name, own in zip(self.names, mean)}


def share_missed(detector: str, videos: Sequence[MaskVideo]) -> float:
    """Of the objects that texts mean, in a few labelled frames from all over the videos."""
    frames, missed = [(video, frame) for video in videos for frame in video.labelled], []
    for video, frame in (frames[k] for k in spread(len(frames), FRAMES_TO_TRY)):
        boxes, classes = detr.detect(detector, as_tensor(video.video.frames([frame]))[0])
        found = boxes[classes.sum(-1) >= UNSURE]
        meant = [box for name, box in video.boxes(frame).items() if name in video.objects]
        missed += [not (box_iou(torch.tensor([box]), found) > SAME_BOX).any() for box in meant]
    return float(np.mean(missed or 0))
