"""What goes on around a training step: reading batches, resuming, logging, validating, saving and stopping."""

import json
import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from pr_support.datasets.splits import Splits, texts_of
from pr_support.drawing.charts import draw_losses
from pr_support.errors import InputError
from pr_support.training import processes
from pr_support.training.batches import Batches, Drawn, micro_batches
from pr_support.training.folder import RunFolder
from pr_support.training.optimisers import Optimiser
from pr_support.training.settings import Settings
from pr_support.video.threads import ahead

Score = Callable[[], dict[str, float]]
Evaluate = Callable[[Sequence[Any]], dict[str, float]]
Draw = Callable[[Path], None]

LEAST_BETWEEN_VALIDATIONS = 100  # iterations
NAMES_SHOWN = 10  # of held-out videos
PLOTTED = ("J&F", "right track", "R1@0.5")  # whichever of them a run scores


class Run(RunFolder):
    def __init__(self, settings: Settings, task: str) -> None:
        if settings.batch < processes.count():
            raise InputError(f"a batch of {settings.batch} videos cannot be shared by {processes.count()} processes")
        super().__init__(settings, task)
        self.losses = dict[str, Tensor]()

    def start(self, splits: Splits, labels: str, draw_labels: Draw, evaluate: Evaluate) -> None:
        """Create the folder, once the data and the model are known to be good. `labels` is a digest of the data."""
        parts = {"validation": splits.validation, "test": splits.test}
        held_out = {f"{part}_videos": [video.name for video in videos] for part, videos in parts.items()}
        counts = [len(texts_of(videos)) for videos in splits]
        self.create({"labels": labels, "layout": splits.layout, "number_of_texts": counts} | held_out)
        if self.settings.data and self.writes:
            for part, names in zip(parts, held_out.values()):
                more = f" and {len(names) - NAMES_SHOWN} more, named in run.json" if len(names) > NAMES_SHOWN else ""
                print(f"held out for {part}: {', '.join(names[:NAMES_SHOWN]) or 'nothing'}{more}")
            draw_labels(self.path / "labels.png")
        # A fine-tuning run is judged against its start. If nothing is held out, that shows only that it has learned.
        self.is_tested = bool(splits.test) or not self.settings.init
        self.score = partial(evaluate, splits.test if self.is_tested else splits.train)
        self.scores_at_start = self.score() if self.settings.init and self.settings.iterations else {}

    def iterations(
        self, model: nn.Module, optimiser: Optimiser, batches: Batches, validate: Score | None = None
    ) -> Iterator[Iterator[Any]]:
        """For each optimiser step that is still to take, the micro-batches whose gradients add up to it."""
        settings, unshared = self.settings, getattr(model, "module", model)
        length, start = settings.length(batches.text_counts), self.restore(unshared, optimiser)
        validate_every = max(LEAST_BETWEEN_VALIDATIONS, math.ceil(length / settings.validations))
        to_do, saved_at = range(start, length), time.monotonic()
        reading = ahead(batches.draw, to_do, settings.workers) if settings.workers else map(batches.draw, to_do)
        bar = tqdm(total=length, initial=start, desc="training", disable=not (self.writes and length), mininterval=1)

        with _noted_signals() as signals, bar:
            for drawn in reading:
                optimiser.set_rate(settings.rate(drawn.iteration, length))
                yield self.parts(model, batches, drawn)

                done = drawn.iteration + 1
                due = time.monotonic() - saved_at > settings.save_every
                *values, save, stop = processes.total([*self.losses.values(), due, len(signals)])
                record: dict[str, Any] = {"iteration": done, "losses": dict(zip(self.losses, values))}
                if validate and (done % validate_every == 0 or done == length):
                    record["validation"] = scores = validate()
                    if scores and self.writes:
                        bar.write(f"iteration {done}, validation: {_headline(scores)}")
                self.log(record)
                bar.set_postfix(loss=f"{sum(values):.3g}", refresh=False)
                bar.update()
                if save or stop or done == length:
                    self.save(unshared, optimiser, done)
                    saved_at = time.monotonic()
                if stop:
                    bar.write(f"stopped. {self.last_good()}")
                    raise SystemExit(128 + (signals or [signal.SIGINT])[0])

    def parts(self, model: nn.Module, batches: Batches, drawn: Drawn) -> Iterator[Any]:
        """One iteration's micro-batches. After the last, a loss or a gradient that is not finite stops the run."""
        self.losses, self.texts = {}, drawn.texts
        parts = micro_batches(drawn.samples, self.settings.micro_batch)
        for number, samples in enumerate(parts):
            # Processes average their gradients, so each divides by its share of the texts.
            batch = batches.collate(samples, texts_in_iteration=drawn.texts / processes.count())
            place = [self.settings.seed, drawn.iteration, processes.rank(), number]
            torch.manual_seed(np.random.SeedSequence(place).generate_state(1).item())  # each part has its own dropout
            waits = isinstance(model, DistributedDataParallel) and samples is not parts[-1]
            with model.no_sync() if waits else nullcontext():  # type: ignore[operator]
                yield batch
        norm = nn.utils.get_total_norm([weight.grad for weight in model.parameters() if weight.grad is not None])
        if not math.isfinite(sum(processes.total([norm, *self.losses.values()]))):
            names = ", ".join(dict.fromkeys(sample.name for sample in drawn.samples))
            where = f"at iteration {drawn.iteration + 1}, on {names}"
            raise InputError(f"the loss is not finite {where}. {self.last_good()}")

    def record(self, losses: dict[str, Tensor]) -> None:
        """Add a micro-batch's losses, one value for each text, to the iteration's means."""
        for name, values in losses.items():
            self.losses[name] = self.losses.get(name, 0) + values.detach().sum() / self.texts

    def finish(self, save_model: Callable[[Path, bool], None], draw_predictions: Draw) -> None:
        """The checkpoint goes last, so that a run that is killed before this ends can still be resumed."""
        if self.writes:
            save_model(self.path / "model", True)
        scores = self.score() if self.settings.iterations else {}
        if not self.writes:
            return
        if scores:
            print(f"{'held-out' if self.is_tested else 'training'} videos: {_headline(scores)}")
        if self.scores_at_start:
            print(f" starting model: {_headline(self.scores_at_start)}")
        if scores and self.is_tested:
            self.write("metrics.json", json.dumps(scores, indent=1).encode())
        if self.settings.iterations:
            draw_losses(self.records(), PLOTTED, self.path / "losses.png")
            draw_predictions(self.path / "predictions.png")
        self.checkpoint.unlink(missing_ok=True)
        print(f"the model is in {self.path / 'model'}")


def _headline(scores: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.1f}" for name, value in scores.items() if not name.startswith("R5"))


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
