"""Refiners that follow Eq. 2-4 and differ in all that the paper leaves open."""

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import nn


def sinusoids(length, dim):
    angles = torch.arange(length)[:, None] / 100 ** (torch.arange(0, dim, 2) / dim)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def join(x, phrase):
    return torch.cat([x, repeat(phrase, "s c -> s l c", l=x.shape[1])], dim=-1)


class Bare(nn.Module):
    """One head of hand-written attention. Like every layer here: [s, l, c] sequences and [s, c] phrases."""

    softmax_axis = -1

    def __init__(self, dim):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(2 * dim, dim, bias=False) for _ in range(3))

    def forward(self, x, phrase):
        x = join(x, phrase)
        scores = torch.einsum("sic,sjc->sij", self.q(x), self.k(x)) / self.q.out_features**0.5
        return torch.einsum("sij,sjc->sic", scores.softmax(self.softmax_axis), self.v(x))


class Unscaled(Bare):
    """Sharp attention, with softmax written out and stabilised by one maximum for the whole batch."""

    def forward(self, x, phrase):
        x = join(x, phrase)
        scores = self.q(x) @ self.k(x).mT
        weights = (scores - scores.max()).double().exp()
        return (weights / weights.sum(-1, keepdim=True)).to(x.dtype) @ self.v(x)


class Multihead(nn.Module):
    """Attention at width 2C, sequence first, with dropout."""

    def __init__(self, dim):
        super().__init__()
        self.attention, self.out = nn.MultiheadAttention(2 * dim, 8, dropout=0.3), nn.Linear(2 * dim, dim)

    def forward(self, x, phrase):
        x = join(x, phrase).transpose(0, 1)
        return self.out(self.attention(x, x, x)[0]).transpose(0, 1)


class Transformer(nn.Module):
    def __init__(self, dim, depth=1, **options):
        super().__init__()
        self.project = nn.Linear(2 * dim, dim)
        layers = [nn.TransformerEncoderLayer(dim, 4, 2 * dim, batch_first=True, **options) for _ in range(depth)]
        self.layers = nn.Sequential(*layers)

    def forward(self, x, phrase):
        return self.layers(self.project(join(x, phrase)))


class Positioned(Transformer):
    def __init__(self, dim):
        super().__init__(dim)
        self.positions = nn.Parameter(torch.zeros(dim, dim))

    def forward(self, x, phrase):
        return super().forward(x + self.positions[: x.shape[1]] + sinusoids(*x.shape[1:]), phrase)


class PhraseAsToken(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(dim, 2, dim, batch_first=True)

    def forward(self, x, phrase):
        return self.layer(torch.cat([phrase[:, None], x], dim=1))[:, 1:]


class FusedRotary(nn.Module):
    """Fused attention with rotary positions, behind a gate that starts closed."""

    def __init__(self, dim):
        super().__init__()
        self.qkv, self.gate = nn.Linear(2 * dim, 3 * dim), nn.Parameter(torch.zeros(()))

    def forward(self, x, phrase):
        q, k, v = rearrange(self.qkv(join(x, phrase)), "s l (qkv h d) -> qkv s h l d", qkv=3, h=4)
        sin, cos = sinusoids(*q.shape[-2:]).chunk(2, dim=-1)
        q, k = (torch.cat([a * cos - b * sin, a * sin + b * cos], -1) for a, b in (q.chunk(2, -1), k.chunk(2, -1)))
        out = F.scaled_dot_product_attention(q, k, v, dropout_p=0.1 * self.training)
        return x + self.gate.tanh() * rearrange(out, "s h l d -> s l (h d)")


class Plain(nn.Module):
    """Eq. 2-4 around any of the layers above."""

    def __init__(self, dim, layer=Bare):
        super().__init__()
        self.s, self.t, self.w = layer(dim), layer(dim), nn.Linear(dim, dim, bias=False)
        nn.init.eye_(self.w.weight)

    def space(self, x, phrase):
        out = self.s(rearrange(x, "b t n c -> (b t) n c"), repeat(phrase, "b c -> (b t) c", t=x.shape[1]))
        return rearrange(out, "(b t) n c -> b t n c", b=len(x))

    def time(self, x, phrase):
        out = self.t(rearrange(x, "b t n c -> (b n) t c"), repeat(phrase, "b c -> (b n) c", n=x.shape[2]))
        return rearrange(out, "(b n) t c -> b t n c", b=len(x))

    def step(self, x, noun, verb):
        return self.w(x) + self.time(self.space(x, noun), verb)

    def forward(self, x, nouns, verbs):
        for noun, verb in zip(nouns.unbind(1), verbs.unbind(1)):
            x = self.step(x, noun, verb)
        return x


class Loops(Plain):
    def space(self, x, phrase):
        return torch.stack([self.s(frame, phrase) for frame in x.unbind(1)], dim=1)

    def time(self, x, phrase):
        out = torch.empty_like(x)
        for n in range(x.shape[2]):
            out[:, :, n] = self.t(x[:, :, n], phrase)
        return out


class Masked(nn.Module):
    """Both stages attend over all t x n tokens, under a mask. W is a 1x1 convolution with a bias."""

    def __init__(self, dim):
        super().__init__()
        self.qkv = nn.Parameter(torch.randn(2, 2 * dim, 3 * dim) / dim)
        self.w = nn.Conv2d(dim, dim, 1)

    def forward(self, x, nouns, verbs):
        _, t, n, _ = x.shape
        groups = torch.arange(t * n) // n, torch.arange(t * n) % n
        for phrases in zip(nouns.unbind(1), verbs.unbind(1)):
            y = x.flatten(1, 2)
            for weight, phrase, group in zip(self.qkv, phrases, groups):
                q, k, v = (join(y, phrase) @ weight).chunk(3, dim=-1)
                y = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(group != group[:, None], -torch.inf).softmax(-1) @ v
            x = self.w(x.movedim(-1, 1)).movedim(1, -1) + y.unflatten(1, (t, n))
        return x


class PositionsOnce(Plain):
    """Positions are part of O_0."""

    def forward(self, x, nouns, verbs):
        _, t, n, c = x.shape
        return super().forward(x + sinusoids(t, c)[:, None] + sinusoids(n, c).flip(-1), nouns, verbs)


class SharedPhraseProjection(Plain):
    """One layer prepares nouns and verbs alike, which ties no attention weights."""

    def __init__(self, dim):
        super().__init__(dim, PhraseAsToken)
        self.phrase = nn.LazyLinear(dim)

    def forward(self, x, nouns, verbs):
        return super().forward(x, *self.phrase(torch.stack([nouns, verbs])))


def normalised_w(dim):
    module = Plain(dim)
    nn.utils.parametrizations.weight_norm(module.w)
    return module


FAITHFUL = {
    "bare": Plain,
    "sharp": lambda dim: Plain(dim, Unscaled),
    "multihead": lambda dim: Plain(dim, Multihead),
    "transformer": lambda dim: Plain(dim, Transformer),
    "two pre-normed layers": lambda dim: Plain(dim, lambda dim: Transformer(dim, depth=2, norm_first=True)),
    "absolute positions": lambda dim: Plain(dim, Positioned),
    "phrase as a token": lambda dim: Plain(dim, PhraseAsToken),
    "fused, rotary and gated": lambda dim: Plain(dim, FusedRotary),
    "loops": Loops,
    "masked": Masked,
    "positions once": PositionsOnce,
    "shared phrase projection": SharedPhraseProjection,
    "normalised W": normalised_w,
    "frozen float64": lambda dim: Plain(dim, Multihead).double().requires_grad_(False),
}
