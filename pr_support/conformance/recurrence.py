"""Eq. 4: the residual through W, and the chain of steps."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from pr_support.conformance.probe import TOLERANCE, Inputs, Probe, distance
from pr_support.conformance.report import Failure

PLAN_LENGTHS = (2, 3, 8)


def square_blocks(probe: Probe) -> Iterator[Tensor]:
    """Every C x C view of a weight. W may be a matrix, a 1x1 convolution or part of a larger matrix."""
    computed = [getattr(m, name) for m in probe.module.modules() for name in getattr(m, "parametrizations", ())]
    for weight in sorted([*probe.weights, *computed], key=torch.numel):
        matrices = weight.squeeze()
        if matrices.ndim in (2, 3) and all(size % probe.dim == 0 for size in matrices.shape[-2:]):
            for matrix in matrices if matrices.ndim == 3 else [matrices]:
                for rows in matrix.split(probe.dim):
                    yield from rows.split(probe.dim, dim=1)


@parametrize.cached()  # so that a W computed from other weights, as by weight_norm, can be changed too
def residual_positions(probe: Probe) -> Tensor | None:
    """What W sees beside the tokens: zeros, or positions that were added to them. None if no weight acts as W.

    Adding the identity to W moves one step's output by exactly what W multiplies.
    """
    inputs = probe.draw(batch=2)
    before = probe(*inputs)
    for block in square_blocks(probe):
        saved = block.clone()
        block.diagonal().add_(1)
        moved = probe(*inputs) - before
        block.copy_(saved)
        if distance(moved[0] - moved[1], inputs.tokens[0] - inputs.tokens[1]) < TOLERANCE:
            return moved[0] - inputs.tokens[0]
    return None


def check_residual(probe: Probe) -> None:
    if residual_positions(probe) is not None:
        return
    inputs = probe.draw()
    with probe.restoring_weights():
        for weight in probe.weights:
            weight.zero_()
        passes_through = distance(probe(*inputs), inputs.tokens) < TOLERANCE
    cause = (
        "With all weights at zero the tokens come out unchanged, so this is a residual without W"
        if passes_through
        else "The residual is missing or has no W, W multiplies something other than O_p, or a layer follows the sum"
    )
    seen = f"no learnable C x C weight moves one step's output by exactly ΔW·tokens. {cause}"
    raise Failure("Eq. 4, residual", seen, inputs.example())


def chained(probe: Probe, inputs: Inputs, positions: Tensor | float = 0.0) -> Tensor:
    """One call for each step. `positions` are taken off between calls, for a module that adds them once, to O_0."""
    tokens = inputs.tokens + positions
    for noun, verb in zip(inputs.nouns.split(1, dim=1), inputs.verbs.split(1, dim=1)):
        tokens = probe(tokens - positions, noun, verb)
    return tokens


def check_chain(probe: Probe) -> None:
    """A call with p steps equals p calls with one step each."""
    positions = residual_positions(probe)
    for steps in PLAN_LENGTHS:
        inputs = probe.draw(steps=steps)
        out = probe(*inputs)
        # Sharp attention amplifies rounding from step to step, so the tolerance follows the module's own sensitivity.
        rounding = distance(out, probe(*(x * (1 + 1e-6 * torch.randn_like(x)) for x in inputs)))
        gap = distance(out, chained(probe, inputs))
        if positions is not None:
            gap = min(gap, distance(out, chained(probe, inputs, positions)))
        if gap > TOLERANCE + 10 * rounding:  # false if random weights overflow on the longest plan
            seen = f"{steps} steps in one call differ by {gap:.1%} from {steps} calls of one step each"
            raise Failure("Eq. 4, recurrence", f"{seen}: {diagnose(probe, inputs, out)}", inputs.example())


def diagnose(probe: Probe, inputs: Inputs, out: Tensor) -> str:
    tokens, nouns, verbs = inputs
    apart = torch.stack([probe(tokens, nouns[:, [p]], verbs[:, [p]]) for p in range(nouns.shape[1])])
    mistakes = {
        "only the last step counts": apart[-1],
        "only the first step counts": apart[0],
        "the steps are averaged, not chained": apart.mean(dim=0),
        "the steps are summed, not chained": apart.sum(dim=0),
        "the steps run in reverse order": chained(probe, Inputs(tokens, nouns.flip(1), verbs.flip(1))),
        "the phrases are averaged into one step": probe(tokens, nouns.mean(1, True), verbs.mean(1, True)),
        "every step uses the first noun": chained(probe, Inputs(tokens, nouns[:, :1].expand_as(nouns), verbs)),
        "the last step is dropped": chained(probe, Inputs(tokens, nouns[:, :-1], verbs[:, :-1])),
    }
    gap, nearest = min((distance(out, value), mistake) for mistake, value in mistakes.items())
    otherwise = "the steps have separate weights, or a step reads something other than O_p and its own two phrases"
    return nearest if gap < TOLERANCE else otherwise
