"""A data set's three parts, and how videos are held out for a part that it lacks."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, TypeVar

from pr_support.errors import InputError
from pr_support.video.names import video_key

PARTS = ("train", "validation", "test")


class Described(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def texts(self) -> list[str]: ...


V = TypeVar("V", bound=Described)


@dataclass(frozen=True)
class Splits(Generic[V]):
    """`validation` and `test` are empty when there are too few videos to hold any out."""

    train: Sequence[V]
    validation: Sequence[V] = ()
    test: Sequence[V] = ()
    layout: str | None = None  # of the masks' folder
    always_one_target: bool = False

    def __iter__(self) -> Iterator[Sequence[V]]:
        return iter((self.train, self.validation, self.test))

    @property
    def everything(self) -> list[V]:
        return [video for videos in self for video in videos]

    def hold_out(self, part: str, count: int, rng: random.Random, keep_words: bool = False) -> "Splits[V]":
        """Move `count` training videos to `part`. `keep_words` prefers those whose words the others also use."""
        names = sorted(video.name for video in self.train)
        if keep_words:
            chosen = _least_missed(self.train, rng.sample(names, len(names)), count)
        else:
            chosen = set(rng.sample(names, count))
        held = [video for video in self.train if video.name in chosen]
        kept = [video for video in self.train if video.name not in chosen]
        return replace(self, train=kept, test=held) if part == "test" else replace(self, train=kept, validation=held)

    def hold_out_named(self, names: Sequence[str]) -> "Splits[V]":
        """These training videos become the test videos. "none" holds out nothing."""
        keys = {video_key(name) for name in names} - {"none"}
        if unknown := sorted(keys - {video_key(video.name) for video in self.train}):
            raise InputError(f"--held-out: '{unknown[0]}' is not a training video, as '{self.train[0].name}' is")
        held = [video for video in self.train if video_key(video.name) in keys]
        kept = [video for video in self.train if video_key(video.name) not in keys]
        if not kept:
            raise InputError("--held-out names every video, which leaves none to train on")
        return replace(self, train=kept, test=held or self.test)


def texts_of(videos: Sequence[Described]) -> list[str]:
    return [text for video in videos for text in video.texts]


def _least_missed(videos: Sequence[Described], candidates: list[str], count: int) -> set[str]:
    """Again and again, the first candidate that takes the fewest words away from training."""
    words = {video.name: set(re.findall(r"\w+", " ".join(video.texts).casefold())) for video in videos}
    users = Counter(word for used in words.values() for word in used)
    chosen = set()
    for _ in range(count):
        name = min(candidates, key=lambda name: sum(users[word] == 1 for word in words[name]))
        candidates.remove(name)
        chosen.add(name)
        users.subtract(words[name])
    return chosen
