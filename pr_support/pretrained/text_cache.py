"""Texts are parsed and encoded by frozen networks, so the result for each can be kept."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tqdm import tqdm

from pr_support.errors import InputError

T = TypeVar("T")
TEXTS_AT_ONCE = 1024


def as_texts(texts: Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        raise InputError(f"expected a list of texts, got one string: write [{texts!r}]")
    texts = list(texts)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError("expected a list of one or more texts")
    return texts


class TextCache(dict[str, T]):
    def add(self, texts: Sequence[str], encode: Callable[[Sequence[str]], list[T]]) -> None:
        new = sorted(set(texts) - self.keys())  # in order, similar texts meet and share their sub-prompts
        with tqdm(total=len(new), desc="reading texts", unit="text", disable=len(new) < TEXTS_AT_ONCE // 2) as bar:
            for start in range(0, len(new), TEXTS_AT_ONCE):
                some = new[start : start + TEXTS_AT_ONCE]
                self.update(zip(some, encode(some)))
                bar.update(len(some))

    def look_up(self, texts: Sequence[str], encode: Callable[[Sequence[str]], list[T]]) -> list[T]:
        """Texts that were never added are encoded and not kept, so that a model in long use does not grow."""
        new = [text for text in dict.fromkeys(texts) if text not in self]
        fresh = dict(zip(new, encode(new))) if new else {}
        return [self[text] if text in self else fresh[text] for text in texts]
