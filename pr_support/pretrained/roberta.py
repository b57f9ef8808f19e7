"""The one frozen RoBERTa that serves both the parser and the language backbone."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch
from einops import einsum
from torch import Tensor

from pr_support.devices import full_precision, to_device
from pr_support.errors import InputError
from pr_support.pretrained.hub import TOKENIZER, fetch, load_whole

NAME = "FacebookAI/roberta-base"
WIDTH = 768
MAX_PIECES = 512
PIECES_PER_BATCH = 1024
HALFWAY = 6  # the layer at which the parser stops
SENTENCES_KEPT = 2048  # twice the texts that are parsed and then encoded at once. A word piece takes 3 kB.

_halfway: dict[tuple[int, ...], Tensor] = {}  # for the pieces of a recent sentence, their states after that layer


@cache
def load() -> tuple[Any, Any]:
    """The tokenizer and the network, loaded once for each process."""
    from transformers import AutoTokenizer, RobertaModel

    source = fetch(NAME, TOKENIZER)
    with torch.random.fork_rng():  # so that a seeded run does not depend on who loads RoBERTa first
        model = load_whole(RobertaModel, source, harmless=r"^lm_head\.|pooler\.|position_ids", add_pooling_layer=False)
    tokenizer = AutoTokenizer.from_pretrained(source, add_prefix_space=True)
    return tokenizer, to_device(model.requires_grad_(False).eval())


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    """Indices in groups of similar length, so that little is padding."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > PIECES_PER_BATCH:
            yield batch
            batch = []
        batch.append(index)
    yield batch


@full_precision()
def _run_layers(model: Any, ids: Tensor, depth: int, resume: bool) -> list[Tensor]:
    """Padded [b, pieces] ids -> the [b, pieces, c] states before the first layer and after each.

    With `resume`, a sentence that the parser has just read starts where that stopped, and has no earlier states.
    """
    is_piece = ids != model.config.pad_token_id
    keys = [tuple(row[own].tolist()) for row, own in zip(ids, is_piece)]
    states, is_piece = [model.embeddings(ids.to(model.device))], is_piece.to(model.device)
    fresh = []
    for row, key in enumerate(keys):
        if resume and (known := _halfway.pop(key, None)) is not None:
            states[0][row, : len(key)] = known
        else:
            fresh.append(row)
    for number, layer in enumerate(model.encoder.layer[:depth]):
        states.append(states[-1].clone())
        rows = fresh if number < HALFWAY else list(range(len(ids)))
        if rows:
            states[-1][rows] = layer(states[-1][rows], is_piece[rows, None, None])
    if depth == HALFWAY:
        if len(_halfway) > SENTENCES_KEPT:
            _halfway.clear()
        _halfway.update((key, state[: len(key)].clone()) for key, state in zip(keys, states[-1]))
    return states


@torch.no_grad()
def encode_words(sentences: Sequence[Sequence[str]], layers: Sequence[int] = (12,)) -> list[Tensor]:
    """For each sentence, [l, len(layers), 768] on the CPU: the mean of each word's pieces after the given layers.

    Words are lower-cased, and layers past the deepest one asked for are not run.
    """
    if not sentences:
        return []
    tokenizer, model = load()
    encoded = tokenizer([[word.lower() for word in words] for words in sentences], is_split_into_words=True)
    lengths = [len(ids) for ids in encoded.input_ids]
    if max(lengths) > MAX_PIECES:
        start = " ".join(sentences[lengths.index(max(lengths))])[:40]
        raise InputError(f"'{start}...' has {max(lengths)} word pieces, and RoBERTa reads at most {MAX_PIECES}")

    vectors: dict[int, Tensor] = {}
    for batch in _batches(lengths):
        ids = torch.full((len(batch), lengths[batch[-1]]), tokenizer.pad_token_id)
        owners = torch.full_like(ids, -1)
        for row, index in enumerate(batch):
            ids[row, : lengths[index]] = torch.tensor(encoded.input_ids[index])
            owners[row, : lengths[index]] = torch.tensor([-1 if w is None else w for w in encoded.word_ids(index)])
        states = _run_layers(model, ids, max(layers), resume=min(layers) >= HALFWAY)
        owners = owners.to(model.device)
        with full_precision():
            pieces = (owners[:, None] == torch.arange(int(owners.max()) + 1, device=model.device)[:, None]).float()
            means = pieces / pieces.sum(-1, keepdim=True).clamp(min=1)
            words = einsum(means, torch.stack([states[k] for k in layers]), "b l piece, k b piece c -> b l k c").cpu()
        for row, index in enumerate(batch):
            vectors[index] = words[row, : len(sentences[index])].clone()
    return [vectors[index] for index in range(len(sentences))]
