"""What `predict.py explain` shows: the model's answer after each step of the plan, and where that step attended."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange, reduce
from torch import Tensor, nn

from backbones import Clips, Language, Tracks
from heads import mask_logits
from planner_refiner import RVOS, VTG, PlannerRefiner
from pr_support.devices import inference
from pr_support.drawing.charts import Timeline
from pr_support.drawing.masks import THUMBNAIL_SIDE, shrunk, spread
from pr_support.drawing.steps import Scene, Step, draw_mask_steps, draw_span_steps
from pr_support.errors import InputError
from pr_support.video import VideoSource
from pr_support.video.key_frames import KeyFrames
from pr_support.video.lazy_masks import Masks
from ready import ReadyRVOS
from ready_spans import ReadyVTG
from refiner import GuidedAttention

MAX_STEPS, MAX_FRAMES, FRAMES_SHOWN, TRACKS_SHOWN = 16, 300, 5, 8
CHAINED = ("full", "swapped", "no-language", "no-planner")  # the variants that take steps in space and in time


@contextmanager
def attention_received(stage: GuidedAttention) -> Iterator[list[Tensor]]:
    """Collect, for each of the stage's sequences, the attention that each token gets: a mean over heads and tokens."""
    seen: list[Tensor] = []

    def look(_module: nn.Module, _inputs: Any, qkv: Tensor) -> None:
        frames, qkv = qkv.shape[1], rearrange(qkv.float(), f"b t n c -> {stage.sequences}")
        q, k, _ = rearrange(qkv, "seq length (qkv heads d) -> qkv seq heads length d", qkv=3, heads=stage.heads)
        scores = q @ k.mT / q.shape[-1] ** 0.5 + (0 if stage.time_bias is None else stage.time_bias(frames, frames))
        seen.extend(reduce(scores.float().softmax(-1), "seq heads looking seen -> seq seen", "mean").cpu())

    with stage.to_qkv.register_forward_hook(look):
        yield seen


def trace(model: PlannerRefiner, visual: Tracks | Clips, language: Language, text: str) -> tuple[list[Step], list[Any]]:
    """Each step's attention, and the head's answer if the plan ended there."""
    if model.config.variant not in CHAINED:
        raise InputError(f"explain draws a chain of steps in space and time, which '{model.config.variant}' lacks")
    (plan,), (_, t, n, _), steps, answers = model.plan([text]), visual.tokens.shape, [], []
    if len(plan) > MAX_STEPS:
        raise InputError(f"explain draws up to {MAX_STEPS} steps, and this text has {len(plan)}")
    with attention_received(model.refiner.spatial) as spatial, attention_received(model.refiner.temporal) as temporal:
        for p, prompt in enumerate(plan, start=1):
            answers.append(model.answer(visual, language._replace(num_steps=torch.tensor([p]))))
            steps.append(Step(prompt.noun, prompt.verb, np.stack(spatial[-t:]), np.stack(temporal[-n:])))
    return steps, answers


def explain_masks(model: RVOS | ReadyRVOS, video: VideoSource, text: str, path: Path, fps: float | None = None) -> None:
    frames = model.key_frames(video, 1, fps)
    if len(frames.indices) > MAX_FRAMES:
        raise InputError(f"explain draws up to {MAX_FRAMES} frames at the model's rate, not {len(frames.indices)}")
    if isinstance(model, ReadyRVOS):
        return explain_boxes(model, frames, text, path)
    keys, (size, _) = spread(len(frames.indices), FRAMES_SHOWN), shrunk(frames.video.size, THUMBNAIL_SIDE)
    middle = keys[len(keys) // 2]
    with inference(model):
        language = model.read([text])
        seen, mask_features = model.watch(frames, language)
        tracks = model.track(seen)
        steps, answers = trace(model, tracks, language, text)
        logits = mask_logits(tracks.mask_vectors[0, middle].float(), mask_features[middle]).float()
        objects = F.interpolate(logits[None], size, mode="bilinear")[0].cpu().numpy() > 0

    scores = [answer.track_chances[0].cpu().numpy() for answer in answers]
    masks = [thumbnails(model.masks(frames, model.choose(answer), mask_features), keys)[:, 0] for answer in answers]
    notable = np.argsort(-np.max(scores, axis=0) - tracks.chances[0].mean(0).cpu().numpy())[:TRACKS_SHOWN]
    pictures = np.stack(list(frames.video.frames(frames.indices[keys], size)))
    draw_mask_steps(text, steps, Scene(pictures, middle, objects, sorted(notable.tolist())), scores, masks, path)


def explain_boxes(model: ReadyRVOS, frames: KeyFrames, text: str, path: Path) -> None:
    """The ready model's time runs along each track's own life, so the frames shown are of the likeliest track's."""
    phrases, things = model.phrases([text])[0], model.watch(frames)
    if not len(things.looks):
        raise InputError(f"no object was detected in {frames.video.name}, so there is no choice to explain")
    among = model.candidates(frames, things, phrases)
    with inference(model):
        steps, answers = trace(model, model.track(among.cues), model.read([text]), text)
        scores = torch.cat([model.weigh(answer) for answer in answers]).cpu()

    life = among.boxes[:, scores[-1].argmax(), 0].isfinite().nonzero()[:, 0]
    keys, (size, _) = life[spread(len(life), FRAMES_SHOWN)].tolist(), shrunk(frames.video.size, THUMBNAIL_SIDE)
    masks = thumbnails(model.masks(frames, [model.choose(among, own) for own in scores]), keys)
    each_track = [model.choose(among, alone, one_target=True) for alone in torch.eye(scores.shape[1])]
    (objects,) = thumbnails(model.masks(frames, each_track), [keys[len(keys) // 2]])
    notable = sorted(scores.amax(0).argsort(descending=True)[:TRACKS_SHOWN].tolist())
    pictures = np.stack(list(frames.video.frames(frames.indices[keys], size)))
    scene = Scene(pictures, among.cues.shape[1] // 2, objects, notable, "moment of its life")
    draw_mask_steps(text, steps, scene, list(scores.numpy()), list(masks.swapaxes(0, 1)), path)


def thumbnails(masks: Masks, keys: list[int]) -> np.ndarray:
    """[keys, texts, h, w], at the size of the pictures."""
    _, stride = shrunk(masks.frames.video.size, THUMBNAIL_SIDE)
    return np.stack([frame[:, ::stride, ::stride] for frame in masks.at(masks.frames.indices[keys].tolist())])


def explain_spans(model: VTG | ReadyVTG, source: Any, text: str, path: Path, duration: float | None = None) -> None:
    model.remember([text])
    features, duration = model.features(source, duration)
    with inference(model):
        if isinstance(model, ReadyVTG):
            clips, language = model.overview(features, text)
        else:
            clips, language = model.watch(features, duration), model.read([text])
        steps, answers = trace(model, clips, language, text)
    spans = model.head.segments.spans.cpu().numpy()
    scores = [logits[0].float().sigmoid().cpu().numpy() for logits in answers]
    draw_span_steps(text, steps, [Timeline(text, duration, spans, own) for own in scores], path)


def timelines(model: VTG | ReadyVTG, features: Tensor, duration: float, texts: list[str], top: int) -> list[Timeline]:
    """The final scores alone, with the spans that `ground` gives."""
    spans = model.candidates(len(features)) if isinstance(model, ReadyVTG) else model.spans.cpu()
    scores = model.score_spans(features, duration, texts).cpu().numpy()
    answers = zip(texts, scores, model.ground(features, texts, duration, top))
    return [Timeline(text, duration, spans.numpy(), own, found=found) for text, own, found in answers]
