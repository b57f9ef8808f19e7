"""Fig. 2, assembled: text -> Planner -> steps, video -> tokens, then the Refiner and a head for each task.

    model = planner_refiner.load("runs/my-run/model")
    model.segment("video.mp4", ["the dog that jumps", "the man who waves"])  # RVOS
    model.ground("video.mp4", ["the dog jumps"])  # VTG

Either call encodes the video once, however many texts it is given.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from backbones import (
    ClipBackbone,
    Language,
    LanguageBackbone,
    Motion,
    ObjectBackbone,
    Phrases,
    encode_plans,
    pool_clips,
)
from heads import Referred, RVOSHead, Tracks, VTGHead, mask_logits, suppress
from objectives import frame_loss, sample_points, scaled_iou_loss, span_iou, video_loss
from planner import Planner, SubPrompt
from pr_support.devices import default_device, in_chunks, inference, send, use_onednn, work_in_pieces
from pr_support.errors import InputError
from pr_support.parsing.words import split_words
from pr_support.pretrained.extraction import clip_features
from pr_support.pretrained.mask2former import Segmenter
from pr_support.tracking.tokens import follow
from pr_support.training import model_files
from pr_support.training.batches import ClipBatch, SpanBatch
from pr_support.video.key_frames import KeyFrames, as_texts, in_batches
from pr_support.video.lazy_masks import LazyMasks, Spill
from refiner import VARIANTS


@dataclass(frozen=True)
class Config:
    variant: str = "full"  # a row of Table 4
    parser: str = "builtin"
    heads: int = 8
    expansion: int = 4  # the width of feed-forward layers, in multiples of C
    dropout: float = 0.0  # on the frozen features that enter the model


@dataclass(frozen=True)
class RVOSConfig(Config):
    """The defaults are §5.1's, and LMPM's where the paper follows it. C and N_f are the segmenter's."""

    size: tuple[int, int] = (360, 640)  # the short and the long side of a resized frame
    fps: float = 5.0  # the rate at which the Refiner sees a video
    language_at_queries: bool = True
    tracks: int = 20  # how many of a frame's N_f tokens go on to the Refiner
    video_queries: int = 10
    decoder_layers: int = 3
    threshold: float = 0.8  # the mask is the union of the video queries above this
    one_target: bool = False  # take the best query instead, for data in which every text means one object
    points: int = 12_544
    frame_weight: float = 1.0  # λf
    video_weight: float = 1.0  # λv


@dataclass(frozen=True)
class VTGConfig(Config):
    """The defaults are §5.2's."""

    heads: int = 4
    expansion: int = 2
    feature_shape: tuple[int, ...] = (4096,)
    extractor: dict[str, Any] | None = None  # what made the training features, if that is known
    clips: int = 128  # T
    tokens: int = 512  # N_f
    dim: int = 128  # C


class Span(NamedTuple):
    start: float  # seconds
    end: float
    score: float


class PlannerRefiner(nn.Module):
    """What both tasks share: the Planner, the language backbone and the Refiner."""

    def __init__(self, config: Config, dim: int) -> None:
        super().__init__()
        if dim % config.heads:
            raise InputError(f"{config.heads} heads cannot share {dim} channels")
        self.config = config
        self.planner = Planner(config.parser)
        self.language = LanguageBackbone(dim, config.dropout)
        self.refiner = VARIANTS[config.variant](dim, config.heads, config.expansion)
        work_in_pieces(self.refiner)
        self.known: dict[str, Phrases] = {}

    def plan(self, texts: Sequence[str]) -> list[list[SubPrompt]]:
        if self.config.variant == "no-planner":
            return [[SubPrompt(tuple(split_words(text)), (), ())] for text in texts]
        return self.planner.plan_many(texts)  # Eq. 1

    def read(self, texts: Sequence[str]) -> list[Phrases]:
        new = [text for text in dict.fromkeys(texts) if text not in self.known]
        fresh = dict(zip(new, encode_plans(self.plan(new)))) if new else {}
        return [self.known.get(text) or fresh[text] for text in texts]

    def remember(self, texts: Sequence[str]) -> None:
        """Parse and encode texts now, once, for all later calls."""
        for some in in_batches([text for text in texts if text not in self.known], "reading texts"):
            self.known.update(zip(some, self.read(some)))

    def refine(self, tokens: Tensor, language: Language) -> Tensor:
        return self.refiner(tokens, language.nouns, language.verbs, language.num_steps)  # Eq. 2-4

    def save(self, folder: str | Path, replace: bool = False) -> None:
        model_files.save(self, self.config, Path(folder), replace)


class RVOS(PlannerRefiner):
    config: RVOSConfig

    def __init__(self, config: RVOSConfig, segmenter: Segmenter) -> None:
        super().__init__(config, dim := segmenter.dim)
        segmenter.check(config.size, config.tracks)
        self.backbone = ObjectBackbone(segmenter, config.heads, config.language_at_queries)
        self.motion = Motion(dim)
        self.head = RVOSHead(
            dim, segmenter.mask_dim, config.heads, config.video_queries, config.decoder_layers, config.expansion
        )
        use_onednn(self)

    def track(self, tokens: Tensor, places: Tensor, times: Tensor, expressions: int) -> Tracks:
        """The last layer's [(v t), e, n, c] tokens and their places, at [v, t] times -> tracks for each expression."""
        tokens, places = (rearrange(x, "(v t) e n c -> (v e) t n c", v=len(times)) for x in (tokens, places))
        copies = len(times) * expressions // len(tokens)  # without language at the queries, expressions share tracks
        times = repeat(times, "v t -> (v e) t", e=expressions // copies)
        order = send(follow(tokens, places, times, self.config.tracks), tokens.device)[..., None]
        tokens, places = tokens.take_along_dim(order, dim=2), places.take_along_dim(order, dim=2)
        tracks = tokens + self.motion(places, times), self.backbone.segmenter.mask_vectors(tokens), places[..., 3]
        return Tracks(*(repeat(x, "b ... -> (b copies) ...", copies=copies) for x in tracks))

    def forward(self, batch: ClipBatch) -> dict[str, Tensor]:
        """The terms of L_RVOS = λf·Lf + λv·Lv, with one value for each expression."""
        (v, e), segmenter = batch.masks.shape[:2], self.backbone.segmenter
        language = self.language(self.read(batch.texts))
        objects = self.backbone(batch.features, language, v, batch.stages_done)
        tracks = self.track(objects.tokens[:, :, -1], objects.places, batch.times, e)
        referred = self.head(self.refine(tracks.tokens, language), tracks, language)

        mask_features = rearrange(objects.mask_features, "(v t) c h w -> v t c h w", v=v)
        points = sample_points(mask_features, batch.masks, batch.labelled, self.config.points)
        logits, vectors = (rearrange(x, "k (v e) ... -> k v e ...", v=v) for x in referred)
        losses = {"video": self.config.video_weight * video_loss(logits, vectors, points)}
        if objects.tokens.requires_grad:
            tokens = repeat(objects.tokens.expand(-1, e, -1, -1, -1), "(v t) e k n c -> k v e t n c", v=v)
            per_frame = frame_loss(segmenter.objectness(tokens), segmenter.mask_vectors(tokens), points)
            losses["frame"] = self.config.frame_weight * per_frame
        return losses

    def watch(self, frames: KeyFrames, language: Language) -> tuple[Tensor, Tensor, Spill]:
        """One pass over a video: its [t, e, n, c] tokens, their places, and its mask features, which wait on disk."""
        tokens, places, mask_features = [], [], Spill(len(frames.times))
        for chunk in frames.chunks(self.language.standardise.mean.device):
            objects = self.backbone([chunk], language)
            tokens.append(objects.tokens[:, :, -1].float().clone())
            places.append(objects.places)
            mask_features.extend(objects.mask_features)
        return torch.cat(tokens), torch.cat(places), mask_features

    def choose(self, referred: Referred, one_target: bool) -> list[Tensor]:
        """For each expression, the [q, t, c] mask vectors of the queries that found something."""
        chances = referred.logits[-1].float().sigmoid()
        found = chances == chances.amax(-1, keepdim=True) if one_target else chances > self.config.threshold
        return [vectors[kept] for vectors, kept in zip(referred.mask_vectors[-1], found)]

    def masks(self, frames: KeyFrames, vectors: list[Tensor], mask_features: Spill) -> LazyMasks:
        @inference(self)
        def between_key_frames(chunk: Tensor) -> Tensor:
            return self.backbone.segmenter.decode_pixels(self.backbone.segmenter.encode_frames([chunk]))[-1]

        return LazyMasks(frames, vectors, mask_features, between_key_frames, mask_logits)

    def segment(
        self, video: Any, texts: Sequence[str], fps: float | None = None, one_target: bool = False
    ) -> LazyMasks:
        """A lazy sequence with one boolean [texts, h, w] array for each frame of a file, a folder or an array."""
        texts = as_texts(texts)
        frames = KeyFrames(video, fps, self.config.fps, self.config.size, len(texts))
        with inference(self):
            phrases = self.read(texts)
            tokens, places, mask_features = self.watch(frames, self.language(phrases))
            times, vectors = frames.times[None].to(tokens.device), []
            for some in in_chunks(len(texts), tokens[:, 0].numel(), tokens.device):
                own = some if self.config.language_at_queries else slice(None)
                language = self.language(phrases[some])
                tracks = self.track(tokens[:, own], places[:, own], times, len(language.words))
                referred = self.head(self.refine(tracks.tokens, language), tracks, language)
                vectors += self.choose(referred, one_target or self.config.one_target)
        return self.masks(frames, vectors, mask_features)


class VTG(PlannerRefiner):
    config: VTGConfig

    def __init__(self, config: VTGConfig) -> None:
        super().__init__(config, config.dim)
        self.backbone = ClipBackbone(config.feature_shape, config.tokens, config.dim, config.dropout)
        self.head = VTGHead(config.dim, config.clips)
        use_onednn(self)

    def forward(self, batch: SpanBatch) -> dict[str, Tensor]:
        """L_VTG, with one value for each query."""
        language = self.language(self.read(batch.texts))
        tokens = self.backbone(batch.clips).index_select(0, batch.owners)
        logits = self.head(self.refine(tokens, language), language, batch.seconds)
        return {"spans": scaled_iou_loss(logits, span_iou(self.head.spans / self.config.clips, batch.spans))}

    def watch(self, features: Tensor) -> Tensor:
        """One video's [rows, ...] features -> [1, t, n, c] tokens."""
        return self.backbone(pool_clips(features, self.config.clips)[None])

    def score_spans(self, features: Tensor, duration: float, texts: Sequence[str]) -> Tensor:
        """[rows, ...] features -> [texts, s] scores from 0 to 1, one for each of `self.head.spans`."""
        with inference(self):
            phrases, scores = self.read(texts), []
            tokens = self.watch(features)
            for some in in_chunks(len(texts), tokens.numel() + self.head.spans.numel() * 16, tokens.device):
                language = self.language(phrases[some])
                refined = self.refine(tokens.expand(len(language.words), -1, -1, -1), language)
                scores.append(self.head(refined, language, tokens.new_full((len(refined),), duration)))
            return torch.cat(scores).float().sigmoid()

    def rank(self, scores: Tensor, duration: float, top: int = 5) -> list[list[Span]]:
        if not 1 <= top <= 1000:
            raise InputError(f"the number of spans for each text must be from 1 to 1,000, not {top}")
        kept, indices = suppress(self.head.spans, scores, top)
        seconds = self.head.spans[indices].double() * duration / self.config.clips
        rows = torch.cat([seconds, kept[..., None]], dim=-1).tolist()
        return [[Span(*span) for span in spans if span[2] >= 0] for spans in rows]

    def ground(
        self, source: Any, texts: Sequence[str], duration: float | None = None, top: int = 5
    ) -> list[list[Span]]:
        """For each text, the `top` spans of a video or its features, best first. An array needs its `duration`."""
        texts = as_texts(texts)
        features, duration = clip_features(source, duration, self.config.feature_shape, self.config.extractor)
        return self.rank(self.score_spans(features, duration, texts), duration, top)


def load(folder: str | Path, task: str | None = None) -> Any:
    """The RVOS or VTG model that a training run saved, on the GPU if there is one. `task` insists on one of the two."""
    saved = model_files.Saved(Path(folder), task)
    model = RVOS(saved.config(RVOSConfig), saved.segmenter()) if saved.task == "rvos" else VTG(saved.config(VTGConfig))
    return saved.fill(model).to(default_device()).eval()
