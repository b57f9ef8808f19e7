"""The paper's Planner, Refiner and head on tracks without pixels, small enough to train sixty times over.

A token holds one track's own place and motion in one frame. Whatever relates it to other frames, to other tracks or to
the text is left to the Refiner and the head.

Axes: b texts, t frames, n tracks.
"""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import repeat
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_

from backbones import Motion, Phrases, Standardise, Tracks
from heads import RVOSHead
from planner_refiner import Config, PlannerRefiner
from pr_support.devices import inference, send
from pr_support.pretrained.text_cache import TextCache
from pr_support.training.optimisers import Optimiser
from refiner import Joint, TimeBias

DIM, HEADS, EXPANSION = 32, 2, 2
TEXT_DIM, LEAST_VARIANCE = 128, 1e-3  # the directions of RoBERTa's vectors that are kept, and a floor for each
MAX_TRACKS = 8
SPREAD = 3.0  # of places and times alike: places then vary about as much as speeds, which stay as they are
BATCH = 32
WARM_UP, COOL_DOWN = 0.03, 0.5  # shares of the iterations over which the rate rises, and falls
GROWING = 0.7  # the share over which plans grow to their full length. Short ones teach the words, and cost little.


class Question(NamedTuple):
    """Which of a video's tracks does a text mean?"""

    video: str
    text: str
    steps: int
    places: np.ndarray  # [t, n, 4]: x and y from the frame's middle, size, and 1 where the track is in view
    meant: int


class TrackBias(TimeBias):
    """For `joint`: each head also learns a score for staying on one track, which Eq. 3 is given by its layout.

    Half of the heads start on their own track, as in Eq. 3, and the others in their own frame, as in Eq. 2.
    """

    def __init__(self, heads: int) -> None:
        super().__init__(heads)
        self.same_track = nn.Parameter(torch.tensor([0.0 if head % 2 else -self.SHUT for head in range(heads)]))
        self.direction.data[1::2] = torch.tensor([self.SHUT, 0.0, self.SHUT])

    def forward(self, frames: int, length: int) -> Tensor:
        track = repeat(torch.arange(length // frames, device=self.decay.device), "n -> (t n)", t=frames)
        return super().forward(frames, length) + self.same_track[:, None, None] * (track == track[:, None])


class TrackChooser(PlannerRefiner):
    """`known` has each text's phrases, as `whiten` gives them."""

    def __init__(self, variant: str, known: TextCache[Phrases]) -> None:
        super().__init__(Config(variant=variant, heads=HEADS, expansion=EXPANSION), DIM)
        self.known = known
        self.language.standardise, self.language.project[1] = Standardise(TEXT_DIM), nn.Linear(TEXT_DIM, DIM)
        self.motion = Motion(DIM)
        self.looks = nn.Parameter(torch.randn(MAX_TRACKS, DIM))  # in place of its appearance, a vector for each track
        if isinstance(self.refiner, Joint):
            self.refiner.joint.time_bias = TrackBias(HEADS)
        self.head = RVOSHead(DIM, 1, HEADS, queries=1, layers=1, expansion=EXPANSION)

    def forward(self, batch: Sequence[Question]) -> Tensor:
        """[b, n] logits that a track is meant."""
        places = send(torch.from_numpy(np.stack([own.places for own in batch])), self.looks.device)
        b, t, n, _ = places.shape
        times = repeat(torch.arange(t, device=places.device), "t -> b t", b=b)
        motion = self.motion(SPREAD * places, SPREAD * times)[:, 1:]  # the first frame has none
        tokens = motion + self.looks[:n]
        tracks = Tracks(tokens, mask_vectors=torch.zeros_like(tokens[..., :1]), chances=torch.ones_like(tokens[..., 0]))
        return self.answer(tracks, self.read([own.text for own in batch])).track_logits[-1, :, 0]


def whiten(known: Mapping[str, Phrases], training: Sequence[str]) -> TextCache[Phrases]:
    """Keep the training texts' main directions, at one variance. Otherwise "left" and "right" are learned last."""
    rows = torch.cat([vectors for text in training for vectors in known[text]]).float()
    variances, directions = torch.linalg.eigh(rows.T.cov())
    mean, projection = rows.mean(0), (directions * (variances + LEAST_VARIANCE).rsqrt())[:, -TEXT_DIM:]
    return TextCache({text: Phrases(*((part - mean) @ projection for part in own)) for text, own in known.items()})


def alike(questions: Sequence[Question]) -> list[list[int]]:
    """Indices that can share a batch: they have one shape, since the Refiner masks nothing, and one length of plan."""
    groups = defaultdict(list)
    for index, question in enumerate(questions):
        groups[question.places.shape, question.steps].append(index)
    return list(groups.values())


def batches(questions: Sequence[Question], iterations: int, seed: int) -> Iterator[list[Question]]:
    rng, groups = random.Random(seed), [[questions[index] for index in group] for group in alike(questions)]
    lengths = sorted({question.steps for question in questions})
    for iteration in range(iterations):
        allowed = lengths[: 1 + int(len(lengths) * iteration / (GROWING * iterations))]
        [group] = rng.choices(groups, weights=[len(own) * (own[0].steps in allowed) for own in groups])
        yield rng.choices(group, k=BATCH)


def train(model: TrackChooser, questions: Sequence[Question], iterations: int, rate: float, seed: int) -> None:
    optimiser = Optimiser(model, weight_decay=0.0, muon=True)
    for iteration, batch in enumerate(batches(questions, iterations, seed)):
        logits = model(batch)
        F.cross_entropy(logits, torch.tensor([own.meant for own in batch], device=logits.device)).backward()
        clip_grad_norm_(model.parameters(), 1.0)
        done = (iteration + 0.5) / iterations
        optimiser.set_rate(rate * min(done / WARM_UP, 1, (1 - done) / COOL_DOWN))
        optimiser.step()
        optimiser.zero_grad()


def score(model: TrackChooser, questions: Sequence[Question]) -> list[float]:
    """For each question, 100 if the likeliest track is the one that is meant, and otherwise 0."""
    chosen: dict[int, int] = {}
    with inference(model):
        for group in alike(questions):
            chosen.update(zip(group, model([questions[index] for index in group]).argmax(-1).tolist()))
    return [100.0 * (chosen[index] == question.meant) for index, question in enumerate(questions)]
