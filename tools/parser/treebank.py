"""Read a treebank, and score trees against it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from nltk import Tree

from pr_support.datasets.tables import read_text
from pr_support.errors import InputError
from pr_support.parsing.phrases import plain_label

UNSCORED_TAGS = {",", ":", ".", "``", "''"}  # as in EVALB's COLLINS.prm
BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


def read_trees(folder: Path, split: str) -> list[Tree]:
    """The trees of `folder`/*.`split`.ptb, one a line, with plain labels."""
    trees = []
    for path in sorted(folder.glob(f"*.{split}.ptb")):
        lines = [line for line in read_text(path).splitlines() if line.strip()]
        try:
            trees += [
                Tree.fromstring(line, read_node=plain_label, read_leaf=lambda w: BRACKETS.get(w, w)) for line in lines
            ]
        except ValueError as error:
            raise InputError(f"{path} must hold one tree a line: {str(error).splitlines()[0]}") from error
    if not trees:
        raise InputError(f"{folder} has no trees in files named *.{split}.ptb")
    return trees


def brackets(tree: Tree, start: int = 0) -> Iterator[tuple[int, int, str]]:
    """The start, end and label of every phrase below `tree`, outermost first."""
    for child in tree:
        end = start + len(child.leaves())
        if isinstance(child[0], Tree):
            yield start, end, child.label()
            yield from brackets(child, start)
        start = end


def bracket_f1(truths: Sequence[Tree], guesses: Sequence[Tree]) -> float:
    """Labelled bracket F1 in percent. Like EVALB, it skips the root and punctuation, and counts PRT as ADVP."""
    matched = total = 0
    for truth, guess in zip(truths, guesses, strict=True):
        at = [0, *accumulate(tag not in UNSCORED_TAGS for _, tag in truth.pos())]
        wanted, found = (
            Counter((at[i], at[j], label.replace("PRT", "ADVP")) for i, j, label in brackets(tree) if at[i] < at[j])
            for tree in (truth, guess)
        )
        matched += (wanted & found).total()
        total += wanted.total() + found.total()
    return 200 * matched / total
