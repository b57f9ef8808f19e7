"""The one training loop. It knows only that the model turns a batch into named losses, one value for each text."""

import math
import signal
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from tqdm import tqdm

from pr_support.devices import default_device, mixed_precision
from pr_support.errors import InputError
from pr_support.training import processes
from pr_support.training.batches import Batches, Sample, micro_batches
from pr_support.training.optimisers import Optimiser
from pr_support.training.runs import Run, headline

STOPS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True, kw_only=True)
class Training:
    iterations: int
    learning_rate: float
    batch: int  # videos in an iteration, over all processes
    texts: int  # the most texts taken from each of them
    micro_batch: int  # videos in one forward pass; their gradients accumulate
    epochs: float = 0  # on a large data set, as many more iterations as it takes to see each text this often
    weight_decay: float = 0.05
    muon: bool = False  # in place of AdamW, for the weight matrices
    clip_norm: float = 1.0
    drop_at: float | None = None  # the rate falls tenfold at this share of the run; None is a warm-up and a cosine
    validations: int = 4
    checkpointing: bool = False
    cache_gb: float = 4.0
    workers: int = 0
    save_every: float = 120.0  # seconds
    seed: int = 0

    def sized_for(self, text_counts: Sequence[int]) -> "Training":
        per_iteration = self.batch * statistics.mean(min(count, self.texts) for count in text_counts)
        return replace(self, iterations=max(self.iterations, round(self.epochs * sum(text_counts) / per_iteration)))

    def rate(self, iteration: int) -> float:
        progress = iteration / self.iterations
        if self.drop_at is not None:
            return self.learning_rate * (1.0 if progress < self.drop_at else 0.1)
        return self.learning_rate * min(
            (iteration + 1) / (0.05 * self.iterations), (1 + math.cos(math.pi * progress)) / 2
        )


def accumulate(model: Any, batches: Batches, samples: list[Sample], texts: int, size: int, seed: int) -> dict[str, Any]:
    """Add this process's share of the gradient of the mean loss over `texts` texts, and return that of each loss."""
    losses: dict[str, Any] = {}
    parts = micro_batches(samples, size)
    for part in parts:
        batch = batches.collate(part)
        torch.manual_seed(seed)  # for each part, so that how a batch is cut up does not move its random points
        with model.no_sync() if processes.count() > 1 and part is not parts[-1] else nullcontext():
            with mixed_precision(default_device()):
                terms = {name: values.sum() / texts for name, values in model(batch).items()}
            (processes.count() * torch.stack(list(terms.values())).sum()).backward()  # DistributedDataParallel averages
        losses = {name: losses.get(name, 0) + term.detach() for name, term in terms.items()}
    return losses


def _ignore_signals(_worker: int) -> None:
    """A loader worker must outlive the signal that tells the main process to save. It ends when that does."""
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)


def _read(batches: Batches, iteration: int) -> Any:
    try:
        return batches[iteration]
    except (InputError, OSError) as error:  # raised in a worker, it would arrive with a traceback for a message
        return error


def _load(batches: Batches, iterations: range, workers: int) -> Iterator[tuple[int, tuple[list[Sample], int]]]:
    options: dict[str, Any] = {"collate_fn": partial(_read, batches), "worker_init_fn": _ignore_signals}
    for iteration, read in zip(iterations, DataLoader(iterations, None, num_workers=workers, **options)):  # type: ignore[arg-type, var-annotated]
        if isinstance(read, Exception):
            raise read
        yield iteration, read


@contextmanager
def _noted_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that the loop can save before it stops."""
    noted: list[int] = []
    before = {s: signal.signal(s, lambda number, _: noted.append(number)) for s in STOPS}
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def train(
    model: nn.Module, batches: Batches, settings: Training, run: Run, validate: Callable[[], dict[str, float]]
) -> None:
    if settings.batch < processes.count():
        raise InputError(f"a batch of {settings.batch} videos cannot be shared by {processes.count()} processes")
    settings, optimiser = (
        settings.sized_for(batches.text_counts),
        Optimiser(model, settings.weight_decay, settings.muon),
    )
    start, saved_at = run.restore(model, optimiser), time.monotonic()
    shared = DistributedDataParallel(model) if processes.count() > 1 else model
    batches.share = slice(processes.rank(), None, processes.count())
    bar = tqdm(total=settings.iterations, initial=start, desc="training", disable=processes.rank() > 0, mininterval=1)
    validate_every = max(100, math.ceil(settings.iterations / settings.validations))

    with _noted_signals() as signals, bar:
        for iteration, (samples, texts) in _load(batches, range(start, settings.iterations), settings.workers):
            seed = settings.seed * 1_000_003 + iteration
            losses = accumulate(shared, batches, samples, texts, settings.micro_batch, seed)
            norm = optimiser.clip(settings.clip_norm)
            due = time.monotonic() - saved_at > settings.save_every
            *values, norms, save, stop = processes.total([*losses.values(), norm, due, len(signals)])
            if not math.isfinite(sum(values) + norms):
                names = ", ".join(dict.fromkeys(sample.name for sample in samples))
                raise InputError(f"the loss is not finite at iteration {iteration + 1}, on {names}. {run.last_good()}")
            optimiser.step(settings.rate(iteration))

            done = iteration + 1
            record: dict[str, Any] = {"iteration": done, "losses": dict(zip(losses, values))}
            if done % validate_every == 0 or done == settings.iterations:
                record["validation"] = scores = validate()
                if scores and not bar.disable:
                    bar.write(f"iteration {done}, validation: {headline(scores)}")
            run.log(record)
            bar.set_postfix(loss=f"{sum(values):.3g}", refresh=False)
            bar.update()
            if save or stop or done == settings.iterations:
                run.save(model, optimiser, done)
                saved_at = time.monotonic()
            if stop:
                bar.write(f"stopped. {run.last_good()}")
                raise SystemExit(128 + (signals or [signal.SIGINT])[0])
