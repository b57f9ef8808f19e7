"""The two experiments without pixels: on the generated look-alikes, and on real sentences about real box tracks."""

import math
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange

from backbones import Phrases, encode_plans
from planner import READINGS, Planner, decompose
from pr_support.datasets import look_alikes
from pr_support.datasets.box_tracks import TrackedVideo, read_tracks
from pr_support.devices import default_device
from pr_support.errors import InputError
from pr_support.pretrained.text_cache import TextCache
from tools.ablate.model import MAX_TRACKS, Question, TrackChooser, score, train, whiten
from tools.ablate.rows import Result, Row

TEXT_LAYER = 4  # of RoBERTa, as in ready.py
GENERATED = {  # numbers of steps, texts of each number, and scenes for each text
    "train": (range(1, 8), 200, 12),
    "validation": (range(1, 8), 30, 5),
    "test": (range(1, 10), 50, 5),
}
MOMENTS = 7  # at which a real video is sampled
HELD_OUT = 0.15  # the last videos of train.jsonl, on which rates are chosen. Neighbours are often cut from one film.


class World(NamedTuple):
    train: list[Question]
    validation: list[Question]
    test: list[Question]
    known: dict[str, TextCache[Phrases]]  # for each reading, and for `no-planner`

    def run(self, row: Row, seed: int, rate: float, iterations: int) -> Result:
        torch.manual_seed(seed)
        known = self.known.get(row.variant, self.known[row.reading or "default"])
        model = TrackChooser(row.variant, known).to(default_device())
        train(model, self.train, iterations, rate, seed)
        steps, videos = [own.steps for own in self.test], [own.video for own in self.test]
        return Result(mean(score(model, self.validation)), score(model, self.test), steps, videos)


def encode_every_way(texts: Sequence[str]) -> list[dict[str, Phrases]]:
    """All ways of planning a text share one parse of it, and RoBERTa reads what they have in common once."""
    trees = Planner().trees(texts)
    plans = {reading: [decompose(tree, reading) for tree in trees] for reading in READINGS}
    plans["no-planner"] = TrackChooser("no-planner", TextCache()).plan(texts)
    phrases = encode_plans([plan for own in plans.values() for plan in own], TEXT_LAYER)
    return [dict(zip(plans, phrases[index :: len(texts)])) for index in range(len(texts))]


def read_texts(training: Sequence[str], others: Sequence[str]) -> dict[str, TextCache[Phrases]]:
    encoded = TextCache[dict[str, Phrases]]()
    encoded.add([*training, *others], encode_every_way)
    ways, distinct = encoded[training[0]], sorted(set(training))
    return {way: whiten({text: own[way] for text, own in encoded.items()}, distinct) for way in ways}


def generated_world() -> World:
    def ask(scene: look_alikes.Scene) -> Question:
        places = np.dstack([scene.spots, np.ones_like(scene.spots[..., 0])])
        return Question(scene.text, scene.text, len(scene.chains[0]), places, scene.meant)

    training, validation, test = (list(map(ask, look_alikes.generate(part, *own))) for part, own in GENERATED.items())
    known = read_texts([own.text for own in training], [own.text for own in validation + test])
    return World(training, validation, test, known)


def places_of(boxes: np.ndarray) -> np.ndarray:
    """[t, n, 4] boxes -> [MOMENTS, n, 4] places. A track that is out of view waits where it enters or has left."""
    frames, moments = np.arange(len(boxes)), np.linspace(0, len(boxes) - 1, MOMENTS)
    tracks = []
    for track in boxes.swapaxes(0, 1):
        seen = ~np.isnan(track).any(-1)
        x0, y0, x1, y1 = (np.interp(moments, frames[seen], side) for side in track[seen].T)
        size = np.sqrt(np.abs((x1 - x0) * (y1 - y0)))
        tracks.append([(x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2, size, np.interp(moments, frames, seen)])
    return rearrange(np.array(tracks, np.float32), "n place t -> t n place")


def read_videos(path: Path) -> list[TrackedVideo]:
    videos = [video for video in read_tracks(path) if video.texts]
    if len(videos) < 2:
        raise InputError(f"{path} needs at least two videos with texts")
    for video in videos:
        tracks, ever_seen = video.boxes.shape[1], np.isfinite(video.boxes).all(-1).any(0)
        if tracks > MAX_TRACKS or not ever_seen.all() or not set(video.meant) <= set(range(tracks)):
            needs = f"at most {MAX_TRACKS} tracks, a box in each, and texts that mean one of them"
            raise InputError(f"{path}: the video of {video.texts[0]!r:.60} needs {needs}")
    return videos


def real_world(folder: Path) -> World:
    videos, test = read_videos(folder / "train.jsonl"), read_videos(folder / "val.jsonl")
    held_out = math.ceil(HELD_OUT * len(videos))
    training, validation = videos[:-held_out], videos[-held_out:]
    known = read_texts(*([text for video in own for text in video.texts] for own in (training, validation + test)))
    rng = random.Random(0)

    def ask(number: int, video: TrackedVideo) -> Iterator[Question]:
        places = places_of(video.boxes)
        for text, meant in zip(video.texts, video.meant):
            order = rng.sample(range(places.shape[1]), places.shape[1])  # so that a track's number says nothing
            yield Question(str(number), text, len(known["default"][text].verbs), places[:, order], order.index(meant))

    def questions(part: Sequence[TrackedVideo]) -> list[Question]:
        return [question for number, video in enumerate(part) for question in ask(number, video)]

    return World(questions(training), questions(validation), questions(test), known)
