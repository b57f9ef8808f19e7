"""What a check returns, and how it calls the code under test."""

from collections.abc import Callable, Iterator, Sequence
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


class Unchecked(Exception):
    """A check cannot judge this implementation, for the reason given."""


@dataclass
class Report:
    """True if nothing failed. Notes are about choices that the paper leaves open."""

    subject: str
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines = [f"{self.subject}: {'passed' if self.passed else 'failed'}", *map(str, self.failures)]
        for heading, entries in {"Notes": self.notes, "Checked": self.checked, "Not checked": self.unchecked}.items():
            if entries:
                lines += [f"{heading}:", *(f"  {entry}" for entry in entries)]
        return "\n".join(lines)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """A `Failure` raised inside ends the block and is added to the report."""
        try:
            yield
        except Failure as failure:
            self.add(failure)
            self.unchecked.append("Everything else (after a failure)")

    def run(self, checks: Sequence[Callable], subject: Any, *arguments: Any, prefix: str = "") -> None:
        """Up to the first failure. A check's docstring begins with what it shows, and it may return a note."""
        obstacle = "this function was not given" if subject is None else None
        for check in checks:
            title = prefix + (check.__doc__ or check.__name__).splitlines()[0].removesuffix(".")
            try:
                if obstacle:
                    raise Unchecked(obstacle)
                if note := check(subject, *arguments):
                    self.notes.append(note)
                self.checked.append(title)
            except Unchecked as reason:
                self.unchecked.append(f"{title} ({reason})")
            except Failure as failure:
                self.add(failure)
                obstacle = "after a failure"

    def add(self, failure: Failure) -> None:
        """Only the first failure of each rule is kept."""
        if all(failure.rule != earlier.rule for earlier in self.failures):
            self.failures.append(failure)


@contextmanager
def blaming(example: Example) -> Iterator[None]:
    """Turn an exception in the code under test into a `Failure`, whose `__cause__` keeps the traceback."""
    try:
        yield
    except Exception as error:
        raise Failure("Interface", f"{type(error).__name__}: {error}", example) from error
