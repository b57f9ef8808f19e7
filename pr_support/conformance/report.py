"""What a check returns, and how it calls the code under test."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Example(NamedTuple):
    """A small input: in words, and as the arguments that were passed."""

    text: str
    arguments: tuple[Any, ...]


@dataclass(eq=False)
class Failure(Exception):
    """The place in the paper that is broken, what was seen, and an input that shows it."""

    rule: str
    seen: str
    example: Example

    def __str__(self) -> str:
        return f"{self.rule}: {self.seen}\n  Input: {self.example.text}"


@dataclass
class Report:
    """True if passed. Holds the first failure of each rule."""

    subject: str
    failures: list[Failure] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([f"{self.subject}: {'passed' if self.passed else 'failed'}", *map(str, self.failures)])

    @contextmanager
    def recording(self) -> Iterator[None]:
        """A `Failure` raised inside ends the block and is added to the report."""
        try:
            yield
        except Failure as failure:
            if all(failure.rule != earlier.rule for earlier in self.failures):
                self.failures.append(failure)

    def run(self, check: Callable, *arguments: Any) -> None:
        with self.recording():
            check(*arguments)


@contextmanager
def blaming(example: Example) -> Iterator[None]:
    """Turn an exception in the code under test into a `Failure`, whose `__cause__` keeps the traceback."""
    try:
        yield
    except Exception as error:
        raise Failure("Interface", f"{type(error).__name__}: {error}", example) from error
