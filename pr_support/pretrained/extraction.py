"""Clip features from one's own videos, by C3D or by a Hugging Face image backbone."""

import hashlib
import json
import math
import re
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from einops import rearrange, reduce
from torch import Tensor, nn
from tqdm import tqdm

from pr_support.devices import default_device, to_device
from pr_support.errors import InputError
from pr_support.features import NUMPY_SUFFIXES, Features
from pr_support.outputs import whole
from pr_support.pretrained import c3d
from pr_support.pretrained.hub import load_whole
from pr_support.video import VideoSource, open_video
from pr_support.video.frames import Video
from pr_support.video.names import video_key

DEFAULT_EXTRACTOR = "facebook/dinov2-small"
IMAGE_FPS = 2  # rows a second from an image backbone, so that a span's ends are placed to half a second
C3D_STRIDE = 3  # frames from one clip to the next, for §5.2's overlap of 0.8
FRAMES_PER_BATCH = 16  # one clip of C3D's
ROWS_PER_CHUNK = 16  # of the HDF5 file: one batch of an image backbone's
MAX_HOURS = 3  # C3D's features of such a video come near the 2 GB that `Features` reads
C3D_SUFFIXES = (".pickle", ".pkl", ".pt", ".pth")
FEATURE_SUFFIXES = (".h5", ".hdf5", ".hdf", *NUMPY_SUFFIXES)
UNUSED_WEIGHTS = r"(^|\.)(classifier|pooler)\.|position_ids|relative_position_index"


class ImageBackbone(nn.Module):
    """One vector for a frame: the joint embedding of a model such as CLIP, or else the mean of the last layer."""

    def __init__(self, name: str) -> None:
        from transformers import AutoImageProcessor, AutoModel

        super().__init__()
        self.model = load_whole(AutoModel, name, harmless=UNUSED_WEIGHTS, dtype=torch.float32)
        try:
            self.processor = AutoImageProcessor.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise InputError(f"'{name}' is not an image backbone: it has no image processor") from error
        square = torch.zeros(3, 224, 224, dtype=torch.uint8)  # most processors have a size of their own, and resize it
        self.size = tuple(self.processor(square, return_tensors="pt").pixel_values.shape[-2:])

    def forward(self, clips: Tensor) -> Tensor:
        """[b, 1, h, w, 3] from 0 to 255 -> [b, d]."""
        # Frames come squeezed to the model's size, because a centre crop would lose what happens at the sides.
        images = rearrange(clips, "b 1 h w c -> b c h w")
        pixels = self.processor(images, do_resize=False, do_center_crop=False, return_tensors="pt").pixel_values
        if hasattr(self.model, "get_image_features"):
            return self.model.get_image_features(pixel_values=pixels).pooler_output
        states = self.model(pixel_values=pixels).last_hidden_state
        return reduce(states, "b n c -> b c" if states.ndim == 3 else "b c h w -> b c", "mean")


class Extractor:
    """`name` is the path of C3D's state dict, or a Hugging Face image backbone's id or folder.

    Frames are sampled by time, `rate` a second, so the video's own frame rate does not matter. Each row of features
    sees `window` of them, and rows are `stride` apart.
    """

    def __init__(self, name: str | Path = DEFAULT_EXTRACTOR) -> None:
        path = Path(name)
        name = str(path.resolve() if path.exists() else name)
        self.network: nn.Module
        if path.is_file() or path.suffix.lower() in C3D_SUFFIXES:
            self.network, self.size = c3d.load(path), c3d.FRAME_SIZE
            self.rate, self.window, self.stride = c3d.FPS, c3d.CLIP_FRAMES, C3D_STRIDE
        else:
            backbone = ImageBackbone(name)
            self.network, self.size = backbone, backbone.size
            self.rate, self.window, self.stride = IMAGE_FPS, 1, 1
        self.description: dict[str, Any] = {"name": name, "weights": _fingerprint(self.network)}
        to_device(self.network.eval())

    @staticmethod
    def from_description(description: dict[str, Any]) -> "Extractor":
        """The extractor that made a model's training features. Other weights under the same name are an error."""
        if not isinstance(description, dict) or not isinstance(description.get("name"), str):
            raise InputError(f"expected the description of an extractor, got {description!r:.60}")
        return _checked_extractor(description["name"], str(description.get("weights")))

    def __call__(self, video: Video) -> np.ndarray:
        """float32 [rows, d]."""
        return np.concatenate(list(self.batches(video)))

    def batches(self, video: Video) -> Iterator[np.ndarray]:
        """The same rows, a few at a time."""
        clips = self.clips(open_timed(video))
        while batch := list(islice(clips, max(1, FRAMES_PER_BATCH // self.window))):
            with torch.no_grad():
                rows = self.network(torch.from_numpy(np.stack(batch)).to(default_device())).float().cpu().numpy()
            if not np.isfinite(rows).all():
                raise InputError(f"'{self.description['name']}' gives NaN or infinite features for '{video.name}'")
            yield rows

    def clips(self, video: Video) -> Iterator[np.ndarray]:
        """[window, h, w, 3] around the middle of each of the video's equal parts.

        The first frame stands for all the time before it, and the last for the time after the end.
        """
        times, duration = video.times, video.duration
        assert times and duration
        rows = max(1, round(duration * self.rate / self.stride))
        margin = self.window - self.stride
        moments = (np.arange(rows * self.stride + margin) - margin / 2 + 0.5) * duration / (rows * self.stride)
        shown = np.searchsorted(times, moments.clip(min=times[0]), side="right") - 1
        recent: deque[np.ndarray] = deque(maxlen=self.window)
        for count, frame in enumerate(video.frames(shown.tolist(), self.size), start=1):
            recent.append(frame)
            if count >= self.window and (count - self.window) % self.stride == 0:
                yield np.stack(recent)


@lru_cache(maxsize=1)  # a model that grounds one video after another loads it once
def _checked_extractor(name: str, weights: str) -> Extractor:
    if (extractor := Extractor(name)).description["weights"] != weights:
        raise InputError(f"'{name}' no longer holds the weights that the features were made with")
    return extractor


def open_timed(source: VideoSource, fps: float | None = None) -> Video:
    def limit(_frames: int, seconds: float) -> None:
        if seconds > 3600 * MAX_HOURS:
            name = getattr(source, "name", source if isinstance(source, str) else "the video")
            raise InputError(f"{name} is longer than {MAX_HOURS} hours: cut it into shorter videos")

    video = open_video(source, fps, limit)
    if video.duration is None:
        raise InputError(f"the frames of '{video.name}' have no rate, and spans are in seconds; give one with --fps")
    limit(len(video), video.duration)
    return video


def extract(sources: Iterable[VideoSource], out: str | Path, extractor: Extractor) -> None:
    """Write one HDF5 file, with each video's duration and the extractor's description, for `Features` to read.

    A video that fails does not stop the others. The file then lists it as missing, and a later call adds to that file.
    """
    if Path(out).suffix.lower() in NUMPY_SUFFIXES or Path(out).is_dir():
        raise InputError(f"{out}: features are written to one HDF5 file; choose a name such as features.h5")
    videos: dict[str, Video] = {}
    for video in map(open_timed, sources):  # all of them, so that what is plainly wrong is refused before any work
        if video_key(video.name) in videos:
            raise InputError(f"two videos are named '{video.name}', and annotations could not tell them apart")
        videos[video_key(video.name)] = video
    missing, failures = _missing_from(out, extractor), []
    with whole(out, replace=bool(missing)) as draft:
        if missing:
            shutil.copyfile(out, draft)
        # Through a Python file and without a chunk cache, a full disk is an OSError. Otherwise HDF5 crashes on closing.
        with draft.open("r+b" if missing else "w+b") as stream, h5py.File(stream, "a", rdcc_nbytes=0) as file:
            finished = set(map(video_key, file))
            for key in tqdm([key for key in videos if key not in finished], "extracting", unit="video", disable=None):
                try:
                    _store(videos[key], file, extractor)
                    finished.add(key)
                except InputError as error:
                    file.pop(videos[key].name, None)
                    failures.append(str(error))
            file.attrs["extractor"] = json.dumps(extractor.description)
            file.attrs["missing"] = json.dumps(sorted({*missing, *videos} - finished))
        if not finished:
            raise InputError("; ".join(failures) or "there are no videos to extract features from")
    if failures:
        raise InputError(
            f"{len(failures)} of {len(videos)} videos failed: {'; '.join(failures)}. The others are saved in {out}. "
            "Mend or replace what failed and run the same command again: it adds only what is missing."
        )


def _missing_from(out: str | Path, extractor: Extractor) -> list[str]:
    """The videos that an earlier call failed to write there."""
    if not h5py.is_hdf5(out):
        return []
    with h5py.File(out) as file:
        missing = json.loads(file.attrs.get("missing", "[]"))
        if missing and json.loads(file.attrs["extractor"])["weights"] != extractor.description["weights"]:
            raise InputError(f"{out} was begun with another extractor: use that one, or choose another path")
    return missing


def _store(video: Video, file: h5py.File, extractor: Extractor) -> None:
    for rows in extractor.batches(video):
        if video.name not in file:
            width = rows.shape[1]
            file.create_dataset(video.name, (0, width), "f4", maxshape=(None, width), chunks=(ROWS_PER_CHUNK, width))
        stored = file[video.name]
        stored.resize(len(stored) + len(rows), axis=0)
        stored[-len(rows) :] = rows
    stored.attrs["duration"] = video.duration


def _fingerprint(network: nn.Module) -> str:
    """A hash of the weights' values alone, since their names change between releases of transformers."""
    used = [value for key, value in network.named_parameters() if not re.search(UNUSED_WEIGHTS, key)]
    digests = sorted(hashlib.sha256(value.detach().contiguous().numpy().data).digest() for value in used)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _holds_features(path: Path) -> bool:
    return any(file.suffix.lower() in FEATURE_SUFFIXES for file in (path.iterdir() if path.is_dir() else [path]))


def clip_features(
    source: Any,
    duration: float | None,
    shape: tuple[int, ...],
    extractor: dict[str, Any] | None,
    name: str | None = None,
) -> tuple[Tensor, float]:
    """One video's [rows, ...] features and its duration, from an array, stored features, or the video itself."""
    if duration is not None and not 0 < duration < math.inf:
        raise InputError(f"a video's duration must be a positive number, not {duration}")
    if isinstance(source, str | Path) and _holds_features(Path(source)):
        stored = Features(source)
        if name is None and len(stored.names) > 1:
            raise InputError(f"{source} holds {len(stored.names)} videos: name one with --video, or pass its array")
        check_extractor(stored.extractor, extractor, source)
        name = name or stored.names[0]
        features, duration = stored[name], stored.duration(name) if duration is None else duration
    elif isinstance(source, Tensor | np.ndarray) and source.ndim != 4:
        features = source  # type: ignore[assignment]
    elif extractor is None:
        raise InputError(
            "this model cannot read a video, because `predict.py extract` did not make the features that it "
            "was trained on: give it features from the same source as those"
        )
    else:
        video = open_timed(source) if duration is None else _lasting(open_video(source), duration)
        features, duration = Extractor.from_description(extractor)(video), video.duration

    rows = torch.as_tensor(features)
    if rows.shape[1:] != shape or not len(rows):
        raise InputError(f"the model reads features of shape [rows, {', '.join(map(str, shape))}], not {[*rows.shape]}")
    if not rows.isfinite().all():
        raise InputError("the features hold NaN or infinite values")
    if duration is None:
        raise InputError("spans are in seconds, so these features need their video's duration")
    return rows, duration


def _lasting(video: Video, duration: float) -> Video:
    """The video stretched to a duration. Frames keep their spacing, or are spaced evenly if they have no times."""
    if video.times is None or video.duration is None:
        return open_video(video, len(video) / duration)
    return video.retimed(np.array(video.times) * (duration / video.duration), duration)


def check_extractor(found: dict[str, Any] | None, expected: dict[str, Any] | None, source: object) -> None:
    if found and expected and found["weights"] != expected["weights"]:
        raise InputError(f"{source} was made with '{found['name']}', and the model trained on '{expected['name']}'")
