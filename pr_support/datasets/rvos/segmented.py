"""The folder that `predict.py segment` writes, as labels to correct and to train on. See docs/masks.md.

texts.csv and results.json are the labels. segment.json says where the video is. It also has checksums of the files
that only repeat the labels, so that a correction that was made in one of those is not lost without a word.
"""

import json
import logging
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pr_support.datasets.json_files import field, read_json
from pr_support.datasets.masks import MaskSplit, MaskVideo
from pr_support.datasets.rvos.coco_results import OBJECT_NAME, object_name
from pr_support.datasets.rvos.label_formats import FORMAT_ADVICE, is_export
from pr_support.datasets.rvos.own import (
    LABEL_FOLDERS,
    NAMES_SHOWN,
    labelled_video,
    read_expressions,
    read_labels,
    table_file,
)
from pr_support.datasets.tables import read_table, write_table
from pr_support.errors import InputError
from pr_support.video import open_video
from pr_support.video.frames import Video
from pr_support.video.images import visible_entries
from pr_support.video.names import VIDEO_SUFFIXES, tidy, video_key

RECORD, RESULTS, TABLE, TEXTS = "segment.json", "results.json", "texts.csv", "texts.txt"
log = logging.getLogger(__name__)


class Answer(NamedTuple):
    text: str
    confidence: float  # the chance of its likeliest candidate, whether or not that was taken
    objects: dict[int, float]  # the chance of each object that was taken
    mask: int  # which of a frame's masks is this text's

    @property
    def names(self) -> str:
        return "+".join(map(object_name, sorted(self.objects))) or "none"


class Origin(NamedTuple):
    """How a folder finds its video again: by the whole path or, if both have moved, by the way between them."""

    paths: list[str]
    fps: float | None

    @classmethod
    def of(cls, video: Path, out: Path, fps: float | None = None) -> "Origin":
        video, out = Path(os.path.abspath(video)), out.resolve()
        relative = [Path(os.path.relpath(video, out))] if video.drive == out.drive else []
        return cls([path.as_posix() for path in [video, *relative]], fps)


def write_labels(folder: Path, origin: Origin, video: Video, answers: Sequence[Answer]) -> None:
    """Add the texts and the record to a folder that has its masks and its results.json."""
    lines = (f"{index}\t{answer.text}\n" for index, answer in enumerate(answers))
    (folder / TEXTS).write_text("".join(lines), encoding="utf-8")
    name = Path(origin.paths[0]).name
    rows = [(name, answer.names, answer.text, f"{answer.confidence:.4f}") for answer in answers]
    write_table(folder / TABLE, ("video", "object", "text", "confidence"), rows)
    record = {
        "video": origin.paths,
        "fps": origin.fps,
        "frames": len(video),
        "texts": [answer.text for answer in answers],
        "not found": [answer.text for answer in answers if not answer.objects],
        "checksums": {own: checksum(folder / own) for own in [RESULTS, TEXTS, *map(str, range(len(answers)))]},
    }
    (folder / RECORD).write_text(json.dumps(record, indent=1), encoding="utf-8")


def checksum(path: Path) -> int:
    """Of a file, or of a folder's PNG files, which are none if it is gone."""
    total = 0
    for file in [path] if path.is_file() else sorted(path.glob("[!.]*.png"), key=str):
        total = zlib.crc32(file.read_bytes(), total)
    return total


def is_segmented(folder: Path) -> bool:
    """Even if it has lost its record, so that this is reported."""
    return (folder / RECORD).is_file() or ((folder / RESULTS).is_file() and (folder / TEXTS).is_file())


def segmented_in(parent: Path) -> list[Path]:
    return [entry for entry in visible_entries(parent) if is_segmented(entry)]


def read_parent(parent: Path, folders: Sequence[Path]) -> MaskSplit:
    warn_of_others(parent, folders, "only the folders that segment wrote are read")
    videos = [read_segmented(folder) for folder in folders]
    if len({video_key(video.name) for video in videos}) < len(videos):
        log.warning(
            f"Two videos in {parent} have one name, so all go by their folders' names. "
            "If they are the same video, give --held-out both or neither."
        )
        videos = [replace(video, name=folder.name) for video, folder in zip(videos, folders)]
    return MaskSplit("own", videos)


def warn_of_others(folder: Path, known: Sequence[Path], rule: str) -> None:
    others = [path.name for path in visible_entries(folder) if path not in known]
    if unread := [name for name in others if not name.lower().endswith((*VIDEO_SUFFIXES, "videos"))]:
        log.warning(f"In {folder}, {rule}, and not {', '.join(unread[:NAMES_SHOWN])}.")


def read_segmented(folder: Path) -> MaskVideo:
    record, where = read_json(folder / RECORD), folder / RECORD
    source, video = find_video(folder, record)
    if not (table := table_file(folder)):
        raise InputError(f"{folder / TABLE} is missing: it says which objects each text means")
    if not (rows := read_table(table, ("video", "object", "text"), optional=["confidence"])):
        raise InputError(f"{table} has no rows: remove the folder if none of it is of use")
    for row in rows:
        if video_key(row["video"]) != video_key(source.name):
            raise InputError(f"{row.where}: this folder's video is {source.name!r}, not {row['video']!r}")
        if re.search(r"[^\d.,%Ee+\- ]", spilt := row["confidence"]):
            raise InputError(f"{row.where}: {spilt!r} is no confidence: put quotes around a text with a comma")
    checksums, texts = field(record, "checksums", dict, where), field(record, "texts", list, where)
    check_copies(folder, checksums, texts, [tidy(row["text"]) for row in rows])
    path = find_labels(folder, checksums.get(RESULTS))
    if path == folder / RESULTS:
        warn_of_others(folder, [table, where, *(folder / name for name in checksums)], f"the labels are {RESULTS}")
    labels = read_labels(path, video, one_object=OBJECT_NAME)
    expressions = read_expressions(rows, labels, path)
    not_found = field(record, "not found", list, where)
    if unchanged := [repr(e.text) for e in expressions if not e.objects and e.text in not_found]:
        log.warning(f"{table}: segment found nothing for {', '.join(unchanged)}, which will be taught as `none`.")
    return labelled_video(video.name, labels, expressions)


def find_video(folder: Path, record: Any) -> tuple[Path, Video]:
    """The video's path, and the video. A copy inside the folder comes first."""
    where = folder / RECORD
    if not (paths := [folder / str(path) for path in field(record, "video", list, where)]):
        raise InputError(f"{where} names no video")
    inside = folder / "videos" / paths[0].name
    if not (source := next((path for path in [inside, *paths] if path.exists()), None)):
        raise InputError(f"the video of {folder} is no longer at {paths[0]}: put it back, or copy it to {inside}")
    video = open_video(source, field(record, "fps", object, where))
    if len(video) != (frames := field(record, "frames", int, where)):
        raise InputError(
            f"{source} has {len(video)} frames, but {folder} was made from {frames}: copy that video to {inside}"
        )
    return source, video


def check_copies(folder: Path, checksums: dict[str, int], texts: list[str], kept_texts: list[str]) -> None:
    """A text's folder of masks may go with its row, and all may go together. Any other change would have no effect."""
    if (folder / TEXTS).exists() and checksum(folder / TEXTS) != checksums.get(TEXTS):
        raise InputError(f"{folder / TEXTS} was edited, but is not read: make the change in {TABLE}, then delete it")
    numbered = [folder / str(index) for index in range(len(texts))]
    for masks, text in zip(numbered, texts) if any(path.exists() for path in numbered) else ():
        changed = checksum(masks) != checksums.get(masks.name)
        if changed and (masks.exists() or text in kept_texts):
            raise InputError(
                f"{masks}: masks of {text!r} were edited or deleted, but these PNG files are not read. Make the change "
                f"in {RESULTS} (as with CVAT) or in {TABLE}, then delete all the numbered folders"
            )


def find_labels(folder: Path, as_written: int | None) -> Path:
    """results.json, or the one export that was put in the folder to replace it."""
    results = folder / RESULTS
    found = [path for path in exports_in(folder) if path not in (results, folder / RECORD)]
    if unread := [path for path in found if path.suffix.lower() == ".xml"]:
        raise InputError(f"{unread[0]}: labels in XML are not read; {FORMAT_ADVICE}")
    if found and results.exists() and checksum(results) != as_written:
        found.append(results)
    if len(found) > 1:
        first, second = (path / "annotations" if path == folder else path for path in found[:2])
        raise InputError(f"both {first} and {second} hold corrected labels: keep one")
    if found:
        log.warning(f"{folder}: reading the export in {found[0]}, in place of {RESULTS}.")
    return found[0] if found else results


def exports_in(folder: Path) -> list[Path]:
    """Whatever may be labels from CVAT: unzipped here or into a folder, or as one file."""
    found = [folder] if is_export(folder) else []
    for path in visible_entries(folder):
        if path.is_dir() and path.name != "annotations":
            is_labels = path.name.lower() in LABEL_FOLDERS or is_export(path) or (path / "annotations.xml").is_file()
            found += exports_in(path) if is_labels else []
        elif path.suffix.lower() in (".json", ".xml") or (path.suffix == ".zip" and not path.with_suffix("").is_dir()):
            found.append(path)
    return found
