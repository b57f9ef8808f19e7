"""The training scripts' own steps, timed on generated data with random weights. Nothing is downloaded."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

import train_rvos
import train_vtg
from planner_refiner import RVOS, VTG, VTGConfig, load
from pr_support.datasets import referrals, shapes
from pr_support.datasets.masks import Expression
from pr_support.datasets.vtg import Query, SpanVideo
from pr_support.datasets.wordings import descriptions
from pr_support.devices import to_device
from pr_support.pretrained.mask2former import Segmenter
from pr_support.training.loop import Run
from pr_support.training.track_batches import TrackBatches
from pr_support.video import open_video
from tools.benchmark.rvos import generated_texts, random_phrases, stock_mask2former
from tools.benchmark.timing import Ratio, on_gpu

SIGLIP_WIDTH = 768


class TimedRun(Run):
    """A few iterations, each timed once its batch has been read. The first fills the cache of frozen features."""

    fastest = float("inf")

    def iterations(self, model: Any, optimiser: Any, batches: Any, validate: Any = None) -> Iterator[Iterator[Any]]:
        optimiser.set_rate(self.settings.learning_rate)
        for iteration in range(4 if on_gpu() else 2):
            drawn, start = batches.draw(iteration), time.perf_counter()
            yield self.parts(model, batches, drawn)
            if on_gpu():
                torch.cuda.synchronize()
            self.fastest = min(self.fastest, time.perf_counter() - start)


def rvos_iteration(settings: train_rvos.RVOSSettings) -> float:
    model = to_device(RVOS(settings.model, Segmenter(stock_mask2former())))
    model.known.add(generated_texts(64), random_phrases)
    expressions = tuple(Expression(text, text, (str(k % 4 + 1),)) for k, text in enumerate(model.known))
    (video,) = shapes.generate("benchmark", 1).videos
    clip = open_video(np.stack(list(video.video.frames(range(settings.frames)))))
    video = replace(video, video=clip, expressions=expressions, labelled=video.labelled[: len(clip)])
    train_rvos.train(
        model, train_rvos.prepare(model, [video], replace(settings, flip=False)), run := TimedRun(settings, "rvos")
    )
    return run.fastest


def vtg_iteration(settings: train_vtg.VTGSettings) -> float:
    if isinstance(settings.model, VTGConfig):
        model, rows = to_device(VTG(settings.model)), torch.randn(settings.model.clips, *settings.model.feature_shape)
        model.known.add(["a text"], random_phrases)
    else:
        model, rows = load("ready-vtg"), torch.randn(120, SIGLIP_WIDTH)
        model.known.add(["a text"], lambda _: [rows[:3]])
    video = SpanVideo("a video", 60.0, (Query(0, "a text", ((10.0, 20.0),)),))
    batches = train_vtg.prepare(model, [video], {video.name: rows.numpy()}, settings)
    train_vtg.train(model, batches, run := TimedRun(settings, "vtg"))
    return run.fastest


def ready_rvos_iteration(settings: Any) -> float:
    model, scenes = load("ready-rvos"), referrals.batches("benchmark", descriptions("train", 100), settings.texts)
    batches = TrackBatches([(str(k), next(scenes)) for k in range(settings.batch)], settings.rehearsed, settings)
    model.known.add([said.text for said in [*batches.generated, *descriptions("train", 100)]], random_phrases)
    train_rvos.train(model.train(), batches, run := TimedRun(settings, "rvos"))
    return run.fastest


def seconds_per_text(preset: str, texts: int) -> float:
    """Of a whole batch on a GPU, and of one clip on a CPU. Augmentation is off, so that all clips have one size."""
    settings = replace(train_rvos.PRESETS[preset], texts=texts, augment=False)
    settings = settings if on_gpu() else replace(settings, batch=1)
    return rvos_iteration(settings) / (settings.batch * texts)


def time_training() -> Iterator[Ratio]:
    baseline = seconds_per_text("paper", texts=1)
    for preset in ("paper", "finetune"):
        yield Ratio(
            f"RVOS training, {preset}, per text", seconds_per_text(preset, train_rvos.PRESETS[preset].texts), baseline
        )


def time_presets(micro_batch: int | None) -> Iterator[str]:
    if not on_gpu():
        yield "presets: not timed, because there is no GPU"
        return
    jobs: list[tuple[str, Any, Any]] = [
        ("RVOS paper", train_rvos.PRESETS["paper"], rvos_iteration),
        ("RVOS finetune", train_rvos.PRESETS["finetune"], rvos_iteration),
        ("RVOS ready", train_rvos.PRESETS["ready"], ready_rvos_iteration),
        ("VTG paper", train_vtg.PRESETS["paper"], vtg_iteration),
        ("VTG ready", train_vtg.PRESETS["ready"], vtg_iteration),
    ]
    for name, settings, iteration in jobs:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        seconds = iteration(replace(settings, micro_batch=micro_batch or settings.micro_batch))
        whole = f"{seconds * settings.iterations / 3600:.1f} h for {settings.iterations:,}"
        used, reserved = torch.cuda.max_memory_allocated() / 1e9, torch.cuda.max_memory_reserved() / 1e9
        yield f"{name}: {seconds:.3f} s an iteration, {whole}; {used:.1f} GB used, {reserved:.1f} GB reserved"
