"""The arithmetic inside Eq. 2-3, softmax(Q·Kᵀ / √d)·V, read from a traced step.

A projection multiplies tokens by weights. Attention multiplies tokens by tokens, twice: for the scores, then to mix.
"""

import math
from itertools import takewhile
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pr_support.conformance.probe import TOLERANCE, distance
from pr_support.conformance.report import Unchecked
from pr_support.conformance.stages import SPACE, TIME
from pr_support.conformance.tracing import FRAME, Operation, Step


class Attention(NamedTuple):
    rule: str
    scores: Operation  # Q·Kᵀ
    between: list[Operation]  # from the weights back to the scores
    mixing: Operation  # weights·V, or its transpose
    transposed: bool
    weights: Tensor  # [..., queries, keys]
    values: Tensor  # [..., keys, d]


def attentions(step: Step) -> list[Attention]:
    pairings = [operation for operation in step.operations if operation.is_product and len(operation.inputs) == 2]
    found: list[Attention] = []
    for mixing in pairings:
        (left, left_source), (right, right_source) = mixing.inputs
        for source, transposed, weights, values in [
            (left_source, False, left, right),
            (right_source, True, right.mT, left.mT),
        ]:
            *between, scores = source.lineage()
            if scores in pairings and all(scores is not earlier.mixing for earlier in found):
                rule = TIME if scores.verb.any() else SPACE
                found.append(Attention(rule, scores, between, mixing, transposed, weights, values))
    if not found:
        raise Unchecked("no attention is written as two matrix products")
    return found


def is_softmax(operation: Operation) -> bool:
    """Called as such, written out, or inside a fused kernel."""
    return "softmax" in operation.name or operation.name == "exp" or "attention" in operation.name


def is_distribution(x: Tensor) -> bool:
    """Along the last axis."""
    return bool((x >= 0).all() and torch.allclose(x.sum(dim=-1), x.new_ones(()), TOLERANCE))


def parallel(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and distance(F.normalize(a.flatten(), dim=0), F.normalize(b.flatten(), dim=0)) < TOLERANCE


def check_softmax(step: Step) -> None:
    """Eq. 2-3: attention weights are one softmax over the keys."""
    for attention in attentions(step):
        names = [operation.name for operation in attention.between]
        if sum("softmax" in name for name in names) > 1:
            step.fail(attention.rule, "softmax is applied twice")
        if is_distribution(attention.weights) or names[:1] == ["exp"]:  # the division may follow the product
            continue
        if not any(map(is_softmax, attention.between)):
            step.fail(attention.rule, "attention weights do not sum to 1: softmax is missing")
        if (sums := attention.weights.sum(dim=-1)).std() < TOLERANCE:
            step.fail(attention.rule, f"attention weights sum to {sums.mean():.3g}: they are scaled after the softmax")
        step.fail(attention.rule, "attention weights do not sum to 1 over the keys: softmax is along the wrong axis")


def check_projections(step: Step) -> None:
    """Eq. 2-3: queries, keys and values are three different projections."""
    for attention in attentions(step):
        (left, _), (right, _) = attention.scores.inputs
        if parallel(left, right.mT):
            step.fail(attention.rule, "queries and keys are the same: the scores are Q·Qᵀ or K·Kᵀ, not Q·Kᵀ")
        if parallel(attention.values, left) or parallel(attention.values, right.mT):
            step.fail(attention.rule, "the keys or the queries serve as the values too: V is missing or misplaced")


def check_scale(step: Step) -> None:
    """Eq. 2-3: scores are divided by √d, for heads of width d."""
    others = set()
    for attention in attentions(step):
        (queries, query_source), (_, key_source) = attention.scores.inputs
        d = queries.shape[-1]
        before_softmax = takewhile(lambda operation: not is_softmax(operation), reversed(attention.between))
        path = [*before_softmax, attention.scores, *query_source.lineage(), *key_source.lineage()]
        scale = math.prod(operation.factor or 1 for operation in path)
        if math.isclose(scale, d**-0.5, rel_tol=TOLERANCE):
            continue
        slips = {1: "not divided by √d", d**0.5: "multiplied by √d, not divided", 1 / d: "divided by d, not by √d"}
        for value, slip in slips.items():
            if math.isclose(scale, value, rel_tol=TOLERANCE) and all(operation.factor for operation in path):
                step.fail(attention.rule, f"the scores Q·Kᵀ are {slip} (d = {d})")
        others.add(f"they are divided by √{scale**-2:.4g} where d = {d}")
    if others:
        raise Unchecked(f"{min(others)}, which is right only if you chose, learn or normalise the scale")


def check_split(step: Step) -> None:
    """Eq. 2-3: the split into heads keeps tokens apart."""
    for attention in attentions(step):
        projection = attention.scores.inputs[0][1].lineage()[-1]
        has_token_rows = projection.name.endswith("mm") and projection.inputs[0][0] is projection.operands[-2]
        if has_token_rows and attention.scores.values.shape[-1] == attention.scores.values.shape[-2]:
            first_row = (0,) * (projection.values.ndim - 1)
            moved = step.nudged(projection, first_row, watched=attention.scores)
            if (moved.diagonal(dim1=-2, dim2=-1).sum(dim=-1) > 1).any():
                seen = "one token makes several queries of one head: heads are split without a transpose"
                step.fail(attention.rule, f"{seen}, so a reshape scrambles heads and tokens")


def check_merge(step: Step) -> None:
    """Eq. 2-3: the heads' results for one query are merged into one token."""
    for attention in {attention.rule: attention for attention in attentions(step)}.values():
        if attention.mixing.values.ndim == 3:
            query = (slice(None), -1) if attention.transposed else (-1,)
            one_head, all_heads = (step.spread(attention.mixing, (heads, *query)) for heads in (0, slice(None)))
            sequences = 0 if attention.rule == SPACE else 1  # in [t, n], the axis that attention does not run along
            if all_heads.any(dim=sequences).sum() > max(1, int(one_head.any(dim=sequences).sum())):
                seen = "one query's results land in several tokens: heads are merged without a transpose"
                step.fail(attention.rule, f"{seen}, so a reshape scrambles heads and tokens")


def check_attends(step: Step) -> None:
    """Eq. 2-3: each stage weighs tokens by their content."""
    weighings = [operation for operation in step.operations if is_softmax(operation) and operation.tokens.any()]
    for rule, in_stage in [(SPACE, lambda x: not x.verb.any()), (TIME, lambda x: x.verb.any() and x.across(FRAME))]:
        if not any(step.spread(operation, ...).any() for operation in weighings if in_stage(operation)):
            seen = "no softmax of the tokens reaches the output"
            step.fail(rule, f"{seen}: a mean or other fixed mixing stands in place of attention")
