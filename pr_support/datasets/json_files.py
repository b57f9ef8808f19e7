"""What the readers of annotation files share: JSON, its fields, and names that are safe in a path."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from pr_support.errors import InputError


def parse_json(content: bytes, source: object) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}") from None


def read_json(path: Path) -> Any:
    return parse_json(path.read_bytes(), path)


def field(record: Any, key: str, kind: Any, where: object) -> Any:
    if not isinstance(record, dict) or key not in record:
        raise InputError(f"{where} has no key {key!r}")
    if not isinstance(record[key], kind):
        raise InputError(f"{where}: {key!r} cannot be {record[key]!r:.40}")
    return record[key]


def tidy(text: str) -> str:
    """Single spaces, and accents joined to their letters, which macOS stores apart."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def plain_name(name: Any, where: object) -> str:
    """A name that, joined to a folder, stays directly inside it on any system."""
    if not isinstance(name, str) or not name.strip(". ") or re.search(r"[/\\\0]|^[A-Za-z]:", name):
        raise InputError(f"{where}: {name!r} is not a plain file name")
    return name
