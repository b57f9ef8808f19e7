"""The arithmetic inside Eq. 2-3, softmax(Q·Kᵀ / √d)·V, read from a traced step.

A projection multiplies tokens by weights. Attention multiplies tokens by tokens, twice: for the scores, then to mix.
"""

import math
from itertools import takewhile
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from pr_support.conformance.probe import TOLERANCE, distance
from pr_support.conformance.report import Unchecked
from pr_support.conformance.stages import SPACE, TIME
from pr_support.conformance.tracing import FRAME, Operation, Step, changes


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
        for side, (_, source) in enumerate(mixing.inputs):
            *between, scores = source.lineage()
            if scores in pairings and all(scores is not earlier.mixing for earlier in found):
                (left, _), (right, _) = mixing.inputs
                weights, values = (right.mT, left.mT) if side else (left, right)
                rule = TIME if scores.verb.any() else SPACE
                found.append(Attention(rule, scores, between, mixing, bool(side), weights, values))
    if not found:
        raise Unchecked("no attention is written as two matrix products")
    return found


def is_softmax(operation: Operation) -> bool:
    """Called as such, written out, or inside a fused kernel."""
    return "softmax" in operation.name or operation.name == "exp" or "attention" in operation.name


def parallel(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and distance(F.normalize(a.flatten(), dim=0), F.normalize(b.flatten(), dim=0)) < TOLERANCE


def check_formula(step: Step) -> None:
    """Softmax(Q·Kᵀ)·V."""
    for rule, scores, between, _, _, weights, values in attentions(step):
        (queries, _), (keys, _) = scores.inputs
        if parallel(queries, keys.mT):
            step.fail(rule, "queries and keys are the same: the scores are Q·Qᵀ or K·Kᵀ, not Q·Kᵀ")
        if parallel(values, queries) or parallel(values, keys.mT):
            step.fail(rule, "the keys or the queries serve as the values too: V is missing or misplaced")
        if not any(map(is_softmax, between)):
            step.fail(rule, "the scores weigh the values directly: softmax is missing")
        if sum("softmax" in operation.name for operation in between) > 1:
            step.fail(rule, "softmax is applied twice")
        sums = weights.sum(dim=-1)
        if (sums - 1).abs().max() > TOLERANCE and between[0].name != "exp":  # the division may follow the product
            cause = "they are scaled after the softmax" if sums.std() < TOLERANCE else "softmax is along the wrong axis"
            step.fail(rule, f"attention weights do not sum to 1 over the keys: {cause}")


def check_scale(step: Step) -> None:
    """The scale 1/√d."""
    others = set()
    for attention in attentions(step):
        (queries, query_source), (_, key_source) = attention.scores.inputs
        d = queries.shape[-1]
        before_softmax = takewhile(lambda operation: not is_softmax(operation), reversed(attention.between))
        path = [*before_softmax, attention.scores, *query_source.lineage(), *key_source.lineage()]
        scale = math.prod(operation.factor or 1 for operation in path)
        slips = {1: "not divided by √d", d**0.5: "multiplied by √d, not divided", 1 / d: "divided by d, not by √d"}
        for value, slip in slips.items():
            if d > 1 and math.isclose(scale, value, rel_tol=TOLERANCE) and all(operation.factor for operation in path):
                step.fail(attention.rule, f"the scores Q·Kᵀ are {slip} (d = {d})")
        if not math.isclose(scale, d**-0.5, rel_tol=TOLERANCE):
            others.add(f"scores are divided by √{scale**-2:.4g} where d = {d}")
    if others:
        raise Unchecked(f"{min(others)}, which is right only if you chose, learn or normalise the scale")


def check_split(step: Step) -> None:
    """The split into heads."""
    for rule, scores, *_ in attentions(step):
        projection = scores.inputs[0][1].lineage()[-1]
        has_token_rows = projection.name.endswith("mm") and projection.inputs[0][0] is projection.operands[-2]
        if has_token_rows and scores.values.shape[-1] == scores.values.shape[-2]:
            first_row = (0,) * (projection.values.ndim - 1)
            moved = changes(scores, step.nudge(projection, first_row))
            if (moved.diagonal(dim1=-2, dim2=-1).sum(dim=-1) > 1).any():
                step.fail(rule, "one token makes several queries of one head: heads are split without a transpose")


def check_merge(step: Step) -> None:
    """The merging of heads."""
    for rule, attention in {attention.rule: attention for attention in attentions(step)}.items():
        if attention.mixing.values.ndim == 3:
            query = (slice(None), -1) if attention.transposed else (-1,)
            one_head, all_heads = (step.spread(attention.mixing, (heads, *query)) for heads in (0, slice(None)))
            sequences = 0 if rule == SPACE else 1  # in [t, n], the axis that attention does not run along
            if all_heads.any(dim=sequences).sum() > max(1, int(one_head.any(dim=sequences).sum())):
                step.fail(rule, "one query's results land in several tokens: heads are merged without a transpose")


def check_attends(step: Step) -> None:
    """Tokens are weighed by their content."""
    weighings = [operation for operation in step.operations if is_softmax(operation) and operation.tokens.any()]
    for rule, in_stage in [(SPACE, lambda x: not x.verb.any()), (TIME, lambda x: x.verb.any() and x.across(FRAME))]:
        if not any(step.spread(operation, ...).any() for operation in weighings if in_stage(operation)):
            step.fail(rule, "no softmax of the tokens reaches the output: a mean or other mixing replaces attention")
