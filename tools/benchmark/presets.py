"""The time and memory of one whole iteration of the presets that are meant for a GPU. Nothing is downloaded."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

import train_rvos
import train_vtg
from planner_refiner import VTG
from pr_support.datasets.vtg import Query, SpanVideo
from pr_support.devices import default_device, recompute
from pr_support.training.loop import Training
from pr_support.training.span_batches import SpanBatches
from tools.benchmark.rvos import rvos_iteration
from tools.benchmark.timing import iteration, random_phrases, timed


def vtg_iteration(settings: Training) -> Callable[[], None]:
    model = VTG(train_vtg.PRESETS["paper"].model).to(default_device()).train()
    model.known, clips = random_phrases(["a text"]), torch.randn(model.config.clips, *model.config.feature_shape)
    if settings.checkpointing:
        recompute(model.refiner, "step")
    video = SpanVideo("a video", 60.0, (Query(0, "a text", ((10.0, 20.0),)),))
    batches = SpanBatches([video], lambda _: clips, settings, default_device())
    return iteration(model, batches, batches[0], settings)


def time_presets(micro_batch: int | None) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield "presets: not timed, because there is no GPU"
        return
    for name, settings, make in (
        ("RVOS paper", train_rvos.PRESETS["paper"].training, rvos_iteration),
        ("RVOS finetune", train_rvos.PRESETS["finetune"].training, rvos_iteration),
        ("VTG paper", train_vtg.PRESETS["paper"].training, vtg_iteration),
    ):
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        seconds, _ = timed(make(replace(settings, micro_batch=micro_batch or settings.micro_batch)), repeats=4)  # type: ignore[arg-type]
        whole = f"{seconds * settings.iterations / 3600:.1f} h for {settings.iterations:,}"
        used, reserved = torch.cuda.max_memory_allocated() / 1e9, torch.cuda.max_memory_reserved() / 1e9
        yield f"{name}: {seconds:.3f} s an iteration, {whole}; {used:.1f} GB used, {reserved:.1f} GB reserved"
