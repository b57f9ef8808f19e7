"""ready-vtg: spans in any video, with no labels and no training. This front end is not the paper's.

SigLIP, frozen, scores each frame against the sentence and against each of the Planner's steps, which gives a curve for
each. The paper's Refiner and head find where the steps happen in order. They see only curves, so they can learn on
generated ones. The head takes T clips, so a long video is read in windows. docs/ready-spans.md has the results.

Axes: b texts, f frames, w windows, t clips of a window, n curves (the sentence's, then each step's), c channels,
d SigLIP's channels, s spans of a window, k taught phrases.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from backbones import Clips, Language
from heads import Segments, VTGHead, suppress
from objectives import scaled_iou, span_iou
from planner import SubPrompt
from planner_refiner import Config, PlannerRefiner, Span, check_top
from pr_support.devices import full_precision, inference, send, slices
from pr_support.errors import InputError
from pr_support.pretrained import siglip
from pr_support.pretrained.frame_vectors import frame_vectors
from pr_support.pretrained.text_cache import as_texts
from pr_support.tracking.cues import FIT_SCALE
from pr_support.training import model_files
from pr_support.training.batches import SpanBatch
from pr_support.training.settings import FromData
from pr_support.video import open_video
from pr_support.video.windows import CUES, cut, snap, windows

PLACE = 4  # the numbers that say where in the plan a curve belongs
TARGET_IOU = 0.5, 1.0  # the paper's 0.3 to 0.7 would give a loose span and an exact one the same score
EMPTY_WINDOWS = 0.5  # in training, for each window that touches a true span
WINDOWS_FOR_A_LABEL = 4  # in each step of fine-tuning
EDGE = 4  # clips: two points of the head's coarsest grid
SPARE_SPANS = 20  # ranked beyond those asked for, since some will turn out to be parts of others
UNRELATED, REWORDED, SAME = 0.83, 0.93, 0.999  # SigLIP's cosine between two phrases that are so
SHARPNESS = 50.0  # of the choice among taught phrases, several of which may resemble a text
LESSON_GAIN = 100.0  # a lesson learns this much faster than the Refiner, which a few labels should hardly move


@dataclass(frozen=True)
class ReadyVTGConfig(Config):
    """The model."""

    heads: int = 4  # of every attention
    expansion: int = 2  # the width of feed-forward layers, in multiples of C
    dim: int = 32  # C
    clips: int = 64  # T, the clips of one window
    threshold: float = 0.3  # `predict.py ground` says that a text does not fit if no span scores this much
    matcher: str = siglip.NAME  # the frozen network: a Hub id or a folder
    taught: FromData[tuple[int, int] | None] = None  # k and d, once fine-tuning has taught it phrases


class ReadyVTG(PlannerRefiner):
    """Fine-tuning gives each phrase of the labels a lesson: a vector that is added to SigLIP's for that phrase."""

    config: ReadyVTGConfig
    head: VTGHead
    taught: Tensor

    def __init__(self, config: ReadyVTGConfig) -> None:
        super().__init__(config, dim := config.dim)
        del self.language  # SigLIP reads the texts, in place of RoBERTa
        self.embed = nn.Sequential(nn.Linear(3 * CUES + PLACE, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim))
        self.guide = nn.Sequential(nn.Linear(PLACE, dim), nn.LayerNorm(dim))
        self.head = VTGHead(dim, config.clips)
        self.register_buffer("taught", torch.zeros(config.taught or (0, 0)))
        self.lessons = nn.Parameter(torch.zeros_like(self.taught))

    def plan(self, texts: Sequence[str]) -> list[list[SubPrompt]]:
        """The steps in the order of time: in "sits after he enters", the second comes first."""
        plans = super().plan(texts)
        for plan in plans:
            for p in range(1, len(plan)):
                if plan[p].verb.lower().startswith("after "):
                    plan[p - 1], plan[p] = plan[p], plan[p - 1]
        return plans

    def encode(self, texts: Sequence[str]) -> list[Any]:
        """SigLIP's [n, d] vectors for each text. A sentence of one step stands for that step too."""
        phrases = [
            [text, *(f"{step.noun} {step.verb}" for step in plan)] if len(plan) > 1 else [text, text]
            for text, plan in zip(texts, self.plan(texts))
        ]
        vectors = siglip.encode_texts(self.config.matcher, [phrase for own in phrases for phrase in own])
        return list(vectors.split([len(own) for own in phrases]))

    def phrases(self, texts: Sequence[str]) -> list[Any]:
        return self.known.look_up(as_texts(texts), self.encode)

    @full_precision()
    def fits(self, frames: Tensor, phrases: Tensor) -> Tensor:
        """[f, d] and [n, d] vectors -> [f, n] curves. A phrase takes the lesson of a taught one that it resembles."""
        frames, phrases = send(frames, self.taught.device), send(phrases, self.taught.device)
        if len(self.taught):
            likeness = phrases @ self.taught.T
            applies = ((likeness.amax(1, keepdim=True) - UNRELATED) / (REWORDED - UNRELATED)).clamp(0, 1)
            phrases = phrases + LESSON_GAIN * applies * (SHARPNESS * likeness).softmax(1) @ self.lessons
        return FIT_SCALE * frames @ phrases.T

    def watch(self, clips: Tensor) -> tuple[Clips, Language]:
        """[w, t, n, 3 CUES] cues -> a token for each clip and curve, and the guides.

        The words are in the curves already. So a step is guided by its place in the plan, which its tokens also carry.
        """
        w, t, n, _ = clips.shape
        curve = torch.arange(n, device=clips.device)
        is_sentence, is_first, is_last, progress = curve == 0, curve == 1, curve == n - 1, (curve - 0.5) / (n - 1)
        places = 2 * torch.stack([is_sentence, is_first, is_last, progress], dim=-1) - 1
        tokens = self.embed(torch.cat([clips, repeat(places, "n c -> w t n c", w=w, t=t)], dim=-1))
        seconds = clips.new_full((w,), Segments.USUAL_SECONDS)  # a curve means the same at any speed
        sentence, steps = repeat(self.guide(places), "n c -> w n c", w=w).split([1, n - 1], dim=1)
        no_padding = clips.new_zeros(w, 1, dtype=torch.bool)
        return Clips(tokens, seconds), Language(sentence, no_padding, steps, steps, torch.full((w,), n - 1))

    def overview(self, features: Tensor, text: str) -> tuple[Clips, Language]:
        """`watch`, for the one window that holds the whole video. `explain` draws it."""
        fits = self.fits(features, *self.phrases([text]))
        return self.watch(cut(fits, torch.tensor([[0, len(fits)]]), self.config.clips))

    def candidates(self, frames: int) -> Tensor:
        """The [(w s), 2] spans of all windows, in frames."""
        start, end = rearrange(windows(frames, self.config.clips), "w side -> side w 1 1")
        return (start + (end - start) * self.head.segments.spans.cpu() / self.config.clips).flatten(0, 1)

    def loss(self, fits: Tensor, truths: Tensor) -> Tensor:
        """L_VTG, [b], on a random window of each text's [b, f, n] curves. `truths` are [b, o, 2], from 0 to 1."""
        frames, clips = fits.shape[1], self.config.clips
        every = windows(frames, clips)
        touches = (span_iou(every / frames, truths.cpu()) > 0).float()
        odds = touches + EMPTY_WINDOWS * touches.mean(1, keepdim=True) + 1e-6
        chosen = every[torch.multinomial(odds, 1)]
        logits = self.answer(*self.watch(torch.cat([cut(own, window, clips) for own, window in zip(fits, chosen)])))
        start, end = rearrange(send(chosen, fits.device), "b 1 side -> side b 1 1")
        iou = span_iou(self.head.segments.spans / clips, (truths * frames - start) / (end - start))
        targets = scaled_iou(iou, *TARGET_IOU)
        return F.binary_cross_entropy_with_logits(logits.float(), targets, reduction="none").mean(-1)

    def teach(self, texts: Sequence[str]) -> None:
        """Make room for a lesson about each phrase of the texts. Lessons that it has already are kept."""
        new = send(torch.cat(self.phrases(texts)).unique(dim=0), self.taught.device)
        taught, lessons = (x.detach().reshape(len(x), new.shape[1]) for x in (self.taught, self.lessons))
        new = new[(new @ taught.T < SAME).all(1)]
        self.taught, self.lessons = torch.cat([taught, new]), nn.Parameter(torch.cat([lessons, torch.zeros_like(new)]))
        self.config = replace(self.config, taught=(len(self.taught), new.shape[1]))

    def forward(self, batch: SpanBatch) -> dict[str, Tensor]:
        """L_VTG, [b], for fine-tuning. The batch's `clips` are its videos' [v, f, d] vectors."""
        losses, copies = [], min(WINDOWS_FOR_A_LABEL, len(windows(batch.clips.shape[1], self.config.clips)))
        for owner, phrases, truths in zip(batch.owners, self.phrases(batch.texts), batch.spans):
            fits = self.fits(batch.clips[owner], phrases)
            losses.append(self.loss(fits.expand(copies, -1, -1), truths.expand(copies, -1, -1)).mean())
        return {"spans": torch.stack(losses)}

    def ground(
        self, source: Any, texts: Sequence[str], duration: float | None = None, top: int = 5, fps: float | None = None
    ) -> list[list[Span]]:
        """For each text, the `top` spans of a video or of its `features`, best first."""
        check_top(top)
        phrases = self.phrases(texts)
        frames, duration = self.features(source if fps is None else open_video(source, fps), duration)
        with inference(self):
            return [self.rank(self.fits(frames, own), duration, top) for own in phrases]

    def features(self, source: Any, duration: float | None = None, name: str | None = None) -> tuple[Tensor, float]:
        """SigLIP's [f, d] vectors for a video, and its duration. Both can be given to `ground` again and again."""
        if name is not None:
            raise InputError("a ready model reads the video itself: give its path, and leave out --video")
        if duration is not None and not 0 < duration < math.inf:
            raise InputError(f"a video's duration must be a positive number, not {duration}")
        if not isinstance(source, Tensor | np.ndarray) or source.ndim != 2:
            return frame_vectors(self.config.matcher, source, duration)
        frames, width = torch.as_tensor(source).float(), siglip.width(self.config.matcher)
        if duration is None or not len(frames) or frames.shape[1] != width or not frames.isfinite().all():
            raise InputError("a ready model reads a video, or the vectors and the duration that its `features` gave")
        return frames, duration

    def score(self, fits: Tensor) -> Tensor:
        """[f, n] curves -> a score from 0 to 1 for each of the `candidates`."""
        every, spans = windows(len(fits), self.config.clips), self.head.segments.spans.cpu()
        pieces = cut(fits, every, self.config.clips)
        some = slices(len(pieces), spans.numel() * self.config.dim, fits.device)
        scores = torch.cat([self.answer(*self.watch(pieces[own])) for own in some]).float().sigmoid().cpu()
        # A span at a window's edge may go on beyond it. Another window holds it whole, unless the video ends there.
        at_edge = (spans - torch.tensor([0, self.config.clips])).abs() <= EDGE
        goes_on = every != torch.tensor([0, len(fits)])
        return scores.masked_fill((at_edge & goes_on[:, None]).any(-1), 0).flatten()

    def score_spans(self, features: Tensor, duration: float, texts: Sequence[str]) -> Tensor:
        with inference(self):
            return torch.stack([self.score(self.fits(features, own)) for own in self.phrases(texts)])

    def rank(self, fits: Tensor, duration: float, top: int = 5) -> list[Span]:
        """The best spans of [f, n] curves. A part of a better span is no new occurrence, so its score is lowered."""
        every, seconds = self.candidates(len(fits)), duration / len(fits)
        (scores,), (indices,) = suppress(every, self.score(fits)[None], top + SPARE_SPANS)
        spans, scores = every[indices[scores >= 0]], scores[scores >= 0]
        start, end = spans.T
        shared = (torch.minimum(end, end[:, None]) - torch.maximum(start, start[:, None])).clamp(min=0)
        explained = (scores[:, None] * shared / (end - start)).triu(1).amax(0)  # by any span that ranks above it
        scores, order = (scores * (1 - explained)).sort(descending=True, stable=True)
        found = [(*snap(fits, *span), score) for span, score in zip(spans[order[:top]].tolist(), scores.tolist())]
        return [Span(start * seconds, min(end * seconds, duration), score) for start, end, score in found]

    def save(self, folder: str | Path, replace: bool = False) -> None:
        model_files.save(Path(folder), "vtg", self.config, self, None, replace)
