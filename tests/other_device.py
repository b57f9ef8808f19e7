"""A stand-in for a GPU. Its tensors hold real values, and an operation that also meets a CPU tensor fails."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, CPU = torch.device("meta"), torch.device("cpu")


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, x):
        return cls._make_wrapper_subclass(cls, x.shape, x.stride(), x.storage_offset(), dtype=x.dtype, device=DEVICE)

    def __init__(self, x):
        self.on_cpu = x.detach()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError("used outside `other_device`")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.read_back = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        there = any(isinstance(x, Elsewhere) for x in tensors)
        if there and any(x.ndim and not isinstance(x, Elsewhere) for x in tensors):
            raise RuntimeError(f"{operation} meets tensors on two devices")
        target = kwargs.get("device") or (DEVICE if there else CPU)
        if there and (target == CPU or operation is torch.ops.aten._local_scalar_dense.default):
            self.read_back.append(operation)
        if kwargs.get("device"):
            kwargs["device"] = CPU
        args, kwargs = tree_map_only(Elsewhere, lambda x: x.on_cpu, (args, kwargs))
        result = operation(*args, **kwargs)
        return tree_map_only(torch.Tensor, Elsewhere, result) if target == DEVICE else result


@contextmanager
def other_device(model):
    """Move the model there. Yields the operations that have read values back, for each of which a GPU would wait."""
    for module in model.modules():
        for name, weight in module._parameters.items():
            if weight is not None:
                module._parameters[name] = Elsewhere(weight).requires_grad_(weight.requires_grad)
        module._buffers.update({name: Elsewhere(x) for name, x in module._buffers.items() if x is not None})
    with Operations() as operations:
        yield operations.read_back
