"""ready-rvos: masks on any video, with no labels and no training. This front end is not the paper's.

Frozen public networks say what things are and where: DETR boxes them, SigLIP scores each against the text, and SAM 2
cuts out the chosen ones. The paper's Planner, Refiner and head make the choice, from place, size, number, motion and
order. They see only boxes and scores, so they can learn on generated scenes. docs/ready.md has the results.

Axes: b texts, t key frames, m moments of a track's life, n tracks, c channels, q the head's two queries.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from backbones import Phrases, Tracks, encode_plans
from heads import Referred, RVOSHead
from planner import Planner, decompose
from planner_refiner import Config, PlannerRefiner
from pr_support.datasets.referrals import Referrals
from pr_support.devices import inference, send, slices
from pr_support.parsing.subjects import subject_and_rest
from pr_support.pretrained import detr, sam2, siglip
from pr_support.pretrained.lessons import Lessons
from pr_support.pretrained.text_cache import as_texts
from pr_support.pretrained.things import Things, find_things, fit_to_text
from pr_support.tracking.boxes import BoxTracks, own_tracks
from pr_support.tracking.cues import CUES, USUAL_FIT, Cues, plain_scores
from pr_support.training import model_files
from pr_support.training.settings import FromData
from pr_support.training.track_batches import TrackBatch
from pr_support.video import VideoSource
from pr_support.video.key_frames import KeyFrames, open_to_segment
from pr_support.video.lazy_masks import BoxMasks, Found

SHARED = 0.3  # how much each query learns from the texts that the other answers, since groups are few


@dataclass(frozen=True)
class ReadyConfig(Config):
    """The model."""

    heads: int = 4  # of every attention
    expansion: int = 2  # the width of feed-forward layers, in multiples of C
    dim: int = 64  # C
    decoder_layers: int = 1
    text_layer: Literal[*range(1, 13)] = 4  # type: ignore[valid-type]
    """Of RoBERTa. The fourth tells "left" from "right" better than the last does, at a third of the cost."""
    fps: float = 5.0  # the rate of key frames
    tracks: int = 32  # how many of a video's tracks go on to the Refiner, for each text
    threshold: float = 0.5  # a mask is the union of the tracks whose chance is above this
    one_target: bool = False  # take the likeliest track instead
    detector: str = detr.NAME  # the frozen networks: Hub ids or folders
    matcher: str = siglip.NAME
    cutter: str = sam2.NAME
    taught: FromData[tuple[int, int] | None] = None  # the shape of its lessons, once fine-tuning has given it some


class Candidates(NamedTuple):
    """The tracks among which one text chooses."""

    rows: np.ndarray  # [n]: which of the video's tracks they are
    boxes: Tensor  # [t, n, 4]
    cues: Tensor  # [1, m, n, CUES]


class ReadyRVOS(PlannerRefiner):
    """The head has two queries. One finds the object that a text means; the other, the group, if it means several."""

    config: ReadyConfig
    head: RVOSHead

    def __init__(self, config: ReadyConfig) -> None:
        super().__init__(config, dim := config.dim)
        self.embed = nn.Sequential(nn.Linear(CUES, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim), nn.LayerNorm(dim))
        self.head = RVOSHead(dim, 1, config.heads, 2, config.decoder_layers, config.expansion)
        self.head.to_mask.requires_grad_(False)  # only the head's choice of track is used: SAM 2 makes the mask
        self.lessons = Lessons(config.taught)

    def encode(self, texts: Sequence[str]) -> list[Phrases]:
        return encode_plans(self.plan(texts), self.config.text_layer)

    def track(self, cues: Tensor) -> Tracks:
        """[b, m, n, CUES] cues -> tokens. The fit to the text is among the cues, and enters as Q̄ does in §3.1."""
        tokens = self.embed(send(cues, self.head.queries.device))
        return Tracks(tokens, mask_vectors=torch.zeros_like(tokens[..., :1]), chances=torch.ones_like(tokens[..., 0]))

    def forward(self, batch: Referrals | TrackBatch) -> dict[str, Tensor]:
        return self.losses(self.answer(self.track(batch.cues), self.read(batch.texts)), batch.meant)

    def losses(self, referred: Referred, meant: Tensor) -> dict[str, Tensor]:
        """For each text, the losses of how many tracks it means, and of which."""
        meant = send(meant, referred.logits.device).float()
        count = meant.sum(-1, keepdim=True)
        answers = torch.cat([count == 1, count > 1], dim=-1).float().expand_as(referred.logits)
        how_many = F.binary_cross_entropy_with_logits(referred.logits.float(), answers, reduction="none")

        # Tracks compete to be the one object, but each joins a group on its own merits.
        alone, in_group = referred.track_logits.float().unbind(2)
        which_one = -alone.log_softmax(-1) * meant / count.clamp(min=1)
        which_ones = F.binary_cross_entropy_with_logits(in_group, meant.expand_as(in_group), reduction="none")
        which = torch.stack([which_one, which_ones], dim=2).sum(-1)
        return {"how many": how_many.sum((0, 2)), "which": (answers.clamp(min=SHARED) * which).sum((0, 2))}

    def weigh(self, referred: Referred) -> Tensor:
        """[b, n] chances that a track is meant. Doubt about which one is meant does not lower the likeliest's."""
        is_one, are_several = rearrange(referred.logits[-1].float().sigmoid(), "b q -> q b 1")
        alone, in_group = referred.track_logits[-1].float().unbind(1)
        alone = alone.softmax(-1).scatter(-1, alone.argmax(-1, keepdim=True), 1.0)
        return (is_one * alone + are_several * in_group.sigmoid()).clamp(max=1)

    def chances(self, cues: Tensor, texts: Sequence[str]) -> Tensor:
        """[b, m, n, CUES] cues -> [b, n], a few texts at a time."""
        with inference(self):
            few = slices(len(texts), cues[0].numel(), cues.device)
            answers = (self.answer(self.track(cues[own]), self.read(texts[own])) for own in few)
            return torch.cat([self.weigh(referred) for referred in answers]).cpu()

    def refer(self, boxes: np.ndarray, texts: Sequence[str], fps: float = 5.0) -> np.ndarray:
        """One's own tracks, all taken to fit the noun -> [texts, n] chances.

        `boxes` is [t, n, 4]: x0 y0 x1 y1 from 0 to 1, and NaN where a track is absent.
        """
        texts, (tracks, seconds, seen) = as_texts(texts), own_tracks(boxes, fps)
        chances = np.zeros((len(texts), len(seen)), np.float32)
        if seen.any():
            cues = torch.from_numpy(Cues(tracks, seconds)(np.full((seen.sum(), 3), USUAL_FIT)))
            chances[:, seen] = self.chances(repeat(cues, "m n c -> b m n c", b=len(texts)), texts)
        return chances

    def segment(
        self, video: VideoSource, texts: Sequence[str], fps: float | None = None, one_target: bool = False
    ) -> BoxMasks:
        """A lazy sequence with one boolean [texts, h, w] array for each frame of a file, a folder or an array."""
        texts = as_texts(texts)
        frames, phrases = self.key_frames(video, len(texts), fps), self.phrases(texts)
        return self.masks(frames, self.find(frames, self.watch(frames), texts, phrases, one_target))

    def key_frames(self, video: VideoSource, texts: int, fps: float | None = None) -> KeyFrames:
        """The frames that DETR will see. A video that is past any limit is refused here, before any work."""
        video = open_to_segment(video, fps, self.config.fps)
        return KeyFrames(video, None, self.config.fps, (min(video.size), max(video.size)), texts)

    def watch(self, frames: KeyFrames) -> Things:
        return find_things(self.config.detector, self.config.matcher, frames.video, frames.indices.tolist())

    def phrases(self, texts: Sequence[str]) -> Tensor:
        """SigLIP's vectors for each text's subject, for all of it, and for the rest of it: [b, 3, c]."""
        trees = Planner(self.config.parser, self.config.reading).trees(texts)
        parts = [subject_and_rest(tree, decompose(tree)[0].noun_positions) for tree in trees]
        phrases = [phrase or text for text, (subject, rest) in zip(texts, parts) for phrase in (subject, text, rest)]
        return rearrange(siglip.encode_texts(self.config.matcher, phrases), "(b part) c -> b part c", part=3)

    def fits(self, things: Things, phrases: Tensor) -> np.ndarray:
        """[n, 3]: how well each track fits one text's [3, c] phrases."""
        taught = self.lessons(phrases[0], things.looks)
        return fit_to_text(self.config.detector, self.config.matcher, things, phrases, taught)

    def candidates(self, frames: KeyFrames, things: Things, phrases: Tensor) -> Candidates:
        """The tracks that best fit one text's [3, c] phrases."""
        fits = self.fits(things, phrases)
        boxes, chances, camera = things.tracks
        best = np.sort(np.argsort(-plain_scores(things.tracks, fits))[: self.config.tracks])
        cues = Cues(BoxTracks(boxes[:, best], chances[:, best], camera), frames.times.numpy() / self.config.fps)
        return Candidates(best, boxes[:, best], torch.from_numpy(cues(fits[best]))[None])

    def find(
        self, frames: KeyFrames, things: Things, texts: Sequence[str], phrases: Tensor, one_target: bool = False
    ) -> list[Found]:
        if not len(things.looks):
            return [Found(torch.empty(0, len(frames.indices), 4), [], 0.0) for _ in texts]
        among = [self.candidates(frames, things, own) for own in phrases]
        chances = self.chances(torch.cat([own.cues for own in among]), texts)
        return [self.choose(own, row, one_target) for own, row in zip(among, chances)]

    def choose(self, among: Candidates, chances: Tensor, one_target: bool = False) -> Found:
        """A chosen track's boxes stand where a video query's mask vectors do."""
        if one_target or self.config.one_target:
            kept = chances.argmax(-1, keepdim=True)
        else:
            kept = chances > self.config.threshold
        return Found.among(rearrange(among.boxes, "t n box -> n t box"), chances, kept)

    def masks(self, frames: KeyFrames, found: list[Found]) -> BoxMasks:
        return BoxMasks(frames, found, partial(sam2.cut_out, self.config.cutter))

    def save(self, folder: str | Path, replace: bool = False) -> None:
        model_files.save(Path(folder), "rvos", self.config, self, None, replace)
