"""How many of a mask data set's videos are held out, where it brings no validation or test part."""

import logging
import random
from dataclasses import replace

from pr_support.datasets.masks import MaskSplit, MaskVideo
from pr_support.datasets.splits import Splits

MAX_VALIDATION_VIDEOS = 8  # each is segmented several times in a run
log = logging.getLogger(__name__)


def hold_out(train: MaskSplit, test: MaskSplit | None, seed: int) -> Splits[MaskVideo]:
    """A fifth of the videos is the test set, unless there is one. A tenth of the rest is for validation."""
    splits = Splits(train.videos, (), test.videos if test else (), train.layout, train.always_one_target)
    if test is None and len(splits.train) >= 3:
        splits = splits.hold_out("test", max(1, len(splits.train) // 5), random.Random(seed), keep_words=True)
    elif test is None:
        splits = cut_later_frames(splits)
        outcome = "the last third of each one's labelled frames is" if splits.test else "no labelled frame can be"
        log.warning("Too few videos to hold one out: %s kept for the final score.", outcome)
    if len(splits.train) < 4:
        log.warning("Too few videos for validation during training: there will be none.")
        return splits
    count = min(MAX_VALIDATION_VIDEOS, max(1, len(splits.train) // 10))
    return splits.hold_out("validation", count, random.Random(seed), keep_words=True)


def cut_later_frames(splits: Splits[MaskVideo]) -> Splits[MaskVideo]:
    earlier, later = [], []
    for video in splits.train:
        cut = len(video.labelled) - len(video.labelled) // 3
        earlier.append(replace(video, labelled=video.labelled[:cut]))
        if video.labelled[cut:]:
            later.append(replace(video, labelled=video.labelled[cut:]))
    return replace(splits, train=earlier, test=later)
