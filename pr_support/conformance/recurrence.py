"""Eq. 4: the residual through W, and the chain of steps."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from pr_support.conformance.probe import TOLERANCE, Inputs, Probe, distance
from pr_support.conformance.report import Failure, Unchecked
from pr_support.conformance.tracing import COPIES, FRAME, TRACK, Operation, Step, place, record, storage

RESIDUAL, RECURRENCE = "Eq. 4, residual", "Eq. 4, recurrence"


def is_outer(probe: Probe, layer: nn.Module) -> bool:
    """An input projection or a final norm: it keeps the shape, runs once for a plan, and no token gets past it."""
    tokens, nouns, verbs = probe.draw(steps=3)
    keeps_shape = []

    def block(layer: nn.Module, arguments: tuple, options: dict, out: Tensor) -> Tensor:
        shapes = [getattr(x, "shape", None) for x in (*arguments, *options)]
        keeps_shape.append(isinstance(out, Tensor) and shapes == [out.shape])
        return torch.ones_like(out) if keeps_shape[-1] else out

    with layer.register_forward_hook(block, with_kwargs=True):
        return torch.equal(probe(tokens, nouns, verbs), probe(-tokens, nouns, verbs)) and keeps_shape == [True, True]


@contextmanager
def outer_layers_bypassed(probe: Probe) -> Iterator[list[str]]:
    """They belong to the backbone or the head, and Eq. 4 is about what lies between them. Yields their names."""
    names = []
    with ExitStack() as hooks:
        for name, layer in probe.module.named_modules():
            if list(layer.parameters()) and not isinstance(layer, torch.jit.ScriptModule) and is_outer(probe, layer):
                hooks.enter_context(layer.register_forward_hook(lambda layer, arguments, out: arguments[0]))
                names.append(name)
        yield names


def weights_used(probe: Probe, steps: int) -> Counter:
    operands = [operand for operation in record(probe, probe.draw(steps=steps)) for operand in operation.operands]
    weights = set(map(storage, probe.weights))
    return Counter(place(operand) for operand in operands if storage(operand) in weights)


def stop_at_input_projection(step: Step) -> None:
    """One that could not be bypassed hides O_0. It is the first product, runs once, and is the tokens' only way on."""
    first = next((operation for operation in step.operations if operation.is_product and operation.inputs), step.output)
    if all(x.index >= first.index for later in step.operations[first.index + 1 :] for _, x in later.inputs):
        one, two = weights_used(step.probe, 1), weights_used(step.probe, 2)
        if any(one[place(operand)] == two[place(operand)] > 0 for operand in first.operands) and set(one) == set(two):
            raise Unchecked("an input projection comes first: check the module without it")


def square_blocks(probe: Probe) -> Iterator[Tensor]:
    """Every C x C view of a weight. W may be a matrix, a 1x1 convolution or part of a larger matrix."""
    computed = [getattr(m, name) for m in probe.module.modules() for name in getattr(m, "parametrizations", ())]
    for weight in sorted([*probe.weights, *computed], key=torch.numel):
        matrices = weight.squeeze()
        if matrices.ndim in (2, 3) and all(size % probe.dim == 0 for size in matrices.shape[-2:]):
            for matrix in matrices if matrices.ndim == 3 else [matrices]:
                for rows in matrix.split(probe.dim):
                    yield from rows.split(probe.dim, dim=1)


def find_w(step: Step) -> tuple[Tensor, Tensor]:
    """W, and what it sees beside the tokens: zeros, or positions that were added to them.

    Adding the identity to W moves one step's output by exactly what W multiplies.
    """
    inputs = step.probe.draw(batch=2)
    before = step.probe(*inputs)
    for block in square_blocks(step.probe):
        saved = block.clone()
        block.diagonal().add_(1)
        moved = step.probe(*inputs) - before
        block.copy_(saved)
        if distance(moved[0] - moved[1], inputs.tokens[0] - inputs.tokens[1]) < TOLERANCE:
            return block, moved[0] - inputs.tokens[0]
    inputs.fail(RESIDUAL, f"no learnable C x C weight moves one step's output by exactly ΔW·tokens: {why_no_w(step)}")


def why_no_w(step: Step) -> str:
    """From the last sum of something that attention has mixed and something that it has not."""

    def is_mixed(operation: Operation) -> bool:
        return bool(operation.across(FRAME) or operation.across(TRACK) or operation.noun.any() or operation.verb.any())

    sums = [operation for operation in step.operations if operation.name in ("add", "sub") and operation.across(FRAME)]
    residuals = [(total, source) for total in sums for _, source in total.inputs if not is_mixed(source)]
    if not residuals:
        return "O_p is never added to the result, so the residual is missing or takes something else, like Ô_p"
    total, residual = residuals[-1]
    later = [operation for operation in step.operations[total.index + 1 :] if operation.name not in COPIES]
    if residual.lineage()[-1].is_product:
        other = "W is frozen or is no nn.Parameter, or it multiplies something other than O_p, or W·O_p is altered"
        return f"a layer follows the sum ({later[-1].name})" if later else other
    if any(operation.is_product for operation in later):
        return "O_p is added as it is and a matrix follows, so W multiplies the sum, or something other than O_p"
    return "O_p is added without W, or W is a number or a vector"


def chained(probe: Probe, inputs: Inputs, positions: Tensor | float = 0.0) -> Tensor:
    """One call for each step. `positions` are taken off between calls, for a module that adds them once, to O_0."""
    tokens = inputs.tokens + positions
    for noun, verb in zip(inputs.nouns.split(1, dim=1), inputs.verbs.split(1, dim=1)):
        tokens = probe(tokens - positions, noun, verb)
    return tokens


def chain_gap(probe: Probe, inputs: Inputs, positions: Tensor) -> float:
    """How far one call is from one call for each step, or 0 if rounding explains it or random weights overflow."""
    out = probe(*inputs)
    # Sharp attention amplifies rounding from step to step, so the tolerance follows the module's own sensitivity.
    rounding = distance(out, probe(*(x * (1 + 1e-6 * torch.randn_like(x)) for x in inputs)))
    gap = min(distance(out, chained(probe, inputs)), distance(out, chained(probe, inputs, positions)))
    return gap if gap > TOLERANCE + 10 * rounding else 0.0


@parametrize.cached()  # so that a W computed from other weights, as by weight_norm, can be changed too
def check_recurrence(step: Step) -> None:
    """The residual W·O_p, in chains of 2, 3 and 8 steps."""
    stop_at_input_projection(step)
    probe = step.probe
    w, positions = find_w(step)
    for steps in (2, 3, 8):
        inputs = probe.draw(steps=steps)
        if gap := chain_gap(probe, inputs, positions):
            seen = f"{steps} steps in one call differ by {gap:.1%} from {steps} calls of one step each"
            cause = why_no_chain(probe, inputs)
            w.zero_()  # no check follows a failure, and the probe puts the weights back
            if steps == 2 and not chain_gap(probe, inputs, positions):
                inputs.fail(RESIDUAL, f"{seen}, unless W = 0: in step 2, W multiplies O_0 or the like, not O_p")
            inputs.fail(RECURRENCE, f"{seen}: {cause}")


def why_no_chain(probe: Probe, inputs: Inputs) -> str:
    tokens, nouns, verbs = inputs
    out, steps = probe(*inputs), nouns.shape[1]
    apart = torch.stack([probe(tokens, nouns[:, [p]], verbs[:, [p]]) for p in range(steps)])
    first_noun, first_verb = nouns[:, [0] * steps], verbs[:, [0] * steps]
    mistakes = {
        "only the last step counts, as when every step starts from O_0": apart[-1],
        "only the first step counts, as when the last is dropped": apart[0],
        "the steps are averaged, not chained": apart.mean(dim=0),
        "the steps are summed, not chained": apart.sum(dim=0),
        "the steps run in reverse order": chained(probe, Inputs(tokens, nouns.flip(1), verbs.flip(1))),
        "the phrases are averaged into one step": probe(tokens, nouns.mean(1, True), verbs.mean(1, True)),
        "every step uses the first noun": chained(probe, Inputs(tokens, first_noun, verbs)),
        "every step uses the first verb": chained(probe, Inputs(tokens, nouns, first_verb)),
        "every step uses the first phrases": chained(probe, Inputs(tokens, first_noun, first_verb)),
    }
    gap, nearest = min((distance(out, value), mistake) for mistake, value in mistakes.items())
    if gap < TOLERANCE:
        return nearest
    if set(weights_used(probe, steps)) > set(weights_used(probe, 1)):
        return "the steps have separate weights"
    return "a step reads something other than O_p and its own two phrases, or something is done once, outside the steps"


def check_padding(probe: Probe) -> None:
    """A padded batch."""
    if probe.lengths is None:
        raise Unchecked("forward has no argument `num_steps` or `lengths`")
    tokens, nouns, verbs = inputs = probe.draw(batch=3, steps=3)
    try:
        unpadded = probe(*inputs, lengths=[3, 3, 3])
    except Failure as failure:
        raise Unchecked(f"`{probe.lengths.name}` does not take one count for each sample: {failure.seen}") from None
    lengths = [1, 3, 2]
    out = probe(*inputs, lengths=lengths)
    for i, p in enumerate(lengths):
        if (gap := distance(out[[i]], probe(tokens[[i]], nouns[[i], :p], verbs[[i], :p]))) > TOLERANCE:
            cause = "its tokens still change after its last step, or it is stopped at the wrong step"
            if p < 3 and distance(out[i], unpadded[i]) < TOLERANCE:
                cause = "the padding is run as if it were steps"
            seen = f"in a batch of plans of {lengths} steps, sample {i} differs by {gap:.1%} from its plan run alone"
            inputs.fail("Eq. 4, padding", f"{seen}: {cause}")
