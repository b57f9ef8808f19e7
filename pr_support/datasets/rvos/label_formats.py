"""One video's own labels: mask images, or either of CVAT's exports, COCO and Segmentation mask."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from pr_support.datasets.json_files import field, is_finite, read_json
from pr_support.datasets.rvos.encodings import Encoding, Survey, find_encoding, survey, values_of
from pr_support.datasets.rvos.image_masks import ImageMasks
from pr_support.datasets.rvos.label_images import COLOUR, colour_values
from pr_support.datasets.rvos.run_lengths import paint, run_lengths
from pr_support.datasets.tables import read_lines
from pr_support.errors import InputError
from pr_support.video.frames import FrameFiles, Video
from pr_support.video.images import Size, expect_size, list_images, visible_entries
from pr_support.video.names import folded, tidy, video_key

FORMAT_ADVICE = "export them as 'COCO 1.0' or 'Segmentation mask 1.1' (CVAT's names), or save one PNG for each frame"
LABELMAP_LINE = re.compile(r"\s*([^:]+?)\s*:\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(?::|$)")
POLYGON_REACH = 4  # image sides. pycocotools walks along every edge, however far outside the image it leads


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

    def checked_content(self, objects: Sequence[str], frames: Sequence[int]) -> Iterator[bytes]:
        for key in ((name, frame) for name in objects for frame in frames):
            yield from (str(key).encode() + runs.tobytes() for runs in self.shapes.get(key, ()))


class Labels(NamedTuple):
    names: dict[str, list[str]]  # what the table may call an object, and the objects that the name stands for
    frames: tuple[int, ...]
    masks: ImageMasks | ShapeMasks


class Outline(NamedTuple):
    label: str
    track: int | None
    frame: int
    runs: np.ndarray


def is_export(path: Path) -> bool:
    return (path / "labelmap.txt").is_file() or any(path.glob("annotations/*.json"))


def image_folders(top: Path) -> list[Path]:
    """The folders at or under `top` that hold images. An export keeps those of its subset and of its source."""
    if not top.is_dir():
        return []
    below = [folder for entry in visible_entries(top) for folder in image_folders(entry)]
    return [top, *below] if list_images(top) else below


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
        labels = read_images(path, video)
    if not labels.frames:
        raise InputError(f"{path} holds no masks or polygons that can be read (boxes are not enough): {FORMAT_ADVICE}")
    return labels


def match_frames(names: Iterable[str], video: Video, source: Path) -> list[int]:
    """Frame files are matched by name. A video file's frames have none, so there a name gives a number from 0."""
    index = {name: frame for frame, name in enumerate(video.frame_names)}
    frames: dict[int, str] = {}
    for name in names:
        stem = PureWindowsPath(name).stem  # accepts both kinds of slash
        frame = index.get(stem) if isinstance(video, FrameFiles) else frame_number(stem, video, f"{source}: {name}")
        if frame is None or frame >= len(video):
            first, last = video.frame_names[0], video.frame_names[-1]
            raise InputError(f"{source}: {name} matches no frame of the video, which runs from {first} to {last}")
        if frame in frames:
            raise InputError(f"{source}: both {frames[frame]} and {name} label frame {video.frame_names[frame]}")
        frames[frame] = name
    return list(frames)


def frame_number(stem: str, video: Video, where: str) -> int:
    """The number that ends a name. Any other digits must be in the video's name, or come before the word `frame`."""
    video_name = rf"{re.escape(video_key(video.name))}(?:[._]mp4)?(?!\d)"
    if not (match := re.fullmatch(rf"(?:{video_name}|.*frame)?\D*(\d{{1,9}})", folded(stem))):
        raise InputError(f"{where} does not plainly end in a frame's number: name it like 12.png or frame_000012.png")
    return int(match[1])


def survey_frames(images: Sequence[Path], video: Video, source: Path) -> dict[int, Survey]:
    frames = match_frames([str(image.relative_to(source)) for image in images], video, source)
    return {frame: survey(str(image), video.size) for frame, image in sorted(zip(frames, images))}


def read_images(folder: Path, video: Video) -> Labels:
    images = list_images(folder)
    if shapes := [path for image in images if (path := image.with_suffix(".json")).exists()]:
        raise InputError(f"{shapes[0]}: labels with a JSON file for each frame are not read; {FORMAT_ADVICE}")
    surveys = survey_frames(images, video, folder)
    encoding = find_encoding(list(surveys.values()), folder)
    # One object may have two names, such as 255 and 1.
    names = {name: [name if number >= COLOUR else str(number)] for name, number in encoding.objects.items()}
    paths = {frame: image.path for frame, image in surveys.items()}
    return Labels(names, tuple(paths), ImageMasks(paths, video, encoding))


def read_labelmap(path: Path) -> dict[str, int]:
    values = {}
    for where, line in read_lines(path):
        if line.lstrip().startswith("#"):
            continue
        entry = LABELMAP_LINE.match(line)
        if not entry or max(rgb := [int(part) for part in entry.groups()[1:]]) > 255:
            raise InputError(f"{where}: expected label:R,G,B::")
        values[entry[1]] = int(colour_values(np.array([*rgb, 255], np.uint8)))
    return values


def read_colours(export: Path, video: Video) -> Labels:
    """CVAT writes a blank mask for every frame that nobody labelled, so blank frames count as unlabelled."""
    colours = read_labelmap(export / "labelmap.txt")
    background = colours.pop("background", 0)
    images = [image for folder in image_folders(export / "SegmentationClass") for image in list_images(folder)]
    paths, drawn = {}, set()
    for frame, image in survey_frames(images, video, export).items():
        found = values_of(image.distinct) - {background}
        if strays := found - set(colours.values()):
            stray = min(strays)
            rgb = tuple(stray.to_bytes(4, "little")[:3]) if stray >= COLOUR else (stray,) * 3
            raise InputError(f"{image.path}: colour {rgb} is not in labelmap.txt")
        if found:
            paths[frame] = image.path
            drawn |= found
    names = {name: [name] for name, colour in colours.items() if colour in drawn}
    for name in names:
        if twins := [other for other in colours if other != name and colours[other] == colours[name]]:
            raise InputError(f"{export / 'labelmap.txt'}: {name} and {twins[0]} have the same colour")
    return Labels(names, tuple(paths), ImageMasks(paths, video, Encoding(colours)))


def read_coco(files: list[Path], video: Video) -> Labels:
    """An object is a track. A label stands for all its tracks and untracked shapes."""
    shapes, names = defaultdict(list), defaultdict[str, dict[str, None]](dict)
    listed_by: dict[int, Path] = {}
    for path in files:
        listed, outlines = read_coco_file(path, video)
        for frame in listed if outlines else ():
            if (other := listed_by.setdefault(frame, path)) != path:
                raise InputError(
                    f"both {other} and {path} list frame {video.frame_names[frame]}, so they may be of two videos: "
                    "export each task on its own"
                )
        for label, track, frame, runs in outlines:
            name = label if track is None else f"{label} {track}"
            for alias in [label] if track is None else [label, name, str(track)]:
                names[alias][name] = None
            shapes[name, frame].append(runs)
    labelled = tuple(sorted({frame for _, frame in shapes}))
    return Labels({alias: list(meant) for alias, meant in names.items()}, labelled, ShapeMasks(shapes, video.size))


def read_coco_file(path: Path, video: Video) -> tuple[list[int], list[Outline]]:
    """The frames that it lists, labelled or not, and its polygons and masks."""
    content = read_json(path)
    if not isinstance(content, dict) or "images" not in content:
        raise InputError(f"{path} lists no 'images', so its labels are not in COCO's format: {FORMAT_ADVICE}")
    images, categories = by_id(content, "images", path), by_id(content, "categories", path)
    file_names = [field(image, "file_name", str, f"{path}, image {key}") for key, image in images.items()]
    frames = dict(zip(images, match_frames(file_names, video, path)))
    outlines = []
    for number, shape in enumerate(field(content, "annotations", list, path), start=1):
        where = f"{path}, annotation {number}"
        key = field(shape, "image_id", int | str, where)
        if not shape.get("segmentation"):
            continue
        category = field(shape, "category_id", int | str, where)
        if key not in images or category not in categories:
            raise InputError(f"{where}: its image_id or category_id is not listed")
        size = tuple(field(images[key], side, int, f"{path}, image {key}") for side in ("height", "width"))
        expect_size(size, video.size, f"{path}, image {key}")
        label = tidy(field(categories[category], "name", str, f"{path}, category {category}"))
        track = field(shape, "attributes", dict, where).get("track_id") if "attributes" in shape else None
        outlines.append(Outline(label, track, frames[key], shape_runs(shape["segmentation"], video.size, where)))
    return list(frames.values()), outlines


def by_id(content: Any, key: str, path: Path) -> dict[int | str, Any]:
    return {
        field(entry, "id", int | str, f"{path}, one of the {key}"): entry for entry in field(content, key, list, path)
    }


def shape_runs(segmentation: Any, size: Size, where: str) -> np.ndarray:
    if not isinstance(segmentation, list):
        return run_lengths(segmentation, size, where)
    from pycocotools import mask as coco

    for polygon in segmentation:
        near = isinstance(polygon, list) and all(is_finite(x) and abs(x) < POLYGON_REACH * max(size) for x in polygon)
        if not near or len(polygon) < 6 or len(polygon) % 2:
            raise InputError(f"{where}: a polygon must list x and y for three or more points in or near the image")
    rle = coco.merge(coco.frPyObjects(segmentation, *size))
    return run_lengths({"size": list(size), "counts": rle["counts"].decode()}, size, where)
