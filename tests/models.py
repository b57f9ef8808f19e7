"""Tiny models and data that the tests of the assembled model share."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

import train_rvos
import train_vtg
from planner_refiner import RVOS, VTG, VTGConfig
from pr_support.datasets import events, shapes
from pr_support.devices import default_device
from pr_support.pretrained.segmenters import SHAPES, start_segmenter
from pr_support.training.batches import micro_batches
from pr_support.training.span_batches import SpanBatches

ROOT = Path(__file__).parent.parent
CHECKPOINT = str(ROOT / "tests" / "data" / "mask2former-transformers4")
VIDEOS = shapes.generate("train", 4).videos
SPAN_VIDEOS, FEATURES = events.generate("train", 4)
TEXTS = [expression.text for expression in VIDEOS[1].expressions]


@cache
def _known():
    model = VTG(VTGConfig(tokens=1, dim=8))
    model.remember([e.text for v in VIDEOS for e in v.expressions] + [q.text for v in SPAN_VIDEOS for q in v.queries])
    return model.known


def _ready(model):
    model.known = dict(_known())
    model.language.fit(list(model.known.values()))
    return model.to(default_device())


def rvos_model(**changes):
    """Around the shipped segmenter, with language at the queries. It always answers, so its masks are not empty."""
    torch.manual_seed(0)
    defaults = {"language_at_queries": True, "video_queries": 2, "one_target": True}
    config = replace(train_rvos.PRESETS["toy"].model, **defaults | changes)
    return _ready(RVOS(config, start_segmenter(SHAPES, 12, decoders_will_train=True)))


def vtg_model(**changes):
    torch.manual_seed(0)
    return _ready(VTG(replace(train_vtg.PRESETS["toy"].model, **{"feature_shape": (events.WIDTH,)} | changes)))


def batches_for(model, **changes):
    """The model's batches and training settings. Nothing is frozen unless `changes` says so."""
    if isinstance(model, RVOS):
        defaults = {"batch": 2, "frames": 4, "frozen": "nothing"}
        settings = replace(train_rvos.PRESETS["toy"].training, **defaults | changes)
        return train_rvos.prepare(model, VIDEOS, settings), settings
    settings = replace(train_vtg.PRESETS["toy"].training, **{"batch": 2} | changes)
    return SpanBatches(
        SPAN_VIDEOS, lambda name: train_vtg.pooled(FEATURES, 32, name), settings, default_device()
    ), settings


def first_batch(model, **changes):
    batches, _ = batches_for(model, **changes)
    (samples,) = micro_batches(batches[0][0], 100)
    return batches.collate(samples)
