"""One's own data: videos or frames, labels for some of their frames, and a video,object,text table."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pr_support.datasets.json_files import plain_name
from pr_support.datasets.masks import Expression, MaskSplit, MaskVideo, Rectangles
from pr_support.datasets.rvos.coco_labels import coco_files, read_coco
from pr_support.datasets.rvos.label_formats import (
    FORMAT_ADVICE,
    Labels,
    image_folders,
    is_export,
    read_colours,
    read_images,
)
from pr_support.datasets.rvos.run_lengths import TrackMasks
from pr_support.datasets.tables import TABLE_SUFFIXES, Row, read_table
from pr_support.errors import InputError
from pr_support.video import open_video
from pr_support.video.frames import Video
from pr_support.video.images import visible_entries
from pr_support.video.names import VIDEO_SUFFIXES, folded, tidy, video_key

FOOTAGE_FOLDERS = ("videos", "frames", "images", "jpegimages")
LABEL_FOLDERS = ("labels", "masks", "annotations")
EXPORTED_FRAMES = ("images", "JPEGImages")
NAMES_SHOWN = 30  # of a video's objects, when the table names another
LABEL_SUFFIX = re.compile(r"\.(json|zip)$")
log = logging.getLogger(__name__)


def table_file(folder: Path) -> Path | None:
    tables = [p for p in visible_entries(folder) if p.suffix.lower() in TABLE_SUFFIXES and p.name[0] != "~"]
    if len(tables) > 1:
        raise InputError(f"{folder} holds both {tables[0].name} and {tables[1].name}: keep one table")
    return tables[0] if tables else None


def read_own(folder: Path, table: Path) -> MaskSplit:
    rows = defaultdict(list)
    for row in read_table(table, ("video", "object", "text")):
        rows[video_key(plain_name(row["video"], row.where))].append(row)
    if not rows:
        raise InputError(f"{table} has no rows")
    footage, label_paths = find_sources(folder)
    videos = []
    for key, listed in rows.items():
        first = listed[0]
        path = only(label_paths[key], first, f"labels, such as {folder / 'labels' / key}/00000.png")
        exported = [frames for name in EXPORTED_FRAMES for frames in image_folders(path / name)]
        sources = footage[key] or exported
        wanted = f"video or frames, such as {folder / 'videos' / key}.mp4"
        video = open_video(only(sources, first, wanted)) if sources or not coco_files(path) else None
        labels = read_labels(path, video)
        if not labels.frames and not labels.boxes:
            unread = "GIF and .npy files are not"
            raise InputError(f"{path} holds no masks, polygons or boxes that can be read ({unread}): {FORMAT_ADVICE}")
        name = labels.masks.video.name if footage[key] or path.is_file() else path.name
        videos.append(labelled_video(name, labels, read_expressions(listed, labels, path)))
    if blank := [video.name for video in videos if not video.has_frames]:
        count = f"{len(blank)} of {len(videos)} videos, such as {blank[0]}"
        log.warning(f"{folder} has no frames for {count}: only their labels are read. Videos belong in videos/.")
    return MaskSplit("own", videos)


def read_labels(path: Path, video: Video | None, one_object: str | None = None) -> Labels:
    """Only COCO files can do without the video."""
    if path.suffix.lower() == ".zip" and path.is_file():
        raise InputError(f"{path}: unzip it into a folder named {path.stem}")
    if video is None or coco_files(path):
        return read_coco(path, video, one_object)
    if not path.is_dir():
        raise InputError(f"{path} is missing")
    return read_colours(path, video) if (path / "labelmap.txt").is_file() else read_images(path, video)


def labelled_video(name: str, labels: Labels, expressions: tuple[Expression, ...]) -> MaskVideo:
    """If a text means an object that somewhere has only a box, all the video's labels count as boxes."""
    frames = labels.masks.video
    if not labels.frames and not labels.boxes:  # nothing is drawn, and so every text means nothing in every frame
        labels = labels._replace(frames=tuple(range(len(frames))), masks=TrackMasks(frames, Path(), {}), boxes=None)
    video = MaskVideo(name, frames, frames.frame_names, expressions, labels.frames, labels.masks, labels.boxes)
    boxed = [meant for meant in video.objects if meant in labels.boxed]
    if not labels.boxes or (labels.frames and not boxed):
        return video
    if labels.frames:
        log.warning(f"In {name}, object {boxed[0]} has a box without a mask, so the video's masks count as boxes too.")
    return replace(video, labelled=tuple(labels.boxes), masks=Rectangles(frames, labels.boxes))


def find_sources(folder: Path) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
    """Footage and labels by the name of their video. Names in the table are only ever looked up in these."""
    footage, labels = defaultdict(list), defaultdict(list)
    kinds = [p for p in visible_entries(folder) if p.is_dir() and p.name.lower() in FOOTAGE_FOLDERS + LABEL_FOLDERS]
    for place in [folder, *kinds]:
        for path in visible_entries(place):
            name = folded(path.name)
            masks = place != folder and place.name.lower() in LABEL_FOLDERS
            if (masks or is_export(path)) if path.is_dir() else LABEL_SUFFIX.search(name):
                labels[video_key(LABEL_SUFFIX.sub("", name))].append(path)
            elif path not in kinds and (path.is_dir() or name.endswith(VIDEO_SUFFIXES)):
                footage[video_key(name)].append(path)
    return footage, labels


def only(paths: list[Path], row: Row, what: str) -> Path:
    paths = [path for path in paths if path.suffix.lower() != ".zip"] or paths  # an archive beside its content
    if not paths:
        raise InputError(f"{row.where}: {row['video']!r} has no {what}")
    if len(paths) > 1:
        raise InputError(f"{row.where}: {row['video']!r} could mean {paths[0]} or {paths[1]}: keep one")
    return paths[0]


def read_expressions(rows: Iterable[Row], labels: Labels, source: Path) -> tuple[Expression, ...]:
    """Rows with the same text are one expression, which means all their objects."""
    known = {folded(name): objects for name, objects in labels.names.items()}
    known.setdefault("none", [])
    meant: dict[str, dict[str, None]] = {}
    for row in rows:
        if not any(map(str.isalnum, row["text"])):
            raise InputError(f"{row.where}: the text has no word in it")
        objects = meant.setdefault(tidy(row["text"]), {})
        cell = folded(row["object"])
        for name in [cell] if cell in known else re.split(r" ?\+ ?", cell):
            name = name if name in known else re.sub(r"^0*(\d+)(\.0)?$", r"\1", name)  # as a spreadsheet has it
            if name not in known:
                choices = ", ".join(list(labels.names)[:NAMES_SHOWN]) or "only background"
                raise InputError(
                    f"{row.where}: {source} has no object {name!r}. It has {choices}. "
                    "Join several with +, or write none for a text that means nothing in the video"
                )
            objects.update(dict.fromkeys(known[name]))
    return tuple(Expression(str(index), text, tuple(objects)) for index, (text, objects) in enumerate(meant.items()))
