"""Predicted spans as QVHighlights-style JSON Lines: one line for each query, best span first."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pr_support.datasets.json_files import field, read_json_lines, rows_field
from pr_support.datasets.span_formats import QueryId
from pr_support.datasets.vtg import SpanVideo
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.video.names import folded, video_key

ScoredSpan = tuple[float, float, float]  # start and end in seconds, and a score


class Prediction(NamedTuple):
    """`video` and `words` say what was asked, and are None where the file does not."""

    video: str | None
    words: str | None
    spans: list[ScoredSpan]


def write_predictions(
    path: str | Path, videos: Sequence[SpanVideo], ranked: Mapping[QueryId, Sequence[ScoredSpan]]
) -> None:
    """Write `ranked[query.id]` for every query of `videos`. The file appears whole or not at all."""
    with whole(path) as partial, partial.open("w", encoding="utf-8") as file:
        for video in videos:
            for query in video.queries:
                windows = [[float(value) for value in span] for span in ranked[query.id]]
                if not all(math.isfinite(value) for window in windows for value in window):
                    raise InputError(f"{path}: the prediction for query {query.id!r} holds NaN or infinite values")
                record = {"qid": query.id, "vid": video.name, "query": query.text, "pred_relevant_windows": windows}
                file.write(json.dumps(record) + "\n")


def read_predictions(path: str | Path) -> dict[QueryId, list[ScoredSpan]]:
    """Each query's spans by its id, in the file's order, which is their rank."""
    return {qid: prediction.spans for qid, prediction in _read(Path(path)).items()}


def match_predictions(path: str | Path, videos: Sequence[SpanVideo]) -> dict[QueryId, list[ScoredSpan]]:
    """The spans predicted for every query of `videos`.

    Most formats' ids are only positions, which move when a row does. So an id holds only if its prediction names no
    other video or text. Otherwise the prediction that names this video and text is taken.
    """
    by_id = _read(Path(path))
    by_question = {(prediction.video, prediction.words): prediction for prediction in by_id.values()}
    ranked, missing = {}, []
    for video in videos:
        for query in video.queries:
            name, words = video_key(video.name), _words(query.text)
            found = by_id.get(query.id)
            if found is None or found.video not in (None, name) or found.words not in (None, words):
                found = by_question.get((name, words))
            if found is None:
                missing.append(f"{query.id!r}, {query.text!r} in the video '{video.name}'")
            else:
                ranked[query.id] = found.spans
    if missing:
        total = len(missing) + len(ranked)
        raise InputError(f"{path} lacks {len(missing)} of the {total} queries, such as {missing[0]}")
    return ranked


def _read(path: Path) -> dict[QueryId, Prediction]:
    predictions = {}
    for where, record in read_json_lines(path):
        if (qid := field(record, "qid", QueryId, where)) in predictions:
            raise InputError(f"{where}: a second prediction for query {qid!r}")
        windows = rows_field(record, "pred_relevant_windows", ("start", "end", "score"), where)
        if any(end < start for start, end, _ in windows):
            raise InputError(f"{where}: a span ends before it starts")
        video = video_key(str(record["vid"])) if record.get("vid") else None
        words = _words(str(record["query"])) if record.get("query") else None
        predictions[qid] = Prediction(video, words, [(start, end, score) for start, end, score in windows])
    return predictions


def _words(text: str) -> str:
    """Other programs write a text back in lower case, or without its punctuation."""
    return " ".join(re.findall(r"\w+", folded(text)))
