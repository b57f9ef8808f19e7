"""Text as typed to words and sentences, split as the Penn Treebank splits them, and words back to text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from pr_support.errors import InputError

MAX_WORDS = 400  # marks count as words; RoBERTa reads 512 word pieces, and some words take several
MAX_CHARACTERS = 10_000  # so that a huge text is refused before it is split

STRAIGHT = str.maketrans("‘’ʼ`´“”„«»。", "'" * 5 + '"' * 5 + ".")
CLITIC = r"(?:n't|'(?:s|re|ve|ll|d|m))\b"
NO_APOSTROPHE = re.compile(r"\b((?:is|are|was|were|do|does|did|has|have|had|[cw]ould|should|must|ca|wo)n)(t)\b", re.I)
WORD = re.compile(
    rf"""(?:mrs?|ms|dr|vs|approx|e\.g|i\.e)\.  # a full stop that ends no sentence
    | can(?=not\b) | \w+?(?=n't\b) | {CLITIC}
    | \d+(?:[.,:/]\d+)+\w*
    | \w+(?:-\w+|(?!{CLITIC})'\w+)*
    | [.!?]+ | -+ | [,;:'"()\[\]{{}}]
    | [^\w\s.!?,;:'"()\[\]{{}}-]+  # symbols stay together, since one emoji can be several""",
    re.IGNORECASE | re.VERBOSE,
)


def split_words(text: str) -> list[str]:
    """Words and marks, with straight quotes: "isn’t" is "is" and "n't". Only what cannot be seen is dropped."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text {text[:40]!r}... has {len(text)} characters, and the limit is {MAX_CHARACTERS}")
    if re.search(r"[\ud800-\udfff]", text):  # how Python passes on bytes that it could not decode
        raise InputError(f"the text {text[:40]!a} is not valid UTF-8")
    visible = "".join(c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    words = WORD.findall(NO_APOSTROPHE.sub(r"\1'\2", unicodedata.normalize("NFKC", visible.translate(STRAIGHT))))
    if all(map(is_mark, words)):
        raise InputError(f"the text {text[:40]!r} has no words" if words else "the text is empty")
    if len(words) > MAX_WORDS:
        raise InputError(f"the text {text[:40]!r}... has {len(words)} words and marks, and the limit is {MAX_WORDS}")
    return words


def is_mark(word: str) -> bool:
    return not word.strip(".!?,;:'\"()[]{}-–—")


def sentence_spans(words: Sequence[str]) -> list[slice]:
    """Where the sentences are, without the marks around them. Capitals play no part, so letter case changes nothing."""
    kinds = "".join("w" if not is_mark(word) else "." if word in ".;" or word[-1] in "!?" else "," for word in words)
    return [slice(*match.span()) for match in re.finditer(r"w(?:,*w)*", kinds)]


def join_words(words: Iterable[str]) -> str:
    return re.sub(rf" (?={CLITIC})", "", " ".join(words), flags=re.IGNORECASE)
