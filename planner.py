"""§3.2, the Language-based Step Planner: a sentence's constituency tree to (noun phrase, verb phrase) steps.

Algorithm 1's pseudo-code and its prose disagree, so both are here, as written. The default reading keeps their aim, one
step for each action of the subject, on sentences where they lose a verb or a negation, or put the verb in the noun.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nltk import Tree

from pr_support.errors import InputError
from pr_support.parsing.default_reading import Steps, read_default
from pr_support.parsing.grammar import Parts
from pr_support.parsing.parsers import check_parser, parse_texts
from pr_support.parsing.phrases import Phrase, positions_of
from pr_support.parsing.words import is_mark, join_words


@dataclass(frozen=True)
class SubPrompt:
    """One step (N_p, V_p) of Eq. 1, as positions in the query's words."""

    words: tuple[str, ...]
    noun_positions: tuple[int, ...]
    verb_positions: tuple[int, ...]

    @property
    def noun(self) -> str:
        return join_words(self.words[i] for i in self.noun_positions)

    @property
    def verb(self) -> str:
        return join_words(self.words[i] for i in self.verb_positions)

    def __repr__(self) -> str:
        return f"SubPrompt(noun={self.noun!r}, verb={self.verb!r})"


def read_pseudo_code(sentence: Phrase) -> Steps:
    """Algorithm 1, line by line: the first NP, with every VP that is not split into several."""
    noun = [node for node in sentence.preorder() if node.label == "NP"][:1]
    for node in sentence.preorder():
        if node.label == "VP" and sum(child.label == "VP" for child in node.children) < 2:
            yield noun, [node]


def read_prose(sentence: Phrase) -> Steps:
    """The text of §3.2: the first NP without VP children, with every terminal VP that the traversal meets after it."""
    nodes = list(sentence.preorder())
    noun = [node for node in nodes if node.label == "NP" and not node.child("VP")][:1]
    for node in nodes[nodes.index(noun[0]) if noun else 0 :]:
        if node.label == "VP" and sum(below.label == "VP" for below in node.preorder()) == 1:
            yield noun, [node]


READINGS: dict[str, Callable[[Phrase], Steps]] = {
    "default": read_default,
    "pseudo-code": read_pseudo_code,
    "prose": read_prose,
}


def decompose(tree: Tree, reading: str = "default") -> list[SubPrompt]:
    """Algorithm 1 on one sentence's tree, or on several under a ROOT. A sentence with no step is one noun."""
    read, root, words = _reading(reading), Phrase.of(tree), tuple(tree.leaves())

    def positions(parts: Parts) -> tuple[int, ...]:
        return tuple(i for i in sorted(set(positions_of(parts))) if not is_mark(words[i]))

    plan = []
    for sentence in root.children if root.label in ("ROOT", "TOP", "") and root.children else [root]:
        steps = [(positions(noun), positions(verb)) for noun, verb in sorted(read(sentence), key=_main_verb_position)]
        plan += list(filter(any, steps)) or [(positions([sentence]), ())]
    return [SubPrompt(words, noun, verb) for noun, verb in plan if noun or verb]


class Planner:
    """Eq. 1. `parser` is "builtin" or "benepar", and is loaded when first needed; `reading` is a key of READINGS."""

    def __init__(self, parser: str = "builtin", reading: str = "default") -> None:
        _reading(reading)
        check_parser(parser)
        self.parser, self.reading = parser, reading

    def __call__(self, text: str) -> list[SubPrompt]:
        return self.plan_many([text])[0]

    def plan_many(self, texts: Sequence[str]) -> list[list[SubPrompt]]:
        return [decompose(tree, self.reading) for tree in self.trees(texts)]

    def trees(self, texts: Sequence[str]) -> list[Tree]:
        """Each text's sentences under one ROOT. Each distinct sentence is parsed once."""
        return parse_texts(texts, self.parser)


def _main_verb_position(step: tuple[Parts, Parts]) -> tuple[int, ...]:
    noun, verb = step
    return positions_of((verb or noun)[-1:])[:1]


def _reading(name: str) -> Callable[[Phrase], Steps]:
    if name not in READINGS:
        raise InputError(f"unknown reading '{name}': choose from {', '.join(READINGS)}")
    return READINGS[name]
