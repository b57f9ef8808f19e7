"""The one training loop. It knows only that the model turns a batch into named losses, one value for each text."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from tqdm import tqdm

from pr_support import processes
from pr_support.batches import Batches, Sample, micro_batches
from pr_support.devices import default_device, mixed_precision
from pr_support.errors import InputError
from pr_support.runs import Run, headline

PRETRAINED = "pixel_level_module.encoder."  # Swin learns at a tenth of the rate


@dataclass(frozen=True)
class Training:
    iterations: int
    learning_rate: float
    batch: int  # videos in an iteration, over all processes
    texts: int  # the most texts taken from each of them
    micro_batch: int  # videos in one forward pass; their gradients accumulate
    weight_decay: float = 0.05
    clip_norm: float = 1.0
    drop_at: float | None = None  # the rate falls tenfold at this share of the run; None is a warm-up and a cosine
    validations: int = 4
    checkpointing: bool = False
    cache_gb: float = 4.0
    workers: int = 0
    save_every: float = 120.0  # seconds
    seed: int = 0

    def rate(self, iteration: int) -> float:
        progress = iteration / self.iterations
        if self.drop_at is not None:
            return self.learning_rate * (1.0 if progress < self.drop_at else 0.1)
        return self.learning_rate * min(
            (iteration + 1) / (0.05 * self.iterations), (1 + math.cos(math.pi * progress)) / 2
        )


def make_optimiser(model: nn.Module, settings: Training) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[tuple[str, Tensor]]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            decays = weight.ndim > 1 and not any(part in name for part in ("queries", "level_embed", "bias"))
            key = (0.1 if PRETRAINED in name else 1.0, settings.weight_decay * decays)
            groups.setdefault(key, []).append((name, weight))
    listed = [{"params": weights, "scale": scale, "weight_decay": decay} for (scale, decay), weights in groups.items()]
    return torch.optim.AdamW(listed, fused=True)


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
            (processes.count() * sum(terms.values())).backward()  # DistributedDataParallel averages
        losses = {name: losses.get(name, 0) + term.detach() for name, term in terms.items()}
    return losses


def _ignore_signals(_worker: int) -> None:
    """A loader worker must outlive the signal that tells the main process to save. Its parent's own still ends it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _noted_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that the loop can save before it stops."""
    noted: list[int] = []
    before = {s: signal.signal(s, lambda number, _: noted.append(number)) for s in (signal.SIGINT, signal.SIGTERM)}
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
    optimiser = make_optimiser(model, settings)
    start, saved_at = run.restore(model, optimiser), time.monotonic()
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    shared = DistributedDataParallel(model) if processes.count() > 1 else model
    batches.share = slice(processes.rank(), None, processes.count())
    remaining = range(start, settings.iterations)
    loader = DataLoader(
        batches, None, sampler=remaining, num_workers=settings.workers, collate_fn=tuple, worker_init_fn=_ignore_signals
    )
    bar = tqdm(total=settings.iterations, initial=start, desc="training", disable=processes.rank() > 0, mininterval=1)
    validate_every = max(100, math.ceil(settings.iterations / settings.validations))

    with _noted_signals() as signals, bar:
        for iteration, (samples, texts) in zip(remaining, loader):
            seed = settings.seed * 1_000_003 + iteration
            losses = accumulate(shared, batches, samples, texts, settings.micro_batch, seed)
            norm = nn.utils.clip_grad_norm_(weights, settings.clip_norm)
            due = time.monotonic() - saved_at > settings.save_every
            *values, norms, save, stop = processes.total([*losses.values(), norm, due, len(signals)])
            if not math.isfinite(sum(values) + norms):
                names = ", ".join(dict.fromkeys(sample.name for sample in samples))
                raise InputError(f"the loss is not finite at iteration {iteration + 1}, on {names}. {run.last_good()}")
            for group in optimiser.param_groups:
                group["lr"] = group["scale"] * settings.rate(iteration)
            optimiser.step()
            optimiser.zero_grad()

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
