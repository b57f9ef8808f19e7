"""Rebuild ready-rvos from generated scenes alone. Of the frozen networks, only RoBERTa is needed.

python -m tools.train_ready --out runs/ready-rvos
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import torch
import tyro
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_, parametrize
from tqdm import trange

from pr_support import commands
from pr_support.datasets.referrals import Referrals, batches
from pr_support.datasets.wordings import Description, descriptions
from pr_support.devices import to_device
from pr_support.outputs import whole
from pr_support.training.optimisers import Optimiser
from ready import ReadyConfig, ReadyRVOS
from refiner import VARIANTS

BATCH, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 64, 3e-3, 0.05, 0.03
WARM_UP, COOL_DOWN = 0.01, 0.6  # shares of the iterations over which the rate rises, and falls
MOVES_FIRST = 0.2  # the share of the iterations that teach only moves, among few tracks. Amid the rest they are missed.
NOISE_FLOOR = 0.3  # the variance below which a direction of RoBERTa's vectors is not magnified further


@dataclass(frozen=True)
class Options:
    """Train the ready model's Refiner and head on generated scenes."""

    out: Path  # a new folder
    variant: Literal[*VARIANTS] = "full"  # type: ignore[valid-type]
    seed: int = 0
    iterations: int = 4000
    texts: int = 9000  # each is read once, and used in many scenes


class Whitened(nn.Module):
    """Lets a weight learn as if its inputs varied alike in every direction.

    RoBERTa's "left" and "right" differ only in directions of little variance, which are otherwise learned last.
    """

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        variances, directions = torch.linalg.eigh(inputs.T @ inputs / len(inputs))
        self.whitening = directions * (variances + NOISE_FLOOR).rsqrt() @ directions.T

    def forward(self, weight: Tensor) -> Tensor:
        return weight @ self.whitening


def lessons(said: Sequence[Description], iterations: int, seed: int) -> Iterator[Referrals]:
    of_moves = [own for own in said if len(own.facts) == 1 and own.facts[0].startswith("go-")]
    yield from islice(batches(f"moves {seed}", of_moves, BATCH, tracks=(2, 3, 3)), round(MOVES_FIRST * iterations))
    yield from batches(seed, said, BATCH)


def train(model: ReadyRVOS, said: Sequence[Description], iterations: int, seed: int) -> None:
    model.remember([description.text for description in said])
    phrases, projection = [model.known[description.text] for description in said], model.language.project[1]
    model.language.fit(phrases)
    steps = model.language.standardise(torch.cat([part for own in phrases for part in (own.nouns, own.verbs)]))
    parametrize.register_parametrization(projection, "weight", Whitened(steps))

    optimiser = Optimiser(model, WEIGHT_DECAY, muon=True)
    for iteration, batch in zip(trange(iterations, desc="training", mininterval=5), lessons(said, iterations, seed)):
        done = (iteration + 0.5) / iterations
        optimiser.set_rate(LEARNING_RATE * min(done / WARM_UP, 1, (1 - done) / COOL_DOWN))
        with parametrize.cached():
            losses = model(batch)
        torch.stack(list(losses.values())).sum(0).mean().backward()
        clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    parametrize.remove_parametrizations(projection, "weight")


def accuracy(model: ReadyRVOS, some: Sequence[Referrals]) -> float:
    """The percentage of texts for which exactly the right tracks are chosen."""
    model.remember([text for batch in some for text in batch.texts])
    right = [(model.chances(batch.cues, batch.texts) > model.config.threshold) == batch.meant for batch in some]
    return 100 * float(torch.cat([own.all(-1) for own in right]).float().mean())


def rebuild(options: Options) -> None:
    with whole(options.out) as draft:
        torch.manual_seed(options.seed)
        model = to_device(ReadyRVOS(ReadyConfig(variant=options.variant, dropout=DROPOUT)))
        train(model, descriptions("train", options.texts), options.iterations, options.seed)
        held_out = batches("validation", descriptions("validation", options.texts // 18 + 1), BATCH)
        print(f"right on {accuracy(model, list(islice(held_out, 50))):.1f}% of new texts about new scenes")
        model.save(draft)


if __name__ == "__main__":
    commands.run(lambda: rebuild(tyro.cli(Options)))
