"""§3.2, the Language-based Step Planner: a text's constituency tree to (noun phrase, verb phrase) steps.

Algorithm 1's pseudo-code and the prose beside it disagree, so both readings are here, as written. On "the cat not
sitting or eating", the first puts the verbs in the noun and the second loses the "not". The default reading, in
pr_support/parsing/default_reading.py, keeps their aim without those faults: one step for each action of the subject.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nltk import Tree

from pr_support.errors import InputError
from pr_support.parsing.default_reading import read_default
from pr_support.parsing.parsers import PARSERS, parse_texts
from pr_support.parsing.phrases import Phrase, Steps, sentences_of, word_positions
from pr_support.parsing.words import join_words


def read_pseudo_code(sentence: Phrase) -> Steps:
    """Algorithm 1, line by line. Each step is (N_p, V_p), and each of the two is a list of the tree's nodes."""
    # Identify main noun phrase: the first NP in pre-order.
    noun_phrases = [node for node in sentence.preorder() if node.label == "NP"]
    main_noun = noun_phrases[:1]  # empty if the sentence has no NP

    # Extract all verb phrases.
    verb_phrases = [node for node in sentence.preorder() if node.label == "VP"]
    for verb_phrase in verb_phrases:
        vp_children = [child for child in verb_phrase.children if child.label == "VP"]
        if len(vp_children) > 1:
            continue  # "Split them": the loop comes to each child in its turn
        yield main_noun, [verb_phrase]


def read_prose(sentence: Phrase) -> Steps:
    """Algorithm 1 as the text of §3.2 tells it."""
    nodes = list(sentence.preorder())

    # The main NP is "the first NP without VP children".
    noun_phrases = [node for node in nodes if node.label == "NP" and not node.child("VP")]
    main_noun = noun_phrases[:1]

    # The traversal continues from there, "to collect all terminal VP nodes": those with no VP below them.
    start = nodes.index(main_noun[0]) if main_noun else 0
    for node in nodes[start:]:
        _, *below = node.preorder()
        if node.label == "VP" and not any(inner.label == "VP" for inner in below):
            yield main_noun, [node]


READINGS: dict[str, Callable[[Phrase], Steps]] = {
    "default": read_default,
    "pseudo-code": read_pseudo_code,
    "prose": read_prose,
}


@dataclass(frozen=True)
class SubPrompt:
    """One step (N_p, V_p) of Eq. 1, as positions in `words`, which are the leaves of the text's tree."""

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


def decompose(tree: Tree, reading: str = "default") -> list[SubPrompt]:
    """The plan L of one sentence's tree, or of several under a ROOT."""
    _check_choice("reading", reading, list(READINGS))
    words = tuple(tree.leaves())
    plan = []
    for sentence in sentences_of(tree):
        steps = [(word_positions(noun), word_positions(verb)) for noun, verb in READINGS[reading](sentence)]
        steps = [(noun, verb) for noun, verb in steps if noun or verb]
        if not steps:  # "the red car" has no VP, and the Refiner needs a step
            steps = [(word_positions([sentence]), ())]
        plan += [SubPrompt(words, noun, verb) for noun, verb in steps]
    return plan


class Planner:
    """Eq. 1: L = Planner(l). `parser` is one of PARSERS, and is loaded when first needed."""

    def __init__(self, parser: str = "builtin", reading: str = "default") -> None:
        _check_choice("reading", reading, list(READINGS))
        _check_choice("parser", parser, PARSERS)
        self.parser, self.reading = parser, reading

    def __call__(self, text: str) -> list[SubPrompt]:
        return self.plan_many([text])[0]

    def plan_many(self, texts: Sequence[str]) -> list[list[SubPrompt]]:
        return [decompose(tree, self.reading) for tree in self.trees(texts)]

    def trees(self, texts: Sequence[str]) -> list[Tree]:
        """Algorithm 1's first line: each text's constituency tree.

        In the default reading, "Find the dog that jumps" gets the tree of "the dog that jumps".
        """
        return parse_texts(texts, self.parser, descriptions_only=self.reading == "default")


def _check_choice(option: str, name: str, choices: Sequence[str]) -> None:
    if name not in choices:
        raise InputError(f"unknown {option} '{name}': choose from {', '.join(choices)}")
