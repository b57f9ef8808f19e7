"""JSON and JSON Lines files, and checks of their fields. `where` is a value's place, for messages."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pr_support.datasets.tables import read_bytes, read_lines
from pr_support.errors import InputError


def parse_json(content: str | bytes, where: object) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}") from None


def read_json(path: Path) -> Any:
    return parse_json(read_bytes(path), path)


def read_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line's place and its value."""
    for where, line in read_lines(path):
        yield where, parse_json(line, where)


def field(record: Any, key: str, kind: Any, where: object) -> Any:
    if not isinstance(record, dict) or key not in record:
        raise InputError(f"{where} has no key {key!r}")
    if not isinstance(record[key], kind):
        raise InputError(f"{where}: {key!r} cannot be {record[key]!r:.40}")
    return record[key]


def positive_field(record: Any, key: str, where: object) -> float:
    value = field(record, key, object, where)
    if not is_finite(value) or value <= 0:
        raise InputError(f"{where}: {key!r} must be a positive number, not {value!r:.40}")
    return float(value)


def rows_field(record: Any, key: str, columns: Sequence[str], where: object) -> list[list[float]]:
    """A list of lists, each with a number for every column."""
    rows = field(record, key, list, where)
    for row in rows:
        if not isinstance(row, list) or len(row) != len(columns) or not all(map(is_finite, row)):
            raise InputError(f"{where}: expected a list of [{', '.join(columns)}] in finite numbers, got {rows!r:.60}")
    return [[float(value) for value in row] for row in rows]


def is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def plain_name(name: Any, where: object) -> str:
    """A name that, joined to a folder, stays directly inside it on any system."""
    if not isinstance(name, str) or not name.strip(". ") or re.search(r"[/\\\0]|^[A-Za-z]:", name):
        raise InputError(f"{where}: {name!r} is not a plain file name")
    return name
