"""SigLIP, frozen: pictures and texts as vectors of unit length, whose dot product says how well they fit."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pr_support.devices import full_precision
from pr_support.pretrained.frozen import as_input, load_frozen
from pr_support.pretrained.hub import named_errors

NAME = "google/siglip-base-patch16-224"
STATISTICS = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
TEXTS_AT_ONCE = 16


@cache
def load(name: str) -> tuple[Any, Any]:
    """The tokenizer and the network."""
    from transformers import AutoTokenizer, SiglipModel

    network = load_frozen(SiglipModel, name, harmless="position_ids")
    with named_errors(name):
        return AutoTokenizer.from_pretrained(name), network


def width(name: str) -> int:
    return load(name)[1].config.vision_config.hidden_size


@torch.no_grad()
@full_precision()
def encode_images(name: str, images: Sequence[Tensor]) -> Tensor:
    """uint8 [3, h, w] images of any sizes, each squashed to a square -> [images, c], on the CPU."""
    _, network = load(name)
    side = network.config.vision_config.image_size
    pixels = torch.cat([as_input(image, (side, side), network, STATISTICS) for image in images])
    return F.normalize(network.vision_model(pixels).pooler_output.float(), dim=-1).cpu()


@torch.no_grad()
@full_precision()
def encode_texts(name: str, texts: Sequence[str]) -> Tensor:
    """[texts, c], on the CPU. SigLIP reads the first 64 word pieces, and was trained with padding to that length."""
    tokenizer, network = load(name)
    length, distinct = network.config.text_config.max_position_embeddings, list(dict.fromkeys(texts))
    ids = tokenizer(distinct, padding="max_length", max_length=length, truncation=True, return_tensors="pt").input_ids
    vectors = [network.text_model(some.to(network.device)).pooler_output for some in ids.split(TEXTS_AT_ONCE)]
    return F.normalize(torch.cat(vectors).float(), dim=-1).cpu()[[distinct.index(text) for text in texts]]
