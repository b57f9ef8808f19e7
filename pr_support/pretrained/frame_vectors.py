"""SigLIP's vectors for frames that cover a video evenly, and a folder of videos that stands where features do."""

import logging
import math
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from tqdm import tqdm

from pr_support.errors import InputError
from pr_support.features import Features
from pr_support.pretrained import siglip
from pr_support.video import VideoSource, open_video
from pr_support.video.frames import Video
from pr_support.video.names import VIDEO_SUFFIXES, video_key

# A frame takes a core 0.1 to 0.4 s. So a long video is read several times faster than it plays, and a short one finely.
LEAST_APART, MOST_APART, USUAL_FRAMES = 0.25, 1.5, 128  # seconds between frames, and their number between those limits
MOST_COPIES = 2400  # a slide show is sampled by time for an hour, and after that no more often than it has frames
ASSUMED_FPS = 5.0  # for frames that come with no rate, as in `segment`
SIZE = (224, 224)  # SigLIP's
log = logging.getLogger(__name__)


def frame_vectors(matcher: str, source: VideoSource, duration: float | None = None) -> tuple[Tensor, float]:
    """[f, d] vectors, each from the middle of its part of the video, and the duration: `duration`, if it is given."""
    if (video := open_video(source)).duration is None:
        if duration is None:
            log.warning(f"the frames of '{video.name}' have no rate: taking {ASSUMED_FPS:g} a second. --fps gives one.")
        video = open_video(video, ASSUMED_FPS)
    assert video.times and video.duration
    duration = duration or video.duration
    count = math.ceil(duration / np.clip(duration / USUAL_FRAMES, LEAST_APART, MOST_APART))
    count = min(count, max(len(video), MOST_COPIES))
    moments = (np.arange(count) + 0.5) * video.duration / count
    shown = np.searchsorted(video.times, moments, side="right").clip(min=1) - 1
    distinct, copies = np.unique(shown, return_inverse=True)

    frames = tqdm(video.frames(distinct, SIZE), "watching", len(distinct), leave=False, unit="frame", disable=None)
    images = (rearrange(torch.from_numpy(frame), "h w c -> c h w") for frame in frames)
    vectors = [siglip.encode_images(matcher, [image]) for image in images]  # on a CPU, a batch is slower
    return torch.cat(vectors)[copies], duration


class VideoFolder(Features):
    """The video files and folders of frames in `folder`, or else beside the `labels` or in videos/ there."""

    holds = "file or folder of frames"

    def __init__(self, labels: Path, folder: Path | None = None) -> None:
        beside = labels if labels.is_dir() else labels.parent
        self.path = folder or (beside / "videos" if (beside / "videos").is_dir() else beside)
        self.sources: dict[str, list[Path]] = {}
        for path in sorted(self.path.glob("[!.]*")):
            if path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES:
                self.sources.setdefault(video_key(path.name), []).append(path)
        self.names = [paths[0].name for paths in self.sources.values()]
        if not self.names and labels.exists():
            raise InputError(f"{self.path} holds no videos: name their folder with --videos, or give --features")

    def __contains__(self, name: str) -> bool:
        return video_key(name) in self.sources

    def open(self, name: str) -> Video:
        paths = self.sources[video_key(name)]
        path, *others = [path for path in paths if path.name == name] or paths
        if others:
            raise InputError(f"{self.path}: the video '{name}' could be '{path.name}' or '{others[0].name}'")
        return open_video(path)

    def duration(self, name: str) -> float | None:
        return self.open(name).duration
