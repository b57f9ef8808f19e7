"""A constituency tree whose nodes know their words' positions, and the few closed classes of English that plans need.

Labels are the Penn Treebank's: NP noun phrase, VP verb phrase, PP prepositional phrase, S clause, SBAR subordinate
clause, CC conjunction, VBG the -ing form, and so on.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from nltk import Tree

from pr_support.parsing.words import is_mark

CLAUSES = {"S", "SINV", "SQ", "SBARQ", "FRAG"}
NOUNS = {"NP", "NX", "NML", "NN", "NNS", "NNP", "NNPS", "PRP", "EX"}
VERBS = {"VB", "VBD", "VBG", "VBN", "VBP", "VBZ", "MD", "TO"}
ADVERBS = {"ADVP", "RB", "PRT", "RP"}
SEPARATORS = {"CC", "CONJP", ",", ":"}

AUXILIARY = re.compile(r"be|am|is|are|was|were|been|being|ha(ve|s|d|ving)|do|does|did|'(s|re|m|ve|d)")
NEGATION = re.compile(r"n't|\b(not|never|no|hardly|barely)\b")
# Verbs that an -ing form completes ("starts cutting"). After any other it is a second action ("stands eating").
TAKES_GERUND = re.compile(
    r"(start|begin|began|begun|keep|kept|continu|resum|stop|ceas|quit|finish|end|try|trie|attempt|avoid|enjoy|lik"
    r"|practi[cs]|go|went|gone|seen|shown)[a-z]?(e|s|ed|ing)?"
)
# Words that open a further action ("before leaving"). Those that open a purpose or a comparison are not among them.
CONNECTIVE = re.compile(r"after|before|while|whilst|when|as|until|till|once|upon|since|by|without|despite|(al)?though")


@dataclass(frozen=True, eq=False)
class Phrase:
    label: str
    positions: tuple[int, ...]
    text: str  # in lower case
    children: tuple["Phrase", ...] = ()  # a tagged word has none

    @classmethod
    def of(cls, tree: Tree | str, start: int = 0) -> "Phrase":
        if isinstance(tree, str):
            return cls("", (start,), tree.lower())
        label = plain_label(tree.label())
        if len(tree) == 1 and isinstance(tree[0], str):
            return cls(label, (start,), tree[0].lower())
        children = []
        for child in tree:
            children.append(cls.of(child, start))
            start += len(children[-1].positions)
        return cls.joining(label, children)

    @classmethod
    def joining(cls, label: str, children: list["Phrase"]) -> "Phrase":
        positions = tuple(position for child in children for position in child.positions)
        return cls(label, positions, " ".join(child.text for child in children), tuple(children))

    def preorder(self) -> Iterator["Phrase"]:
        yield self
        for child in self.children:
            yield from child.preorder()

    def child(self, *labels: str) -> "Phrase | None":
        """The first child with one of these labels."""
        return next((child for child in self.children if child.label in labels), None)

    @property
    def form(self) -> str:
        """The tag of the first verb, or "" if there is none."""
        return next((node.label for node in self.preorder() if node.label in VERBS), "")


Parts = Sequence[Phrase]
Steps = Iterator[tuple[Parts, Parts]]  # each step's noun phrase and verb phrase


def plain_label(label: str) -> str:
    """A label without its function tags: NP-SBJ is NP. One that begins with a dash, such as -LRB-, has none."""
    return label.split("-")[0] or label


def sentences_of(tree: Tree) -> list[Phrase]:
    """What stands under the tree's root, without the marks between sentences. A tree with no root is one sentence."""
    root = Phrase.of(tree)
    sentences = root.children if root.label in ("ROOT", "TOP", "") and root.children else [root]
    return [sentence for sentence in sentences if word_positions([sentence])]


def word_positions(parts: Iterable[Phrase]) -> tuple[int, ...]:
    """Where the parts' words are, in order and without punctuation."""
    leaves = [node for part in parts for node in part.preorder() if not node.children]
    return tuple(sorted({leaf.positions[0] for leaf in leaves if not is_mark(leaf.text)}))
