"""One video's own labels: palette PNGs, or either of CVAT's exports, COCO and Segmentation mask."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from pr_support.datasets.json_files import field, read_json
from pr_support.datasets.rvos.label_images import ImageMasks, read_labels
from pr_support.datasets.rvos.run_lengths import paint, run_lengths
from pr_support.datasets.tables import read_text
from pr_support.errors import InputError
from pr_support.video.frames import FrameFiles, Video
from pr_support.video.images import Size, expect_size, list_images, visible_entries

MAX_GREY_LEVELS = 32  # more than this in one mask are soft edges or JPEG noise, not objects


@dataclass(frozen=True)
class ShapeMasks:
    shapes: Mapping[tuple[str, int], list[np.ndarray]]  # run lengths, by object and frame
    size: Size

    def __call__(self, objects: Sequence[str], frames: Sequence[int]) -> np.ndarray:
        masks = np.zeros((len(objects), len(frames), *self.size), bool)
        for o, t in np.ndindex(masks.shape[:2]):
            for runs in self.shapes.get((objects[o], frames[t]), ()):
                paint(masks[o, t], runs)
        return masks


class Labels(NamedTuple):
    names: dict[str, list[str]]  # what the table may call an object, and the objects that the name stands for
    frames: tuple[int, ...]
    masks: ImageMasks | ShapeMasks


def is_export(path: Path) -> bool:
    return (path / "labelmap.txt").is_file() or any(path.glob("annotations/*.json"))


def read_video_labels(path: Path, video: Video) -> Labels:
    if path.suffix.lower() == ".zip" and path.is_file():
        raise InputError(f"{path}: unzip it into a folder named {path.stem}")
    if path.is_file():
        labels = read_coco([path], video)
    elif (path / "labelmap.txt").is_file():
        labels = read_colours(path, video)
    elif is_export(path):
        labels = read_coco([file for file in visible_entries(path / "annotations") if file.suffix == ".json"], video)
    else:
        labels = read_palettes(path, video)
    if not labels.frames:
        raise InputError(f"{path} holds no masks or polygons (boxes are not enough)")
    return labels


def match_frames(names: Iterable[str], video: Video, source: Path) -> list[int]:
    """Frame files are matched by name. A video file's frames have none, so there a name ends in a number from 0."""
    index = {name: frame for frame, name in enumerate(video.frame_names)}
    frames: dict[int, str] = {}
    for name in names:
        stem = PureWindowsPath(name).stem  # accepts both kinds of slash
        if not isinstance(video, FrameFiles) and (number := re.search(r"\d{1,9}$", stem)):
            stem = f"{int(number[0]):05d}"
        if stem not in index:
            first, last = video.frame_names[0], video.frame_names[-1]
            raise InputError(f"{source}: {name} matches no frame of the video, which runs from {first} to {last}")
        if index[stem] in frames:
            raise InputError(f"{source}: both {frames[index[stem]]} and {name} label frame {stem}")
        frames[index[stem]] = name
    return list(frames)


def survey(folder: Path, video: Video, by_colour: bool) -> tuple[dict[int, str], dict[int, set[int]]]:
    """Each labelled frame's image, and the values in it."""
    images = list_images(folder)
    paths = dict(zip(match_frames([image.name for image in images], video, folder), map(str, images)))
    values = {}
    for frame, path in paths.items():
        labels = read_labels(Path(path), by_colour)
        expect_size(labels.shape, video.size, path)
        flat = labels.ravel()
        values[frame] = {int(flat[0]), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()}
    return paths, values


def read_palettes(folder: Path, video: Video) -> Labels:
    paths, values = survey(folder, video, by_colour=False)
    for frame, found in values.items():
        if max(found) > 255:
            raise InputError(f"{paths[frame]} is not a palette or 8-bit grey mask; colours need CVAT's labelmap.txt")
        if len(found) > MAX_GREY_LEVELS:
            raise InputError(f"{paths[frame]} has {len(found)} values: save masks as PNG, with hard edges")
    names = {str(value): [str(value)] for value in sorted(set().union(*values.values()) - {0})}
    if list(names) == ["255"]:
        names["1"] = ["255"]
    return Labels(names, tuple(sorted(paths)), ImageMasks(paths, video))


def read_colours(export: Path, video: Video) -> Labels:
    """CVAT writes a blank mask for every frame that nobody labelled, so blank frames count as unlabelled."""
    colours = {}
    for number, line in enumerate(read_text(export / "labelmap.txt").splitlines(), start=1):
        if entry := re.match(r"\s*([^#:][^:]*?)\s*:\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(:|$)", line):
            colours[entry[1]] = int(entry[2]) | int(entry[3]) << 8 | int(entry[4]) << 16
        elif line.strip() and not line.lstrip().startswith("#"):
            raise InputError(f"{export / 'labelmap.txt'}, line {number}: expected label:R,G,B::")
    background = colours.pop("background", 0)
    paths, values = survey(export / "SegmentationClass", video, by_colour=True)
    for frame, found in values.items():
        if strays := found - {background, *colours.values()}:
            raise InputError(
                f"{paths[frame]}: colour {tuple(min(strays).to_bytes(3, 'little'))} is not in labelmap.txt"
            )
    paths = {frame: path for frame, path in paths.items() if values[frame] != {background}}
    drawn = set().union(*values.values())
    names = {name: [name] for name, colour in colours.items() if colour in drawn}
    for name in names:
        if twins := [other for other in colours if other != name and colours[other] == colours[name]]:
            raise InputError(f"{export / 'labelmap.txt'}: {name} and {twins[0]} have the same colour")
    return Labels(names, tuple(sorted(paths)), ImageMasks(paths, video, colours))


def read_coco(files: list[Path], video: Video) -> Labels:
    """An object is a track. A label stands for all its tracks and untracked shapes."""
    shapes, names = defaultdict(list), defaultdict[str, dict[str, None]](dict)
    for path in files:
        content = read_json(path)
        images = by_id(content, "images", path)
        categories = by_id(content, "categories", path)
        file_names = [field(image, "file_name", str, f"{path}, image {key}") for key, image in images.items()]
        frames = dict(zip(images, match_frames(file_names, video, path)))
        for index, shape in enumerate(field(content, "annotations", list, path)):
            where = f"{path}, annotation {index + 1}"
            key, category = field(shape, "image_id", int | str, where), field(shape, "category_id", int | str, where)
            if key not in images or category not in categories:
                raise InputError(f"{where}: its image_id or category_id is not listed")
            if not shape.get("segmentation"):
                continue
            size = tuple(field(images[key], side, int, f"{path}, image {key}") for side in ("height", "width"))
            expect_size(size, video.size, f"{path}, image {key}")
            label = field(categories[category], "name", str, f"{path}, category {category}")
            track = field(shape, "attributes", dict, where).get("track_id") if "attributes" in shape else None
            name = label if track is None else f"{label} {track}"
            for alias in [label] if track is None else [label, name, str(track)]:
                names[alias][name] = None
            shapes[name, frames[key]].append(shape_runs(shape["segmentation"], video.size, where))
    labelled = tuple(sorted({frame for _, frame in shapes}))
    return Labels({alias: list(meant) for alias, meant in names.items()}, labelled, ShapeMasks(shapes, video.size))


def by_id(content: Any, key: str, path: Path) -> dict[int | str, Any]:
    return {
        field(entry, "id", int | str, f"{path}, one of the {key}"): entry for entry in field(content, key, list, path)
    }


def shape_runs(segmentation: Any, size: Size, where: str) -> np.ndarray:
    if not isinstance(segmentation, list):
        return run_lengths(segmentation, size, where)
    from pycocotools import mask as coco

    for polygon in segmentation:
        # pycocotools walks along every edge, however far outside the image it leads.
        near = isinstance(polygon, list) and all(isinstance(x, int | float) and abs(x) < 4 * max(size) for x in polygon)
        if not near or len(polygon) < 6 or len(polygon) % 2:
            raise InputError(f"{where}: a polygon must list x and y for three or more points in or near the image")
    rle = coco.merge(coco.frPyObjects(segmentation, *size))
    return run_lengths({"size": list(size), "counts": rle["counts"].decode()}, size, where)
