"""Someone's Refiner with random weights, ready to be called on small inputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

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


def distance(a: Tensor, b: Tensor) -> float:
    """The size of a - b, relative to the larger of the two."""
    return float((a - b).norm() / torch.maximum(a.norm(), b.norm()).clamp(min=1e-12))


class Probe:
    """Calls a module on the device and in the precision of its weights."""

    def __init__(self, module: nn.Module, dim: int) -> None:
        self.module, self.dim = module, dim
        self.like = next(module.parameters(), torch.zeros(()))
        self.weights = [w for w in module.parameters() if w.requires_grad] or list(module.parameters())

    def draw(self, batch: int = 1, steps: int = 1) -> Inputs:
        shapes = [(batch, FRAMES, TOKENS), (batch, steps), (batch, steps)]
        return Inputs(*(torch.randn(*shape, self.dim).to(self.like.device, self.like.dtype) for shape in shapes))

    def __call__(self, tokens: Tensor, nouns: Tensor, verbs: Tensor) -> Tensor:
        example = Inputs(tokens, nouns, verbs).example()
        with blaming(example):
            out = self.module(*(x.clone(memory_format=torch.contiguous_format) for x in (tokens, nouns, verbs)))
        if not isinstance(out, Tensor) or out.shape != tokens.shape:
            got = list(out.shape) if isinstance(out, Tensor) else f"a {type(out).__name__}"
            raise Failure("Interface", f"expected a tensor shaped like the tokens, [b, t, n, c], got {got}", example)
        return out.clone()

    @contextmanager
    def restoring_weights(self) -> Iterator[None]:
        saved = [weight.clone() for weight in self.weights]
        try:
            yield
        finally:
            for weight, value in zip(self.weights, saved):
                weight.copy_(value)

    def randomise(self) -> None:
        """Initial values hide behaviour: W may be the identity, a gate zero, and one layer a copy of another."""
        for weight in self.weights:
            if weight.squeeze().ndim > 1:
                weight.normal_(std=GAIN * weight.squeeze()[0].numel() ** -0.5)
            else:  # a scale, gate or bias, which must not land on zero
                weight.add_(torch.empty_like(weight).uniform_(0.2, 0.4))

    def check_repeatable(self) -> None:
        inputs = self.draw(steps=2)
        first, second = self(*inputs), self(*inputs)
        if not first.isfinite().all():
            raise Failure("Interface", "the output holds NaN or infinity", inputs.example())
        if distance(first, second) > TOLERANCE:
            seen = "two calls on one input differ after .eval(): dropout stays on, or state is kept between calls"
            raise Failure("Interface", seen, inputs.example())

    def check_samples_apart(self) -> None:
        inputs = self.draw(batch=3, steps=2)
        alone = torch.cat([self(*(x[i : i + 1] for x in inputs)) for i in range(3)])
        if (gap := distance(self(*inputs), alone)) > TOLERANCE:
            seen = (
                f"a batch differs by {gap:.1%} from its samples run alone, so attention or Rep(.) reaches across the "
                "batch. Look at batch_first, and at the order of the axes in each reshape and repeat"
            )
            raise Failure("Eq. 2-3, one video at a time", seen, inputs.example())


@contextmanager
def probing(make: Callable[[int], nn.Module], dim: int, seed: int) -> Iterator[Probe]:
    """Randomise the module in place and put it back afterwards: a copy's closures would still call the original."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        with blaming(Example(f"make({dim})", (dim,))):
            if not isinstance(module := make(dim), nn.Module):
                raise TypeError(f"make must return an nn.Module that holds the weights, got a {type(module).__name__}")
            if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in module.parameters()):
                raise TypeError("half precision is too coarse to check: return module.float()")
        modes = {part: part.training for part in module.modules()}
        try:
            with torch.no_grad():
                probe = Probe(module.eval(), dim)
                probe(*probe.draw())  # lazy layers have no weights before their first call
                with probe.restoring_weights():
                    probe.randomise()
                    yield probe
        finally:
            for part, training in modes.items():
                part.training = training
