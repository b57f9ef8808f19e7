"""What a check returns, and how it calls the code under test."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Example(NamedTuple):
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
    unchecked: dict[str, list[str]] = field(default_factory=dict)  # by reason

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lists = {"Notes": self.notes, "Checked": self.checked}
        lists |= {f"Not checked ({reason})": titles for reason, titles in self.unchecked.items()}
        paragraphs = [f"{heading}: {'. '.join(entries)}." for heading, entries in lists.items() if entries]
        verdict = [f"{self.subject}: {'passed' if self.passed else 'failed'}", *map(str, self.failures)]
        return "\n".join(verdict + [textwrap.fill(text, 120, subsequent_indent="  ") for text in paragraphs])

    def run(self, checks: list, subject: Any, *arguments: Any, prefix: str = "", independent: bool = False) -> None:
        """A check is run only if all before it held: all in the report or, if `independent`, all in this list.

        A check's docstring is its title in the report, and what it returns is a note.
        """
        unrelated = len(self.failures) if independent else 0
        for check in checks:
            title = prefix + (check.__doc__ or check.__name__).removesuffix(".")
            try:
                if subject is None or len(self.failures) > unrelated:
                    raise Unchecked("no function was given" if subject is None else "after a failure")
                if note := check(subject, *arguments):
                    self.notes.append(note)
                self.checked.append(title)
            except Unchecked as reason:
                self.unchecked.setdefault(str(reason), []).append(title)
            except Failure as failure:
                self.failures.append(failure)


@contextmanager
def blaming(example: Example) -> Iterator[None]:
    """Turn an exception in the code under test into a `Failure`, whose `__cause__` keeps the traceback."""
    try:
        yield
    except Exception as error:
        raise Failure("Interface", f"{type(error).__name__}: {error}", example) from error
