"""Where a Mask2Former comes from: a checkpoint, a Swin with new light decoders, or a saved model."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoConfig, Mask2FormerConfig, Mask2FormerForUniversalSegmentation, SwinBackbone, SwinConfig
from transformers.utils import logging

from pr_support.errors import InputError
from pr_support.pretrained.hub import load_whole, named_errors
from pr_support.pretrained.mask2former import Segmenter

SHAPES = "shapes"  # the name of the shipped segmenter, which knows the generated shapes and no language
SHAPES_FOLDER = Path(__file__).parent.parent / "weights" / "shapes-segmenter"
STAGES = ["stage1", "stage2", "stage3", "stage4"]
UNUSED = r"swin\.layernorm\.|relative_position_index"  # Swin's last norm feeds only its classifier


def swin_config(**sizes: Any) -> Any:
    """A Swin backbone that hands out all four stages. With no arguments it is Swin-T."""
    return SwinConfig(out_features=STAGES, **sizes)


def light_config(backbone: Any, queries: int, dim: int, layers: int) -> Any:
    """Mask2Former with decoders small enough to train on a CPU."""
    return Mask2FormerConfig(
        backbone_config=backbone,
        num_queries=queries,
        num_labels=1,
        feature_size=dim,
        mask_feature_size=dim,
        hidden_dim=dim,
        num_attention_heads=2,
        encoder_layers=1,
        encoder_feedforward_dim=2 * dim,
        decoder_layers=layers + 1,
        dim_feedforward=2 * dim,
    )


def _around_swin(name: str, queries: int) -> Any:
    harmless = rf"{UNUSED}|^classifier\.|hidden_states_norms"  # those norms start as the identity, not at random
    swin = load_whole(SwinBackbone, name, harmless, out_features=STAGES)
    network = Mask2FormerForUniversalSegmentation(light_config(swin.config, queries, dim=64, layers=3))
    network.model.pixel_level_module.encoder.load_state_dict(swin.state_dict())
    return network


def _from_checkpoint(name: str, queries: int) -> Any:
    network = load_whole(Mask2FormerForUniversalSegmentation, name, UNUSED)
    if network.config.pre_norm:
        raise InputError(f"the segmenter '{name}' has pre-norm decoder layers, which are not supported")
    if network.config.num_queries < queries:
        raise InputError(f"the segmenter '{name}' has {network.config.num_queries} queries, and {queries} are needed")
    transformer = network.model.transformer_module
    for table in ("queries_embedder", "queries_features"):
        kept = getattr(transformer, table).weight[:queries].detach().clone()
        setattr(transformer, table, nn.Embedding.from_pretrained(kept, freeze=False))
    network.config.num_queries = queries
    return network


def start_segmenter(name: str, queries: int, decoders_will_train: bool) -> Segmenter:
    """The segmenter that a new model starts from. `name` is a Mask2Former or a Swin: a Hub id or a folder."""
    name = str(SHAPES_FOLDER) if name == SHAPES else name
    with named_errors(name):
        kind = AutoConfig.from_pretrained(name).model_type
    if kind == "mask2former":
        return Segmenter(_from_checkpoint(name, queries))
    if kind != "swin":
        raise InputError(f"the segmenter '{name}' is a {kind} model, and must be a Mask2Former or a Swin")
    if not decoders_will_train:
        raise InputError(f"'{name}' is a Swin without decoders, so new ones must train: use --frozen backbone")
    print(f"{name} is a backbone only: its light decoders start from random weights")
    return Segmenter(_around_swin(name, queries))


def freeze(segmenter: Segmenter, stages: int) -> None:
    """Keep the first `stages` from training: Swin, then the pixel decoder, then all the rest."""
    for part in [segmenter.swin, segmenter.pixel_decoder, segmenter][:stages]:
        part.requires_grad_(False).eval()
    for name, weight in segmenter.named_parameters():
        if re.search(UNUSED, name):  # with several processes, every trainable weight must get a gradient
            weight.requires_grad = False


def portable(segmenter: Segmenter) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The configuration and tensors under the Hub's key names, which outlive transformers' own module names."""
    logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        segmenter.network.save_pretrained(folder)
        tensors = {name: tensor.clone() for name, tensor in load_file(Path(folder, "model.safetensors")).items()}
        return json.loads(Path(folder, "config.json").read_bytes()), tensors


def from_portable(config: Any, tensors: dict[str, Tensor], source: str) -> Segmenter:
    """The inverse of `portable`. `source` names the model in errors."""
    with named_errors(source):
        settings = Mask2FormerConfig.from_dict(config)
    return Segmenter(
        load_whole(Mask2FormerForUniversalSegmentation, source, UNUSED, config=settings, state_dict=tensors)
    )
