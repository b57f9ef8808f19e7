"""Score predictions as the benchmarks do, overall and by the number of steps in each query's plan."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

import tyro

from pr_support.commands import run
from pr_support.datasets.by_steps import aligned, group_by_steps, steps_table
from pr_support.datasets.masks import MaskVideo
from pr_support.datasets.rvos import read_labelled_split
from pr_support.datasets.rvos.predictions import check_predictions, read_predicted_masks
from pr_support.datasets.rvos.scoring import ExpressionScore, score_video, summary
from pr_support.drawing.by_steps import Group, draw_steps
from pr_support.errors import InputError
from pr_support.metrics import span_scores
from pr_support.video.threads import THREADS

Scorer = Callable[[Sequence[int]], Mapping[str, float]]  # one method's scores on the queries with these indices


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
    texts = [expression.text for video in videos for expression in video.expressions]

    def score_one(folder: Path, video: MaskVideo) -> list[ExpressionScore]:
        return score_video(video, read_predicted_masks(folder, video))

    def scorer(folder: Path) -> Scorer:
        check_predictions(folder, videos)
        with ThreadPool(THREADS) as pool:
            results = [result for scores in pool.imap(partial(score_one, folder), videos) for result in scores]
        return lambda indices: summary([results[index] for index in indices])

    show(texts, scorer, predictions, baseline, "J&F", report)


def vtg(truth: Path, predictions: Path, baseline: Path | None = None, /, *, report: Report) -> None:
    """Rank n at IoU m and mean IoU of time spans, in percent.

    Args:
        truth: A file of annotations, such as TACoS's test.json.
        predictions: JSON Lines with qid and pred_relevant_windows, best span first.
        baseline: A second method's predictions, to compare with.
    """
    from pr_support.datasets.vtg import read_annotations
    from pr_support.span_files import read_predictions

    queries = [query for video in read_annotations(truth) for query in video.queries]
    if unlabelled := [query.id for query in queries if not query.spans]:
        raise InputError(f"{truth}: {len(unlabelled)} queries have no true span, such as {unlabelled[0]!r}")

    def scorer(path: Path) -> Scorer:
        ranked = read_predictions(path)
        if missing := [query.id for query in queries if query.id not in ranked]:
            raise InputError(f"{path} lacks {len(missing)} of the {len(queries)} queries, such as {missing[0]!r}")
        return lambda indices: span_scores(
            [ranked[queries[index].id] for index in indices], [queries[index].spans for index in indices]
        )

    show([query.text for query in queries], scorer, predictions, baseline, "mIoU", report)


def show(
    texts: list[str], scorer: Callable[[Path], Scorer], first: Path, second: Path | None, measure: str, report: Report
) -> None:
    """`measure` is the one that is broken down by steps."""
    if first == second:
        raise InputError(f"{first} is given twice: name two methods' predictions, or one")
    if report.figure and not report.by_steps:
        raise InputError("--figure draws the scores by steps, so it needs --by-steps PLANS")
    figure = report.figure or Path("by-steps.png")
    lengths = group_by_steps(report.by_steps, texts) if report.by_steps else {}
    scorers = {str(path): scorer(path) for path in (first, second) if path}
    overall = {method: score(range(len(texts))) for method, score in scorers.items()}
    groups = [
        Group(steps, len(indices), {method: score(indices) for method, score in scorers.items()})
        for steps, indices in lengths.items()
    ]
    if groups:
        draw_steps(groups, measure, figure)

    if report.json:
        records = []
        for method, scores in overall.items():
            rows = [{"steps": group.steps, "queries": group.queries, **group.scores[method]} for group in groups]
            records.append({**scores, **({"by_steps": rows} if rows else {})})
        print(json.dumps({**records[0], **({"baseline": records[1]} if second else {})}, indent=1))
        return
    lines = [[method, *(f"{value:.2f}" for value in scores.values())] for method, scores in overall.items()]
    print(aligned([["", *overall[str(first)]], *lines]))
    if groups:
        print(f"\n{steps_table(groups, measure)}\n\nFigure: {figure}")


def main() -> None:
    commands = {"rvos": rvos, "vtg": vtg}
    flags = (tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff)
    run(lambda: tyro.extras.subcommand_cli_from_dict(commands, description=__doc__, config=flags))


if __name__ == "__main__":
    main()
