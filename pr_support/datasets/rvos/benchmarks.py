"""The benchmarks' layouts: MeViS v1 and v2, and the palette PNGs of Refer-YouTube-VOS and Ref-DAVIS."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pr_support.datasets.json_files import field, plain_name, read_json
from pr_support.datasets.masks import Expression, MaskSplit, MaskVideo
from pr_support.datasets.rvos.image_masks import ImageMasks, ObjectImages
from pr_support.datasets.rvos.run_lengths import TrackMasks, index_tracks
from pr_support.errors import InputError
from pr_support.video.frames import FrameFiles, Video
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
    mask_file = folder / "mask_dict.json"
    tracks = index_tracks(mask_file) if mask_file.exists() else None

    def objects(record: Any, where: str) -> tuple[str, ...]:
        if tracks is None:
            return ()
        names = tuple(dict.fromkeys(map(str, field(record, "anno_id", list, where))))
        if missing := [name for name in names if name not in tracks]:
            raise InputError(f"{mask_file} has no key {missing[0]!r}, which is needed by {where}")
        return names

    videos = []
    for name, video, expressions in read_videos(folder, meta, listed_videos(meta), objects):
        masks = TrackMasks({key: tracks[key] for e in expressions for key in e.objects} if tracks else {}, video)
        labelled = () if tracks is None else tuple(range(len(video)))
        videos.append(MaskVideo(name, video, video.frame_names, expressions, labelled, masks))
    return MaskSplit(MEVIS_FILES[meta.name], videos, has_masks=tracks is not None)


def read_palette(folder: Path, meta: Path) -> MaskSplit:
    records = listed_videos(meta)
    if meta.parent.name == "valid" and (test := meta.parent.with_name("test") / meta.name).is_file():
        hidden = listed_videos(test)  # Refer-YouTube-VOS lists its test videos under valid as well
        records = {name: record for name, record in records.items() if name not in hidden} or records

    def objects(record: Any, where: str) -> tuple[str, ...]:
        if "obj_id" not in record:
            return ()
        name = str(record["obj_id"])
        if not name.isdecimal() or not 0 < int(name) < 256:
            raise InputError(f"{where}: 'obj_id' must be a palette index from 1 to 255, not {name}")
        return (str(int(name)),)

    listed = list(read_videos(folder, meta, records, objects))
    if any((folder / "Annotations" / name / expressions[0].id).is_dir() for name, _, expressions in listed):
        return MaskSplit(
            "refer-youtube-vos", [with_own_masks(folder, *video) for video in listed], always_one_target=True
        )
    has_masks = (folder / "Annotations").is_dir() and any(e.objects for *_, listing in listed for e in listing)
    videos = []
    for name, video, expressions in listed:
        if has_masks and (unnamed := [e.id for e in expressions if not e.objects]):
            raise InputError(f"{meta}, video {name}, expression {unnamed[0]} has no key 'obj_id'")
        paths = find_images(folder / "Annotations" / name, video.frame_names, ".png") if has_masks else []
        masks = ImageMasks(dict(enumerate(paths)), video)
        videos.append(MaskVideo(name, video, video.frame_names, expressions, tuple(masks.paths), masks))
    layout = "ref-davis" if all(map(is_described_like_davis, videos)) else "refer-youtube-vos"
    return MaskSplit(layout, videos, has_masks, always_one_target=True)


def with_own_masks(folder: Path, name: str, video: Video, expressions: tuple[Expression, ...]) -> MaskVideo:
    """The released validation set has Annotations/<video>/<expression id>/, so each expression is its own object."""
    paths = {e.id: find_images(folder / "Annotations" / name / e.id, video.frame_names, ".png") for e in expressions}
    expressions = tuple(expression._replace(objects=(expression.id,)) for expression in expressions)
    return MaskVideo(name, video, video.frame_names, expressions, tuple(range(len(video))), ObjectImages(paths, video))


def is_described_like_davis(video: MaskVideo) -> bool:
    descriptions = Counter(expression.objects for expression in video.expressions)
    return () not in descriptions and set(descriptions.values()) == {DAVIS_DESCRIPTIONS}


def listed_videos(meta: Path) -> dict[str, Any]:
    return field(read_json(meta), "videos", dict, meta)


def read_videos(
    folder: Path, meta: Path, records: dict[str, Any], objects: Callable[[Any, str], tuple[str, ...]]
) -> Iterator[tuple[str, Video, tuple[Expression, ...]]]:
    """The part of meta_expressions.json that all benchmarks share. Videos without an expression are left out."""
    described = False
    for name, record in records.items():
        where = f"{meta}, video {plain_name(name, meta)}"
        if not (frames := [plain_name(frame, where) for frame in field(record, "frames", list, where)]):
            raise InputError(f"{where} lists no frames")
        expressions = []
        for key, entry in field(record, "expressions", dict, where).items():
            at = f"{where}, expression {plain_name(key, where)}"
            if not (text := tidy(field(entry, "exp", str, at))):
                raise InputError(f"{at} has no text")
            expressions.append(Expression(key, text, objects(entry, at)))
        if expressions:
            described = True
            yield name, FrameFiles(find_images(folder / "JPEGImages" / name, frames, ".jpg")), tuple(expressions)
    if not described:
        raise InputError(f"{meta} lists no expression")


def find_images(folder: Path, names: Sequence[str], usual: str) -> list[str]:
    """Each name's image, whatever its extension. One that is missing gets the usual, for the message about it."""
    found = {path.stem: path.name for path in list_images(folder)} if folder.is_dir() else {}
    return [f"{folder}/{found.get(name, name + usual)}" for name in names]
