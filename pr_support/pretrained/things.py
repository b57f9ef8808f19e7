"""The things in a video, whatever the text: DETR's boxes linked into tracks, and how each looks to SigLIP."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor
from tqdm import tqdm

from pr_support.pretrained import detr, siglip
from pr_support.pretrained.frozen import pixel_window
from pr_support.tracking import camera
from pr_support.tracking.boxes import SURE, BoxTracks, Detections, centred, colours, link
from pr_support.video.frames import Video

CROPS = 3  # of each track: the best from each third of its life


class Things(NamedTuple):
    tracks: BoxTracks
    looks: Tensor  # [n, c]: the mean of SigLIP's vectors for each track's crops, at unit length


def _read(video: Video, indices: Sequence[int], doing: str) -> Iterator[Tensor]:
    for frame in tqdm(video.frames(indices), doing, len(indices), leave=False, unit="frame", disable=None, delay=2):
        yield rearrange(torch.from_numpy(frame), "h w c -> c h w")


def follow_boxes(detector: str, video: Video, key_frames: Sequence[int]) -> BoxTracks:
    detections, shifts, before = [], [], None
    for frame in _read(video, key_frames, "finding objects"):
        boxes, chances = detr.detect(detector, frame)
        detections.append(Detections(boxes, chances, colours(frame, boxes)))
        background = camera.background(frame, boxes[chances > SURE])
        shifts.append(torch.zeros(2) if before is None else camera.shift(before, background))
        before = background
    return link(detections, torch.stack(shifts).cumsum(0))


def find_things(detector: str, matcher: str, video: Video, key_frames: Sequence[int]) -> Things:
    """Two passes over the key frames, of which only one frame is held at a time."""
    tracks = follow_boxes(detector, video, key_frames)
    quality = tracks.chances * centred(tracks.boxes)[..., 2:].prod(-1).sqrt()
    cropped = defaultdict(list)  # for a key frame, the tracks that are seen best in it
    for n, chances in enumerate(tracks.chances.T):
        seen = chances.nonzero()[:, 0]
        for part in seen.tensor_split(min(CROPS, len(seen))):
            cropped[int(part[quality[part, n].argmax()])].append(n)

    looks = torch.zeros(tracks.boxes.shape[1], siglip.width(matcher))
    for t, frame in zip(sorted(cropped), _read(video, [key_frames[t] for t in sorted(cropped)], "looking at them")):
        crops = [frame[:, *pixel_window(tracks.boxes[t, n], video.size)] for n in cropped[t]]
        looks[cropped[t]] += siglip.encode_images(matcher, crops)
    return Things(tracks, F.normalize(looks, dim=-1))
