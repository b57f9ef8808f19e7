"""The rows of the table, and what one training run adds to it."""

from typing import NamedTuple

from planner import READINGS
from refiner import VARIANTS


class Row(NamedTuple):
    variant: str = "full"
    reading: str | None = None  # of Algorithm 1. None is the default one, or with pixels the preset's.


ROWS = {name: Row(variant=name) for name in VARIANTS}
ROWS |= {name: Row(reading=name) for name in READINGS if name != "default"}


class Result(NamedTuple):
    validation: float | None  # the score by which a learning rate is chosen, if there is a choice
    scores: list[float]  # of each test text
    steps: list[int]  # of each test text, by the default reading
    videos: list[str]  # of each test text. The scores within one are not independent.
