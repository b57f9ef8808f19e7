"""A text in two parts. SigLIP reads little grammar, so "the dog beside the woman" fits her as well as the dog."""

from collections.abc import Sequence

from nltk import Tree

from pr_support.parsing.phrases import Phrase
from pr_support.parsing.words import is_mark, join_words


def subject_and_rest(tree: Tree, noun: Sequence[int]) -> tuple[str, str]:
    """The first innermost noun phrase at the positions `noun`, and the words after it. Either may be empty."""
    words = tree.leaves()
    phrases = [node for node in Phrase.of(tree).preorder() if node.label == "NP" and not node.child("NP")]
    subject = next((node.positions for node in phrases if set(node.positions) <= set(noun)), noun)
    rest = [word for word in words[max(subject, default=len(words)) + 1 :] if not is_mark(word)]
    return join_words(words[position] for position in subject), join_words(rest)
