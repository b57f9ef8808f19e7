"""Predicted masks on disk: a PNG for each text and frame, an overlay video, and the benchmarks' submissions."""

import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from pr_support.datasets.masks import MaskSplit, MaskVideo
from pr_support.datasets.rvos.coco_results import results_writer
from pr_support.datasets.rvos.label_images import read_labels
from pr_support.datasets.rvos.scoring import Segment, every_frame, write_texts
from pr_support.datasets.rvos.segmented import RESULTS, Answer, Origin, write_labels
from pr_support.drawing.masks import COLOURS, legend, numbered, overlay, shrunk
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.video.frames import Video
from pr_support.video.images import Size, expect_size
from pr_support.video.threads import THREADS

__all__ = ["check_predictions", "overlay", "read_predicted_masks", "write_segmentation", "write_submission"]

GREYS = bytes(level for level in range(256) for _ in "rgb")
OBJECT_COLOURS = bytes(3) + np.resize(COLOURS, (255, 3)).tobytes()
OVERLAY_FPS = 10.0  # for frames that come with no rate
OVERLAY_SIDE = 1280  # pixels: enough to judge a mask by, and quick to encode

Shown = Callable[[Size], Iterable[tuple[np.ndarray, np.ndarray]]]


def as_png(values: np.ndarray, palette: bytes = GREYS) -> bytes:
    """With a palette of greys every reader sees the values, and Pillow skips the row filters, which cost the most."""
    image, file = Image.fromarray(values), io.BytesIO()
    image.putpalette(palette)
    image.save(file, "PNG", compress_type=zlib.Z_RLE)
    return file.getvalue()


@contextmanager
def mask_writer(video: Video, rows: Mapping[Path, int]) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield write(frame's index, masks), which saves each folder's row as 0 and 255. A shared row is encoded once."""
    distinct = sorted(set(rows.values()))
    for folder in rows:
        folder.mkdir(parents=True)

    def write(index: int, masks: np.ndarray) -> None:
        name = video.frame_names[index]
        expect_size(masks.shape[1:], video.size, f"the mask predicted for frame {name} of {video.name}")
        files = dict(zip(distinct, pool.map(lambda row: as_png(masks[row] * np.uint8(255)), distinct)))
        for folder, row in rows.items():
            (folder / f"{name}.png").write_bytes(files[row])

    with ThreadPoolExecutor(THREADS) as pool:
        yield write


def write_segmentation(out: Path, origin: Origin, video: Video, answers: list[Answer], frames: Shown) -> list[Answer]:
    """Write out/<index of text>/<frame>.png, overlay.mp4, and the labels that segmented.py reads back.

    `frames` gives each frame, at the size that it is asked for, with its masks. The first of those are the objects'.
    The answers are returned without any object that has no pixel in any frame, since no label could name it.
    """
    from pr_support.video.writer import video_writer

    size, step = shrunk(video.size, OVERLAY_SIDE)
    times = video.times or [index / OVERLAY_FPS for index in range(len(video))]
    times = [0, *times[1:]]  # a player starts its clock at the first frame of a file that has no sound
    notes = [f"{answer.confidence:.2f}" if answer.objects else "not found" for answer in answers]
    band = legend([f"{note}: {answer.text}" for note, answer in zip(notes, answers)], size[1])
    canvas = np.pad(band, [(size[0], 0), (0, 0), (0, 0)])
    objects = sorted({index for answer in answers for index in answer.objects})
    scores = [max(answer.objects.get(index, 0) for answer in answers) for index in objects]
    texts = [{"text": a.text, "confidence": a.confidence, "category_ids": [k + 1 for k in a.objects]} for a in answers]
    seen = np.zeros(len(objects), bool)
    with whole(out) as draft:
        with (
            mask_writer(video, {draft / str(k): answer.mask for k, answer in enumerate(answers)}) as save,
            video_writer(draft / "overlay.mp4", canvas.shape[:2], video.pixel_aspect) as show,
            results_writer(draft / RESULTS, video, scores, {"texts": texts}) as record,
        ):
            for index, (pixels, masks) in zip(range(len(video)), frames(size), strict=True):
                save(index, masks)
                record(index, own := masks[: len(objects)])
                seen |= own.any(axis=(1, 2))
                tinted = overlay(pixels, [masks[answer.mask] for answer in answers], step)
                canvas[: size[0], : size[1]] = numbered(tinted, own, step)
                show(canvas, times[index])
        drawn = [a._replace(objects={k: chance for k, chance in a.objects.items() if seen[k]}) for a in answers]
        write_labels(draft, origin, video, drawn)
    return drawn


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
                with mask_writer(video.video, {folder: row for row, folder in enumerate(folders)}) as save:
                    for index, frame in enumerate(every_frame(segment(video), len(video.video), len(folders))):
                        save(index, frame)
                        if split.layout == "ref-davis":
                            write_merged(draft, video, video.video.frame_names[index], frame)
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
        (folder / f"{frame_name}.png").write_bytes(as_png(merged, OBJECT_COLOURS))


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
