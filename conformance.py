"""Checks for your own implementation of the paper. They run offline and judge behaviour, never names.

    report = conformance.check_refiner(lambda dim: MyRefiner(dim))
    assert report.passed, str(report)

What the paper leaves open is never a failure. docs/conformance.md lists what is checked and what is not.
"""

from collections.abc import Callable

from torch import nn

from pr_support import metrics
from pr_support.conformance import masks, recurrence, segments, stages
from pr_support.conformance.probe import probing
from pr_support.conformance.report import Failure as Failure
from pr_support.conformance.report import Report


def check_refiner(make: Callable[[int], nn.Module], *, dim: int = 96, positions: bool = True, seed: int = 0) -> Report:
    """Eq. 2-4. `make(dim)` returns a module: [b, t, n, c] tokens, [b, p, c] nouns and verbs -> [b, t, n, c].

    If the module encodes no positions in space or time, `positions=False` adds a stricter test of its reshapes.
    """
    report = Report("Refiner")
    with report.recording(), probing(make, dim, seed) as probe:
        probe.check_repeatable()
        probe.check_samples_apart()
        for check in (stages.check_stages, recurrence.check_residual, recurrence.check_chain):
            report.run(check, probe)
        if not positions:
            stages.check_equivariance(probe)
    return report


def check_planner(decompose: Callable, *, reading: str | None = None, seed: int = 0) -> Report:
    """Algorithm 1. `decompose(tree)` turns an `nltk.Tree` into (noun, verb) pairs, or steps with `.noun` and `.verb`.

    All readings of the algorithm agree on the trees tried, unless `reading` names "pseudo-code" or "prose".
    """
    from pr_support.conformance import plans  # the only check that needs nltk

    report = Report("Planner")
    for case in plans.cases(reading, seed):
        report.run(plans.check_plan, decompose, case)
    return report


def check_scaled_iou(
    scaled_iou: Callable, loss: Callable | None = None, *, low: float = 0.3, high: float = 0.7
) -> Report:
    """§3.4. `scaled_iou(iou)` and `loss(logits, iou)` take [b, segments] tensors and use these thresholds."""
    report = Report("Scaled IoU")
    report.run(segments.check_targets, scaled_iou, low, high)
    if loss is not None:
        report.run(segments.check_loss, loss, low, high)
    return report


def check_mask_metrics(jaccard: Callable, boundary_f: Callable | None = None) -> Report:
    """§5.1's J and F. Each takes two boolean [t, h, w] arrays and returns t scores from 0 to 1."""
    report = Report("Mask metrics")
    report.run(masks.check_metric, "§5.1, J", jaccard, metrics.jaccard)
    if boundary_f is not None:
        report.run(masks.check_metric, "§5.1, F", boundary_f, metrics.boundary_f)
    return report


def check_rank(rank_at: Callable) -> Report:
    """§5.2's Rank n@m. `rank_at(ranked, truths, n, m)` takes each query's (start, end) spans, best first."""
    report = Report("Rank n@m")
    report.run(segments.check_rank, rank_at)
    return report
