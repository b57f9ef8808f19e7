"""Tiny models and data that the tests of the assembled model share."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

import train_rvos
import train_vtg
from planner_refiner import RVOS, VTG, VTGConfig
from pr_support.datasets import events, shapes
from pr_support.devices import to_device
from pr_support.pretrained.segmenters import SHAPES, start_segmenter
from pr_support.training.loop import Run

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
    model.known.update(_known())
    model.language.fit(list(model.known.values()))
    return to_device(model)


def rvos_model(**changes):
    """Around the shipped segmenter, with language at the queries. It always answers, so its masks are not empty."""
    torch.manual_seed(0)
    defaults = {"language_at_queries": True, "video_queries": 2, "one_target": True}
    config = replace(train_rvos.PRESETS["toy"].model, **defaults | changes)
    return _ready(RVOS(config, start_segmenter(SHAPES, 12, decoders_will_train=True)))


def vtg_model(**changes):
    torch.manual_seed(0)
    return _ready(VTG(replace(train_vtg.PRESETS["toy"].model, **{"feature_shape": (events.WIDTH,)} | changes)))


def settings_for(model, **changes):
    """The toy's settings, for this model. Nothing is frozen unless `changes` says so."""
    if isinstance(model, RVOS):
        return replace(
            train_rvos.PRESETS["toy"], model=model.config, **{"batch": 2, "frames": 4, "frozen": "nothing"} | changes
        )
    return replace(train_vtg.PRESETS["toy"], model=model.config, **{"batch": 2} | changes)


def batches_for(model, **changes):
    if isinstance(model, RVOS):
        return train_rvos.prepare(model, VIDEOS, settings_for(model, **changes))
    return train_vtg.prepare(model, SPAN_VIDEOS, FEATURES, settings_for(model, **changes))


def first_batch(model, **changes):
    batches = batches_for(model, **changes)
    return batches.collate(batches.draw(0).samples, 1)


def trained(model, folder, batches=None, **changes):
    """Take the model through its script's own loop."""
    script, task = (train_rvos, "rvos") if isinstance(model, RVOS) else (train_vtg, "vtg")
    run = Run(settings_for(model, out=folder, **changes), task)
    run.create({})
    script.train(model, batches or batches_for(model, **changes), run)
    return run


def first_gradients(model, folder, **changes):
    gradients = {}

    def keep(*_):
        gradients.update({name: x.grad.clone() for name, x in model.named_parameters() if x.grad is not None})

    with register_optimizer_step_pre_hook(keep):
        trained(model, folder, iterations=1, clip_norm=1e9, **changes)
    return gradients
