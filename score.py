"""Score predictions as the benchmarks do, overall and by the number of steps in each text's plan."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Literal

import tyro

from pr_support.commands import run
from pr_support.datasets.json_files import field, read_json
from pr_support.datasets.rvos import read_labelled_split
from pr_support.datasets.rvos.predictions import check_predictions, read_predicted_masks
from pr_support.datasets.rvos.scoring import score_video, summary, with_predicted_ids
from pr_support.datasets.splits import texts_of
from pr_support.drawing.by_steps import Group, draw_steps, relative_gain
from pr_support.errors import InputError
from pr_support.video.names import tidy
from pr_support.video.threads import THREADS

Scores = Mapping[str, float]  # in percent, by the measure's name
Scorer = Callable[[Sequence[int]], Scores]  # one method's scores on the texts with these indices


@dataclass
class Report:
    json: bool = False
    """Print JSON instead of tables."""
    by_steps: Path | None = None
    """The texts' plans, from `predict.py plan --json`: also score each length of plan, and draw Figure 5."""
    figure: Path | None = None
    """Where --by-steps draws; by default by-steps.png."""


def rvos(split: Path, predictions: Path, baseline: Path | None = None, /, *, report: Report) -> None:
    """J, F and J&F of masks, in percent.

    Args:
        split: A folder with the true masks, such as MeViS's valid_u.
        predictions: A folder of <video>/<expression id>/<frame>.png.
        baseline: A second method's predictions, to compare with.
    """
    videos = read_labelled_split(split).videos
    if boxed := [video.name for video in videos if not video.has_masks]:
        raise InputError(f"{split}: the labels of {boxed[0]} are boxes, and J and F need true masks")

    def scorer(folder: Path) -> Scorer:
        asked = with_predicted_ids(folder, videos)
        check_predictions(folder, asked)
        with ThreadPool(THREADS) as pool:
            by_video = pool.imap(lambda video: score_video(video, read_predicted_masks(folder, video)), asked)
            by_text = [result for results in by_video for result in results]
        return lambda indices: summary([by_text[index] for index in indices])

    compare(texts_of(videos), scorer, predictions, baseline, "J&F", report)


def vtg(
    truth: Path,
    predictions: Path,
    baseline: Path | None = None,
    /,
    *,
    ties: Literal["hit", "miss"] | None = None,
    report: Report,
) -> None:
    """Rank n at IoU m and mean IoU of time spans, in percent.

    Args:
        truth: A file of annotations, such as TACoS's test.json.
        predictions: JSON Lines with qid and pred_relevant_windows, best span first.
        baseline: A second method's predictions, to compare with.
        ties: What an IoU equal to m is. By default a hit for .jsonl, as in QVHighlights, else a miss, as in 2D-TAN.
    """
    from pr_support.datasets.vtg import read_annotations, score
    from pr_support.span_files import match_predictions

    videos = read_annotations(truth)
    if unlabelled := [query.id for video in videos for query in video.queries if not query.spans]:
        raise InputError(f"{truth}: {len(unlabelled)} queries have no true span, such as {unlabelled[0]!r}")
    if ties:
        videos = [replace(video, ties_hit=ties == "hit") for video in videos]
    by_text = [replace(video, queries=(query,)) for video in videos for query in video.queries]

    def scorer(path: Path) -> Scorer:
        ranked = match_predictions(path / "predictions.jsonl" if path.is_dir() else path, videos)
        return lambda indices: score([by_text[index] for index in indices], ranked)

    compare(texts_of(videos), scorer, predictions, baseline, "mIoU", report)


def compare(
    texts: list[str], scorer: Callable[[Path], Scorer], first: Path, second: Path | None, measure: str, report: Report
) -> None:
    """Print one or two methods' scores. `measure` is the one that is broken down by steps."""
    if first == second:
        raise InputError(f"{first} is given twice: name two methods' predictions, or one")
    if report.figure and not report.by_steps:
        raise InputError("--figure draws the scores by steps, so it needs --by-steps PLANS")
    indices_by_steps = group_by_steps(report.by_steps, texts) if report.by_steps else {}
    scorers = {str(path): scorer(path) for path in (first, second) if path}

    def scores_on(indices: Sequence[int]) -> dict[str, Scores]:
        return {method: score(indices) for method, score in scorers.items()}

    overall = scores_on(range(len(texts)))
    groups = [Group(steps, len(indices), scores_on(indices)) for steps, indices in indices_by_steps.items()]
    figure = report.figure or Path("by-steps.png")
    if groups:
        draw_steps(groups, measure, figure)
    if report.json:
        print(as_json(overall, groups))
    else:
        rows = [[method, *(f"{value:.2f}" for value in scores.values())] for method, scores in overall.items()]
        print(aligned([["", *overall[str(first)]], *rows]))
        if groups:
            print(f"\n{steps_table(groups, measure)}\n\nFigure: {figure}")


def group_by_steps(plans: Path, texts: Sequence[str]) -> dict[int, list[int]]:
    """For each length of plan, shortest first, the indices of its texts."""
    if not isinstance(records := read_json(plans), list):
        raise InputError(f"{plans}: expected a list of plans, as `predict.py plan --json` prints it")
    lengths: dict[str, int] = {}
    for number, record in enumerate(records, start=1):
        where = f"{plans}, plan {number}"
        text, length = tidy(field(record, "text", str, where)), len(field(record, "steps", list, where))
        if lengths.setdefault(text, length) != length:
            raise InputError(f"{where}: {text!r} has {length} steps here and {lengths[text]} earlier")
    groups: dict[int, list[int]] = {}
    for index, text in enumerate(map(tidy, texts)):
        if text not in lengths:
            raise InputError(f"{plans} has no plan for {text!r}")
        groups.setdefault(lengths[text], []).append(index)
    return dict(sorted(groups.items()))


def steps_table(groups: Sequence[Group], measure: str) -> str:
    methods = list(groups[0].scores)
    rows = [["steps", "queries", *(f"{measure} of {method}" for method in methods)]]
    rows += [[str(g.steps), str(g.queries), *(f"{g.scores[m][measure]:.2f}" for m in methods)] for g in groups]
    if len(methods) == 2:
        gains = [relative_gain(group, measure) for group in groups]
        for row, cell in zip(rows, ["gain", *("-" if gain is None else f"{gain:+.1f}%" for gain in gains)]):
            row.append(cell)
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.rjust(width) for cell, width in zip(row, widths)) for row in rows)


def as_json(overall: Mapping[str, Scores], groups: Sequence[Group]) -> str:
    def record(method: str) -> dict[str, Any]:
        rows = [{"steps": group.steps, "queries": group.queries, **group.scores[method]} for group in groups]
        return {**overall[method], "by_steps": rows} if rows else dict(overall[method])

    first, *second = map(record, overall)
    return json.dumps(first | {"baseline": second[0]} if second else first, indent=1)


def main() -> None:
    commands = {"rvos": rvos, "vtg": vtg}
    flags = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff)
    run(lambda: tyro.extras.subcommand_cli_from_dict(commands, description=__doc__, config=flags))


if __name__ == "__main__":
    main()
