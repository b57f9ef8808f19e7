"""Texts to trees, through either parser. torch is imported only once there is something to parse."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from nltk import Tree

from pr_support.errors import InputError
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


def parse_texts(texts: Sequence[str], parser: str) -> list[Tree]:
    """For each text, a ROOT over its sentences and the marks between them. The leaves are the text's words.

    The parser sees sentences in lower case and without those marks, so neither can change a plan.
    """
    if isinstance(texts, str):
        raise TypeError("expected a list of texts, got one text")
    queries = [split_words(text) for text in texts]
    sentences = [[(span, tuple(map(str.lower, words[span]))) for span in sentence_spans(words)] for words in queries]
    distinct = list(dict.fromkeys(sentence for query in sentences for _, sentence in query))
    parsed = dict(zip(distinct, load_parser(parser)(distinct)))
    for sentence, tree in parsed.items():
        if tree.height() > MAX_DEPTH:
            raise InputError(f"the text {' '.join(sentence)[:40]!r}... nests more than {MAX_DEPTH} phrases deep")
    trees = []
    for words, query in zip(queries, sentences):
        children = [Tree(".", [word]) for word in words]
        for span, sentence in reversed(query):
            children[span] = _with_words(parsed[sentence], iter(words[span]))
        trees.append(Tree("ROOT", children))
    return trees


def _with_words(tree: Tree, words: Iterator[str]) -> Tree:
    return Tree(tree.label(), [_with_words(child, words) if isinstance(child, Tree) else next(words) for child in tree])
