"""The settings that both training scripts share. Each is also a flag, and a preset is an instance."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from tyro.conf import DisallowNone, FlagConversionOff, FlagCreatePairsOff, Suppress

from pr_support.errors import InputError

T = TypeVar("T")
S = TypeVar("S", bound="Settings")
FromData = Annotated[T, Suppress]  # a setting that is no flag, because the training data decides it
Switch = Annotated[bool, FlagConversionOff]  # a flag that takes True or False, so that it can go against a preset

WARM_UP = 0.05  # of the run
MAY_BE_ZERO = {"iterations", "epochs", "seed", "workers", "save_every", "cache_gb", "weight_decay"}
MAY_BE_ZERO |= {"frame_weight", "rehearsed"}
SHARES = {"threshold", "dropout", "drop_at"}
LARGEST = 2**31


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: str
    data: Path | None = None  # a data set. Without it, training is on generated data.
    held_out: DisallowNone[tuple[str, ...] | None] = None
    """The videos of --data to test on and not to train on, or `none`. By default the run chooses some."""
    out: Path | None = None  # the run's folder. By default a new one under runs/.
    resume: Annotated[bool, FlagCreatePairsOff] = False  # continue the run in --out, with the settings that it had
    init: Path | None = None  # a trained model to fine-tune. It keeps its own sizes; the preset says how to train.
    device: str | None = None  # cpu, cuda or cuda:N. By default the GPU, if there is one.
    iterations: int  # optimiser steps. 0 saves the starting model and scores nothing.
    epochs: float = 0  # add iterations until each text is seen this often. Giving --iterations turns it off.
    batch: int  # videos in an iteration, over all processes
    texts: int  # the most texts that an iteration takes from each video
    micro_batch: int  # videos in one forward pass. Fewer need less memory.
    learning_rate: float  # at its highest
    drop_at: float | None = None  # the rate falls tenfold at this share of the run. None is a warm-up and a cosine.
    weight_decay: float = 0.05  # of the weight matrices
    muon: Switch = False  # Muon in place of AdamW, for the weight matrices
    clip_norm: float = 1.0  # a gradient is scaled down to this norm
    seed: int = 0  # decides the starting weights and every batch, but not the held-out videos
    validations: int = 4  # how often a run scores its validation videos, at least 100 iterations apart
    checkpointing: Switch = False  # recompute activations in the backward pass, to save memory
    cache_gb: float = 4.0  # memory for frozen features, in each process
    workers: int = 0  # threads that read batches ahead
    save_every: float = 120.0  # seconds between checkpoints
    model: Any  # the model's own dataclass

    def length(self, text_counts: Sequence[int]) -> int:
        """The run's iterations, on videos with these numbers of texts."""
        per_iteration = self.batch * statistics.mean(min(count, self.texts) for count in text_counts)
        return self.iterations and max(self.iterations, round(self.epochs * sum(text_counts) / per_iteration))

    def rate(self, iteration: int, length: int) -> float:
        progress = iteration / length
        if self.drop_at is not None:
            return self.learning_rate * (1.0 if progress < self.drop_at else 0.1)
        return self.learning_rate * min((iteration + 1) / (WARM_UP * length), (1 + math.cos(math.pi * progress)) / 2)

    def flat(self) -> dict[str, Any]:
        """Every setting and the model's, by name."""
        values = asdict(self)
        return values | values.pop("model")

    def over(self: S, values: dict[str, Any]) -> S:
        """The inverse of `flat`, for any of its names."""
        return replace(with_values(self, values), model=with_values(self.model, values))


def with_values(defaults: Any, values: dict[str, Any]) -> Any:
    """A dataclass with those of `values` that are its fields, as they come from JSON."""
    own = {field.name: values[field.name] for field in fields(defaults) if field.name in values}
    for name, value in own.items():
        if isinstance(value, list):
            own[name] = tuple(value)
        elif isinstance(value, str) and any(Path in get_args(f.type) for f in fields(defaults) if f.name == name):
            own[name] = Path(value)
    return replace(defaults, **own)


def check_values(settings: Any, where: str) -> None:
    """Refuse a dataclass with a choice or a number that cannot be, such as a setting that was edited by hand."""
    for field in fields(settings):
        value, usual = getattr(settings, field.name), field.default
        if get_origin(field.type) is Literal:
            fits = value in get_args(field.type)
        elif isinstance(usual, tuple):
            fits = isinstance(value, tuple) and len(value) in (len(usual), 2) and all(_is_count(x) for x in value)
        elif field.type is int:
            fits = _is_count(value) or (value == 0 and field.name in MAY_BE_ZERO)
        elif field.type is float or isinstance(value, float):
            fits = type(value) in (int, float) and _in_range(field.name, value)
        else:
            fits = not isinstance(usual, bool) or isinstance(value, bool)
        if not fits:
            raise InputError(
                f"{where}{field.name.replace('_', '-') if where == '--' else field.name} cannot be {value!r}"
            )


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 < value < LARGEST


def _in_range(name: str, value: float) -> bool:
    if name in SHARES:
        return 0 <= value <= 1
    return 0 < value < LARGEST or (value == 0 and name in MAY_BE_ZERO) or (value == math.inf and name == "clip_norm")
