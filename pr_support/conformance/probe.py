"""Someone's Refiner with random weights, ready to be called on small inputs."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pr_support.conformance.report import Example, Failure, blaming

# Unequal, so that the axes cannot pass for each other. With a common factor, so that a reshape in place of a
# transpose leaves some track without some frame.
FRAMES, TOKENS = 4, 6
TOLERANCE = 1e-3
GAIN = 0.7  # below 1, so that attention stays soft and values stay in range over many steps


class Inputs(NamedTuple):
    tokens: Tensor
    nouns: Tensor
    verbs: Tensor

    def example(self) -> Example:
        shapes = f"tokens {list(self.tokens.shape)}, nouns and verbs {list(self.nouns.shape)}"
        return Example(f"standard normal {shapes}, with random weights", tuple(self))

    def fail(self, rule: str, seen: str) -> NoReturn:
        raise Failure(rule, seen, self.example())


def distance(a: Tensor, b: Tensor) -> float:
    """The size of a - b, relative to the larger of the two."""
    return float((a - b).norm() / torch.maximum(a.norm(), b.norm()).clamp(min=1e-12))


class Probe:
    """Calls a module on the device and in the precision of its weights."""

    def __init__(self, module: nn.Module, dim: int) -> None:
        self.module, self.dim = module, dim
        self.like = next(module.parameters(), torch.zeros(()))
        self.weights = [w for w in module.parameters() if w.requires_grad] or list(module.parameters())
        arguments = {} if isinstance(module, torch.jit.ScriptModule) else inspect.signature(module.forward).parameters
        self.lengths = next((arguments[name] for name in ("num_steps", "lengths") if name in arguments), None)

    def draw(self, batch: int = 1, steps: int = 1) -> Inputs:
        shapes = [(batch, FRAMES, TOKENS), (batch, steps), (batch, steps)]
        return Inputs(*(torch.randn(*shape, self.dim).to(self.like.device, self.like.dtype) for shape in shapes))

    def __call__(self, tokens: Tensor, nouns: Tensor, verbs: Tensor, *, lengths: list[int] | None = None) -> Tensor:
        inputs, options = Inputs(tokens, nouns, verbs), {}
        if self.lengths and (lengths or self.lengths.default is inspect.Parameter.empty):
            options[self.lengths.name] = torch.tensor(lengths or [nouns.shape[1]] * len(nouns), device=tokens.device)
        with blaming(inputs.example()):
            out = self.module(*(x.clone(memory_format=torch.contiguous_format) for x in inputs), **options)
        if not isinstance(out, Tensor) or out.shape != tokens.shape:
            got = list(out.shape) if isinstance(out, Tensor) else f"a {type(out).__name__}"
            inputs.fail("Interface", f"expected a tensor shaped like the tokens, [b, t, n, c], got {got}")
        return out.clone()


def randomise(weight: Tensor) -> None:
    """Initial values hide behaviour: W may be the identity, a gate zero, and one layer a copy of another."""
    if weight.squeeze().ndim > 1:
        fan_in = weight.shape[1] if weight.ndim == 2 else max(weight.shape)  # of a stack or a convolution
        weight.normal_(std=GAIN * fan_in**-0.5)
    else:  # a scale, gate or bias, which must not land on zero
        weight.add_(torch.empty_like(weight).uniform_(0.2, 0.4))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The caller's random state is put back afterwards."""
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def probing(make: Callable[[int], nn.Module], dim: int, seed: int) -> Iterator[Probe]:
    """Randomise the module in place and put it back afterwards: a copy's closures would still call the original."""
    with seeded(seed), sdpa_kernel(SDPBackend.MATH), ExitStack() as afterwards:
        # Fused kernels would hide the arithmetic of attention from the trace.
        afterwards.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        with blaming(Example(f"make({dim})", (dim,))):
            if not isinstance(module := make(dim), nn.Module):
                raise TypeError(f"make must return an nn.Module that holds the weights, got a {type(module).__name__}")
            if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in module.parameters()):
                raise TypeError("half precision is too coarse to check: return module.float()")
        for part in module.modules():
            afterwards.callback(setattr, part, "training", part.training)
        probe = Probe(module.eval(), dim)
        probe(*probe.draw())  # lazy layers have no weights before their first call
        for weight in probe.weights:
            afterwards.callback(weight.copy_, weight.clone())
            afterwards.callback(setattr, weight, "grad", weight.grad)
            randomise(weight)

        inputs = probe.draw(steps=2)
        if not (out := probe(*inputs)).isfinite().all():
            inputs.fail("Interface", "the output holds NaN or infinity")
        if distance(out, probe(*inputs)) > TOLERANCE:
            causes = "dropout stays on, a layer is made anew in forward, or state is kept between calls"
            inputs.fail("Interface", f"two calls on one input differ after .eval(): {causes}")
        yield probe
