"""Rebuild ready-rvos from generated scenes alone. Of the frozen networks, only RoBERTa is needed.

python -m tools.train_ready --out runs/ready-rvos
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_, parametrize
from tqdm import trange

from pr_support import commands
from pr_support.datasets.referrals import Referrals, batches
from pr_support.datasets.wordings import Description, descriptions
from pr_support.devices import choose_device, to_device
from pr_support.outputs import whole
from pr_support.training.optimisers import Optimiser
from ready import ReadyConfig, ReadyRVOS
from refiner import VARIANTS

BATCH, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 96, 4e-3, 0.05, 0.03
WARM_UP, COOL_DOWN = 0.01, 0.6  # shares of the iterations over which the rate rises, and falls
QUIZ_WEIGHT = 0.5
STRIDES = (3, 3, 3, 3, 3, 3, 2, 2, 2, 1)  # each tenth of the run sees every third moment, or second, which is cheaper
BETWEEN_REPEATS = 49  # iterations. No stride divides this, so a batch's second turn sees other moments.
NOISE_FLOOR = 0.3  # the variance below which a direction of RoBERTa's vectors is not magnified further


@dataclass(frozen=True)
class Options:
    """Train the ready model's Refiner and head on generated scenes."""

    out: Path  # a new folder
    variant: Literal[*VARIANTS] = "full"  # type: ignore[valid-type]
    seed: int = 0
    iterations: int = 3600
    texts: int = 9000  # each is read once, and used in many scenes
    device: str | None = None  # cpu, cuda or cuda:N; by default the GPU, if there is one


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


class Quiz(nn.Module):
    """Asks the head's queries what a text states, once they have read it. It serves only in training.

    From the choice alone, words teach nothing about boxes until boxes teach something about words, and the reverse.
    """

    SELDOM = -4.0  # the logit at which every answer starts

    def __init__(self, said: Sequence[Description], dim: int) -> None:
        super().__init__()
        stated = {own.text: statements(own) for own in said}
        asked = sorted(set().union(*stated.values()))
        self.answers = {text: torch.tensor([float(one in own) for one in asked]) for text, own in stated.items()}
        self.to_logits = nn.Linear(dim, len(asked))

    def forward(self, queries: Tensor, texts: Sequence[str]) -> Tensor:
        """[b, q, c] queries -> [b] losses."""
        logits = self.to_logits(queries) + self.SELDOM
        answers = torch.stack([self.answers[text] for text in texts])[:, None].to(logits).expand_as(logits)
        return F.binary_cross_entropy_with_logits(logits, answers, reduction="none").sum(-1).mean(-1)


def statements(said: Description) -> set[str]:
    """A text's facts, with a chain of moves taken apart, and whether it means several."""
    moves = [move for fact in said.facts if fact.startswith("go-") for move in fact.split("-")[1:]]
    in_order = [f"{move} as move {place}" for place, move in enumerate(moves)]
    others = [fact for fact in said.facts if not fact.startswith("go-")]
    return {*others, *in_order, *(f"go-{move}" for move in moves), *["several"] * said.several}


def twice(fresh: Iterator[Referrals]) -> Iterator[Referrals]:
    """Making a batch costs nearly as much as learning from it, so each comes again, at other moments."""
    while True:
        yield from 2 * list(islice(fresh, BETWEEN_REPEATS))


def train(model: ReadyRVOS, said: Sequence[Description], iterations: int, seed: int) -> None:
    model.remember([description.text for description in said])
    phrases, projection = [model.known[description.text] for description in said], model.language.project[1]
    model.language.fit(phrases)
    steps = model.language.standardise(torch.cat([part for own in phrases for part in (own.nouns, own.verbs)]))
    parametrize.register_parametrization(projection, "weight", Whitened(steps))

    quiz = to_device(Quiz(said, model.config.dim))
    optimiser = Optimiser(learners := nn.ModuleList([model, quiz]), WEIGHT_DECAY, muon=True)
    lessons = twice(batches(seed, said, BATCH))
    for iteration, batch in zip(trange(iterations, desc="training", mininterval=5), lessons):
        done = (iteration + 0.5) / iterations
        optimiser.set_rate(LEARNING_RATE * min(done / WARM_UP, 1, (1 - done) / COOL_DOWN))
        stride = STRIDES[int(done * len(STRIDES))]
        with parametrize.cached():
            language = model.read(batch.texts)
        referred = model.answer(model.track(batch.cues[:, iteration % stride :: stride]), language)
        misread = quiz(model.head.attend(model.head.queries, language), batch.texts)
        (sum(model.losses(referred, batch.meant).values()) + QUIZ_WEIGHT * misread).mean().backward()
        clip_grad_norm_(learners.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()
    parametrize.remove_parametrizations(projection, "weight")


def accuracy(model: ReadyRVOS, some: Sequence[Referrals]) -> float:
    """The percentage of texts for which exactly the right tracks are chosen."""
    model.remember([text for batch in some for text in batch.texts])
    right = [(model.chances(batch.cues, batch.texts) > model.config.threshold) == batch.meant for batch in some]
    return 100 * float(torch.cat([own.all(-1) for own in right]).float().mean())


def rebuild(options: Options) -> None:
    choose_device(options.device, mixed=False)
    with whole(options.out) as draft:
        torch.manual_seed(options.seed)
        model = to_device(ReadyRVOS(ReadyConfig(variant=options.variant, dropout=DROPOUT)))
        train(model, descriptions("train", options.texts), options.iterations, options.seed)
        held_out = batches("validation", descriptions("validation", options.texts // 18 + 1), BATCH)
        print(f"right on {accuracy(model, list(islice(held_out, 50))):.1f}% of new texts about new scenes")
        model.save(draft)


if __name__ == "__main__":
    commands.run(lambda: rebuild(tyro.cli(Options)))
