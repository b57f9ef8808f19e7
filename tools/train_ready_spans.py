"""Rebuild ready-vtg from generated curves alone. No frozen network is needed.

python -m tools.train_ready_spans --out runs/ready-vtg
"""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
import tyro
from torch.nn.utils import clip_grad_norm_
from tqdm import trange

from pr_support import commands
from pr_support.datasets import curves
from pr_support.devices import choose_device, inference, to_device
from pr_support.metrics import span_scores
from pr_support.outputs import whole
from pr_support.training.optimisers import Optimiser
from ready_spans import ReadyVTG, ReadyVTGConfig

BATCH, BATCHES_IN_A_STEP = 8, 3  # a batch's texts share their numbers of steps and frames, so a step mixes several
LEARNING_RATE, WEIGHT_DECAY, CLIP_NORM = 1e-2, 0.02, 0.3
WARM_UP, COOL_DOWN = 0.03, 0.6  # shares of the iterations over which the rate rises, and falls
TRAINING, VALIDATION = 0, 1  # streams of random numbers


@dataclass(frozen=True)
class Options:
    """Train the ready model's Refiner and head on generated curves, on the CPU."""

    out: Path  # a new folder
    seed: int = 0
    iterations: int = 1000
    validation: int = 100  # batches


def train(model: ReadyVTG, iterations: int, seed: int) -> None:
    optimiser, batches = Optimiser(model, WEIGHT_DECAY, muon=True), curves.batches([TRAINING, seed], BATCH)
    for iteration in trange(iterations, desc="training", mininterval=5):
        done = (iteration + 0.5) / iterations
        optimiser.set_rate(LEARNING_RATE * min(done / WARM_UP, 1, (1 - done) / COOL_DOWN))
        for batch in islice(batches, BATCHES_IN_A_STEP):
            model.loss(batch.fits, batch.spans).mean().backward()
        clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimiser.step()
        optimiser.zero_grad()


def validate(model: ReadyVTG, batches: int) -> float:
    """R1@0.7 on new curves, for the texts that occur in them."""
    videos = (video for batch in islice(curves.batches([VALIDATION], BATCH), batches) for video in zip(*batch))
    fits, truths = zip(*(video for video in videos if video[1].any()))
    with inference(model):
        return span_scores([model.rank(own, duration=1.0, top=1) for own in fits], [own.numpy() for own in truths])[
            "R1@0.7"
        ]


def rebuild(options: Options) -> None:
    choose_device("cpu")
    with whole(options.out) as draft:
        torch.manual_seed(options.seed)
        model = to_device(ReadyVTG(ReadyVTGConfig()))
        train(model, options.iterations, options.seed)
        print(f"R1@0.7 on new curves: {validate(model, options.validation):.1f}")
        model.save(draft)


if __name__ == "__main__":
    commands.run(lambda: rebuild(tyro.cli(Options)))
