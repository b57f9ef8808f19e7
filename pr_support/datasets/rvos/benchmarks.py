"""The benchmarks' layouts: MeViS v1 and v2, and the palette PNGs of Refer-YouTube-VOS and Ref-DAVIS."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pr_support.datasets.json_files import field, plain_name, read_json
from pr_support.datasets.masks import Expression, MaskSplit, MaskVideo, StoredMasks
from pr_support.datasets.rvos.image_masks import FrameImages, ObjectImages
from pr_support.datasets.rvos.run_lengths import TrackMasks, index_tracks
from pr_support.errors import InputError
from pr_support.video.frames import FrameFiles
from pr_support.video.images import list_images
from pr_support.video.names import tidy

MEVIS_FILES = {
    "meta_expressions_v2.json": "mevis-v2",
    "meta_expressions_v2_release.json": "mevis-v2",
    "meta_expressions.json": "mevis-v1",
}
RELEASED_FILE = "meta_expressions_challenge.json"  # in Refer-YouTube-VOS's validation set, as released with its masks
DAVIS_DESCRIPTIONS = 4  # of every object in Ref-DAVIS


def mevis_file(folder: Path) -> Path | None:
    return next((folder / name for name in MEVIS_FILES if (folder / name).is_file()), None)


def palette_file(folder: Path) -> Path | None:
    """The released validation set's, else the one beside the split, else one within a split that has Annotations."""
    if (folder / RELEASED_FILE).is_file():
        return folder / RELEASED_FILE
    beside = folder.resolve() if folder.name in ("", "..") else folder
    places = [beside.parent / "meta_expressions" / beside.name]
    if (folder / "Annotations").is_dir() and not (folder / "mask_dict.json").exists():
        places.append(folder)
    return next((path for place in places if (path := place / "meta_expressions.json").is_file()), None)


def read_mevis(folder: Path, meta: Path) -> MaskSplit:
    layout, records, mask_file = MEVIS_FILES[meta.name], listed_videos(meta), folder / "mask_dict.json"
    if not mask_file.exists():
        return MaskSplit(layout, read_videos(folder, meta, records, lambda *_: ()), has_masks=False)
    tracks, videos = index_tracks(mask_file), []
    for video in read_videos(folder, meta, records, track_ids):
        own = {name: field(tracks, name, object, mask_file) for name in video.objects}
        videos.append(labelled(video, TrackMasks(video.video, mask_file, own)))
    return MaskSplit(layout, videos)


def read_palette(folder: Path, meta: Path) -> MaskSplit:
    records, annotations = listed_videos(meta), folder / "Annotations"
    if meta.parent.name == "valid" and (test := meta.parent.with_name("test") / meta.name).is_file():
        hidden = listed_videos(test)  # Refer-YouTube-VOS lists its test videos under valid as well
        records = {name: record for name, record in records.items() if name not in hidden} or records
    videos = read_videos(folder, meta, records, palette_index)
    layout = "ref-davis" if all(map(is_described_like_davis, videos)) else "refer-youtube-vos"
    if any((annotations / video.name / video.expressions[0].id).is_dir() for video in videos):
        layout, videos = "refer-youtube-vos", [with_object_images(video, annotations / video.name) for video in videos]
    elif annotations.is_dir() and any(video.objects for video in videos):
        videos = [with_frame_images(video, annotations / video.name, meta) for video in videos]
    return MaskSplit(layout, videos, has_masks=bool(videos[0].labelled), always_one_target=True)


def track_ids(entry: Any, where: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, field(entry, "anno_id", list, where))))


def palette_index(entry: Any, where: str) -> tuple[str, ...]:
    if "obj_id" not in entry:
        return ()
    if not (name := str(entry["obj_id"])).isdecimal() or not 0 < int(name) < 256:
        raise InputError(f"{where}: 'obj_id' must be a palette index from 1 to 255, not {name}")
    return (str(int(name)),)


def with_frame_images(video: MaskVideo, folder: Path, meta: Path) -> MaskVideo:
    if unnamed := [expression.id for expression in video.expressions if not expression.objects]:
        raise InputError(f"{meta}, video {video.name}, expression {unnamed[0]} has no key 'obj_id'")
    return labelled(video, FrameImages(video.video, dict(enumerate(find_images(folder, video.frame_names, ".png")))))


def with_object_images(video: MaskVideo, folder: Path) -> MaskVideo:
    """The released validation set has Annotations/<video>/<expression id>/, so each expression is its own object."""
    video = replace(video, expressions=tuple(e._replace(objects=(e.id,)) for e in video.expressions))
    paths = {name: find_images(folder / name, video.frame_names, ".png") for name in video.objects}
    return labelled(video, ObjectImages(video.video, paths))


def labelled(video: MaskVideo, masks: StoredMasks) -> MaskVideo:
    return replace(video, labelled=tuple(range(len(video.video))), masks=masks)


def is_described_like_davis(video: MaskVideo) -> bool:
    descriptions = Counter(expression.objects for expression in video.expressions)
    return () not in descriptions and set(descriptions.values()) == {DAVIS_DESCRIPTIONS}


def listed_videos(meta: Path) -> dict[str, Any]:
    return field(read_json(meta), "videos", dict, meta)


def read_videos(folder: Path, meta: Path, records: dict[str, Any], targets: Callable) -> list[MaskVideo]:
    """What all benchmarks' meta_expressions.json share, still without masks. A video needs an expression to count."""
    videos = []
    for name, record in records.items():
        where = f"{meta}, video {plain_name(name, meta)}"
        if not (frames := [plain_name(frame, where) for frame in field(record, "frames", list, where)]):
            raise InputError(f"{where} lists no frames")
        expressions = []
        for key, entry in field(record, "expressions", dict, where).items():
            at = f"{where}, expression {plain_name(key, where)}"
            if not (text := tidy(field(entry, "exp", str, at))):
                raise InputError(f"{at} has no text")
            expressions.append(Expression(key, text, targets(entry, at)))
        if expressions:
            video = FrameFiles(find_images(folder / "JPEGImages" / name, frames, ".jpg"))
            videos.append(MaskVideo(name, video, video.frame_names, tuple(expressions), (), FrameImages(video, {})))
    if not videos:
        raise InputError(f"{meta} lists no expression")
    return videos


def find_images(folder: Path, names: Sequence[str], usual: str) -> list[str]:
    """Each name's image, whatever its extension. One that is missing gets the usual, for the message about it."""
    found = {path.stem: path.name for path in list_images(folder)} if folder.is_dir() else {}
    return [f"{folder}/{found.get(name, name + usual)}" for name in names]
