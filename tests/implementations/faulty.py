"""Refiners with one mistake each, and the words in which a report must name it."""

import copy

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import nn

from .faithful import Bare, Padded, Plain, heads, join


def replacing(**methods):
    """`Plain` with these methods in place of its own."""
    return type("Faulty", (Plain,), methods)


def apart(m, x, nouns, verbs):
    return torch.stack([m.step(x, noun, verb) for noun, verb in zip(nouns.unbind(1), verbs.unbind(1))])


def joint(m, x, phrase):
    return m.t(x.flatten(1, 2), phrase).reshape(x.shape)


def across_batch(m, x, phrase):
    sequences = rearrange(x + phrase[:, None, None], "b t n c -> t (b n) c")
    return rearrange(m.s(sequences, torch.zeros_like(sequences[:, 0])), "t (b n) c -> b t n c", b=len(x))


def tiled_phrases(m, x, phrase):
    return m.s(x.flatten(0, 1), phrase.repeat(x.shape[1], 1)).reshape(x.shape)


def scrambled(going_in, coming_out):
    """A temporal stage that reshapes where it should transpose."""

    def time(m, x, phrase):
        b, t, n, c = x.shape
        tracks = x.reshape(b, n, t, c) if going_in else x.transpose(1, 2)
        out = m.t(tracks.flatten(0, 1), repeat(phrase, "b c -> (b n) c", n=n))
        return out.reshape(b, t, n, c) if coming_out else out.reshape(b, n, t, c).transpose(1, 2)

    return replacing(time=time)


def scrambled_frames(m, x, phrase):
    b, t, n, c = x.shape
    return Plain.space(m, x.transpose(1, 2).reshape(b, t, n, c), phrase)


def residual_from_the_start(m, x, nouns, verbs):
    start = x
    for noun, verb in zip(nouns.unbind(1), verbs.unbind(1)):
        x = m.w(start) + m.time(m.space(x, noun), verb)
    return x


class WeightsPerStep(nn.Module):
    """The copies start equal, so only other weights tell them apart."""

    def __init__(self, dim, layer):
        super().__init__()
        first = Plain(dim, layer)
        self.steps = nn.ModuleList(copy.deepcopy(first) for _ in range(4))

    def forward(self, x, nouns, verbs):
        for block, noun, verb in zip(self.steps, nouns.unbind(1), verbs.unbind(1)):
            x = block.step(x, noun, verb)
        return x


def tied(dim, layer):
    module = Plain(dim, layer)
    module.t = module.s
    return module


def frozen_w(dim, layer):
    module = Plain(dim, layer)
    module.w.requires_grad_(False)
    return module


class Causal(Bare):
    def forward(self, x, phrase):
        x = join(x, phrase)
        return F.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x), is_causal=True)


class Listed(Plain):
    """The temporal stage is kept where `parameters()` does not look."""

    def __init__(self, dim, layer):
        super().__init__(dim, layer)
        self.__dict__["t"] = self._modules.pop("t").eval()


def truncated(m, x, nouns, verbs):
    for p in range(nouns.shape[1]):
        x = m.step(x.detach() if p else x, nouns[:, p], verbs[:, p])
    return x


def padded(keep):
    return type("Faulty", (Padded,), {"keep": keep})


def causal(dim, layer):
    module = Plain(dim, layer)
    module.t = Causal(dim)
    return module


def forward(function):
    return replacing(forward=function)


def step(function):
    return replacing(step=function)


# name: (make(dim, layer), the rule, the cause). In the lambdas m is the module, x the tokens, n nouns and v verbs.
FAULTY = {
    "last step only": (forward(lambda *a: apart(*a)[-1]), "Eq. 4", "only the last step"),
    "first step only": (forward(lambda *a: apart(*a)[0]), "Eq. 4", "only the first step"),
    "averaged": (forward(lambda *a: apart(*a).mean(0)), "Eq. 4", "averaged"),
    "summed": (forward(lambda *a: apart(*a).sum(0)), "Eq. 4", "summed"),
    "reversed": (forward(lambda m, x, n, v: Plain.forward(m, x, n.flip(1), v.flip(1))), "Eq. 4", "reverse order"),
    "pooled phrases": (forward(lambda m, x, n, v: m.step(x, n.mean(1), v.mean(1))), "Eq. 4", "into one step"),
    "four steps at most": (forward(lambda m, x, n, v: Plain.forward(m, x, n[:, :4], v[:, :4])), "Eq. 4", "8 steps"),
    "first noun always": (
        forward(lambda m, x, n, v: Plain.forward(m, x, n[:, :1] + 0 * n, v)),
        "Eq. 4",
        "uses the first",
    ),
    "weights per step": (WeightsPerStep, "Eq. 4", "separate weights"),
    "residual from O_0": (forward(residual_from_the_start), "Eq. 4, residual", "W multiplies O_0"),
    "across the batch": (replacing(space=across_batch), "Eq. 2", "across the batch"),
    "another sample's noun": (replacing(space=tiled_phrases), "Eq. 2", "across the batch"),
    "scrambled both ways": (scrambled(True, True), "Eq. 3", "scrambles"),
    "scrambled going in": (scrambled(True, False), "Eq. 3", "scrambles"),
    "scrambled coming out": (scrambled(False, True), "Eq. 3", "scrambles"),
    "scrambled frames": (replacing(space=scrambled_frames), "Eq. 2", "scrambles"),
    "time first": (step(lambda m, x, n, v: m.w(x) + m.space(m.time(x, v), n)), "Eq. 2", "time comes before space"),
    "time first with the noun": (step(lambda m, x, n, v: m.w(x) + m.space(m.time(x, n), v)), "Eq. 2", "before space"),
    "side by side": (step(lambda m, x, n, v: m.w(x) + m.space(x, n) + m.time(x, v)), "Eq. 3", "side by side"),
    "phrases swapped": (step(lambda m, x, n, v: Plain.step(m, x, v, n)), "Eq. 2", "swapped"),
    "noun ignored": (step(lambda m, x, n, v: Plain.step(m, x, v, v)), "Eq. 2", "noun is ignored"),
    "verb ignored": (step(lambda m, x, n, v: Plain.step(m, x, n, n)), "Eq. 3", "verb is ignored"),
    "both phrases twice": (step(lambda m, x, n, v: Plain.step(m, x, n + v, n + v)), "Eq. 2", "as well as the noun"),
    "noun too late": (step(lambda m, x, n, v: Plain.step(m, x, torch.ones_like(n), n + v)), "Eq. 2", "only after"),
    "verb too late": (step(lambda m, x, n, v: Plain.step(m, x, n, n) + v[:, None, None]), "Eq. 3", "only after"),
    "no spatial stage": (step(lambda m, x, n, v: m.w(x) + m.time(x, n + v)), "Eq. 2", "stage is missing"),
    "no temporal stage": (step(lambda m, x, n, v: m.w(x) + m.space(x, n + v)), "Eq. 3", "stage is missing"),
    "joint": (step(lambda m, x, n, v: m.w(x) + joint(m, x, n + v)), "Eq. 2", "joint"),
    "space, then joint": (replacing(time=joint), "Eq. 3", "joint"),
    "tied": (tied, "Eq. 2-3", "are tied"),
    "causal": (causal, "Eq. 3", "masked"),
    "no residual": (step(lambda m, x, n, v: m.time(m.space(x, n), v)), "Eq. 4", "residual is missing"),
    "residual without W": (step(lambda m, x, n, v: x + m.time(m.space(x, n), v)), "Eq. 4", "without W"),
    "W is not learnable": (frozen_w, "Eq. 4", "frozen"),
    "W on the sum": (step(lambda m, x, n, v: m.w(x + m.time(m.space(x, n), v))), "Eq. 4", "other than O_p"),
    "norm after the sum": (step(lambda *a: F.layer_norm(Plain.step(*a), a[1].shape[-1:])), "Eq. 4", "follows the sum"),
    "residual detached": (step(lambda m, x, n, v: m.w(x.detach()) + m.time(m.space(x, n), v)), "Eq. 4", "residual W"),
    "stages' input detached": (replacing(space=lambda m, x, n: Plain.space(m, x.detach(), n)), "Eq. 4", "attention"),
    "detached between stages": (replacing(time=lambda m, x, v: Plain.time(m, x.detach(), v)), "Eq. 4", "the noun"),
    "verb detached": (step(lambda m, x, n, v: Plain.step(m, x, n, v.detach())), "Eq. 4", "reaches the verb"),
    "detached between steps": (forward(truncated), "Eq. 4", "from step to step"),
    "output detached": (step(lambda *a: Plain.step(*a).detach()), "Eq. 4", "backward() fails"),
    "W detached": (step(lambda m, x, n, v: x @ m.w.weight.data + m.time(m.space(x, n), v)), "Eq. 4", "w.weight"),
    "layers not registered": (Listed, "Eq. 4", "not in .parameters()"),
    "padding is run": (padded(lambda m, running, refined, x: refined), "Eq. 4", "padding is run"),
    "W on padding": (padded(lambda m, running, new, x: torch.where(running, new, m.w(x))), "Eq. 4", "still change"),
}
# Mistakes inside a layer that has positions. In the lambdas m is the layer, and its heads are 24 wide.
FAULTY_ATTENTION = {
    "no √d": (heads(weigh=lambda m, q, k: (q @ k.mT).softmax(-1)), "Eq. 2", "not divided by √d"),
    "times √d": (heads(weigh=lambda m, q, k: (q @ k.mT * 24**0.5).softmax(-1)), "Eq. 2", "multiplied by √d"),
    "d for √d": (heads(weigh=lambda m, q, k: (q / 24 @ k.mT).softmax(-1)), "Eq. 2", "divided by d"),
    "√d too late": (heads(weigh=lambda m, q, k: (q @ k.mT).softmax(-1) / 24**0.5), "Eq. 2", "after the softmax"),
    "no softmax": (heads(weigh=lambda m, q, k: q @ k.mT / 24), "Eq. 2", "softmax is missing"),
    "two softmaxes": (heads(attend=lambda m, q, k, v: m.weigh(q, k).softmax(-1) @ v), "Eq. 2", "twice"),
    "softmax over queries": (heads(weigh=lambda m, q, k: (q @ k.mT / 24**0.5).softmax(-2)), "Eq. 2", "wrong axis"),
    "softmax over heads": (heads(weigh=lambda m, q, k: (q @ k.mT / 24**0.5).softmax(1)), "Eq. 2", "wrong axis"),
    "Q·Qᵀ": (heads(attend=lambda m, q, k, v: F.scaled_dot_product_attention(q, q, v)), "Eq. 2", "Q·Qᵀ"),
    "keys as values": (heads(attend=lambda m, q, k, v: m.weigh(q, k) @ k), "Eq. 2", "serve as the values"),
    "heads split wrongly": (heads(split=lambda m, x: x.reshape(len(x), 4, -1, 24)), "Eq. 2", "split without"),
    "heads merged wrongly": (heads(merge=lambda m, x: x.reshape(len(x), -1, 96)), "Eq. 2", "merged without"),
    "mean": (heads(attend=lambda m, q, k, v: v.mean(2, keepdim=True).expand_as(v)), "Eq. 2", "a mean"),
    "weights unused": (heads(attend=lambda m, q, k, v: torch.ones_like(m.weigh(q, k)) @ v / 5), "Eq. 2", "a mean"),
    "weights detached": (heads(attend=lambda m, q, k, v: m.weigh(q, k).detach() @ v), "Eq. 4", "gradient"),
    "keys detached": (heads(attend=lambda m, q, k, v: m.weigh(q, k.detach()) @ v), "Eq. 4", "gradient"),
}
