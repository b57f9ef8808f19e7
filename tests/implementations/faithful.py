"""Refiners that follow Eq. 2-4 and differ in all that the paper leaves open."""

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import nn
from torch.utils.checkpoint import checkpoint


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


class WrittenOut(Bare):
    """Softmax is stabilised by one maximum for the whole batch, and its division follows the product."""

    def forward(self, x, phrase):
        x = join(x, phrase)
        scores = self.q(x) @ self.k(x).mT / torch.tensor([self.q.out_features]).sqrt()
        weights = (scores - scores.max()).exp()
        return weights @ self.v(x) / weights.sum(-1, keepdim=True)


class Broadcast(Bare):
    """No matrix product of tokens with tokens."""

    def forward(self, x, phrase):
        q, k, v = (f(join(x, phrase)) for f in (self.q, self.k, self.v))
        scores = (q[:, :, None] * k[:, None]).sum(-1, keepdim=True) / q.shape[-1] ** 0.5
        return (scores.softmax(2) * v[:, None]).sum(2)


class Heads(nn.Module):
    """Four heads by hand, with positions. Each method is a place for a mistake."""

    def __init__(self, dim):
        super().__init__()
        self.qkv, self.out = nn.Linear(2 * dim, 3 * dim), nn.Linear(dim, dim)

    def split(self, x):
        return rearrange(x, "s l (h d) -> s h l d", h=4)

    def weigh(self, q, k):
        return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)

    def attend(self, q, k, v):
        return self.weigh(q, k) @ v

    def merge(self, x):
        return rearrange(x, "s h l d -> s l (h d)")

    def forward(self, x, phrase):
        q, k, v = map(self.split, self.qkv(join(x + sinusoids(*x.shape[1:]), phrase)).chunk(3, dim=-1))
        return x + self.out(self.merge(self.attend(q, k, v)))


def heads(**methods):
    return lambda dim, layer=None: Plain(dim, type("Changed", (Heads,), methods))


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


class Wrapped(Plain):
    """An input projection and a final norm, and a layer that is never used."""

    def __init__(self, dim, layer=Bare):
        super().__init__(dim, layer)
        self.entry, self.exit = nn.Sequential(nn.Linear(dim, 8 * dim), nn.Linear(8 * dim, dim)), nn.LayerNorm(dim)
        self.spare = nn.Linear(dim, 1)

    def forward(self, x, nouns, verbs):
        return self.exit(super().forward(self.entry(x), nouns, verbs))


class Narrowed(Plain):
    """Projections into and out of another width, which cannot be bypassed."""

    def __init__(self, dim):
        super().__init__(16)
        self.entry, self.phrase, self.exit = nn.Linear(dim, 16), nn.Linear(dim, 16), nn.Linear(16, dim)

    def forward(self, x, nouns, verbs):
        return self.exit(super().forward(self.entry(x), self.phrase(nouns), self.phrase(verbs)))


class ProjectedByHand(Plain):
    """An input projection that is no layer, so it cannot be bypassed."""

    def __init__(self, dim):
        super().__init__(dim)
        self.entry = nn.Parameter(torch.eye(dim))

    def forward(self, x, nouns, verbs):
        return super().forward(x @ self.entry, nouns, verbs)


class ByKeyword(nn.Module):
    """A wrapper, whose inner module is no input projection though it runs once on the tokens."""

    def __init__(self, dim):
        super().__init__()
        self.inner = Plain(dim)

    def forward(self, x, nouns, verbs):
        return self.inner(x, nouns=nouns, verbs=verbs)


class Padded(Plain):
    def keep(self, running, refined, x):
        return torch.where(running, refined, x)

    def forward(self, x, nouns, verbs, lengths):
        for p in range(nouns.shape[1]):
            x = self.keep(p < lengths[:, None, None, None], self.step(x, nouns[:, p], verbs[:, p]), x)
        return x


class Checkpointed(Plain):
    def step(self, *arguments):
        return checkpoint(super().step, *arguments, use_reentrant=False)


def normalised_w(dim):
    module = Plain(dim)
    nn.utils.parametrizations.weight_norm(module.w)
    return module


FAITHFUL = {
    "bare": Plain,
    "softmax written out": lambda dim: Plain(dim, WrittenOut),
    "multihead": lambda dim: Plain(dim, Multihead),
    "transformer": lambda dim: Plain(dim, Transformer),
    "two pre-normed layers": lambda dim: Plain(dim, lambda dim: Transformer(dim, depth=2, norm_first=True)),
    "absolute positions": lambda dim: Plain(dim, Positioned),
    "phrase as a token": lambda dim: Plain(dim, PhraseAsToken),
    "fused, rotary and gated": lambda dim: Plain(dim, FusedRotary),
    "heads by hand": heads(),
    "transposed product": heads(attend=lambda m, q, k, v: (v.mT @ m.weigh(q, k).mT).mT),
    "cosine scores": heads(weigh=lambda m, q, k: (F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).mT).softmax(-1)),
    "broadcast": lambda dim: Plain(dim, Broadcast),
    "input projection and final norm": Wrapped,
    "another width inside": Narrowed,
    "input projection by hand": ProjectedByHand,
    "called by keyword": ByKeyword,
    "padded": Padded,
    "checkpointed": Checkpointed,
    "loops": Loops,
    "masked": Masked,
    "positions once": PositionsOnce,
    "shared phrase projection": SharedPhraseProjection,
    "normalised W": normalised_w,
    "frozen float64": lambda dim: Plain(dim, Multihead).double().requires_grad_(False),
}
