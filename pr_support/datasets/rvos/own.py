"""One's own data: videos or frames, labels for some of their frames, and a video,object,text table."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pr_support.datasets.json_files import plain_name
from pr_support.datasets.masks import Expression, MaskSplit, MaskVideo
from pr_support.datasets.rvos.label_formats import Labels, image_folders, is_export, read_video_labels
from pr_support.datasets.tables import TABLE_SUFFIXES, Row, read_table
from pr_support.errors import InputError
from pr_support.video import open_video
from pr_support.video.images import visible_entries
from pr_support.video.names import VIDEO_SUFFIXES, folded, tidy, video_key

FOOTAGE_FOLDERS = ("videos", "frames", "images", "jpegimages")
LABEL_FOLDERS = ("labels", "masks", "annotations")
EXPORTED_FRAMES = ("images", "JPEGImages")
NAMES_SHOWN = 30  # of a video's objects, when the table names another
LABEL_SUFFIX = re.compile(r"\.(json|zip)$")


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
        source = only(footage[key] or exported, first, f"video or frames, such as {folder / 'videos' / key}.mp4")
        video = open_video(source)
        labels = read_video_labels(path, video)
        name = video.name if footage[key] else path.name
        expressions = read_expressions(listed, labels, path)
        videos.append(MaskVideo(name, video, video.frame_names, expressions, labels.frames, labels.masks))
    return MaskSplit("own", videos)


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
                choices = ", ".join(list(labels.names)[:NAMES_SHOWN]) or "only black or transparent background"
                raise InputError(
                    f"{row.where}: {source} has no object {name!r}. It has {choices}. "
                    "Join several with +, or write none for a text that means nothing in the video"
                )
            objects.update(dict.fromkeys(known[name]))
    return tuple(Expression(str(index), text, tuple(objects)) for index, (text, objects) in enumerate(meant.items()))
