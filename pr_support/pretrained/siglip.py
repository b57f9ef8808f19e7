"""SigLIP, frozen: pictures and texts as vectors of unit length, whose dot product says how well they fit."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load as from_bytes
from safetensors.torch import save as to_bytes
from torch import Tensor

from pr_support.devices import full_precision
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.pretrained.frozen import as_input, load_frozen
from pr_support.pretrained.hub import TOKENIZER, fetch, named_errors

NAME = "google/siglip-base-patch16-224"
STATISTICS = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
TEXTS_AT_ONCE = 16


@cache
def load(name: str) -> tuple[Any, Any]:
    """The tokenizer and the network."""
    from transformers import AutoTokenizer, SiglipModel

    source = fetch(name, TOKENIZER)
    network = load_frozen(SiglipModel, source, harmless="position_ids")
    with named_errors(name):
        return AutoTokenizer.from_pretrained(source), network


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


@cache
def encode_vocabulary(name: str, texts: tuple[str, ...]) -> Tensor:
    """`encode_texts` for texts that every run needs. The vectors are kept on disk, beside the Hub's downloads."""
    from huggingface_hub import constants

    if Path(name).is_dir():  # its weights may change, and a download's cannot
        return encode_texts(name, texts)
    key = sha256(repr((load(name)[1].dtype, fetch(name), texts)).encode()).hexdigest()
    path = Path(constants.HF_ASSETS_CACHE, "planner-refiner", f"{key}.safetensors")
    with suppress(OSError, SafetensorError):
        return from_bytes(path.read_bytes())["vectors"]
    vectors = encode_texts(name, texts)
    with suppress(OSError, InputError), whole(path, replace=True) as draft:
        draft.write_bytes(to_bytes({"vectors": vectors}))
    return vectors
