"""A tree as terminal text, with the phrases that the Planner chose marked, as in Fig. 3."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol

from nltk import Tree

from pr_support.parsing.phrases import Phrase, word_positions


class Step(Protocol):
    @property
    def noun_positions(self) -> tuple[int, ...]: ...

    @property
    def verb_positions(self) -> tuple[int, ...]: ...


def draw_tree(tree: Tree, steps: Sequence[Step]) -> str:
    """One node a line. N1 and V1 mark the largest nodes that lie wholly in step 1's noun phrase and verb phrase."""
    root, words = Phrase.of(tree), tree.leaves()
    marks = defaultdict(list)

    def mark(node: Phrase, chosen: set[int], name: str) -> None:
        content = set(word_positions([node]))
        if content and content <= chosen and node.label != "ROOT":
            marks[node].append(name)
        else:
            for child in node.children:
                mark(child, chosen, name)

    def lines(node: Phrase, branch: str, indent: str) -> Iterator[str]:
        word = "" if node.children else " " + " ".join(words[position] for position in node.positions)
        yield branch + node.label + word + (f"  <- {' '.join(marks[node])}" if marks[node] else "")
        for child in node.children:
            last = child is node.children[-1]
            yield from lines(child, indent + ("`- " if last else "|- "), indent + ("   " if last else "|  "))

    for number, step in enumerate(steps, start=1):
        mark(root, set(step.noun_positions), f"N{number}")
        mark(root, set(step.verb_positions), f"V{number}")
    return "\n".join(lines(root, "", ""))
