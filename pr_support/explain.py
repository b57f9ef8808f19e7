"""One picture of the recurrence: for each step its sub-prompt, its two attentions and the prediction so far."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from einops import einsum, rearrange, reduce
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from torch import Tensor

from pr_support.devices import inference
from pr_support.drawing.charts import Timeline, plot_timeline
from pr_support.drawing.masks import THUMBNAIL_SIDE, shrunk, spread
from pr_support.errors import InputError
from pr_support.pretrained.extraction import clip_features
from pr_support.video.key_frames import KeyFrames

MAX_STEPS, MAX_FRAMES, FRAMES_SHOWN = 16, 300, 5
HALO = withStroke(linewidth=2, foreground="white")


class Step(NamedTuple):
    noun: str
    verb: str
    spatial: Tensor  # [t, n]: how much a frame's tokens attend to each of them
    temporal: Tensor  # [n, t]: how much a track attends to each of its frames
    refined: Tensor


@contextmanager
def _attention_received(stage: Any) -> Iterator[list[Tensor]]:
    """Collect, for each call of a GuidedAttention, each key's weight as a mean over heads and queries."""
    seen: list[Tensor] = []

    def look(_module: Any, _inputs: Any, qkv: Tensor) -> None:
        pattern = f"1 t n (qkv heads d) -> qkv {'t heads n' if stage.across == 'n' else 'n heads t'} d"
        q, k, _ = rearrange(qkv.float(), pattern, qkv=3, heads=stage.heads)
        scores = q @ k.mT / q.shape[-1] ** 0.5 + (0 if stage.time_bias is None else stage.time_bias(q.shape[-2]))
        seen.append(reduce(scores.float().softmax(-1), "apart heads query key -> apart key", "mean").cpu())

    with stage.to_qkv.register_forward_hook(look):
        yield seen


def trace(model: Any, tokens: Tensor, text: str, language: Any) -> list[Step]:
    """Refine one sample's [1, t, n, c] tokens a step at a time."""
    if model.config.variant not in ("full", "swapped", "no-language", "no-planner"):
        raise InputError(f"explain draws a chain of steps in space and time, which '{model.config.variant}' lacks")
    (plan,), steps = model.plan([text]), []
    if len(plan) > MAX_STEPS:
        raise InputError(f"explain draws up to {MAX_STEPS} steps, and this text has {len(plan)}")
    with _attention_received(model.refiner.spatial) as spatial, _attention_received(model.refiner.temporal) as temporal:
        for p, prompt in enumerate(plan):
            tokens = model.refiner.step(tokens, language.nouns[:, p], language.verbs[:, p])
            steps.append(Step(prompt.noun, prompt.verb, torch.cat(spatial), torch.cat(temporal), tokens))
            spatial.clear()
            temporal.clear()
    return steps


def _rows(text: str, steps: list[Step], last_title: str, last_width: float) -> tuple[Figure, np.ndarray]:
    """A row for each step, with its sub-prompt written in."""
    figure = Figure(figsize=(7.5 + last_width, 0.8 + 1.5 * len(steps)), layout="constrained")
    figure.suptitle(textwrap.fill(f"“{text}”", 110), parse_math=False)
    grid = figure.subplots(len(steps), 4, squeeze=False, width_ratios=[2, 1.8, 2.6, last_width])
    for axes, title in zip(grid[0], ("sub-prompt", "spatial attention", "temporal attention", last_title)):
        axes.set_title(title, fontsize=10)
    for number, (step, row) in enumerate(zip(steps, grid), start=1):
        phrases = (textwrap.fill(f"{name}: {words or '-'}", 24) for name, words in (("N", step.noun), ("V", step.verb)))
        row[0].text(0, 0.5, "\n".join([f"step {number}", *phrases]), va="center", parse_math=False)
        row[0].set_axis_off()
    return figure, grid


def _heat(axes: Any, values: Tensor, down: str, seconds: float | None = None) -> None:
    extent = None if seconds is None else (0, seconds, len(values) - 0.5, -0.5)
    image = axes.imshow(values.numpy(), aspect="auto", cmap="magma", vmin=0, interpolation="nearest", extent=extent)
    axes.figure.colorbar(image, ax=axes).ax.tick_params(labelsize=7)
    axes.locator_params(integer=True)
    axes.tick_params(labelsize=7)
    axes.set_xlabel("frame" if seconds is None else "seconds", fontsize=8, labelpad=0)
    axes.set_ylabel(down, fontsize=8, labelpad=0)


def explain_segmentation(model: Any, source: Any, text: str, fps: float | None = None) -> Figure:
    frames = KeyFrames(source, fps, model.config.fps, model.config.size, texts=1)
    if len(frames.indices) > MAX_FRAMES:
        raise InputError(f"explain draws up to {MAX_FRAMES} frames at the model's rate, not {len(frames.indices)}")
    size, stride = shrunk(frames.video.size, THUMBNAIL_SIDE)
    with inference(model):
        language = model.language(model.read([text]))
        tokens, places, mask_features = model.watch(frames, language)
        tracks = model.track(tokens, places, frames.times[None].to(tokens.device), 1)
        steps = trace(model, tracks.tokens, text, language)
        found = [model.choose(model.head(step.refined, tracks, language), model.config.one_target) for step in steps]
        middle = len(frames.indices) // 2
        objects = einsum(tracks.mask_vectors[0, middle].float(), mask_features[middle], "n c, c h w -> n h w").float()
        objects = torch.nn.functional.interpolate(objects[None], size, mode="bilinear")[0].cpu() > 0

    shown = [int(frames.indices[key]) for key in spread(len(frames.indices), FRAMES_SHOWN)]
    pixels, (backdrop,) = list(frames.video.frames(shown, size)), frames.video.frames([frames.indices[middle]], size)
    figure, grid = _rows(text, steps, "prediction so far", 7)
    for step, vectors, (_, spatial, temporal, prediction) in zip(steps, found, grid):
        weights = (objects * step.spatial[middle, :, None, None]).amax(0)
        spatial.imshow(backdrop.mean(-1), cmap="gray", vmin=0, vmax=255)
        spatial.imshow(np.ma.masked_equal(weights.numpy(), 0), cmap="magma", vmin=0, alpha=0.9)
        for track in tracks.chances[0, middle].argsort(descending=True)[:8].tolist():
            if objects[track].any():
                y, x = objects[track].nonzero().float().mean(0).tolist()
                spatial.text(x, y, str(track), fontsize=8, ha="center", va="center", path_effects=[HALO])
        spatial.set_axis_off()
        _heat(temporal, step.temporal, "track")
        masks = [mask[0, ::stride, ::stride] for mask in model.masks(frames, vectors, mask_features).at(shown)]
        strip, inside = np.hstack(pixels), np.hstack(masks)
        prediction.imshow(np.where(inside[..., None], strip, strip // 2))
        prediction.contour(inside, [0.5], colors="white")
        prediction.vlines(np.arange(1, len(shown)) * size[1], 0, len(strip) - 1, colors="white")
        prediction.set_axis_off()
    return figure


def explain_grounding(model: Any, source: Any, text: str, duration: float | None = None) -> Figure:
    features, duration = clip_features(source, duration, model.config.feature_shape, model.config.extractor)
    with inference(model):
        language = model.language(model.read([text]))
        steps = trace(model, model.watch(features), text, language)
        scores = [
            model.head(step.refined, language, step.refined.new_full((1,), duration)).float().sigmoid()
            for step in steps
        ]

    figure, grid = _rows(text, steps, "scores so far", 5)
    for step, own, (_, spatial, temporal, prediction) in zip(steps, scores, grid):
        _heat(spatial, step.spatial.T, "token", duration)
        _heat(temporal, step.temporal, "token", duration)
        plot_timeline(prediction, Timeline(text, duration, model.head.spans.cpu().numpy(), own[0].cpu().numpy()))
    return figure
