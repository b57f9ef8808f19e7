"""RVOS inference at the paper's size, with random weights and generated frames: neither changes the work."""

import copy
import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from einops import einsum
from torch import Tensor
from transformers import Mask2FormerConfig, Mask2FormerForUniversalSegmentation

from backbones import Phrases
from planner_refiner import RVOS, RVOSConfig
from pr_support.datasets import shapes
from pr_support.devices import default_device, inference, to_device
from pr_support.pretrained import roberta
from pr_support.pretrained.mask2former import IMAGENET_MEAN, IMAGENET_STD, Segmenter
from pr_support.pretrained.segmenters import swin_config
from pr_support.video.key_frames import as_tensor, frames_at_once
from tools.benchmark.timing import Ratio, timed, timed_baseline


def stock_mask2former() -> Any:
    torch.manual_seed(0)
    config = Mask2FormerConfig(backbone_config=swin_config(), num_queries=20, num_labels=80)
    return Mask2FormerForUniversalSegmentation(config).to(default_device()).eval()


def generated_texts(count: int) -> list[str]:
    rng = random.Random(count)
    return [shapes.describe(rng, shapes.make_scene(rng, (1, 3), 9)[0]) for _ in range(count)]


def random_phrases(texts: Sequence[str]) -> list[Phrases]:
    """Stand-ins for RoBERTa's vectors, two steps for each text, for timings that must not download it."""
    return [Phrases(*(torch.randn(rows, roberta.WIDTH).half() for rows in (10, 2, 2))) for _ in texts]


def run_stock(stock: Any, frames: Tensor, queries: Tensor) -> Tensor:
    """Mask2Former on every frame for one text's queries, as LMPM's design requires -> the last frame's masks."""
    stock.model.transformer_module.queries_features.weight.data = queries.float()
    mean, std = (torch.tensor(x, device=stock.device)[:, None, None] for x in (IMAGENET_MEAN, IMAGENET_STD))
    with inference(stock):
        for chunk in frames.split(frames_at_once(frames.shape[-2:], stock.device)):
            masks = stock((chunk.to(stock.device) / 255 - mean) / std).masks_queries_logits
    return masks[-1]


def time_inference(frames: int, offline: bool) -> Iterator[Ratio]:
    """We go from text and frames to masks at the video's size. The baseline is charged for Mask2Former alone.

    It does the same work for every text, so it is timed for one of them and multiplied.
    """
    stock = stock_mask2former()
    model = to_device(RVOS(RVOSConfig(one_target=True), Segmenter(copy.deepcopy(stock)))).eval()
    video = np.random.default_rng(0).integers(256, size=(frames, *model.config.size, 3), dtype=np.uint8)
    pixels, texts = as_tensor(video), generated_texts(16)
    if offline:
        model.known.add([*texts, "a warm-up"], random_phrases)
    list(model.segment(video[:2], ["a warm-up"]))

    with inference(model):
        language = model.read(texts)
        assert model.backbone.attend is not None
        queries = model.backbone.attend(model.backbone.segmenter.queries, language)[-1]
        found = model.backbone([pixels[-1:].to(default_device())], language)
        vectors = model.backbone.segmenter.mask_vectors(found.tokens[0, -1, -1])
        our_masks = einsum(vectors, found.mask_features[0], "n c, c h w -> n h w")
    agreement = ((our_masks > 0) == (run_stock(stock, pixels[-1:], queries) > 0)).float().mean()
    if agreement < (0.999 if stock.device.type == "cpu" else 0.95):  # bf16 rounds the two differently
        raise RuntimeError(f"the two segmenters agree on only {agreement:.2%} of the pixels")

    repeats = 1 if stock.device.type == "cpu" else 4  # a GPU prepares its kernels for each new shape
    baseline, _ = timed_baseline(partial(run_stock, stock, pixels, queries), repeats)
    for count in (16, 1):
        ours, _ = timed(partial(lambda some: sum(1 for _ in model.segment(video, some)), texts[:count]), repeats)
        yield Ratio(f"RVOS inference, {frames} frames, {count} text(s)", ours, count * baseline)
