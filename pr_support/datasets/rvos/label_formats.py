"""One video's own labels: mask images or CVAT's Segmentation mask export, and what they share with COCO files."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from pr_support.datasets.masks import Box, StoredMasks
from pr_support.datasets.rvos.image_masks import Encoding, FrameImages, find_encoding, survey
from pr_support.datasets.rvos.label_images import COLOUR, check_turned_alike, colour_values
from pr_support.datasets.tables import read_lines
from pr_support.errors import InputError
from pr_support.video.frames import BlankFrames, FrameFiles, Video
from pr_support.video.images import list_images, visible_entries
from pr_support.video.names import folded, video_key

FORMAT_ADVICE = "export them as 'COCO 1.0' or 'Segmentation mask 1.1' (CVAT's names), or save one PNG for each frame"
LABELMAP_LINE = re.compile(r"\s*([^:]+?)\s*:\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(?::|$)")


class Labels(NamedTuple):
    names: dict[str, list[str]]  # what the table may call an object, and the objects that the name stands for
    frames: tuple[int, ...]  # those with masks
    masks: StoredMasks
    boxes: Mapping[int, Mapping[str, Box]] | None = None  # of a COCO file: by frame, then by object
    boxed: Set[str] = frozenset()  # the objects that somewhere have a box and no mask


def is_export(path: Path) -> bool:
    return (path / "labelmap.txt").is_file() or any(path.glob("annotations/[!.]*.json"))


def image_folders(top: Path) -> list[Path]:
    """The folders at or under `top` that hold images. An export keeps those of its subset and of its source."""
    if not top.is_dir():
        return []
    below = [folder for entry in visible_entries(top) for folder in image_folders(entry)]
    return [top, *below] if list_images(top) else below


def match_frames(names: Iterable[str], video: Video, source: Path) -> list[int]:
    """Frame files are matched by name. A video file's frames have none, so there a name gives a number from 0."""
    index = {name: frame for frame, name in enumerate(video.frame_names)}
    frames: dict[int, str] = {}
    for name in names:
        stem = PureWindowsPath(name).stem  # accepts both kinds of slash
        named = isinstance(video, FrameFiles | BlankFrames)
        frame = index.get(stem) if named else frame_number(stem, video, f"{source}: {name}")
        if frame is None or frame >= len(video):
            first, last = video.frame_names[0], video.frame_names[-1]
            raise InputError(
                f"{source}: {name} matches no frame of the video, whose frames are named {first} to {last}"
            )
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


def by_frame(images: Sequence[Path], video: Video, source: Path) -> dict[int, str]:
    frames = match_frames([str(image.relative_to(source)) for image in images], video, source)
    if isinstance(video, FrameFiles):
        for frame, image in zip(frames, images):
            check_turned_alike(image, video.paths[frame])
    return dict(sorted(zip(frames, map(str, images))))


def read_images(folder: Path, video: Video) -> Labels:
    images = list_images(folder)
    if shapes := [path for image in images if (path := image.with_suffix(".json")).exists()]:
        raise InputError(f"{shapes[0]}: labels with a JSON file for each frame are not read; {FORMAT_ADVICE}")
    paths = by_frame(images, video, folder)
    encoding = find_encoding([survey(path, video.size) for path in paths.values()], folder)
    # One object may have two names, such as 255 and 1.
    names = {name: [name if number >= COLOUR else str(number)] for name, number in encoding.objects.items()}
    return Labels(names, tuple(paths), FrameImages(video, paths, encoding))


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
    for frame, path in by_frame(images, video, export).items():
        found = set(survey(path, video.size).values.values()) - {background}
        for stray in found - set(colours.values()):
            rgb = tuple(stray.to_bytes(4, "little")[:3]) if stray >= COLOUR else (stray,) * 3
            raise InputError(f"{path}: colour {rgb} is not in labelmap.txt")
        if found:
            paths[frame] = path
            drawn |= found
    names = {name: [name] for name, colour in colours.items() if colour in drawn}
    for name in names:
        if twins := [other for other in colours if other != name and colours[other] == colours[name]]:
            raise InputError(f"{export / 'labelmap.txt'}: {name} and {twins[0]} have the same colour")
    return Labels(names, tuple(paths), FrameImages(video, paths, Encoding(colours)))
