"""Referring segmentation data on disk: the benchmarks' layouts and one's own labels. See docs/masks.md."""

import hashlib
import json
import logging
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pr_support.datasets.masks import MaskSplit, MaskVideo, StoredMasks
from pr_support.datasets.rvos.benchmarks import mevis_file, palette_file, read_mevis, read_palette
from pr_support.datasets.rvos.own import read_own, table_file
from pr_support.datasets.rvos.pictures import preview
from pr_support.datasets.rvos.segmented import is_segmented, read_parent, read_segmented, segmented_in
from pr_support.datasets.splits import Splits
from pr_support.errors import InputError

__all__ = ["check", "preview", "read_labelled_split", "read_split", "read_splits"]

DIGEST_LENGTH = 16  # 64 bits: enough to notice a change, and short enough to print
MAX_VALIDATION_VIDEOS = 8  # each is segmented several times in a run
SPLIT_NAMES = ("train", "val", "valid", "valid_u")
log = logging.getLogger(__name__)


def read_split(folder: str | Path) -> MaskSplit:
    """One split, in whichever layout it has."""
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder")
    if meta := palette_file(folder):
        return read_palette(folder, meta)
    if meta := mevis_file(folder):
        return read_mevis(folder, meta)
    if is_segmented(folder):
        return MaskSplit("own", [read_segmented(folder)])
    segmented = segmented_in(folder)
    if table := table_file(folder):
        if segmented:
            log.warning(f"{table} lists the labels, so what segment wrote to {segmented[0]} is not read.")
        return read_own(folder, table)
    if segmented:
        return read_parent(folder, segmented)
    if (folder / "train").is_dir():
        raise InputError(f"{folder} is a whole data set: name one of its splits, such as {folder / 'train'}")
    raise InputError(f"{folder} holds no meta_expressions.json, CSV file of video,object,text or output of segment")


def read_labelled_split(folder: str | Path) -> MaskSplit:
    split = read_split(folder)
    if not split.has_masks:
        needed = "mask_dict.json" if split.layout.startswith("mevis") else "Annotations"
        raise InputError(f"{folder} has no masks to train on or score against: they belong in {Path(folder, needed)}")
    return split


def read_splits(data: str | Path, seed: int = 0, held_out: Sequence[str] | None = None) -> Splits[MaskVideo]:
    """A benchmark's folder, or a single split. What it does not provide is held out of the training videos."""
    data = Path(data)
    # Among folders that segment wrote, one that is called train may just be of a train.
    if not (data / "train").is_dir() or any(folder.name not in SPLIT_NAMES for folder in segmented_in(data)):
        return hold_out(read_labelled_split(data), None, seed, held_out)
    train, test = read_labelled_split(data / "train"), None
    if (data / "valid_u").is_dir():
        test = read_labelled_split(data / "valid_u")
    elif (data / "valid").is_dir() and (valid := read_split(data / "valid")).has_masks:
        test = valid
    elif (data / "val").is_dir():
        test = read_labelled_split(data / "val")
    return hold_out(train, test, seed, held_out)


def hold_out(
    train: MaskSplit, test: MaskSplit | None, seed: int, named: Sequence[str] | None = None
) -> Splits[MaskVideo]:
    """A fifth of the videos is the test set, unless there is one. A tenth of the rest is for validation."""
    splits = Splits(train.videos, (), test.videos if test else (), train.layout, train.always_one_target)
    if named is not None:
        return splits.hold_out_named(named)
    if test is None and len(splits.train) >= 3:
        splits = splits.hold_out("test", max(1, len(splits.train) // 5), random.Random(seed), keep_words=True)
    elif test is None:
        cuts = [(video, len(video.labelled) - len(video.labelled) // 3) for video in train.videos]
        earlier = [replace(video, labelled=video.labelled[:cut]) for video, cut in cuts]
        later = [replace(video, labelled=video.labelled[cut:]) for video, cut in cuts if video.labelled[cut:]]
        splits = replace(splits, train=earlier, test=later)
        outcome = "the last third of each one's labelled frames is" if later else "no labelled frame can be"
        log.warning("Too few videos to hold one out: %s kept for the final score.", outcome)
    if len(splits.train) < 4:
        log.warning("Too few videos for validation during training: there will be none.")
        return splits
    count = min(MAX_VALIDATION_VIDEOS, max(1, len(splits.train) // 10))
    return splits.hold_out("validation", count, random.Random(seed), keep_words=True)


def check(split: MaskSplit | Sequence[MaskVideo]) -> str:
    """Raise InputError at the first frame or mask that is missing, cut short or of the wrong size.

    Returns a digest of the texts, their objects, the labelled frames and the masks, wherever the files lie.
    """
    digest = hashlib.sha256()
    for video in split.videos if isinstance(split, MaskSplit) else split:
        video.video.check()
        digest.update(json.dumps([video.name, video.expressions, video.labelled]).encode())
        objects, masks = video.objects, video.masks
        for frame in video.labelled:
            if isinstance(masks, StoredMasks):
                digest.update(b"".join(masks.checked_content(objects, frame)))
            else:
                digest.update(np.packbits(masks(objects, [frame])).tobytes())
    return digest.hexdigest()[:DIGEST_LENGTH]
