"""Which expressions to merge, which of the merged ones to keep, and Table 1's statistics."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from planner import SubPrompt
from pr_support.datasets.masks import Expression, MaskVideo
from pr_support.errors import InputError
from tools.extension.faithfulness import Source, fault, words

Write = Callable[[list[list[str]]], Sequence[str]]  # groups of texts -> one merged text for each
Plan = Callable[[list[str]], Sequence[Sequence[SubPrompt]]]  # as `Planner.plan_many`

THREE_SOURCES = 0.3  # the share of groups with a third expression: Table 1's sentences are 2.3 times MeViS's length


class Candidate(NamedTuple):
    video: MaskVideo
    sources: tuple[Expression, ...]
    text: str
    fault: str | None


class Statistics(NamedTuple):
    videos: int
    masks: int  # objects that some expression means
    sentences: int
    length: float  # the mean, in words


def choose_groups(video: MaskVideo, per_expression: int, seed: int) -> list[tuple[Expression, ...]]:
    """Each expression, followed by one or two others that mean exactly the same objects."""
    rng = random.Random(f"{seed} {video.name}")
    targets: dict[frozenset[str], dict[tuple[str, ...], Expression]] = defaultdict(dict)
    for expression in video.expressions:
        if expression.objects:  # two expressions that mean nothing need not describe the same thing
            targets[frozenset(expression.objects)].setdefault(tuple(words(expression.text)), expression)
    groups: list[tuple[Expression, ...]] = []
    for wordings in targets.values():
        for first in wordings.values():
            others = [other for other in wordings.values() if other is not first]
            for second in rng.sample(others, min(per_expression, len(others))):
                third = rng.choice(others)
                longer = third is not second and rng.random() < THREE_SOURCES
                groups.append((first, second, third) if longer else (first, second))
    return groups


def merge(videos: Sequence[MaskVideo], write: Write, plan: Plan, per_expression: int, seed: int) -> list[Candidate]:
    """Every merged expression that `write` gives, each with the reason to reject it, if there is one."""
    groups = [(video, group) for video in videos for group in choose_groups(video, per_expression, seed)]
    if not groups:
        raise InputError("no two expressions of the split share a target, so there is nothing to merge")
    texts = sorted({expression.text for _, group in groups for expression in group})
    sources = {
        text: Source(text, steps[0].noun, [step.verb for step in steps])
        for text, steps in zip(texts, plan(texts), strict=True)
    }
    written = write([[expression.text for expression in group] for _, group in groups])
    seen = {(video.name, *words(expression.text)) for video in videos for expression in video.expressions}
    candidates = []
    for (video, group), text in zip(groups, written, strict=True):
        reason = fault([sources[expression.text] for expression in group], text) if text else "is unfinished"
        if reason is None:
            reason = "repeats an expression" if (video.name, *words(text)) in seen else None
            seen.add((video.name, *words(text)))
        candidates.append(Candidate(video, group, text, reason))
    return candidates


def statistics(videos: Sequence[MaskVideo]) -> Statistics:
    lengths = [len(expression.text.split()) for video in videos for expression in video.expressions]
    return Statistics(len(videos), sum(len(video.objects) for video in videos), len(lengths), fmean(lengths))
