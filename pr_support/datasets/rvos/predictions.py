"""Predicted masks on disk: a PNG for each text and frame, an overlay video, and the benchmarks' submissions."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from pr_support.datasets.masks import MaskSplit, MaskVideo
from pr_support.datasets.rvos.coco_results import Answer, results_writer
from pr_support.datasets.rvos.label_images import read_labels
from pr_support.datasets.rvos.scoring import Segment, every_frame, write_texts
from pr_support.drawing.masks import COLOURS, legend, overlay, shrunk
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.video.frames import Video
from pr_support.video.images import expect_size
from pr_support.video.threads import THREADS

__all__ = ["check_predictions", "overlay", "read_predicted_masks", "write_segmentation", "write_submission"]

GREYS = bytes(level for level in range(256) for _ in "rgb")
OBJECT_COLOURS = bytes(3) + np.resize(COLOURS, (255, 3)).tobytes()
OVERLAY_FPS = 10.0  # for frames that come with no rate
OVERLAY_SIDE = 1280  # pixels: enough to judge a mask by, and quick to encode


def write_png(path: Path, values: np.ndarray, palette: bytes = GREYS) -> None:
    """With a palette of greys every reader sees the values, and Pillow skips the row filters, which cost the most."""
    image = Image.fromarray(values)
    image.putpalette(palette)
    image.save(path, compress_type=zlib.Z_RLE)


def saved(
    folders: Sequence[Path], video: Video, masks: Iterable[np.ndarray], objects: int = 0
) -> Iterator[tuple[str, np.ndarray]]:
    """Write each frame's masks as 0 and 255, one to a folder, and pass them on. `objects` more are only passed on."""
    for folder in folders:
        folder.mkdir(parents=True)

    def save(folder: Path, name: str, mask: np.ndarray) -> None:
        expect_size(mask.shape, video.size, f"the mask predicted for frame {name} of {video.name}")
        write_png(folder / f"{name}.png", mask * np.uint8(255))

    with ThreadPoolExecutor(THREADS) as pool:
        for index, frame in enumerate(every_frame(masks, len(video), len(folders) + objects)):
            name = video.frame_names[index]
            writing = pool.map(save, folders, [name] * len(folders), frame)
            yield name, frame
            list(writing)


def write_segmentation(out: str | Path, video: Video, answers: Sequence[Answer], masks: Iterable[np.ndarray]) -> None:
    """Write out/<index of text>/<frame>.png, texts.txt, results.json and overlay.mp4.

    Each frame's `masks` are one for each answer, and then one for each object of each answer.
    """
    from pr_support.video.writer import video_writer

    (size, step), texts = shrunk(video.size, OVERLAY_SIDE), [" ".join(answer.text.split()) for answer in answers]
    times = video.times or [index / OVERLAY_FPS for index in range(len(video))]
    times = [0, *times[1:]]  # a player starts its clock at the first frame of a file that has no sound
    notes = [f"{answer.confidence:.2f}" if answer.chances else "not found" for answer in answers]
    band = legend([f"{note}: {text}" for note, text in zip(notes, texts)], size[1])
    canvas = np.pad(band, [(size[0], 0), (0, 0), (0, 0)])
    with whole(out) as draft:
        draft.mkdir()
        lines = (f"{index}\t{text}\n" for index, text in enumerate(texts))
        (draft / "texts.txt").write_text("".join(lines), encoding="utf-8")
        folders = [draft / str(index) for index in range(len(texts))]
        frames = saved(folders, video, masks, objects=sum(len(answer.chances) for answer in answers))
        with (
            video_writer(draft / "overlay.mp4", canvas.shape[:2], video.pixel_aspect) as show,
            results_writer(draft / "results.json", video, answers) as record,
        ):
            for index, ((_, frame), pixels) in enumerate(zip(frames, video.frames(size=size))):
                canvas[: size[0], : size[1]] = overlay(pixels, frame[: len(texts)], step)
                show(canvas, times[index])
                record(index, frame[len(texts) :])


def write_submission(out: str | Path, split: MaskSplit, segment: Segment) -> Path:
    """Write out/<video>/<expression id>/<frame>.png and the zip of them that a benchmark takes, which is returned."""
    top = "Annotations" if split.layout == "refer-youtube-vos" else ""
    with whole(out) as draft:
        for video in split.videos:  # a missing frame should stop the run now, not hours into it
            video.video.check()
        draft.mkdir()
        write_texts(draft, split.videos)
        with zipfile.ZipFile(draft / "submission.zip", "w") as archive:
            for video in split.videos:
                folders = [draft / video.name / expression.id for expression in video.expressions]
                for name, frame in saved(folders, video.video, segment(video)):
                    if split.layout == "ref-davis":
                        write_merged(draft, video, name, frame)
                for path in (folder / f"{name}.png" for folder in folders for name in video.video.frame_names):
                    archive.write(path, top / path.relative_to(draft))
    return Path(out, "submission.zip")


def write_merged(out: Path, video: MaskVideo, frame_name: str, masks: np.ndarray) -> None:
    """For DAVIS's evaluator: anno_k holds every object's k-th description, smaller masks in front of larger ones."""
    described: Counter[tuple[str, ...]] = Counter()
    sets: dict[int, list[tuple[int, np.ndarray]]] = {}
    for expression, mask in zip(video.expressions, masks):
        sets.setdefault(described[expression.objects], []).append((int(expression.objects[0]), mask))
        described[expression.objects] += 1
    for k, members in sets.items():
        merged = np.zeros(masks.shape[1:], np.uint8)
        for index, mask in sorted(members, key=lambda member: -np.count_nonzero(member[1])):
            merged[mask] = index
        (folder := out / f"anno_{k}" / video.name).mkdir(parents=True, exist_ok=True)
        write_png(folder / f"{frame_name}.png", merged, OBJECT_COLOURS)


def prediction_paths(folder: Path, video: MaskVideo) -> Iterator[list[Path]]:
    for name in (video.frame_names[frame] for frame in video.labelled):
        yield [folder / video.name / expression.id / f"{name}.png" for expression in video.expressions]


def check_predictions(folder: Path, videos: Iterable[MaskVideo]) -> None:
    """A scorer that skipped what is missing would flatter, and one that gave it 0 would hide the mistake."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder of predictions")
    for video in videos:
        for paths in prediction_paths(folder, video):
            if missing := [path for path in paths if not path.is_file()]:
                raise InputError(f"{missing[0]} is missing: every expression needs a mask for every frame")


def read_predicted_masks(folder: Path, video: MaskVideo) -> Iterator[np.ndarray]:
    """What `write_submission` wrote for a video, or any method in that layout. Every value but 0 is the object."""
    size = video.masks([], []).shape[2:]
    for paths in prediction_paths(folder, video):
        masks = np.empty((len(paths), *size), bool)
        for path, mask in zip(paths, masks):
            labels = read_labels(path)
            expect_size(labels.shape, size, path)
            np.not_equal(labels, 0, out=mask)
        yield masks
