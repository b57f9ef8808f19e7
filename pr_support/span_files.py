"""Predicted spans as QVHighlights-style JSON Lines: one line for each query, best span first."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from pr_support.datasets.span_formats import QueryId, as_id, as_numbers, json_lines
from pr_support.datasets.vtg import SpanVideo
from pr_support.errors import InputError
from pr_support.outputs import whole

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
    ranked: dict[QueryId, list[ScoredSpan]] = {}
    for where, record in json_lines(Path(path), ("qid", "pred_relevant_windows")):
        if (qid := as_id(where, record["qid"])) in ranked:
            raise InputError(f"{where}: a second prediction for query {qid!r}")
        windows = as_numbers(where, record["pred_relevant_windows"], ("start", "end", "score"))
        ranked[qid] = [(start, end, score) for start, end, score in windows]
        if any(end < start for start, end, _ in windows):
            raise InputError(f"{where}: a span ends before it starts")
    return ranked
