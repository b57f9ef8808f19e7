"""Eq. 2-3: within frames with the noun, then along tracks with the verb, each stage with weights of its own."""

from typing import NoReturn

import torch
from einops import rearrange, reduce
from torch import Tensor

from pr_support.conformance.probe import FRAMES, TOKENS, TOLERANCE, Inputs, Probe, distance
from pr_support.conformance.report import Failure
from pr_support.conformance.tracing import Operation, differs, record, trace

FRAME, TRACK = 0, 1
SPACE, TIME = "Eq. 2, SelfAttnS", "Eq. 3, SelfAttnT"
PRODUCTS = ("mm", "linear", "convolution", "attention", "transformer")  # in the names of operations that apply weights
SCRAMBLED = "a reshape scrambles frames and tokens where a transpose is needed"
MOST_NUDGES = 40


def check_stages(probe: Probe) -> None:
    """Each test relies on those before it, so only the first failure is reported."""
    step = Step(probe, probe.draw())
    step.check_reach()
    spatial = step.find_spatial_attention()
    step.check_tracks()
    step.check_phrases(spatial)
    step.check_untied(spatial)
    step.check_softmax()


def check_equivariance(probe: Probe) -> None:
    """Without positions, attention cannot tell one place in a sequence from another."""
    inputs = probe.draw()
    out = probe(*inputs)
    for rule, axis, name in [(SPACE, 2, "tokens of every frame"), (TIME, 1, "frames")]:
        order = torch.tensor([1, 2, 0, *range(3, out.shape[axis])], device=out.device)
        permuted = probe(*inputs._replace(tokens=inputs.tokens.index_select(axis, order)))
        if distance(permuted, out.index_select(axis, order)) > TOLERANCE:
            seen = f"reordering the {name} as {order.tolist()} does not reorder the output alike"
            raise Failure(
                rule, f"{seen}: a reshape scrambles heads and tokens, or there are positions", inputs.example()
            )


class Step:
    """One traced step of a Refiner."""

    def __init__(self, probe: Probe, inputs: Inputs) -> None:
        self.probe, self.inputs = probe, inputs
        self.results = trace(probe, inputs)
        self.output = self.results[-1]
        self.framewise = [i for i, result in enumerate(self.results) if result.on_one(FRAME).any()]

    def fail(self, rule: str, seen: str) -> NoReturn:
        raise Failure(rule, seen, self.inputs.example())

    def check_reach(self) -> None:
        """Space and then time carry every token to every other."""
        reach = reduce(self.output.tokens, "t n (t2 n2 c) -> t n t2 n2", "any", t2=FRAMES, n2=TOKENS)
        reach.view(FRAMES * TOKENS, -1).fill_diagonal_(False)  # Eq. 4 alone takes each token to itself
        t, n, t2, n2 = reach.nonzero().T
        if not (n != n2).any():
            self.fail(SPACE, "no token affects another track: the spatial stage is missing, or its result is unused")
        if not (t != t2).any():
            self.fail(TIME, "no token affects another frame: the temporal stage is missing, or its result is unused")
        if not ((t != t2) & (n != n2)).any():
            self.fail(TIME, "a token affects only its own frame and track: the stages run side by side, not in turn")
        for rule, axes, source, target in [
            (TIME, "t n2", "frame", "track"),
            (TIME, "t t2", "frame", "frame"),
            (SPACE, "n n2", "track", "track"),
        ]:
            if gaps := (~reduce(reach, f"t n t2 n2 -> {axes}", "any")).nonzero().tolist():
                seen = f"{source} {gaps[0][0]} of the input never reaches {target} {gaps[0][1]} of the output"
                self.fail(rule, f"{seen}: {SCRAMBLED}, or attention is masked")

    def find_spatial_attention(self) -> int:
        """The index of the first result that mixes the tokens of one frame."""
        first = min(self.framewise, default=len(self.results))
        # A lone value can look like a track's by chance, when other tokens move it by less than the tolerance.
        if any(result.on_one(TRACK).sum() >= FRAMES for result in self.results[:first]):
            self.fail("Eq. 2-3, order", "tokens are mixed along tracks before within frames: time comes before space")
        if not self.framewise:
            sizes = [reduce(result.tokens.int(), "t n e -> e", "sum") for result in self.results]
            widest = next((int(size.max()) for size in sizes if (size >= TOKENS).any()), 0)
            cause = "this is joint space-time attention" if widest > 2 * TOKENS else SCRAMBLED
            self.fail(SPACE, f"no value depends on one frame alone. The first to mix tokens mix {widest}: {cause}")
        return first

    def check_tracks(self) -> None:
        """After the spatial stage, a change to one token spreads along its own track and no further."""
        stride = 1 + len(self.framewise) // MOST_NUDGES
        for index in self.framewise[::-stride]:
            elements = self.results[index].on_one(FRAME).nonzero()
            nudged = record(self.probe, self.inputs, nudge=(index, int(elements[len(elements) // 2])))[-1]
            moved = differs(nudged.values, self.output.values)
            frames, tracks = rearrange(moved, "(t n c) -> t n c", t=FRAMES, n=TOKENS).any(dim=-1).nonzero().T
            if len(frames) > 1 and len(tracks.unique()) == 1:
                return
        seen = "a change to one token after the spatial stage does not stay in one track"
        self.fail(TIME, f"{seen}: {SCRAMBLED}, or what follows is joint space-time attention")

    def check_phrases(self, spatial: int) -> None:
        noun_rule, verb_rule = "Eq. 2, Rep(N_p)", "Eq. 3, Rep(V_p)"
        if not self.output.noun.any():
            also = "" if self.output.verb.any() else ", and so is the verb of Eq. 3"
            self.fail(noun_rule, f"the output is the same for any noun: the noun is ignored{also}")
        if not self.output.verb.any():
            self.fail(verb_rule, "the output is the same for any verb: the verb is ignored")
        mixed = self.results[spatial]
        has_verb = mixed.verb[mixed.on_one(FRAME)].any()
        has_noun = any(result.tokens.any() and result.noun.any() for result in self.results[: spatial + 1])
        if has_verb and not has_noun:
            self.fail(noun_rule, "spatial attention sees the verb and not the noun: noun and verb are swapped")
        if has_verb:
            seen = "the first value to mix a whole frame depends on the verb as well as the noun"
            self.fail(noun_rule, f"{seen}: both phrases guide this stage, or a reshape into heads scrambles tokens")
        if not has_noun:
            self.fail(noun_rule, "the noun joins the tokens only after spatial attention")
        if not any(self.results[index].verb.any() for index in self.framewise):
            self.fail(verb_rule, "the verb joins the tokens only after temporal attention")

    def check_untied(self, spatial: int) -> None:
        names = {w.untyped_storage().data_ptr(): name for name, w in self.probe.module.named_parameters()}

        def matrices(results: list[Operation]) -> set[tuple[str, int]]:
            """Those applied to tokens. The offset tells apart slices of one stacked parameter."""
            return {
                (name, int(operand.storage_offset()))
                for result in results
                if result.tokens.any() and any(word in result.name for word in PRODUCTS)
                for operand in result.operands
                if operand.ndim > 1 and (name := names.get(operand.untyped_storage().data_ptr()))
            }

        temporal = [result for result in self.results[spatial + 1 :] if result.verb.any()]
        if tied := matrices(self.results[: spatial + 1]) & matrices(temporal):
            self.fail("Eq. 2-3, untied weights", f"space and time are tied: both stages apply {min(tied)[0]}")

    def check_softmax(self) -> None:
        """Attention weights sum to 1 along the axis that their product with the values sums over."""
        for result in self.results:
            if result.name.startswith(("bmm", "mm")) and result.tokens.any():
                left, right = result.operands[:2]
                if any(is_distribution(x.mT) and not is_distribution(x) for x in (left, right.mT)):
                    rule = TIME if result.verb.any() else SPACE
                    self.fail(rule, "attention weights sum to 1 over the queries: softmax is along the wrong axis")


def is_distribution(x: Tensor) -> bool:
    """Along the last axis. One-hot rows are a look-up, not attention."""
    return bool((x >= 0).all() and ((x > 0) & (x < 1)).any() and torch.allclose(x.sum(dim=-1), x.new_ones(()), 1e-3))
