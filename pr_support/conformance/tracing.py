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
from torch.utils._pytree import tree_leaves

from pr_support.conformance.probe import FRAMES, TOKENS, Inputs, Probe

FRAME, TRACK = 0, 1
COPIES = ("clone", "to_copy", "copy", "unsafe_view")


@dataclass(eq=False)
class Operation:
    """One result of PyTorch's, and for each of its e elements the inputs that change it."""

    index: int
    name: str
    operands: list[Tensor]
    sources: list["Operation | None"]  # what computed each operand
    factor: float | None  # the one number by which it multiplies
    values: Tensor
    tokens: Tensor = field(init=False)  # [t, n, e]
    noun: Tensor = field(init=False)  # [e]
    verb: Tensor = field(init=False)  # [e]

    @property
    def is_product(self) -> bool:
        return self.name.endswith(("mm", "convolution"))

    @property
    def inputs(self) -> list[tuple[Tensor, "Operation"]]:
        """The operands that depend on tokens, with their sources."""
        return [(x, source) for x, source in zip(self.operands, self.sources) if source and source.tokens.any()]

    def lineage(self) -> list["Operation"]:
        """This operation and those that led to it, back to the last matrix product or to the tokens."""
        return [self] if self.is_product or not self.inputs else [self, *self.inputs[0][1].lineage()]

    def on_one(self, axis: int) -> Tensor:
        """[e]: does the element depend on one whole FRAME or TRACK, and on no other token?"""
        touched, whole = self.tokens.any(dim=1 - axis), self.tokens.all(dim=1 - axis)
        # A value that ReLU has set to zero responds to an arbitrary part of what it depends on.
        return (touched.sum(dim=0) == 1) & whole.any(dim=0) & (self.values.flatten() != 0)

    def across(self, axis: int) -> bool:
        """Does any element depend on more than one FRAME or TRACK?"""
        return bool((self.tokens.any(dim=1 - axis).sum(dim=0) > 1).any())


class Recorder(TorchDispatchMode):
    """Records every floating-point result. `nudge` = (operation, index) adds 1 to those values as they are computed."""

    def __init__(self, nudge: tuple[int, Any] | None = None) -> None:
        super().__init__()
        self.nudge = nudge
        self.operations: list[Operation] = []
        self.writers: dict[int, Operation] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        result = out[0] if isinstance(out, tuple | list) and out else out
        if isinstance(result, Tensor) and result.is_floating_point() and not func.is_view:
            name = func.__name__.split(".")[0].strip("_")
            if "empty" in name:  # leftover memory would look like a dependence
                result.zero_()
            index = len(self.operations)
            if self.nudge is not None and self.nudge[0] == index:
                result[self.nudge[1]] += 1
            operands = [x for x in tree_leaves(args) if isinstance(x, Tensor)]
            sources = [self.writers.get(storage(operand)) for operand in operands]
            operation = Operation(index, name, operands, sources, factor(name, args, kwargs), result.clone())
            self.operations.append(operation)
            self.writers[storage(result)] = operation
        return out


def storage(tensor: Tensor) -> int:
    """The same for a tensor and all its views."""
    return tensor.untyped_storage().data_ptr()


def place(tensor: Tensor) -> tuple[int, int]:
    """Tells apart slices of one stacked parameter."""
    return storage(tensor), int(tensor.storage_offset())


def factor(name: str, args: tuple, kwargs: dict | None) -> float | None:
    if name in ("mul", "div"):
        numbers = [float(arg) for arg in args if not isinstance(arg, Tensor) or arg.numel() == 1]
        if len(numbers) == 1 and numbers[0]:
            return numbers[0] if name == "mul" else 1 / numbers[0]
    keeps_scale = name.endswith("mm") or name in (*COPIES, "add", "sub", "masked_fill", "where", "cat")
    return (kwargs or {}).get("alpha", 1.0) if keeps_scale else None


def record(probe: Probe, inputs: Inputs, nudge: tuple[int, Any] | None = None) -> list[Operation]:
    with Recorder(nudge) as recorder:
        probe(*inputs)
    return recorder.operations


def changes(operation: Operation, run: list[Operation]) -> Tensor:
    """Where control flow follows the data, as in a mixture of experts, a result without a counterpart has changed."""
    if operation.index < len(run) and (other := run[operation.index].values).shape == operation.values.shape:
        return ~torch.isclose(operation.values, other, rtol=1e-4, atol=1e-5, equal_nan=True)
    return torch.ones_like(operation.values, dtype=torch.bool)


class Step:
    """One traced step of a Refiner."""

    def __init__(self, probe: Probe) -> None:
        inputs, other = probe.draw(), probe.draw()
        self.probe, self.inputs, self.fail = probe, inputs, inputs.fail
        one_hot = torch.eye(FRAMES * TOKENS, dtype=torch.bool, device=inputs.tokens.device)
        picks = rearrange(one_hot, "pick (t n) -> pick t n 1", t=FRAMES)
        altered = [inputs._replace(tokens=torch.where(pick, other.tokens, inputs.tokens)) for pick in picks]
        altered += [inputs._replace(nouns=other.nouns), inputs._replace(verbs=other.verbs)]
        self.operations, *runs = (record(probe, x) for x in [inputs, *altered])
        self.output = self.operations[-1]
        self.output.index = -1  # in every run, however long, the probe ends by copying the output
        for operation in self.operations:
            changed = torch.stack([changes(operation, run).flatten() for run in runs])
            operation.tokens = rearrange(changed[:-2], "(t n) e -> t n e", t=FRAMES)
            operation.noun, operation.verb = changed[-2:]
        self.framewise = [operation for operation in self.operations if operation.on_one(FRAME).any()]

    def nudge(self, operation: Operation, where: Any) -> list[Operation]:
        """The step run again, with 1 added to operation.values[where]."""
        return record(self.probe, self.inputs, (operation.index, where))

    def spread(self, operation: Operation, where: Any) -> Tensor:
        """[t, n]: which tokens of the output move when operation.values[where] does?"""
        return changes(self.output, self.nudge(operation, where))[0].any(dim=-1)
