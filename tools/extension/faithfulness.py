"""Whether a paraphrase still says what its sources said.

The checks compare words, and they err toward rejection: a synonym of an action counts as dropping it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nltk.stem import PorterStemmer

SPARE_WORDS = 6  # how far a paraphrase may outgrow its sources together: room for "that", "and then" and articles


def _by_first(groups: str) -> dict[str, str]:
    """Each word of each comma-separated group, mapped to its group's first word."""
    return {word: group.split()[0] for group in groups.split(",") for word in group.split()}


DIRECTIONS = _by_first(
    """left leftward leftwards leftmost, right rightward rightwards rightmost, up upward upwards,
    down downward downwards, forward forwards ahead, backward backwards, back, front, behind, top, bottom, above, below,
    toward towards, away, clockwise, counterclockwise anticlockwise, north, south, east, west"""
)
# "One" is mostly a pronoun. Changing it to another number is still caught, as a number that no source has.
NUMBERS = _by_first(
    """2 two both pair couple, 3 three trio, 4 four, 5 five, 6 six, 7 seven, 8 eight, 9 nine, 10 ten, 11 eleven,
    12 twelve, 1st first, 2nd second, 3rd third, 4th fourth, 5th fifth, 6th sixth, 7th seventh, 8th eighth, 9th ninth,
    10th tenth, last, once, twice"""
)
COLOURS = _by_first("black, white, gray grey, brown, red, orange, yellow, green, blue, purple, pink, silver")
IRREGULAR = _by_first(
    """bend bent, bite bit bitten, bring brought, catch caught, come came, dig dug, drink drank, drive drove driven,
    eat ate eaten, fall fell fallen, feed fed, fight fought, flee fled, fly flew flown, get got, give gave given,
    go goes went gone, hang hung, hide hid hidden, hold held, lead led, lie lay lain, make made, ride rode ridden,
    rise rose risen, run ran, shake shook, sit sat, sleep slept, slide slid, spin spun, stand stood, swim swam,
    swing swung, take took taken, throw threw thrown, wear wore worn, begin began begun, keep kept, stick stuck,
    overtake overtook overtaken"""
)
NEGATIONS = _by_first("not no never without neither nor none")
FUNCTION_WORDS = _by_first(
    """a an the this that these those one it its he his she her they their who which is are was were be been being am
    has have had having do does did can could will would and or but then later also still just first finally while as
    after before at by for from in of on to with"""
)
USUAL_FORMS = IRREGULAR | NUMBERS | DIRECTIONS | COLOURS
STEMMER = PorterStemmer()


class Source(NamedTuple):
    """An original expression, with its plan's first noun phrase and each step's verb phrase."""

    text: str
    noun: str
    verbs: Sequence[str]


def words(text: str) -> list[str]:
    text = re.sub(r"n['’]t\b|(?<=can)not\b", " not", text.lower())
    return re.findall(r"[^\W_]+", re.sub(r"['’]s\b|(?:(?<=counter)|(?<=anti))[- ](?=clockwise)", "", text))


def fault(sources: Sequence[Source], paraphrase: str) -> str | None:
    """Why the paraphrase is rejected, or None if it is not."""
    originals = [source.text for source in sources]
    stems = _stems(paraphrase)
    if set(_negated(paraphrase)) != {stem for text in originals for stem in _negated(text)}:
        return "changes a negation"
    for kind, table in {"direction": DIRECTIONS, "number": NUMBERS}.items():
        before, after = [_marks(text, table) for text in originals], _marks(paraphrase, table)
        if set(after).difference(*before) or not all(_in_order(marks, after) for marks in before):
            return f"changes a {kind}"
    if set(_marks(paraphrase, COLOURS)) != {colour for text in originals for colour in _marks(text, COLOURS)}:
        return "changes a colour"
    if _repeats_subject(sources, stems):
        return "names its subject twice"
    chains = [[stem for verb in source.verbs for stem in _stems(verb)[:1]] for source in sources]
    if any(set(actions) - set(stems) for actions in chains):
        return "drops an action"
    if not all(_in_order(actions, stems) for actions in chains):
        return "reorders actions"
    if any(2 * len(kept.intersection(stems)) <= len(kept) for kept in (set(_stems(text)) for text in originals)):
        return "drops half of a source"
    if re.search(r"[.!?]\s+\S|[\n:]", paraphrase):
        return "is not one sentence"
    lengths = [len(words(text)) for text in originals]
    if len(words(paraphrase)) <= max(lengths):
        return "is no longer than a source"
    if len(words(paraphrase)) > sum(lengths) + SPARE_WORDS:
        return "adds too much"
    return None


def _repeats_subject(sources: Sequence[Source], stems: list[str]) -> bool:
    """'A brown camel' and 'a camel walking' are one animal, but 'a brown camel beside a camel walking' are two."""
    subjects = Counter(stem for source in sources for stem in set(_stems(source.noun)))
    mentions = Counter(stem for source in sources for stem in _stems(source.text))
    return any(stems.count(stem) > mentions[stem] - shared + 1 for stem, shared in subjects.items())


def _stems(text: str) -> list[str]:
    """The stems of the words that carry meaning. In a verb phrase, the first is the action."""
    adverb = r".{3,}ly"
    content = [w for w in words(text) if w not in FUNCTION_WORDS and w not in NEGATIONS and not re.fullmatch(adverb, w)]
    return [STEMMER.stem(USUAL_FORMS.get(word, word)) for word in content]


def _marks(text: str, table: Mapping[str, str]) -> list[str]:
    """The text's words of one kind, in order. Digits count as numbers."""
    return [table.get(w, w) for w in words(text) if w in table or (table is NUMBERS and w[0].isdigit())]


def _negated(text: str) -> list[str]:
    """For each negation, the stem that follows it: 'does not move' and 'without moving' agree."""
    found = words(text)
    return ["".join(_stems(" ".join(found[i + 1 :]))[:1]) for i, word in enumerate(found) if word in NEGATIONS]


def _in_order(part: Iterable[str], whole: Iterable[str]) -> bool:
    rest = iter(whole)
    return all(item in rest for item in part)
