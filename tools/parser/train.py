"""Rebuild the built-in parser's weights from a treebank and generated captions.

    python -m tools.parser.train TREEBANK

TREEBANK holds *.train.ptb, one tree a line. pr_support/weights/parser.md describes the one used.
"""

import random
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
import tyro
from nltk import Tree
from torch import Tensor
from tqdm import tqdm

from pr_support.commands import run
from pr_support.devices import choose_device
from pr_support.parsing.chart import LAYERS, WEIGHTS, WORDS_PER_BATCH, ChartParser, all_spans, same_length_batches
from pr_support.pretrained.roberta import encode_words
from tools.parser import captions
from tools.parser.treebank import brackets, read_trees

MAX_CAPTION_WORDS = 45  # a tree's cost grows with the square of its length, and real captions are shorter
CHANNEL_DROPOUT = 0.15  # hides some of RoBERTa's channels for a whole sentence, so that no rule rests on a few
PEAK_RATE = 3e-3  # high, since the head is small and the run is short
WARM_UP = 0.1  # the share of the run in which the rate rises to its peak
ADAM_BETAS, WEIGHT_DECAY, CLIP_NORM = (0.9, 0.98), 0.05, 1.0  # usual for a network on top of a transformer


class Example(NamedTuple):
    vectors: Tensor  # [l, layers, 768]
    labels: Tensor  # [s]
    tags: Tensor  # [l]


def chains(tree: Tree) -> dict[tuple[int, int], str]:
    """Each span's label. Phrases over the same words make one label, such as "S VP"."""
    labels = defaultdict(list)
    for start, end, label in brackets(tree):
        labels[start, end].append(label)
    return {span: " ".join(chain) for span, chain in labels.items()}


def without_full_stop(tree: Tree) -> Tree:
    """The Planner gives its parser sentences without their closing marks."""
    if len(tree[0]) > 1 and tree[0][-1].label() == ".":
        return Tree("ROOT", [Tree(tree[0].label(), tree[0][:-1])])
    return tree


def prepare(trees: list[Tree]) -> tuple[ChartParser, list[Example]]:
    """An untrained parser that knows the trees' labels and the scale of their vectors, and the trees as tensors."""
    spans = [chains(tree) for tree in trees]
    labels = ["", *sorted({label for chart in spans for label in chart.values()})]
    tags = sorted({tag for tree in trees for _, tag in tree.pos()})
    examples = []
    for tree, chart, vectors in zip(trees, spans, encode_words([tree.leaves() for tree in trees], LAYERS)):
        span_labels = [labels.index(chart.get(span, "")) for span in zip(*all_spans(len(vectors)).tolist())]
        word_tags = [tags.index(tag) for _, tag in tree.pos()]
        examples.append(Example(vectors, torch.tensor(span_labels), torch.tensor(word_tags)))
    parser = ChartParser(labels, tags)
    sample = torch.cat([example.vectors for example in examples[::10]])  # a copy of them all would double the memory
    parser.std.copy_(sample.std(dim=0))
    parser.mean.copy_(sample.mean(dim=0))
    return parser, examples


def fit(parser: ChartParser, examples: list[Example], epochs: int, rng: random.Random) -> None:
    """Classify every span and every word with cross-entropy."""
    batches = []
    for _ in range(epochs):
        shuffled = rng.sample(examples, len(examples))
        epoch = [[shuffled[i] for i in batch] for batch in same_length_batches([len(e.tags) for e in shuffled])]
        batches += rng.sample(epoch, len(epoch))
    optimizer = torch.optim.AdamW(parser.parameters(), betas=ADAM_BETAS, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, PEAK_RATE, len(batches), pct_start=WARM_UP, anneal_strategy="linear", cycle_momentum=False
    )
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    for batch in tqdm(batches, desc="training in bf16" if has_bfloat16 else "training", disable=None):
        vectors, labels, tags = map(torch.stack, zip(*batch))
        kept = F.dropout(torch.ones_like(vectors[:, :1]), CHANNEL_DROPOUT)
        with torch.autocast("cpu", enabled=has_bfloat16):
            label_logits, tag_logits = parser(torch.lerp(parser.mean, vectors, kept))
            loss = F.cross_entropy(label_logits.flatten(0, 1), labels.flatten(), reduction="sum")
            loss += F.cross_entropy(tag_logits.flatten(0, 1), tags.flatten(), reduction="sum")
        optimizer.zero_grad()
        (loss / WORDS_PER_BATCH).backward()
        torch.nn.utils.clip_grad_norm_(parser.parameters(), CLIP_NORM)
        optimizer.step()
        schedule.step()


def main(treebank: Path, /, out: Path = WEIGHTS, generated: int = 9000, epochs: int = 13, seed: int = 0) -> None:
    """Train on the treebank's train files and `generated` captions."""
    choose_device("cpu")
    torch.manual_seed(seed)
    train = read_trees(treebank, "train")
    short_captions = [tree for tree in captions.generate(generated, seed) if len(tree.leaves()) <= MAX_CAPTION_WORDS]
    parser, examples = prepare([without_full_stop(tree) for tree in train] + short_captions)
    fit(parser, examples, epochs, random.Random(seed))
    parser.save(out)
    print(f"wrote {out}")


if __name__ == "__main__":
    run(lambda: tyro.cli(main))
