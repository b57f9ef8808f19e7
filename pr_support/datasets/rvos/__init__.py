"""Referring segmentation data on disk: the benchmarks' layouts and one's own labels. See docs/masks.md."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pr_support.datasets.masks import MaskSplit, MaskVideo, StoredMasks
from pr_support.datasets.rvos.benchmarks import mevis_file, palette_file, read_mevis, read_palette
from pr_support.datasets.rvos.holdout import hold_out
from pr_support.datasets.rvos.own import read_own, table_file
from pr_support.datasets.rvos.pictures import preview
from pr_support.datasets.splits import Splits
from pr_support.errors import InputError

__all__ = ["check", "preview", "read_labelled_split", "read_split", "read_splits"]

DIGEST_LENGTH = 16  # 64 bits: enough to notice a change, and short enough to print


def read_split(folder: str | Path) -> MaskSplit:
    """One split, in whichever layout it has."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if meta := palette_file(folder):
        return read_palette(folder, meta)
    if meta := mevis_file(folder):
        return read_mevis(folder, meta)
    if table := table_file(folder):
        return read_own(folder, table)
    if (folder / "train").is_dir():
        raise InputError(f"{folder} is a whole data set: name one of its splits, such as {folder / 'train'}")
    raise InputError(f"{folder} holds neither a meta_expressions.json nor a CSV file of video,object,text")


def read_labelled_split(folder: str | Path) -> MaskSplit:
    split = read_split(folder)
    if not split.has_masks:
        needed = "mask_dict.json" if split.layout.startswith("mevis") else "Annotations"
        raise InputError(f"{folder} has no masks to train on or score against: they belong in {Path(folder, needed)}")
    return split


def read_splits(data: str | Path, seed: int = 0) -> Splits[MaskVideo]:
    """A benchmark's folder, or a single split. What it does not provide is held out of the training videos."""
    data = Path(data)
    if not (data / "train").is_dir():
        return hold_out(read_labelled_split(data), None, seed)
    train, test = read_labelled_split(data / "train"), None
    if (data / "valid_u").is_dir():
        test = read_labelled_split(data / "valid_u")
    elif (data / "valid").is_dir() and (valid := read_split(data / "valid")).has_masks:
        test = valid
    return hold_out(train, test, seed)


def check(split: MaskSplit | Sequence[MaskVideo]) -> str:
    """Raise InputError at the first frame or mask that is missing, cut short or of the wrong size.

    Returns a digest of the texts, their objects, the labelled frames and the masks, wherever the files lie.
    """
    digest = hashlib.sha256()
    for video in split.videos if isinstance(split, MaskSplit) else split:
        video.video.check()
        digest.update(json.dumps([video.name, video.expressions, video.labelled]).encode())
        if isinstance(video.masks, StoredMasks):
            parts = video.masks.checked_content(video.objects, video.labelled)
        else:
            parts = (np.packbits(video.masks(video.objects, [frame])).tobytes() for frame in video.labelled)
        for part in parts:
            digest.update(part)
    return digest.hexdigest()[:DIGEST_LENGTH]
