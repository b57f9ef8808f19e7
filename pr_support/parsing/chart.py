"""The built-in constituency parser: a small head scores every span of frozen RoBERTa's words, and CKY picks the tree.

Sentences are batched by their exact length, so nothing is padded. Axes: b batch, l words, s spans, c channels.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from nltk import Tree
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from pr_support.devices import full_precision
from pr_support.pretrained import roberta

WEIGHTS = Path(__file__).parents[1] / "weights" / "parser.safetensors"
LAYERS = (2, 4, 6)  # of RoBERTa's twelve: syntax shows early, and stopping halfway halves the cost
DROPOUT = 0.2  # the treebank has only a few thousand trees
WORDS_PER_BATCH = 512  # bounds the spans that are scored at once, which grow with the square of a sentence's length
SENTENCES_IN_MEMORY = 1024  # their vectors take 9 kB a word


class ChartParser(nn.Module):
    """`labels` are chains of phrases over the same words, such as "S VP". The first is "", for no phrase.

    `dim` and `memory` keep the weights under 5 MB.
    """

    def __init__(self, labels: list[str], tags: list[str], dim: int = 256, memory: int = 160) -> None:
        super().__init__()
        self.labels, self.tags = labels, tags
        self.mean = nn.Buffer(torch.zeros(len(LAYERS), roberta.WIDTH))
        self.std = nn.Buffer(torch.ones(len(LAYERS), roberta.WIDTH))
        self.project = nn.Sequential(
            nn.Linear(len(LAYERS) * roberta.WIDTH, dim), nn.LayerNorm(dim), nn.Dropout(DROPOUT)
        )
        self.context = nn.LSTM(dim, memory, num_layers=2, batch_first=True, bidirectional=True, dropout=DROPOUT)
        self.to_tag = nn.Linear(dim + 2 * memory, len(tags))
        self.to_ends = nn.Linear(4 * memory, 2 * dim)
        self.to_label = nn.Sequential(nn.LayerNorm(dim), nn.ReLU(), nn.Linear(dim, len(labels)))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """[b, l, layers, 768] -> logits of [b, s, labels], in the order of `all_spans`, and of [b, l, tags]."""
        words = self.project(rearrange((vectors - self.mean) / self.std, "b l k c -> b l (k c)"))
        states, _ = self.context(words)
        padded = F.pad(states, (0, 0, 1, 1))
        gaps = torch.cat([padded[:, :-1], padded[:, 1:]], dim=-1)  # a gap is the word before it and the word after
        opening, closing = self.to_ends(gaps).chunk(2, dim=-1)
        starts, ends = all_spans(vectors.shape[1])
        spans = opening.index_select(1, starts) + closing.index_select(1, ends)
        return self.to_label(spans), self.to_tag(torch.cat([words, states], dim=-1))

    @torch.no_grad()
    @full_precision()  # rounding could change a tree, and so a plan
    def parse(self, sentences: Sequence[Sequence[str]]) -> list[Tree]:
        """One tree for each sentence, under a ROOT."""
        trees: dict[int, Tree] = {}
        by_length = sorted(range(len(sentences)), key=lambda i: len(sentences[i]))
        for first in range(0, len(sentences), SENTENCES_IN_MEMORY):
            chunk = by_length[first : first + SENTENCES_IN_MEMORY]
            vectors = roberta.encode_words([sentences[i] for i in chunk], LAYERS)
            for batch in same_length_batches([len(v) for v in vectors]):
                labels, tags = self(torch.stack([vectors[k] for k in batch]))
                decoded = self.decode([sentences[chunk[k]] for k in batch], labels, tags)
                trees.update(zip((chunk[k] for k in batch), decoded))
        return [trees[i] for i in range(len(sentences))]

    def decode(self, sentences: Sequence[Sequence[str]], labels: Tensor, tags: Tensor) -> Iterator[Tree]:
        """The likeliest trees, given the logits of `forward`."""
        b, length, _ = tags.shape
        gain, label = (labels - labels[..., :1]).max(dim=-1)  # log-odds of the best label against no phrase
        label[:, length - 1] = labels[:, length - 1, 1:].argmax(dim=-1) + 1  # the whole sentence is always a phrase
        starts, ends = all_spans(length).numpy()
        gains, chosen = np.zeros((b, length, length + 1)), np.zeros((b, length, length + 1), dtype=int)
        gains[:, starts, ends], chosen[:, starts, ends] = gain.numpy(), label.numpy()
        for words, word_tags, chart, splits in zip(sentences, tags.argmax(dim=-1).tolist(), chosen, cky(gains)):
            leaves = [Tree(self.tags[tag], [word]) for tag, word in zip(word_tags, words)]
            yield Tree("ROOT", self.build(0, length, leaves, chart, splits))

    def build(self, start: int, end: int, leaves: list[Tree], chart: np.ndarray, splits: np.ndarray) -> list[Tree]:
        nodes = [leaves[start]]
        if end - start > 1:
            middle = splits[start, end]
            nodes = self.build(start, middle, leaves, chart, splits) + self.build(middle, end, leaves, chart, splits)
        for label in reversed(self.labels[chart[start, end]].split()):
            nodes = [Tree(label, nodes)]
        return nodes

    def save(self, path: Path) -> None:
        weights = {name: tensor.half() for name, tensor in self.state_dict().items()}
        save_file(weights, path, metadata={"names": json.dumps({"labels": self.labels, "tags": self.tags})})

    @classmethod
    def load(cls, path: Path = WEIGHTS) -> "ChartParser":
        # The fork keeps a seeded run independent of when the parser is loaded.
        with safe_open(path, "pt") as file, torch.random.fork_rng(devices=[]):
            parser = cls(**json.loads(file.metadata()["names"]))
            parser.load_state_dict({name: file.get_tensor(name) for name in parser.state_dict()})
        return parser.eval()


def all_spans(length: int) -> Tensor:
    """[2, s]: the start and the end of every span, ordered by start and then by end."""
    return torch.triu_indices(length + 1, length + 1, offset=1)


def cky(gains: np.ndarray) -> np.ndarray:
    """[b, start, end] gains of spans -> [b, start, end]: where each span's best binary tree splits."""
    best, splits = gains.copy(), np.zeros(gains.shape, dtype=int)
    length = gains.shape[1]
    for width in range(2, length + 1):
        start = np.arange(length - width + 1)
        middles, end = start[:, None] + np.arange(1, width), start + width
        totals = best[:, start[:, None], middles] + best[:, middles, end[:, None]]
        best[:, start, end] += totals.max(axis=-1)
        splits[:, start, end] = start + 1 + totals.argmax(axis=-1)
    return splits


def same_length_batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Indices in groups of one length."""
    groups = defaultdict(list)
    for index, length in enumerate(lengths):
        groups[length].append(index)
    for length, group in groups.items():
        size = max(1, WORDS_PER_BATCH // length)
        yield from (group[first : first + size] for first in range(0, len(group), size))
