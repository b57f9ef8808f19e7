"""Texts to trees, through either parser. torch is imported only once there is something to parse."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from nltk import Tree

from pr_support.errors import InputError
from pr_support.parsing.requests import description_in
from pr_support.parsing.words import sentence_spans, split_words

PARSERS = ("builtin", "benepar")
MAX_DEPTH = 400  # deeper trees would pass Python's recursion limit

Parse = Callable[[Sequence[Sequence[str]]], list[Tree]]  # sentences' words -> a tree for each, under a root


@cache
def load_parser(name: str) -> Parse:
    if name == "benepar":
        from pr_support.parsing.berkeley import BerkeleyParser

        return BerkeleyParser().parse
    from pr_support.parsing.chart import ChartParser

    return ChartParser.load().parse


def parse_texts(texts: Sequence[str], parser: str, descriptions_only: bool = False) -> list[Tree]:
    """Each text's tree. With `descriptions_only`, a request gets the tree of the description in it."""
    if isinstance(texts, str):
        raise TypeError("expected a list of texts, got one text")
    trees = _parse([split_words(text) for text in texts], parser)
    if descriptions_only:
        # Parsed afresh, a description gets the very tree that it would if it had been typed alone.
        requests = {i: words for i, tree in enumerate(trees) if (words := description_in(tree)) != tree.leaves()}
        for i, tree in zip(requests, _parse(list(requests.values()), parser)):
            trees[i] = tree
    return trees


def _parse(texts: Sequence[Sequence[str]], parser: str) -> list[Tree]:
    """For each text's words, a ROOT over its sentences and the marks between them. The leaves are those words.

    The parser sees each distinct sentence once, in lower case and without those marks, so neither can change a plan.
    """
    sentences = [[(span, tuple(map(str.lower, words[span]))) for span in sentence_spans(words)] for words in texts]
    distinct = list(dict.fromkeys(sentence for own in sentences for _, sentence in own))
    parsed = dict(zip(distinct, load_parser(parser)(distinct)))
    for sentence, tree in parsed.items():
        if tree.height() > MAX_DEPTH:
            raise InputError(f"the text {' '.join(sentence)[:40]!r}... nests more than {MAX_DEPTH} phrases deep")
    trees = []
    for words, own in zip(texts, sentences):
        children = [Tree(".", [word]) for word in words]
        for span, sentence in reversed(own):
            children[span] = _with_words(parsed[sentence], iter(words[span]))
        trees.append(Tree("ROOT", children))
    return trees


def _with_words(tree: Tree, words: Iterator[str]) -> Tree:
    return Tree(tree.label(), [_with_words(child, words) if isinstance(child, Tree) else next(words) for child in tree])
