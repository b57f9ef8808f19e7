"""One video's labels in COCO's format, as CVAT exports them: masks, polygons and boxes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from pr_support.datasets.json_files import is_finite, positive_field, read_json
from pr_support.datasets.masks import Box
from pr_support.datasets.rvos.label_formats import FORMAT_ADVICE, Labels, match_frames
from pr_support.datasets.rvos.run_lengths import TrackMasks, run_lengths
from pr_support.errors import InputError
from pr_support.video.frames import BlankFrames, Video
from pr_support.video.images import Size, expect_size, in_order, visible_entries
from pr_support.video.names import tidy

POLYGON_REACH = 4  # image sides. pycocotools walks along every edge, however far outside the image it leads


class Shape(NamedTuple):
    label: str
    track: int | None
    frame: int
    rles: list[Any]  # none, for a bare box
    box: Box | None  # only for a bare box


def coco_files(path: Path) -> list[Path]:
    """The file itself, or those of an export."""
    if path.is_file():
        return [path]
    listed = visible_entries(path / "annotations") if (path / "annotations").is_dir() else []
    return [file for file in listed if file.suffix == ".json"]


def read_coco(source: Path, video: Video | None, one_object: str | None = None) -> Labels:
    """An object is a track. A label stands for all its tracks and untracked shapes.

    A label that matches the pattern `one_object` is a single object, however many tracks it was drawn as.
    """
    from pycocotools.mask import merge, toBbox

    contents = {path: read_json(path) for path in coco_files(source)}
    if video is None:
        video = listed_frames(source, contents)
    names = defaultdict[str, dict[str, None]](dict)
    drawn = defaultdict[tuple[str, int], list[Any]](list)
    boxes = defaultdict[int, dict[str, Box]](dict)
    for label, track, frame, rles, box in shapes_of(contents, video):
        track = None if one_object and re.fullmatch(one_object, label) else track
        name = label if track is None else f"{label} {track}"
        for alias in [label] if track is None else [label, name, str(track)]:
            names[alias][name] = None
        if box:
            boxes[frame][name] = around_both(box, boxes[frame].get(name, box))
        else:
            drawn[name, frame] += rles
    boxed = {name for frame in boxes for name in boxes[frame] if (name, frame) not in drawn}
    tracks: dict[str, Any] = {name: [None] * len(video) for meant in names.values() for name in meant}
    for (name, frame), rles in drawn.items():
        tracks[name][frame] = {"size": list(video.size), "counts": (merged := merge(rles))["counts"].decode()}
        boxes[frame].pop(name, None)
        if box := corners(toBbox(merged).tolist(), video.size):
            boxes[frame][name] = box
    meanings = {alias: list(meant) for alias, meant in names.items()}
    with_masks = tuple(sorted({frame for _, frame in drawn}))
    return Labels(meanings, with_masks, TrackMasks(video, source, tracks), dict(sorted(boxes.items())), boxed)


@contextmanager
def as_coco(where: object) -> Iterator[None]:
    """Whatever is missing or of the wrong kind in the block is the file's fault."""
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"the key or id {error} is not listed" if isinstance(error, KeyError) else error
        raise InputError(f"{where}: {cause}. If these labels are not COCO's, {FORMAT_ADVICE}") from None


def listed_frames(source: Path, contents: Mapping[Path, Any]) -> BlankFrames:
    """What stands in for a video that is not there: the listed images, as if they were a folder of frames."""
    with as_coco(source):
        images = [image for content in contents.values() for image in content["images"]]
        if not images:
            raise InputError(f"{source} lists no images")
        names = in_order({PureWindowsPath(image["file_name"]).stem for image in images})
        height, width = (int(positive_field(images[0], side, source)) for side in ("height", "width"))
        return BlankFrames(source, names, (height, width))


def shapes_of(contents: Mapping[Path, Any], video: Video) -> Iterator[Shape]:
    listed_by: dict[int, Path] = {}
    for path, content in contents.items():
        with as_coco(path):
            images = {image["id"]: image for image in content["images"]}
            labels = {category["id"]: tidy(category["name"]) for category in content["categories"]}
            frames = dict(zip(images, match_frames([image["file_name"] for image in images.values()], video, path)))
            shapes = [(n, s) for n, s in enumerate(content["annotations"], 1) if s.get("segmentation") or "bbox" in s]
        for frame in frames.values() if shapes else ():
            if (other := listed_by.setdefault(frame, path)) != path:
                raise InputError(f"both {other} and {path} list frame {frame}: export each task on its own")
        for number, shape in shapes:
            with as_coco(where := f"{path}, annotation {number}"):
                image, attributes = images[shape["image_id"]], shape.get("attributes", {})
                expect_size((image["height"], image["width"]), video.size, where)
                rles = encoded(shape["segmentation"], video.size, where) if shape.get("segmentation") else []
                box = None if rles else bare_box(shape["bbox"], attributes.get("rotation", 0), video.size, where)
                yield Shape(labels[shape["category_id"]], attributes.get("track_id"), frames[image["id"]], rles, box)


def encoded(segmentation: Any, size: Size, where: str) -> list[Any]:
    """pycocotools trusts its input, so that is checked first."""
    from pycocotools.mask import frPyObjects

    if not isinstance(segmentation, list):
        return frPyObjects([{"size": size, "counts": run_lengths(segmentation, size, where)}], *size)
    for polygon in segmentation:
        near = isinstance(polygon, list) and all(is_finite(x) and abs(x) < POLYGON_REACH * max(size) for x in polygon)
        if not near or len(polygon) < 6 or len(polygon) % 2:
            raise InputError(f"{where}: a polygon must list x and y for three or more points in or near the image")
    return frPyObjects(segmentation, *size)


def bare_box(bbox: Any, degrees: Any, size: Size, where: str) -> Box:
    """CVAT exports a rotated box as it was before the turn about its centre. This is the upright box around it."""
    if len(bbox) == 4 and all(map(is_finite, [*bbox, degrees])) and min(bbox[2:]) > 0:
        x, y, w, h = bbox
        cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
        width, height = w * cos + h * sin, w * sin + h * cos
        if box := corners([x + (w - width) / 2, y + (h - height) / 2, width, height], size):
            return box
    raise InputError(f"{where}: 'bbox' must be x, y, width and height in pixels, and lie in the image: {bbox!r:.60}")


def corners(bbox: list[float], size: Size) -> Box | None:
    """The part that lies in the image, if any does."""
    x, y, width, height = bbox
    x0, x1 = max(x / size[1], 0), min((x + width) / size[1], 1)
    y0, y1 = max(y / size[0], 0), min((y + height) / size[0], 1)
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def around_both(a: Box, b: Box) -> Box:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])
