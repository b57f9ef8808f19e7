"""Inputs of real sizes for timing the commands, with generated stand-ins for what is not public."""

import json
from pathlib import Path

import h5py
import numpy as np
from pycocotools.mask import encode

from planner_refiner import RVOS, RVOSConfig
from pr_support.datasets.vtg import read_annotations
from pr_support.images import list_images, read_labels, visible_entries
from pr_support.pretrained.mask2former import Segmenter
from pr_support.video import Video
from pr_support.video_files import video_writer
from tools.benchmark_rvos import generated_texts, stock_mask2former

FPS = RVOSConfig().fps


def random_rvos(folder: Path) -> Path:
    """A model of the paper's size that always answers."""
    RVOS(RVOSConfig(one_target=True), Segmenter(stock_mask2former())).save(folder)
    return folder


def long_video(path: Path, source: Video, frames: int, size: tuple[int, int] = (1080, 1920)) -> Path:
    """`source` over and over, drifting, at the model's rate, so that every frame reaches the Refiner."""
    scene = list(source.frames(range(min(frames, len(source))), size))
    with video_writer(path, size) as write:
        for index in range(frames):
            write(np.roll(scene[index % len(scene)], index, axis=1), index / FPS)
    return path


def davis_split(folder: Path, davis: Path, videos: int, objects: int = 1, texts: int = 2) -> Path:
    """DAVIS 2016 in MeViS's layout, with generated texts. Videos and their one object repeat to make up the numbers."""
    sources = [path for path in visible_entries(davis / "JPEGImages" / "480p") if path.is_dir()][:videos]
    tracks = [_encoded(davis / "Annotations" / "480p" / source.name) for source in sources]
    wordings, records, masks = generated_texts(100), {}, dict[int, list]()
    (folder / "JPEGImages").mkdir(parents=True)
    for index in range(videos):
        source, keys = sources[index % len(sources)], range(index * objects, (index + 1) * objects)
        (folder / "JPEGImages" / str(index)).symlink_to(source.resolve())
        masks |= dict.fromkeys(keys, tracks[index % len(sources)])
        said = {k: {"exp": wordings[(index * texts + k) % 100], "anno_id": [keys[k % objects]]} for k in range(texts)}
        records[index] = {"frames": [path.stem for path in list_images(source)], "expressions": said}
    (folder / "meta_expressions.json").write_text(json.dumps({"videos": records}))
    (folder / "mask_dict.json").write_text(json.dumps(masks))
    return folder


def _encoded(folder: Path) -> list[dict]:
    rles = (encode(np.asfortranarray(read_labels(path) > 0, np.uint8)) for path in list_images(folder))
    return [{"size": rle["size"], "counts": rle["counts"].decode()} for rle in rles]


def activitynet_split(folder: Path, annotations: Path, every: int, width: int) -> tuple[Path, Path]:
    """Every n-th video's annotations, and random features for them, a row a second."""
    folder.mkdir()
    (split := folder / "split.json").write_text(
        json.dumps(dict([*json.loads(annotations.read_bytes()).items()][::every]))
    )
    rng = np.random.default_rng(0)
    with h5py.File(features := folder / "features.h5", "w") as file:
        for video in read_annotations(split):
            file[video.name] = rng.random((int(video.duration) + 1, width), np.float32)
    return split, features
