"""The flags that both training scripts share. One that is left out takes its value from the preset."""

from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from pr_support.errors import InputError

Variant = Literal[
    "full", "no-spatial", "no-temporal", "no-language", "joint", "swapped", "average", "sum", "no-refiner", "no-planner"
]
ONLY_SPEED = {"out", "resume", "workers", "save_every", "checkpointing", "micro_batch", "cache_gb"}
MAY_BE_ZERO = {"iterations", "seed", "workers", "save_every", "cache_gb"}


@dataclass(frozen=True)
class Flags:
    data: Path | None = None
    """A data set's folder. Without it, training is on generated data."""
    out: Path | None = None
    """The run's folder. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out. The other flags must be the ones that started it."""
    init: Path | None = None
    """A trained model to fine-tune. It keeps its own sizes; the preset says how to train."""
    variant: Variant | None = None
    """A row of Table 4."""
    parser: Literal["builtin", "benepar"] | None = None
    """What the Planner parses with."""
    iterations: int | None = None
    """0 saves the starting model and scores nothing."""
    seed: int = 0
    """Decides the starting weights and every batch. It does not move the held-out videos."""
    learning_rate: float | None = None
    batch: int | None = None
    """Videos in an iteration, over all processes."""
    texts: int | None = None
    """The most texts that an iteration takes from each video."""
    micro_batch: int | None = None
    """Videos in one forward pass. Fewer need less memory, for the same gradient."""
    checkpointing: bool | None = None
    """Recompute activations in the backward pass, to save memory."""
    cache_gb: float | None = None
    """Memory for frozen features, in each process."""
    workers: int | None = None
    """Loader processes."""
    save_every: float | None = None
    """Seconds between checkpoints."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if type(value) in (int, float) and not (0 < value < 2**31 or (value == 0 and name in MAY_BE_ZERO)):
                least = "0 or more" if name in MAY_BE_ZERO else "above 0"
                raise InputError(f"--{name.replace('_', '-')} must be {least} and below 2^31, not {value}")

    def over(self, defaults: Any) -> Any:
        """A dataclass with the flags that were given in place of its own values."""
        given = {field.name: getattr(self, field.name, None) for field in fields(defaults)}
        if given.get("iterations") is not None:
            given["epochs"] = 0
        return replace(defaults, **{name: value for name, value in given.items() if value is not None})

    def deciding(self, settings: Any) -> dict[str, Any]:
        """What a resumed run must repeat."""
        values = asdict(self) | asdict(settings)
        return {k: v.resolve() if isinstance(v, Path) else v for k, v in values.items() if k not in ONLY_SPEED}

    def adopt(self, model: Any) -> Any:
        """The model of --init, with the flags that can still change applied."""
        if self.variant not in (None, model.config.variant):
            raise InputError(f"{self.init} is the '{model.config.variant}' variant, and cannot become '{self.variant}'")
        model.config = self.over(model.config)
        model.planner = type(model.planner)(model.config.parser)
        return model
