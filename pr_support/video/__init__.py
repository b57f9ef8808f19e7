"""One view of a video, whether it is a file, a folder of frames or an array. Frames are read only when asked for."""

import math
from collections.abc import Sequence
from numbers import Real
from pathlib import Path

import numpy as np

from pr_support.errors import InputError
from pr_support.video.frames import AnimatedImage, FrameArray, FrameFiles, Limit, Video
from pr_support.video.images import IMAGE_SUFFIXES, list_images, open_image

VideoSource = Video | np.ndarray | str | Path | Sequence[str | Path]


def open_video(source: VideoSource, fps: float | None = None, limit: Limit | None = None) -> Video:
    """`fps` gives a rate to frames that have none, and overrides a file's own.

    Some files must be decoded whole to be opened. `limit` is asked before that, so that it can refuse quickly.
    """
    if fps is not None and not (isinstance(fps, Real) and 0 < fps < math.inf):
        raise InputError(f"the frame rate must be a positive number, not {fps!r}")
    if isinstance(source, Video):
        video = source
    elif isinstance(source, np.ndarray):
        video = FrameArray(source)
    elif isinstance(source, str | Path):
        video = open_path(Path(source), None if fps else limit)
    elif isinstance(source, Sequence) and source and all(isinstance(path, str | Path) for path in source):
        video = FrameFiles(source)
    else:
        raise InputError("a video must be a file, a folder of frames, a list of frame paths or one uint8 NumPy array")
    if fps is not None:
        video = video.retimed((index / fps for index in range(len(video))), len(video) / fps)
    return video


def open_path(path: Path, limit: Limit | None) -> Video:
    if path.is_dir():
        if not (frames := list_images(path)):
            raise InputError(f"{path} holds no frames ({', '.join(IMAGE_SUFFIXES)}): name a video by its file")
        return FrameFiles(frames)
    if not path.is_file():
        raise InputError(f"{path}: no such video file or folder")
    if path.suffix.lower() not in (*IMAGE_SUFFIXES, ".apng"):
        from pr_support.video.files import VideoFile

        return VideoFile(path, limit)
    with open_image(path) as image:
        kind, several = image.format, getattr(image, "is_animated", False)
    if several and kind == "TIFF":
        raise InputError(f"{path} holds several pages: save each as a file of its own, and name their folder")
    return AnimatedImage(path) if several and kind != "MPO" else FrameFiles([path])  # MPO: a photo with its preview
