"""The file formats of span annotations, each read to the same `Entry`. `vtg.py` checks and groups the entries."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pr_support.datasets.json_files import field, positive_field, read_json, read_json_lines, rows_field
from pr_support.datasets.tables import TABLE_SUFFIXES, read_lines, read_table
from pr_support.errors import InputError
from pr_support.video.names import tidy, video_key

QueryId = str | int  # QVHighlights' server wants its whole numbers back as numbers
SUFFIXES = (".json", ".jsonl", ".txt", *TABLE_SUFFIXES)
CHARADES_DURATIONS = "charades_v1_"
ADVICE = "'duration' means the whole video's length: correct it, or remove it"
ROUNDED_SECONDS = 0.11  # how far apart times can lie that were each rounded to a tenth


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
    if not isinstance(records := read_json(path), dict):
        raise InputError(f"{path}: expected a JSON object of videos; the name of JSON Lines ends in .jsonl")
    for name, record in records.items():
        where = f"{path}, video '{name}'"
        spans = rows_field(record, "timestamps", ("start", "end"), where)
        texts = field(record, "sentences", list, where)
        if len(texts) != len(spans) or not all(isinstance(text, str) for text in texts):
            raise InputError(f"{where}: expected a list of {len(spans)} sentences, one for each timestamp")
        if "num_frames" in record:
            rate = positive_field(record, "fps", where)
            duration = positive_field(record, "num_frames", where) / rate
        else:
            rate, duration = 1.0, positive_field(record, "duration", where)
        for (start, end), text in zip(spans, texts):
            yield Entry(where, name, text, [[start / rate, end / rate]], duration)


def _qvhighlights(path: Path) -> Iterator[Entry]:
    for where, record in read_json_lines(path):
        qid, name = field(record, "qid", QueryId, where), str(field(record, "vid", str | int, where))
        labelled = record.get("relevant_windows")
        spans = rows_field(record, "relevant_windows", ("start", "end"), where) if labelled else []
        duration = positive_field(record, "duration", where) if "duration" in record else None
        yield Entry(where, name, field(record, "query", str, where), spans, duration, qid)


def _charades(path: Path) -> Iterator[Entry]:
    """Charades-STA's `VIDEO START END##TEXT`. Durations are in Charades' own tables, in the same folder."""
    durations = {
        row["id"]: seconds(row.where, row["length"])
        for table in sorted(path.parent.iterdir())
        if table.name.lower().startswith(CHARADES_DURATIONS) and table.suffix.lower() == ".csv"
        for row in read_table(table, ("id", "length"))
    }
    for where, line in read_lines(path):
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
        entry = queries.setdefault((name, tidy(row["text"])), Entry(row.where, name, row["text"], [], duration))
        if row["start"] or row["end"]:
            start, end = seconds(row.where, row["start"]), seconds(row.where, row["end"])
            if duration and start > ROUNDED_SECONDS and math.isclose(duration, end - start, abs_tol=ROUNDED_SECONDS):
                raise InputError(f"{row.where}: {duration:g} s is the span's length. {ADVICE}")
            entry.spans.append([start, end])
    yield from queries.values()


def seconds(where: str, time: str) -> float:
    """Read `75.5`, `75,5`, `75.5 s`, `7.55e+01`, `1:15.5` or `0:01:15.5`."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", time):
        raise InputError(f"{where}: the comma in '{time}' could mark decimals or thousands; use a point, or no mark")
    number = r"((?:\d{1,9}(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d\d?)?)"
    if match := re.fullmatch(rf"(?:(?:(\d{{1,3}}):)?(\d{{1,4}}):)?{number}\s*s?", time):
        hours, minutes, rest = (float((part or "0").replace(",", ".")) for part in match.groups())
        if not (match[2] and rest >= 60) and not (match[1] and minutes >= 60):
            return 3600 * hours + 60 * minutes + rest
    raise InputError(f"{where}: expected a time in seconds, mm:ss or h:mm:ss, got {time!r}")
