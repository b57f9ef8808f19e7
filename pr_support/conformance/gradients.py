"""Eq. 4 is there for the gradients. Autograd must agree with what a small change really does to the output."""

from typing import NamedTuple

import torch
from torch import Tensor

from pr_support.conformance.probe import Inputs, Probe, distance
from pr_support.conformance.report import Unchecked
from pr_support.conformance.tracing import Step, storage

RULE = "Eq. 4, gradients"
SHIFT = 3e-3  # of a tensor's size: far above float32's rounding, and small enough to cross few of ReLU's corners
SLACK = 0.02  # the share of a gradient that those two may account for
NO_EFFECT = 1e-5  # a relative change that rounding alone can make


class Path(NamedTuple):
    """From a `part` of `source`, which is a weight or one of the `inputs`, to the `watched` part of the output."""

    name: str
    inputs: Inputs
    source: Tensor
    part: Tensor | int = 1
    watched: Tensor | int = 1


def share_of_gradient(probe: Probe, path: Path) -> float:
    """How much of a small shift's effect autograd knows of: 1 if all, as far as can be measured."""
    _, inputs, source, part, watched = path
    shift = SHIFT * source.abs().mean() * torch.randn_like(source) * part
    saved, outputs = source.clone(), []
    for sign in (-1, 1, 0):
        source.copy_(saved + sign * shift)
        outputs.append(probe(*inputs) * watched)
    below, above, middle = outputs
    effect, bend = (above - below) / 2, distance(above - middle, middle - below)
    source.grad = None
    with torch.enable_grad():
        out = probe(*(x.requires_grad_() for x in inputs))
    try:
        out.backward(effect)
    except RuntimeError as error:
        inputs.fail(RULE, f"backward() fails: {error}")
    share = 0.0 if source.grad is None else float((source.grad * shift).sum() / effect.square().sum())
    return share if distance(above, below) > NO_EFFECT and abs(1 - share) > SLACK + bend else 1.0


def check_paths(probe: Probe, paths: list[Path]) -> None:
    if cut := [(path, share) for path in paths if (share := share_of_gradient(probe, path)) != 1]:
        seen = "; ".join(f"{round(100 * share)}% of the gradient reaches {path.name}" for path, share in cut[:3])
        cut[0][0].inputs.fail(RULE, f"{seen}: look for .detach(), .data or no_grad")


def check_inputs(step: Step) -> None:
    """Gradients to the tokens and to every phrase."""
    one, three = step.probe.draw(), step.probe.draw(steps=3)
    token = torch.zeros_like(one.tokens)
    token[0, 0, 0] = 1
    paths = [
        Path("a token, through attention to other tokens", one, one.tokens, token, 1 - token),
        Path("a token, through the residual W·O_p", one, one.tokens, token, token),
        Path("the noun", one, one.nouns),
        Path("the verb", one, one.verbs),
        Path("the tokens, from step to step", three, three.tokens),
    ]
    for p, only_p in enumerate(torch.eye(3).to(three.nouns)[..., None], start=1):
        paths.append(Path(f"the noun of step {p} of 3", three, three.nouns, only_p))
        paths.append(Path(f"the verb of step {p} of 3", three, three.verbs, only_p))
    check_paths(step.probe, paths)


def check_weights(step: Step) -> str | None:
    """Gradients to every weight."""
    weights, inputs = dict(step.probe.module.named_parameters()), step.probe.draw(steps=2)
    known = set(map(storage, weights.values()))
    for operand in (operand for operation in step.operations for operand in operation.operands):
        if operand.requires_grad and storage(operand) not in known:
            seen = f"a {list(operand.shape)} weight is not in .parameters(), so no optimiser will train it"
            step.fail(RULE, f"{seen}: use nn.Parameter for a tensor, and nn.ModuleList for a list of layers")
    if not (paths := [Path(name, inputs, weight) for name, weight in weights.items() if weight.requires_grad]):
        raise Unchecked("every weight is frozen")
    check_paths(step.probe, paths)
    idle = [name for name, weight in weights.items() if weight.grad is None]
    return f"These weights are frozen or unused, and will not learn: {', '.join(idle)}" if idle else None
