"""The file formats of span annotations, each read to the same `Entry`. `vtg.py` checks and groups the entries."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pr_support.datasets.tables import read_table, read_text
from pr_support.errors import InputError
from pr_support.features import video_key

QueryId = str | int  # QVHighlights' server wants its whole numbers back as numbers
TABLE_SUFFIXES = (".csv", ".tsv")
SUFFIXES = (".json", ".jsonl", ".txt", *TABLE_SUFFIXES)
CHARADES_DURATIONS = "charades_v1_"


class Entry(NamedTuple):
    """One query as its file gives it, in seconds. `where` is its place, for messages."""

    where: str
    video: str
    text: str
    spans: list[list[float]]
    duration: float | None
    id: QueryId | None = None


def read_entries(path: Path) -> Iterator[Entry]:
    readers = {".json": _captions, ".jsonl": _qvhighlights, ".txt": _charades} | dict.fromkeys(TABLE_SUFFIXES, _table)
    if path.is_dir() or path.suffix.lower() not in readers:
        raise InputError(f"{path}: expected a file of annotations that ends in {', '.join(SUFFIXES)}")
    return readers[path.suffix.lower()](path)


def _captions(path: Path) -> Iterator[Entry]:
    """ActivityNet Captions, in seconds, and TACoS, which is the same in frames."""
    for name, record in _record(str(path), _parse(str(path), read_text(path)), ()).items():
        where = f"{path}, video '{name}'"
        _record(where, record, ("timestamps", "sentences"))
        if "num_frames" in record:
            rate = _positive(where, record, "fps")
            duration = _positive(where, record, "num_frames") / rate
        else:
            rate, duration = 1.0, _positive(where, record, "duration")
        spans = as_numbers(where, record["timestamps"], ("start", "end"))
        if not isinstance(record["sentences"], list) or len(record["sentences"]) != len(spans):
            raise InputError(f"{where}: expected a list of {len(spans)} sentences, one for each timestamp")
        for (start, end), text in zip(spans, record["sentences"]):
            yield Entry(where, name, text, [[start / rate, end / rate]], duration)


def _qvhighlights(path: Path) -> Iterator[Entry]:
    for where, record in json_lines(path, ("qid", "vid", "query")):
        spans = as_numbers(where, record.get("relevant_windows") or [], ("start", "end"))
        duration = _positive(where, record, "duration") if "duration" in record else None
        yield Entry(where, str(record["vid"]), record["query"], spans, duration, as_id(where, record["qid"]))


def _charades(path: Path) -> Iterator[Entry]:
    """Charades-STA's `VIDEO START END##TEXT`. Durations are in Charades' own tables, in the same folder."""
    lines = list(_lines(path))
    durations = {
        row["id"]: seconds(row.where, row["length"])
        for table in sorted(path.parent.iterdir())
        if table.name.lower().startswith(CHARADES_DURATIONS) and table.suffix.lower() == ".csv"
        for row in read_table(table, ("id", "length"))
    }
    for where, line in lines:
        head, mark, text = line.partition("##")
        if not mark or len(fields := head.split()) != 3:
            raise InputError(f"{where}: expected Charades-STA's 'VIDEO START END##TEXT'; a table's name ends in .csv")
        name, start, end = fields
        yield Entry(where, name, text, [[seconds(where, start), seconds(where, end)]], durations.get(name))


def _table(path: Path) -> Iterator[Entry]:
    """A `video,start,end,text` table. Rows with the same video and text are one query with several spans."""
    names: dict[str, str] = {}
    queries: dict[tuple[str, str], Entry] = {}
    for row in read_table(path, ("video", "start", "end", "text"), optional=("duration",)):
        name = names.setdefault(video_key(row["video"]), row["video"])
        duration = seconds(row.where, row["duration"]) if row["duration"] else None
        entry = queries.setdefault((name, row["text"]), Entry(row.where, name, row["text"], [], duration))
        if row["start"] or row["end"]:
            entry.spans.append([seconds(row.where, row["start"]), seconds(row.where, row["end"])])
    yield from queries.values()


def seconds(where: str, time: str) -> float:
    """Read `75.5`, `75,5`, `75.5 s`, `1:15.5` or `0:01:15.5`."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", time):
        raise InputError(f"{where}: the comma in '{time}' could mark decimals or thousands; use a point, or no mark")
    number = r"(\d{1,9}(?:[.,]\d*)?|[.,]\d+)"
    if match := re.fullmatch(rf"(?:(?:(\d{{1,3}}):)?(\d{{1,4}}):)?{number}\s*s?", time):
        hours, minutes, rest = (float((part or "0").replace(",", ".")) for part in match.groups())
        if not (match[2] and rest >= 60) and not (match[1] and minutes >= 60):
            return 3600 * hours + 60 * minutes + rest
    raise InputError(f"{where}: expected a time in seconds, mm:ss or h:mm:ss, got {time!r}")


def json_lines(path: Path, keys: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's place and its object, which has all of `keys`."""
    for where, line in _lines(path):
        yield where, _record(where, _parse(where, line), keys)


def as_numbers(where: str, rows: Any, fields: Sequence[str]) -> list[list[float]]:
    """A JSON list of lists, each with one finite number for each field."""
    if not isinstance(rows, list) or not all(
        isinstance(row, list) and len(row) == len(fields) and all(map(_is_finite, row)) for row in rows
    ):
        raise InputError(f"{where}: expected a list of [{', '.join(fields)}] in finite numbers, got {rows!r:.60}")
    return [[float(value) for value in row] for row in rows]


def as_id(where: str, qid: Any) -> QueryId:
    if not isinstance(qid, QueryId):
        raise InputError(f"{where}: 'qid' must be text or a whole number, got {qid!r:.60}")
    return qid


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            yield f"{path}, line {number}", line


def _parse(where: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where}: not valid JSON ({error})") from error


def _record(where: str, value: Any, keys: Sequence[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected a JSON object, got {value!r:.60}")
    if missing := [key for key in keys if key not in value]:
        raise InputError(f"{where}: has no '{missing[0]}'")
    return value


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _positive(where: str, record: dict[str, Any], key: str) -> float:
    if not _is_finite(record.get(key)) or record[key] <= 0:
        raise InputError(f"{where}: '{key}' must be a positive number, got {record.get(key)!r:.60}")
    return float(record[key])
