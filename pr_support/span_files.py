"""Predicted spans as QVHighlights-style JSON Lines: one line for each query, best span first."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pr_support.datasets.json_files import field, read_json_lines, rows_field
from pr_support.datasets.span_formats import QueryId
from pr_support.datasets.vtg import SpanVideo
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.video.names import folded, video_key

ScoredSpan = tuple[float, float, float]  # start and end in seconds, and a score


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
    ranked = {}
    for where, record in read_json_lines(Path(path)):
        if (qid := field(record, "qid", QueryId, where)) in ranked:
            raise InputError(f"{where}: a second prediction for query {qid!r}")
        windows = rows_field(record, "pred_relevant_windows", ("start", "end", "score"), where)
        if any(end < start for start, end, _ in windows):
            raise InputError(f"{where}: a span ends before it starts")
        ranked[qid] = [(start, end, score) for start, end, score in windows]
    return ranked


def match_predictions(path: str | Path, videos: Sequence[SpanVideo]) -> dict[QueryId, list[ScoredSpan]]:
    """The spans predicted for every query of `videos`.

    Most formats' ids are only positions, which move when a row does. So an id holds only if its prediction names no
    other video or text. Otherwise the prediction that names this video and text is taken.
    """
    predicted = read_predictions(path)
    asked = {line["qid"]: _question(line.get("vid"), line.get("query")) for _, line in read_json_lines(Path(path))}
    ids = {question: qid for qid, question in asked.items()}
    ranked, missing = {}, []
    for video in videos:
        for query in video.queries:
            question = _question(video.name, query.text)
            if query.id in asked and all(said in ("", meant) for said, meant in zip(asked[query.id], question)):
                ranked[query.id] = predicted[query.id]
            elif question in ids:
                ranked[query.id] = predicted[ids[question]]
            else:
                missing.append(f"{query.id!r}, {query.text!r} in the video '{video.name}'")
    if missing:
        total = len(missing) + len(ranked)
        raise InputError(f"{path} lacks {len(missing)} of the {total} queries, such as {missing[0]}")
    return ranked


def _question(video: object, text: object) -> tuple[str, str]:
    """Each is empty if a prediction does not state it. Other programs change a text's letter case and punctuation."""
    return video_key(str(video or "")), " ".join(re.findall(r"\w+", folded(str(text or ""))))
