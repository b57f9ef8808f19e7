"""Temporal grounding: §3.4's scaled IoU and its loss, and §5.2's Rank n@m."""

import math
from collections.abc import Callable
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor

from pr_support.conformance.report import Example, Failure, Unchecked, blaming
from pr_support.errors import InputError

Span = tuple[float, float]

TRUTH = (10.0, 20.0)
MISSES = [(100.0 + 20 * i, 110.0 + 20 * i) for i in range(6)]  # apart, so that suppression changes nothing
# What the case is about; the one span near TRUTH and its rank; n; m; whether the query counts as correct.
QUERIES = [
    ("no span overlaps the truth", (30.0, 40.0), 1, 5, 0.1, False),
    ("the right span is second, outside the top 1", TRUTH, 2, 1, 0.5, False),
    ("the right span is second, inside the top 5", TRUTH, 2, 5, 0.5, True),
    ("the right span is fifth, inside the top 5", TRUTH, 5, 5, 0.5, True),
    ("the right span is sixth, outside the top 5", TRUTH, 6, 5, 0.5, False),
    ("a span inside the truth has IoU 0.4", (10.0, 14.0), 1, 1, 0.5, False),
    ("a span inside the truth has IoU 0.4", (10.0, 14.0), 1, 1, 0.3, True),
    ("a span around the truth has IoU 0.25", (0.0, 40.0), 1, 1, 0.3, False),
    ("a shifted span has IoU 0.54", (13.0, 23.0), 1, 1, 0.5, True),
    ("a span has IoU 0.09: times are continuous, so lengths get no +1", (10.0, 10.9), 1, 1, 0.1, False),
    ("a span has IoU 0.5 exactly, which does not exceed m", (10.0, 15.0), 1, 1, 0.5, False),
]


def overlaps(low: float, high: float) -> tuple[Tensor, Tensor]:
    """[1, segments] IoUs below, at, between and above the thresholds, and their scaled values."""
    if not 0 <= low < high <= 1:
        raise InputError(f"expected 0 <= low < high <= 1, got {low} and {high}")
    between = [low + share * (high - low) for share in (0.25, 0.5, 0.9)]
    iou = torch.tensor([[0, low / 2, low, *between, high, (high + 1) / 2, 1]])
    return iou, torch.tensor([[0, 0, 0, 0.25, 0.5, 0.9, 1, 1, 1]])


def listed(x: Tensor) -> list[float]:
    return [round(value, 4) for value in x.flatten().tolist()]


def check_targets(scaled_iou: Callable, low: float, high: float) -> None:
    """§3.4: the IoU is scaled between the two thresholds, and truncated at 0 and 1."""
    iou, expected = overlaps(low, high)
    example = Example(f"iou = [{listed(iou)}]", (iou,))
    with blaming(example):
        got = torch.as_tensor(scaled_iou(iou.clone())).float().reshape(iou.shape)
    if not torch.allclose(got, expected, atol=1e-4):
        untruncated = torch.allclose(got.clamp(0, 1), expected, atol=1e-4)
        cause = "not truncated at 0 and 1" if untruncated else f"not (o - {low}) / ({high} - {low})"
        raise Failure("§3.4, scaled IoU", f"{cause}: expected {listed(expected)}, got {listed(got)}", example)


def check_loss(loss: Callable, low: float, high: float) -> None:
    """§3.4: L_VTG and its gradient are those of the mean cross-entropy against the scaled IoU."""
    iou, target = overlaps(low, high)
    logits = torch.tensor([[-2.0, 1.0, -0.5, 0.3, 2.0, -1.0, 3.0, 0.0, -1.5]], requires_grad=True)
    example = Example(f"logits = [{listed(logits)}], iou = [{listed(iou)}]", (logits, iou))
    with blaming(example), torch.enable_grad():
        value = loss(logits.clone(), iou.clone())
        got = torch.as_tensor(value).item()
        if isinstance(value, Tensor) and value.requires_grad:
            value.backward()

    chances = logits.detach().sigmoid()
    expected = F.binary_cross_entropy(chances, target)
    if not math.isclose(got, expected, rel_tol=1e-3):
        mistakes = {
            "the minus sign is missing, as it is in the printed formula": -expected,
            "the segments are summed, not averaged": expected * iou.numel(),
            "the target is the raw IoU, not the scaled one": F.binary_cross_entropy(chances, iou),
            "the target is 0 or 1, not the scaled IoU": F.binary_cross_entropy(chances, target.round()),
            "the sigmoid is applied twice": F.binary_cross_entropy(chances.sigmoid(), target),
            "the term (1 - y)·log(1 - ỹ) is missing": -(target * chances.log()).mean(),
            "this is the squared error": F.mse_loss(chances, target),
        }
        known = (mistake for mistake, wrong in mistakes.items() if math.isclose(got, wrong, rel_tol=1e-3))
        otherwise = "not the cross-entropy of sigmoid(logits), with the scaled IoU as its target"
        if got > 2 * expected:  # a target of 0 or 1 inside the logarithm
            otherwise += ". Are the two swapped, as they are in the printed formula?"
        raise Failure("§3.4, L_VTG", f"{next(known, otherwise)} (expected {expected:.4f}, got {got:.4f})", example)
    if logits.grad is not None and torch.allclose(logits.grad, (chances - target) / iou.numel(), atol=1e-3):
        return
    if not isinstance(value, Tensor):
        raise Unchecked("the value is right, but a plain number has no gradient")
    raise Failure("§3.4, L_VTG", "the value is right but its gradient is not: something is detached", example)


def placed(span: Span, rank: int) -> list[Span]:
    return [*MISSES[: rank - 1], span, *MISSES[rank:]]


def check_rank(rank_at: Callable) -> None:
    """§5.2: a query counts once, if one of its first n spans has an IoU above m."""

    def expect(about: str, ranked: list[list[Span]], truths: list[Span], n: int, m: float, *allowed: float) -> float:
        example = Example(f"ranked = {ranked}, truths = {truths}, n = {n}, m = {m}", (ranked, truths, n, m))
        with blaming(example):
            got = float(rank_at(*deepcopy(example.arguments)))
        if not any(math.isclose(got, value, abs_tol=1e-4) for value in allowed):
            expected = " or ".join(f"{value:g}" for value in allowed)
            raise Failure("§5.2, Rank n@m", f"{about}: expected {expected}, got {got:g}", example)
        return got

    right = placed(TRUTH, 1)
    full_marks = expect("the first span is the truth", [right], [TRUTH], 1, 0.5, 100, 1)  # a percentage or a fraction
    for about, span, rank, n, m, correct in QUERIES:
        expect(about, [placed(span, rank)], [TRUTH], n, m, full_marks * correct)
    halves = [(10.0, 14.0), (16.0, 20.0), *MISSES[2:]]
    expect("a query with two right spans counts once", [halves], [TRUTH], 5, 0.3, full_marks)
    ranked, truths = [right, MISSES, MISSES, right], [TRUTH, MISSES[0], TRUTH, TRUTH]
    expect("three queries of four are right, each by its own truth", ranked, truths, 1, 0.5, 0.75 * full_marks)
