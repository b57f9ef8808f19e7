"""Eq. 4 is there for the gradients. Autograd must agree with what a small change really does to the output."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pr_support.conformance.probe import Inputs, Probe, distance
from pr_support.conformance.report import Failure, Unchecked
from pr_support.conformance.tracing import Step, storage

RULE = "Eq. 4, gradients"
CAUSE = "look for .detach(), .data or no_grad"
SHIFT = 3e-3  # far above float32's rounding, and small enough to cross few of ReLU's corners
SLACK = 0.02  # the share of a gradient that those two may account for
NO_EFFECT = 1e-5  # a relative change that rounding alone can make
STRAY_ZEROS = 0.01  # in a large gradient, an element or two may cancel to exactly zero


def backward(probe: Probe, inputs: Inputs, direction: Tensor) -> None:
    """Leaves in each .grad the gradient of the output's sum, weighted by `direction`."""
    for tensor in [*inputs, *probe.weights]:
        tensor.grad = None
    with torch.enable_grad():
        out = probe(*(x.requires_grad_() for x in inputs))
    try:
        out.backward(direction)
    except RuntimeError as error:
        raise Failure(RULE, f"backward() fails: {error}", inputs.example()) from error


def effect(run: Callable[[], Tensor], tensor: Tensor, shift: Tensor, watched: Tensor | int = 1) -> tuple[Tensor, float]:
    """How the watched outputs move when `tensor` does, and how far that is from a straight line."""
    saved, outputs = tensor.clone(), []
    for sign in (-1, 1, 0):
        tensor.copy_(saved + sign * shift)
        outputs.append(run() * watched)
    below, above, middle = outputs
    bend = distance(above - middle, middle - below) if distance(above, below) > NO_EFFECT else float("inf")
    return (above - below) / 2, bend


def check_inputs(step: Step) -> None:
    """Eq. 4: gradients reach the tokens by both paths, and both phrases of every step."""
    probe = step.probe
    one, many = probe.draw(), probe.draw(steps=3)
    token = torch.zeros_like(one.tokens)
    token[0, 0, 0] = 1
    # A name; the call; its argument that is shifted; the part of that; the outputs that are watched.
    paths: list[tuple[str, Inputs, Tensor, Tensor | int, Tensor | int]] = [
        ("a token, through attention to other tokens", one, one.tokens, token, 1 - token),
        ("a token, through the residual W·O_p", one, one.tokens, token, token),
        ("the noun", one, one.nouns, 1, 1),
        ("the verb", one, one.verbs, 1, 1),
        ("the tokens, from step to step", many, many.tokens, 1, 1),
    ]
    for p, only_p in enumerate(torch.eye(3).to(many.nouns)[..., None], start=1):
        paths.append((f"the noun of step {p} of 3", many, many.nouns, only_p, 1))
        paths.append((f"the verb of step {p} of 3", many, many.verbs, only_p, 1))
    cut = {}
    for name, inputs, tensor, part, watched in paths:
        shift = SHIFT * torch.randn_like(tensor) * part
        moved, bend = effect(partial(probe, *inputs), tensor, shift, watched)
        backward(probe, inputs, moved)
        share = 0.0 if tensor.grad is None else float((tensor.grad * shift).sum() / moved.square().sum())
        if abs(1 - share) > SLACK + bend:
            cut[name] = share
        if cut and inputs is many:
            break
    if cut:
        seen = "; ".join(f"{share:.0%} of the gradient reaches {name}" for name, share in cut.items())
        raise Failure(RULE, f"{seen}: {CAUSE}", many.example())


def check_weights(step: Step) -> str | None:
    """Eq. 4: gradients reach every weight that affects the output."""
    probe, inputs = step.probe, step.probe.draw(steps=2)
    learnable = {name: weight for name, weight in probe.module.named_parameters() if weight.requires_grad}
    if not learnable:
        raise Unchecked("every weight is frozen")
    backward(probe, inputs, torch.randn_like(inputs.tokens))
    idle = [name for name, weight in probe.module.named_parameters() if weight.grad is None]
    for name, weight in learnable.items():
        unreached = torch.ones_like(weight) if weight.grad is None else weight.grad == 0
        if unreached.float().mean() > STRAY_ZEROS:
            _, bend = effect(partial(probe, *inputs), weight, SHIFT * torch.randn_like(weight) * unreached)
            if bend < 0.5:  # a closed ReLU that the shift opens responds on one side only, which makes this 1
                raise Failure(RULE, f"{name} affects the output but gets no gradient: {CAUSE}", inputs.example())
    return f"these weights are frozen or unused, and will not learn: {', '.join(idle)}" if idle else None


def check_registered(step: Step) -> None:
    """Eq. 4: every weight that is used is among the module's parameters."""
    known = {storage(weight) for weight in step.probe.module.parameters()}
    for operand in (operand for operation in step.operations for operand in operation.operands):
        if operand.requires_grad and storage(operand) not in known:
            seen = f"a {list(operand.shape)} weight is not in .parameters(), so no optimiser will train it"
            step.fail(RULE, f"{seen}: use nn.Parameter for a tensor, and nn.ModuleList for a list of layers")
