"""Which inputs does each intermediate value of one step depend on?

Replace one token at a time, and see which results of PyTorch's operations change. This needs no knowledge of the
module's layout, nor of how it writes attention: a value that depends on one whole frame and on no other token has been
through spatial attention and not yet through temporal attention.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from einops import rearrange
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pr_support.conformance.probe import FRAMES, TOKENS, Inputs, Probe


@dataclass
class Operation:
    """One result of PyTorch's, and for each of its e elements the inputs that change it."""

    name: str
    operands: list[Tensor]
    values: Tensor  # [e]
    tokens: Tensor = field(init=False)  # [t, n, e]
    noun: Tensor = field(init=False)  # [e]
    verb: Tensor = field(init=False)  # [e]

    def on_one(self, axis: int) -> Tensor:
        """[e]: does the element depend on one whole frame (axis 0) or track (axis 1), and on no other token?"""
        touched, whole = self.tokens.any(dim=1 - axis), self.tokens.all(dim=1 - axis)
        # A value that ReLU has set to zero responds to an arbitrary part of what it depends on.
        return (touched.sum(dim=0) == 1) & whole.any(dim=0) & (self.values != 0)


class Recorder(TorchDispatchMode):
    """Records every floating-point result. `nudge` = (operation, element) adds 1 to that value as it is computed."""

    def __init__(self, nudge: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.nudge = nudge
        self.operations: list[Operation] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        result = out[0] if isinstance(out, tuple | list) and out else out
        if isinstance(result, Tensor) and result.is_floating_point() and not func.is_view:
            if "empty" in func.__name__:  # leftover memory would look like a dependence
                result.zero_()
            if self.nudge is not None and self.nudge[0] == len(self.operations):
                result[torch.unravel_index(torch.tensor(self.nudge[1]), result.shape)] += 1
            operands = [arg for arg in args if isinstance(arg, Tensor)]
            self.operations.append(Operation(func.__name__, operands, result.flatten().clone()))
        return out


def differs(a: Tensor, b: Tensor) -> Tensor:
    return ~torch.isclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True)


def record(probe: Probe, inputs: Inputs, nudge: tuple[int, int] | None = None) -> list[Operation]:
    with Recorder(nudge) as recorder:
        probe(*inputs)
    return recorder.operations


def trace(probe: Probe, inputs: Inputs) -> list[Operation]:
    """One entry for each operation, in order. The last is the output, since the probe ends by copying it."""
    other = probe.draw()
    one_hot = torch.eye(FRAMES * TOKENS, dtype=torch.bool, device=inputs.tokens.device)
    places = rearrange(one_hot, "place (t n) -> place t n 1", t=FRAMES)
    altered = [inputs._replace(tokens=torch.where(place, other.tokens, inputs.tokens)) for place in places]
    altered += [inputs._replace(nouns=other.nouns), inputs._replace(verbs=other.verbs)]
    original, *runs = (record(probe, x) for x in [inputs, *altered])
    for index, operation in [*enumerate(original[:-1]), (-1, original[-1])]:
        changed = torch.stack([changes(operation, run, index) for run in runs])
        operation.tokens = rearrange(changed[:-2], "(t n) e -> t n e", t=FRAMES)
        operation.noun, operation.verb = changed[-2:]
    return original


def changes(operation: Operation, run: list[Operation], index: int) -> Tensor:
    """Where control flow follows the data, as in a mixture of experts, a result without a counterpart has changed."""
    if index < len(run) and run[index].values.shape == operation.values.shape:
        return differs(operation.values, run[index].values)
    return torch.ones_like(operation.values, dtype=torch.bool)
