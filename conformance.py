"""Checks for your own implementation of the paper. They run offline, on small inputs whose answers are known.

What the paper leaves open is never a failure. Each report lists what was checked, and docs/conformance.md says how.
"""

from collections.abc import Callable

from torch import nn

from pr_support.conformance import attention, gradients, matching, metrics, recurrence, spans, stages
from pr_support.conformance.probe import probing, seeded
from pr_support.conformance.report import Failure, Report
from pr_support.conformance.tracing import Step
from pr_support.errors import InputError

# In each list, a check relies on those before it.
ATTENTION = [attention.check_formula, attention.check_scale, attention.check_split]
STAGES = [stages.check_samples_apart, stages.check_reach, stages.check_order, stages.check_phrases, stages.check_untied]
ONE_STEP = [*ATTENTION, *STAGES, attention.check_attends, attention.check_merge]
MASK_LOSS = [matching.check_masks, matching.check_matching, matching.check_scores]


def check_refiner(make: Callable[[int], nn.Module], *, dim: int = 96, positions: bool = True, seed: int = 0) -> Report:
    """Eq. 2-4. `make(dim)` returns a module: [b, t, n, c] tokens, [b, p, c] nouns and verbs -> [b, t, n, c].

    If the module encodes no positions in space or time, `positions=False` adds a stricter test of its reshapes.
    """
    report = Report("Refiner")
    try:
        with probing(make, dim, seed) as probe:
            step = Step(probe)
            report.run([*ONE_STEP, stages.note_time if positions else stages.check_no_positions], step)
            report.run([gradients.check_inputs, gradients.check_weights], step, independent=True)
            with recurrence.outer_layers_bypassed(probe) as names:
                report.notes += [f"`{name}` runs outside the steps, so Eq. 4 is checked without it" for name in names]
                report.run([recurrence.check_recurrence], Step(probe) if names else step, independent=True)
            report.run([recurrence.check_padding], probe)
    except Failure as failure:
        report.failures.append(failure)
        report.unchecked["the module cannot be run"] = ["Everything else"]
    return report


def check_planner(decompose: Callable, *, reading: str | None = None, seed: int = 0) -> Report:
    """Algorithm 1. `decompose(tree)` turns an `nltk.Tree` into (noun, verb) pairs, or steps with `.noun` and `.verb`.

    All readings of the algorithm agree on the trees tried, unless `reading` names "pseudo-code" or "prose".
    """
    from pr_support.conformance import plans  # the only check that needs nltk

    if reading not in (None, "pseudo-code", "prose"):
        raise InputError(f'reading must be "pseudo-code", "prose" or None, got {reading!r}')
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
        report.run([*MASK_LOSS, matching.check_whole_clip], video, prefix="L_v: ")
        report.run([*MASK_LOSS, matching.note_each_frame], frame, prefix="L_f: ", independent=True)
        report.run([matching.check_total], frame and total, frame, video)
    return report


def check_scaled_iou(
    scaled_iou: Callable, loss: Callable | None = None, *, low: float = 0.3, high: float = 0.7
) -> Report:
    """§3.4. `scaled_iou(iou)` and `loss(logits, iou)` take [b, segments] tensors and use these thresholds."""
    report = Report("Scaled IoU", unchecked={"IoUs are passed in": ["Your function for the IoU of two spans"]})
    report.run([spans.check_targets], scaled_iou, low, high)
    report.run([spans.check_loss], loss, low, high)
    return report


def check_mask_metrics(jaccard: Callable, boundary_f: Callable | None = None) -> Report:
    """§5.1's J and F. Each takes two boolean [t, h, w] arrays and returns t scores from 0 to 1."""
    report = Report("Mask metrics")
    report.run([metrics.check_masks], jaccard, "J", prefix="J: ")
    report.run([metrics.check_masks], boundary_f, "F", prefix="F: ", independent=True)
    return report


def check_rank(rank_at: Callable) -> Report:
    """§5.2's Rank n@m. `rank_at(ranked, truths, n, m)` takes each query's (start, end) spans, best first."""
    report = Report("Rank n@m")
    report.run([metrics.check_rank], rank_at)
    return report
