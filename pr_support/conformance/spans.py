"""§3.4's loss for temporal grounding: the scaled IoU, and the cross-entropy against it."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from pr_support.conformance.report import Example, Failure, Unchecked, blaming
from pr_support.errors import InputError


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
    """The IoU is scaled between the two thresholds, and truncated at 0 and 1."""
    iou, expected = overlaps(low, high)
    example = Example(f"iou = [{listed(iou)}]", (iou,))
    with blaming(example):
        got = torch.as_tensor(scaled_iou(iou.clone())).float().reshape(iou.shape)
    if not torch.allclose(got, expected, atol=1e-4):
        untruncated = torch.allclose(got.clamp(0, 1), expected, atol=1e-4)
        cause = "not truncated at 0 and 1" if untruncated else f"not (o - {low}) / ({high} - {low})"
        raise Failure("§3.4, scaled IoU", f"{cause}: expected {listed(expected)}, got {listed(got)}", example)


def check_loss(loss: Callable, low: float, high: float) -> None:
    """L_VTG and its gradient."""
    iou, target = overlaps(low, high)
    logits = torch.tensor([[-2.0, 1.0, -0.5, 0.3, 2.0, -1.0, 3.0, 0.0, -1.5]], requires_grad=True)
    example = Example(f"logits = [{listed(logits)}], iou = [{listed(iou)}]", (logits, iou))
    with blaming(example), torch.enable_grad():
        value = loss(logits.clone(), iou.clone())
        got = torch.as_tensor(value).item()
        if getattr(value, "requires_grad", False):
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
        }
        known = (mistake for mistake, wrong in mistakes.items() if math.isclose(got, wrong, rel_tol=1e-3))
        otherwise = "not the cross-entropy of sigmoid(logits), with the scaled IoU as its target"
        if got > 2 * expected:  # a target of 0 or 1 inside the logarithm
            otherwise += ". Are the two swapped, as they are in the printed formula?"
        raise Failure("§3.4, L_VTG", f"{next(known, otherwise)} (expected {expected:.4f}, got {got:.4f})", example)
    if not isinstance(value, Tensor):
        raise Unchecked("the value is right, but a plain number has no gradient")
    if logits.grad is None or not torch.allclose(logits.grad, (chances - target) / iou.numel(), atol=1e-3):
        raise Failure("§3.4, L_VTG", "the value is right but its gradient is not: something is detached", example)
