"""Fig. 2, assembled: a text becomes a plan, a video becomes tokens, and then come the Refiner and a head.

    model = planner_refiner.load("runs/my-run/model")
    model.segment("video.mp4", ["the dog that jumps", "the man who waves"])  # RVOS
    model.ground("video.mp4", ["the dog jumps"])  # VTG

Either call encodes the video once, however many texts it is given. Calling a model on a batch gives its losses.

    texts    -- read --> Language --------------------------.
    frames   -- watch --> Sightings -- track --> Tracks -- answer --> Referred, whose vectors give masks    (RVOS)
    features -- watch --------------------------> Clips -- answer --> a logit for each span                 (VTG)

Axes: b texts, v videos, e texts about one video, t frames or clips, n tokens, c channels, k decoder layers, q queries.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from backbones import (
    ClipBackbone,
    Clips,
    Language,
    LanguageBackbone,
    Motion,
    ObjectBackbone,
    Phrases,
    Sightings,
    Tracks,
    encode_plans,
    pool_clips,
)
from heads import Referred, RVOSHead, VTGHead, mask_logits, suppress
from objectives import frame_loss, sample_points, scaled_iou_loss, span_iou, video_loss
from planner import READINGS, Planner, SubPrompt
from pr_support.devices import in_chunks, inference, to_device
from pr_support.errors import InputError
from pr_support.parsing.parsers import PARSERS
from pr_support.parsing.words import split_words
from pr_support.pretrained.mask2former import Segmenter
from pr_support.pretrained.text_cache import TextCache, as_texts
from pr_support.tracking.tokens import follow
from pr_support.training import model_files
from pr_support.training.batches import ClipBatch, SpanBatch
from pr_support.training.settings import FromData, Switch
from pr_support.video import VideoSource
from pr_support.video.key_frames import KeyFrames
from pr_support.video.lazy_masks import Found, LazyMasks, Spill, look_through
from refiner import VARIANTS

MAX_JOINT_GB = 8  # for the scores of one joint attention, which grow with the square of frames times tokens


@dataclass(frozen=True)
class Config:
    """The model."""

    variant: Literal[*VARIANTS] = "full"  # type: ignore[valid-type]
    """A row of Table 4."""
    parser: Literal[*PARSERS] = "builtin"  # type: ignore[valid-type]
    """What the Planner parses with."""
    reading: Literal[*READINGS] = "default"  # type: ignore[valid-type]
    """The version of Algorithm 1 that the Planner follows."""
    heads: int = 8  # of every attention
    expansion: int = 4  # the width of feed-forward layers, in multiples of C
    dropout: float = 0.0  # on the frozen features that enter the model


@dataclass(frozen=True)
class RVOSConfig(Config):
    """The model. Its tokens have as many channels (C) as its segmenter's."""

    size: tuple[int, int] = (352, 640)  # a resized frame's short and long side: multiples of the segmenter's stride, 32
    fps: float = 5.0  # the rate at which the Refiner sees a video
    language_at_queries: Switch = True  # whether the segmenter's queries read the text, as in §3.1
    tracks: int = 20  # how many of a frame's N_f tokens go on to the Refiner
    video_queries: int = 10  # of the head's decoder
    decoder_layers: int = 3  # of the head's decoder
    threshold: float = 0.8  # a mask is the union of the video queries above this
    one_target: FromData[bool] = False  # take the best query instead, for data in which every text means one object
    points: int = 12_544  # the pixels at which the losses compare two masks
    frame_weight: float = 1.0  # λf, the weight of the loss on single frames
    video_weight: float = 1.0  # λv, the weight of the loss on the whole clip


@dataclass(frozen=True)
class VTGConfig(Config):
    """The model."""

    heads: int = 4  # of every attention
    expansion: int = 2  # the width of feed-forward layers, in multiples of C
    feature_shape: FromData[tuple[int, ...]] = (4096,)
    extractor: FromData[dict[str, Any] | None] = None  # what made the training features, if that is known
    clips: int = 128  # T, the clips that a video is pooled to. Spans start and end between them.
    tokens: int = 512  # N_f, the tokens of each clip
    dim: int = 128  # C, the channels of each token


class PlannerRefiner(nn.Module):
    """What both tasks share. Each adds a visual backbone and a head."""

    head: nn.Module

    def __init__(self, config: Config, dim: int) -> None:
        super().__init__()
        if dim % config.heads:
            raise InputError(f"{config.heads} heads cannot share {dim} channels")
        self.config = config
        self.known = TextCache[Phrases]()
        self.language = LanguageBackbone(dim, config.dropout)
        self.refiner = VARIANTS[config.variant](dim, config.heads, config.expansion)

    def plan(self, texts: Sequence[str]) -> list[list[SubPrompt]]:
        if self.config.variant == "no-planner":  # one step without phrases, so the whole sentence stands in for both
            return [[SubPrompt(tuple(split_words(text)), (), ())] for text in texts]
        return Planner(self.config.parser, self.config.reading).plan_many(texts)  # Eq. 1

    def encode(self, texts: Sequence[str]) -> list[Phrases]:
        """Fig. 2, stage 1: each text's plan, as vectors. Nothing in it trains."""
        return encode_plans(self.plan(texts))

    def read(self, texts: Sequence[str]) -> Language:
        """`encode`, or what was remembered of it, projected to the model's width."""
        return self.language(self.known.look_up(texts, self.encode))

    def answer(self, visual: Tracks | Clips, language: Language) -> Any:
        """Fig. 2, stages 2 and 3. `visual` has a row for each text, or for each video if as many texts share each."""
        copies = len(language.words) // len(visual.tokens)
        for_each_text = [repeat(field, "v ... -> (v e) ...", e=copies) for field in visual]
        visual = type(visual)(*for_each_text)
        refined = self.refiner(visual.tokens, language.nouns, language.verbs, language.num_steps)  # §3.3
        return self.head(refined, visual, language)  # §3.4

    def remember(self, texts: Sequence[str]) -> None:
        """Parse and encode texts now, once, for all later calls."""
        self.known.add(texts, self.encode)

    def check_size(self, frames: int, tokens: int) -> None:
        gigabytes = 4 * self.config.heads * (frames * tokens) ** 2 / 1e9
        if self.config.variant == "joint" and gigabytes > MAX_JOINT_GB:
            needs = f"joint attention over {frames} x {tokens} tokens needs {gigabytes:.0f} GB"
            raise InputError(f"{needs}, and the limit is {MAX_JOINT_GB}: use fewer frames or tokens")


class RVOS(PlannerRefiner):
    """Referring video object segmentation: the masks of what a text means."""

    config: RVOSConfig

    def __init__(self, config: RVOSConfig, segmenter: Segmenter) -> None:
        super().__init__(config, segmenter.dim)
        segmenter.check(config.size, config.tracks)
        self.backbone = ObjectBackbone(segmenter, config.heads, config.language_at_queries)
        self.motion = Motion(segmenter.dim)
        decoder = config.heads, config.video_queries, config.decoder_layers, config.expansion
        self.head = RVOSHead(segmenter.dim, segmenter.mask_dim, *decoder)

    def track(self, seen: Sightings) -> Tracks:
        """Keep each frame's likeliest tokens, and order them by looks and course, so that Eq. 3 follows one object."""
        order = follow(seen.tokens, seen.places, seen.times, self.config.tracks)[..., None]
        tokens, places = seen.tokens.take_along_dim(order, dim=2), seen.places.take_along_dim(order, dim=2)
        mask_vectors = self.backbone.segmenter.mask_vectors(tokens)
        return Tracks(tokens + self.motion(places, seen.times), mask_vectors, chances=places[..., 3])

    def forward(self, batch: ClipBatch) -> dict[str, Tensor]:
        """The terms of L_RVOS = λf·Lf + λv·Lv, each [v, e].

        The batch has v clips of t frames, with e texts each and their objects' true masks. Its `features` are the
        frames or, if the backbone's first `stages_done` stages are frozen, their output.
        """
        (v, e), segmenter = batch.masks.shape[:2], self.backbone.segmenter
        language = self.read(batch.texts)
        objects = self.backbone(batch.features, language, v, batch.stages_done)
        last_layer = objects.tokens[:, :, -1]
        tracks = self.track(Sightings.of(last_layer, objects.places, batch.times))
        referred = self.answer(tracks, language)

        mask_features = rearrange(objects.mask_features, "(v t) c h w -> v t c h w", v=v)
        points = sample_points(mask_features, batch.masks, batch.labelled, batch.sampled_pixels)
        logits = rearrange(referred.logits, "k (v e) q -> k v e q", v=v)
        vectors = rearrange(referred.mask_vectors, "k (v e) q t c -> k v e q t c", v=v)
        losses = {"video": self.config.video_weight * video_loss(logits, vectors, points)}
        if segmenter.queries.requires_grad:  # Lf judges the segmenter's own masks, so a frozen one has no use for it
            tokens = rearrange(objects.tokens.expand(-1, e, -1, -1, -1), "(v t) e k n c -> k v e t n c", v=v)
            per_frame = frame_loss(segmenter.objectness(tokens), segmenter.mask_vectors(tokens), points)
            losses["frame"] = self.config.frame_weight * per_frame
        return losses

    def segment(
        self, video: VideoSource, texts: Sequence[str], fps: float | None = None, one_target: bool = False
    ) -> LazyMasks:
        """A lazy sequence with one boolean [texts, h, w] array for each frame of a file, a folder or an array."""

        def find(seen: Sightings, language: Language) -> list[Found]:
            return self.choose(self.answer(self.track(seen), language), one_target)

        texts = as_texts(texts)
        frames = self.key_frames(video, len(texts), fps)
        with inference(self):
            language = self.read(texts)
            seen, mask_features = self.watch(frames, language)
            return self.masks(frames, in_chunks(find, seen, language), mask_features)

    def key_frames(self, video: VideoSource, texts: int, fps: float | None = None) -> KeyFrames:
        """The frames that the Refiner will see. A video that is past any limit is refused here, before any work."""
        frames = KeyFrames(video, fps, self.config.fps, self.config.size, texts)
        self.check_size(len(frames.indices), self.config.tracks)
        Spill.check_room(len(frames.indices) * self.backbone.segmenter.mask_values(frames.size))
        return frames

    def watch(self, frames: KeyFrames, language: Language) -> tuple[Sightings, Spill]:
        """§3.1 on a whole video: its tokens, and its mask features."""

        def look(some_frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            tokens, places, mask_features = self.backbone([some_frames], language)
            return tokens[:, :, -1].float(), places, mask_features

        (tokens, places), mask_features = look_through(frames, look, language.words.device)
        return Sightings.of(tokens, places, frames.times[None].to(tokens.device)), mask_features

    def choose(self, referred: Referred, one_target: bool = False) -> list[Found]:
        """For each text, the mask vectors of the last layer's queries that found something."""
        logits, vectors = referred.logits[-1].float(), referred.mask_vectors[-1]
        if one_target or self.config.one_target:
            kept = logits.argmax(-1, keepdim=True)
        else:
            kept = logits.sigmoid() > self.config.threshold
        return list(map(Found.among, vectors, logits.sigmoid(), kept))

    def masks(self, frames: KeyFrames, found: list[Found], mask_features: Spill) -> LazyMasks:
        """Each frame's dot product, made when it is asked for."""

        @inference(self)
        def between_key_frames(some_frames: Tensor) -> Tensor:
            return self.backbone.segmenter.mask_features(some_frames)

        return LazyMasks(frames, found, mask_features, between_key_frames, mask_logits)

    def save(self, folder: str | Path, replace: bool = False) -> None:
        model_files.save(Path(folder), "rvos", self.config, self, self.backbone.segmenter, replace)


class Span(NamedTuple):
    start: float  # seconds
    end: float
    score: float


def check_top(top: int) -> None:
    if not 1 <= top <= 1000:
        raise InputError(f"the number of spans for each text must be from 1 to 1,000, not {top}")


class VTG(PlannerRefiner):
    """Video temporal grounding: the span of time that a text describes."""

    config: VTGConfig
    head: VTGHead

    def __init__(self, config: VTGConfig) -> None:
        super().__init__(config, config.dim)
        self.backbone = ClipBackbone(config.feature_shape, config.tokens, config.dim, config.dropout)
        self.head = VTGHead(config.dim, config.clips)

    @property
    def spans(self) -> Tensor:
        """The [s, 2] starts and ends that the head scores, in clips."""
        return self.head.segments.spans

    def forward(self, batch: SpanBatch) -> dict[str, Tensor]:
        """L_VTG, [b]. The batch has pooled clips, each text's video among them, and true spans from 0 to 1."""
        language = self.read(batch.texts)
        tokens = self.backbone(batch.clips).index_select(0, batch.owners)
        logits = self.answer(Clips(tokens, batch.seconds), language)
        return {"spans": scaled_iou_loss(logits, span_iou(self.spans / self.config.clips, batch.spans))}

    def ground(
        self, source: Any, texts: Sequence[str], duration: float | None = None, top: int = 5
    ) -> list[list[Span]]:
        """For each text, the `top` spans of a video or its features, best first. An array needs its `duration`."""
        texts = as_texts(texts)
        features, duration = self.features(source, duration)
        return self.rank(self.score_spans(features, duration, texts), duration, top)

    def features(self, source: Any, duration: float | None, name: str | None = None) -> tuple[Tensor, float]:
        """The [rows, ...] features and the duration of an array, of a file's video `name`, or of a video itself."""
        from pr_support.pretrained.extraction import clip_features

        return clip_features(source, duration, self.config.feature_shape, self.config.extractor, name)

    def watch(self, features: Tensor, duration: float) -> Clips:
        """§3.1 on one video's features."""
        tokens = self.backbone(pool_clips(features, self.config.clips)[None])
        self.check_size(*tokens.shape[1:3])
        return Clips(tokens, tokens.new_full((1,), duration))

    def score_spans(self, features: Tensor, duration: float, texts: Sequence[str]) -> Tensor:
        """[texts, s] scores from 0 to 1."""
        with inference(self):
            clips, language = self.watch(features, duration), self.read(texts)
            logits = in_chunks(self.answer, clips, language, head_values=self.spans.numel() * self.config.dim)
            return torch.stack(logits).float().sigmoid()

    def rank(self, scores: Tensor, duration: float, top: int = 5) -> list[list[Span]]:
        check_top(top)
        kept, indices = suppress(self.spans, scores, top)
        seconds = self.spans[indices].double() * duration / self.config.clips
        rows = torch.cat([seconds, kept[..., None]], dim=-1).tolist()
        return [[Span(start, end, score) for start, end, score in spans if score >= 0] for spans in rows]

    def save(self, folder: str | Path, replace: bool = False) -> None:
        model_files.save(Path(folder), "vtg", self.config, self, None, replace)


def load(folder: str | Path, task: str | None = None) -> Any:
    """A training run's model, "ready-rvos" or "ready-vtg", on the GPU if there is one. `task` insists on a task."""
    saved = model_files.Saved(Path(folder), task)
    if saved.is_ready and saved.task == "rvos":
        ready = import_module("ready")  # it is built on this file, and none of the paper's files depends on it
        model = ready.ReadyRVOS(saved.config(ready.ReadyConfig))
    elif saved.is_ready:
        ready = import_module("ready_spans")
        model = ready.ReadyVTG(saved.config(ready.ReadyVTGConfig))
    elif saved.task == "rvos":
        model = RVOS(saved.config(RVOSConfig), saved.segmenter())
    else:
        model = VTG(saved.config(VTGConfig))
    saved.fill(model)
    return to_device(model).eval()
