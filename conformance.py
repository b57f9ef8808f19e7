"""Checks for your own implementation of the paper. They run offline, on small inputs whose answers are known.

    report = conformance.check_refiner(lambda dim: MyRefiner(dim))
    assert report.passed, str(report)

What the paper leaves open is never a failure. The report lists what was checked, and docs/conformance.md says how.
"""

from collections.abc import Callable

from torch import nn

from pr_support.conformance import attention, gradients, masks, matching, recurrence, segments, stages
from pr_support.conformance.probe import probing, seeded
from pr_support.conformance.report import Failure as Failure
from pr_support.conformance.report import Report
from pr_support.conformance.tracing import Step

# Each check relies on those before it.
ONE_STEP = [
    attention.check_softmax,
    attention.check_scale,
    attention.check_projections,
    attention.check_split,
    stages.check_samples_apart,
    stages.check_reach,
    stages.check_space_first,
    stages.check_tracks,
    stages.check_phrases,
    stages.check_untied,
    attention.check_attends,
    attention.check_merge,
    stages.note_order,
]
ANY_MASK_LOSS = [matching.check_masks, matching.check_order, matching.check_best, matching.check_scores]


def check_refiner(make: Callable[[int], nn.Module], *, dim: int = 96, positions: bool = True, seed: int = 0) -> Report:
    """Eq. 2-4. `make(dim)` returns a module: [b, t, n, c] tokens, [b, p, c] nouns and verbs -> [b, t, n, c].

    If the module encodes no positions in space or time, `positions=False` adds a stricter test of its reshapes.
    """
    report = Report("Refiner")
    with report.recording(), probing(make, dim, seed) as probe:
        step = Step(probe)
        report.run(ONE_STEP if positions else [*ONE_STEP, stages.check_no_positions], step)
        report.run([gradients.check_registered, gradients.check_inputs, gradients.check_weights], step)
        with recurrence.outer_layers_bypassed(probe) as bypassed:
            report.notes += [
                f"`{name}` runs once, outside the steps, so Eq. 4 is checked without it" for name in bypassed
            ]
            report.run([recurrence.check_residual], step)
            report.run([recurrence.check_chain, recurrence.check_padding], step)
    return report


def check_planner(decompose: Callable, *, reading: str | None = None, seed: int = 0) -> Report:
    """Algorithm 1. `decompose(tree)` turns an `nltk.Tree` into (noun, verb) pairs, or steps with `.noun` and `.verb`.

    All readings of the algorithm agree on the trees tried, unless `reading` names "pseudo-code" or "prose".
    """
    from pr_support.conformance import plans  # the only check that needs nltk

    report = Report("Planner")
    report.run([plans.check_agreed], decompose, seed)
    report.run([plans.check_disputed], decompose, reading)
    return report


def check_rvos_loss(
    video_loss: Callable, frame_loss: Callable | None = None, total: Callable | None = None, *, seed: int = 0
) -> Report:
    """§3.4's L_v and L_f. Each takes logits for scores [q] and masks [q, t, h, w], and true masks [o, t, h, w].

    `total` takes the same, and then λf and λv. Each returns one number, as a tensor.
    """
    report = Report("RVOS loss")
    video, frame = matching.Loss("§3.4, L_v", video_loss), frame_loss and matching.Loss("§3.4, L_f", frame_loss)
    with seeded(seed):
        report.run([*ANY_MASK_LOSS, matching.check_whole_clip], video, prefix="L_v: ")
        report.run([*ANY_MASK_LOSS, matching.note_each_frame], frame, prefix="L_f: ")
        report.run([matching.check_total], frame and total, frame, video)
    return report


def check_scaled_iou(
    scaled_iou: Callable, loss: Callable | None = None, *, low: float = 0.3, high: float = 0.7
) -> Report:
    """§3.4. `scaled_iou(iou)` and `loss(logits, iou)` take [b, segments] tensors and use these thresholds."""
    report = Report("Scaled IoU")
    report.run([segments.check_targets], scaled_iou, low, high)
    report.run([segments.check_loss], loss, low, high)
    return report


def check_mask_metrics(jaccard: Callable, boundary_f: Callable | None = None) -> Report:
    """§5.1's J and F. Each takes two boolean [t, h, w] arrays and returns t scores from 0 to 1."""
    report = Report("Mask metrics")
    report.run([masks.check_metric], jaccard, "J", prefix="J: ")
    report.run([masks.check_metric], boundary_f, "F", prefix="F: ")
    return report


def check_rank(rank_at: Callable) -> Report:
    """§5.2's Rank n@m. `rank_at(ranked, truths, n, m)` takes each query's (start, end) spans, best first."""
    report = Report("Rank n@m")
    report.run([segments.check_rank], rank_at)
    return report
