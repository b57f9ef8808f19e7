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

PLAN_LENGTHS = (2, 3, 8)


def outer_layers(probe: Probe, parent: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """An input projection or a final norm: it runs once for a whole plan, and no token gets past it."""
    inputs, other = probe.draw(steps=3), probe.draw().tokens
    calls: list[bool] = []

    def block(layer: nn.Module, arguments: tuple, out: Tensor) -> Tensor | None:
        shapes = [getattr(x, "shape", None) for x in (*arguments, out)]
        calls.append(isinstance(out, Tensor) and shapes == [out.shape] * 2)
        return torch.ones_like(out) if calls == [True] else None

    for name, layer in parent.named_children():
        if isinstance(layer, torch.jit.ScriptModule) or not list(layer.parameters()):
            continue
        outputs = []
        with layer.register_forward_hook(block):
            for tokens in (inputs.tokens, other):
                calls.clear()
                outputs.append(probe(tokens, inputs.nouns, inputs.verbs))
        if calls == [True] and torch.equal(*outputs):
            yield name, layer
        elif len(calls) <= 1:
            yield from ((f"{name}.{inner}", found) for inner, found in outer_layers(probe, layer))


@contextmanager
def outer_layers_bypassed(probe: Probe) -> Iterator[list[str]]:
    """They belong to the backbone or the head, and Eq. 4 is about what lies between them."""
    layers = dict(outer_layers(probe, probe.module))
    with ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(layer.register_forward_hook(lambda layer, arguments, out: arguments[0]))
        yield list(layers)


def stop_at_input_projection(step: Step) -> None:
    """One that could not be bypassed hides O_0. It is the first product, runs once, and is the tokens' only way on."""
    first = next((operation for operation in step.operations if operation.is_product and operation.inputs), step.output)
    start = step.index(first)
    if start > 0 and all(step.index(x) >= start for later in step.operations[start + 1 :] for _, x in later.inputs):
        one, two = (weights_used(step.probe, step.probe.draw(steps=steps)) for steps in (1, 2))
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


def check_residual(step: Step) -> None:
    """Eq. 4: a learnable C x C matrix W multiplies O_p, and the product is added to the temporal stage's result."""
    if residual_positions(step.probe) is None:
        step = Step(step.probe)  # anew, without the layers that are bypassed
        stop_at_input_projection(step)
        seen = "no learnable C x C weight moves one step's output by exactly ΔW·tokens"
        step.fail("Eq. 4, residual", f"{seen}: {diagnose_residual(step)}")


def diagnose_residual(step: Step) -> str:
    """From the last sum of something that attention has mixed and something that it has not."""

    def is_unmixed(operation: Operation) -> bool:
        return not (operation.across(FRAME) or operation.across(TRACK) or operation.noun.any() or operation.verb.any())

    sums = [
        (operation, source)
        for operation in step.operations
        if operation.name in ("add", "sub") and operation.across(FRAME)
        for _, source in operation.inputs
        if is_unmixed(source)
    ]
    if not sums:
        return (
            "O_p is never added to the result, so the residual is missing or takes something other than O_p, like Ô_p"
        )
    total, residual = sums[-1]
    later = [x for x in step.operations[step.index(total) + 1 :] if x.name not in COPIES]
    if not residual.lineage()[-1].is_product and any(operation.is_product for operation in later):
        return "O_p is added as it is and a matrix follows, so W multiplies the sum, or something other than O_p"
    if not residual.lineage()[-1].is_product:
        return "O_p is added without W, or W is a number or a vector"
    if later:
        return f"a layer follows the sum ({later[-1].name})"
    return "W is frozen or is no nn.Parameter, or it multiplies something other than O_p, or the product is altered"


def chained(probe: Probe, inputs: Inputs, positions: Tensor | float = 0.0) -> Tensor:
    """One call for each step. `positions` are taken off between calls, for a module that adds them once, to O_0."""
    tokens = inputs.tokens + positions
    for noun, verb in zip(inputs.nouns.split(1, dim=1), inputs.verbs.split(1, dim=1)):
        tokens = probe(tokens - positions, noun, verb)
    return tokens


def check_chain(step: Step) -> None:
    """Eq. 4: a call with 2, 3 or 8 steps equals that many calls with one step each."""
    probe = step.probe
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
            stop_at_input_projection(Step(probe))
            seen = f"{steps} steps in one call differ by {gap:.1%} from {steps} calls of one step each"
            raise Failure("Eq. 4, recurrence", f"{seen}: {diagnose(probe, inputs, out)}", inputs.example())


def diagnose(probe: Probe, inputs: Inputs, out: Tensor) -> str:
    tokens, nouns, verbs = inputs
    apart = torch.stack([probe(tokens, nouns[:, [p]], verbs[:, [p]]) for p in range(nouns.shape[1])])
    mistakes = {
        "only the last step counts, as when every step starts from O_0": apart[-1],
        "only the first step counts": apart[0],
        "the steps are averaged, not chained": apart.mean(dim=0),
        "the steps are summed, not chained": apart.sum(dim=0),
        "the steps run in reverse order": chained(probe, Inputs(tokens, nouns.flip(1), verbs.flip(1))),
        "the phrases are averaged into one step": probe(tokens, nouns.mean(1, True), verbs.mean(1, True)),
        "every step uses the first noun": chained(probe, Inputs(tokens, nouns[:, :1].expand_as(nouns), verbs)),
        "every step uses the first verb": chained(probe, Inputs(tokens, nouns, verbs[:, :1].expand_as(verbs))),
        "every step uses the first phrases": chained(
            probe, Inputs(tokens, *(x[:, :1].expand_as(x) for x in inputs[1:]))
        ),
        "the last step is dropped": chained(probe, Inputs(tokens, nouns[:, :-1], verbs[:, :-1])),
    }
    gap, nearest = min((distance(out, value), mistake) for mistake, value in mistakes.items())
    if gap < TOLERANCE:
        return nearest
    if set(weights_used(probe, inputs)) > set(weights_used(probe, probe.draw())):
        return "the steps have separate weights"
    return "a step reads something other than O_p and its own two phrases, or something is done once, outside the steps"


def weights_used(probe: Probe, inputs: Inputs) -> Counter:
    weights = {storage(weight) for weight in probe.weights}
    return Counter(place(x) for operation in record(probe, inputs) for x in operation.operands if storage(x) in weights)


def check_padding(step: Step) -> None:
    """Eq. 4: in a padded batch, each sample takes only its own steps."""
    probe, lengths = step.probe, [1, 3, 2]
    if probe.lengths is None:
        raise Unchecked("forward has no argument `num_steps` or `lengths`")
    tokens, nouns, verbs = inputs = probe.draw(batch=3, steps=3)
    try:
        unpadded = probe(*inputs, lengths=[3, 3, 3])
    except Failure as failure:
        raise Unchecked(f"`{probe.lengths.name}` does not take one count for each sample: {failure.seen}") from None
    out = probe(*inputs, lengths=lengths)
    for i, p in enumerate(lengths):
        if (gap := distance(out[[i]], probe(tokens[[i]], nouns[[i], :p], verbs[[i], :p]))) > TOLERANCE:
            cause = "its tokens still change after its last step, or it is stopped at the wrong step"
            if p < 3 and distance(out[i], unpadded[i]) < TOLERANCE:
                cause = "the padding is run as if it were steps"
            seen = f"in a batch of plans of {lengths} steps, sample {i} differs by {gap:.1%} from its plan run alone"
            raise Failure("Eq. 4, padding", f"{seen}: {cause}", inputs.example())
