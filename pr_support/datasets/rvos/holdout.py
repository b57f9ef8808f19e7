"""Validation and test data, cut from the training videos."""

import logging
import random
import re
from collections import Counter
from dataclasses import replace

from pr_support.datasets.masks import MaskSplit, MaskVideo, Splits

MAX_VALIDATION_VIDEOS = 8
log = logging.getLogger(__name__)


def hold_out(train: MaskSplit, test: MaskSplit | None, seed: int) -> Splits:
    """A fifth of the videos is the test set, unless there is one. A tenth of the rest is for validation."""
    if test is None and len(train.videos) >= 3:
        train, test = cut_videos(train, max(1, len(train.videos) // 5), seed)
    elif test is None:
        train, test = cut_later_frames(train)
        outcome = "the last third of each one's labelled frames is" if test.videos else "no labelled frame can be"
        log.warning("Too few videos to hold one out: %s kept for the final score.", outcome)
    count = min(MAX_VALIDATION_VIDEOS, max(1, len(train.videos) // 10)) if len(train.videos) >= 4 else 0
    if not count:
        log.warning("Too few videos for validation during training: there will be none.")
    return Splits(*cut_videos(train, count, seed), test)


def cut_videos(split: MaskSplit, count: int, seed: int) -> tuple[MaskSplit, MaskSplit]:
    """Take videos whose words the others also use, so that no kind of object is lost to training."""
    words = {video.name: vocabulary(video) for video in split.videos}
    users = Counter(word for used in words.values() for word in used)
    candidates = random.Random(seed).sample(sorted(words), len(words))
    for _ in range(count):
        chosen = min(candidates, key=lambda name: sum(users[word] == 1 for word in words[name]))
        candidates.remove(chosen)
        users.subtract(words[chosen])
    kept = set(candidates)
    return (
        replace(split, videos=[video for video in split.videos if video.name in kept]),
        replace(split, videos=[video for video in split.videos if video.name not in kept]),
    )


def vocabulary(video: MaskVideo) -> set[str]:
    return {word for expression in video.expressions for word in re.findall(r"\w+", expression.text.casefold())}


def cut_later_frames(split: MaskSplit) -> tuple[MaskSplit, MaskSplit]:
    earlier, later = [], []
    for video in split.videos:
        cut = len(video.labelled) - len(video.labelled) // 3
        earlier.append(replace(video, labelled=video.labelled[:cut]))
        if video.labelled[cut:]:
            later.append(replace(video, labelled=video.labelled[cut:]))
    return replace(split, videos=earlier), replace(split, videos=later)
