"""§3.3, the Language-guided Visual Token Refiner: Eq. 2-4, then the variants of Table 4.

Each step of the plan refines the visual tokens twice: within every frame, guided by the step's noun phrase, then along
every track, guided by its verb phrase. One set of weights serves all steps.

Axes: b batch, t frames, n tokens per frame, c channels, p steps.
"""

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn


class GuidedAttention(nn.Module):
    """SelfAttn([O; Rep(guide)]): project 2C to C, then attention and a feed-forward layer, pre-normed and residual.

    `across` names the axes whose tokens see each other: "n" is SelfAttnS, "t" is SelfAttnT and "t n" is both at once.
    """

    def __init__(self, dim: int, heads: int, across: str, expansion: int = 4, guides: int = 1) -> None:
        super().__init__()
        if dim % heads:
            raise ValueError(f"dim ({dim}) must be a multiple of heads ({heads})")
        self.heads, self.across = heads, across
        # Projecting a concatenation is summing two projections, so the guide is projected once and never replicated.
        self.from_tokens = nn.Linear(dim, dim)
        self.from_guide = nn.Linear(guides * dim, dim, bias=False) if guides else None
        self.norm = nn.LayerNorm(dim)
        self.to_qkv = nn.Linear(dim, 3 * dim)
        self.to_out = nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, expansion * dim), nn.GELU(), nn.Linear(expansion * dim, dim)
        )
        self.time_bias = TimeBias(heads) if "t" in across else None

    def forward(self, tokens: Tensor, guide: Tensor) -> Tensor:
        """[b, t, n, c] tokens and a [b, c] guide -> [b, t, n, c]."""
        x = self.from_tokens(tokens)
        if self.from_guide is not None:
            x = x + rearrange(self.from_guide(guide), "b c -> b 1 1 c")
        x = x + self.to_out(self.attend(self.norm(x)))
        return x + self.feed_forward(x)

    def attend(self, x: Tensor) -> Tensor:
        b, t, n, _ = x.shape
        apart = " ".join(axis for axis in "btn" if axis not in self.across)
        sequences = f"({apart}) heads ({self.across}) d"
        q, k, v = rearrange(self.to_qkv(x), f"b t n (qkv heads d) -> qkv {sequences}", qkv=3, heads=self.heads)
        bias = None if self.time_bias is None else self.time_bias(t, tokens_per_frame=n if "n" in self.across else 1)
        out = F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
        return rearrange(out, f"{sequences} -> b t n (heads d)", b=b, t=t, n=n)


class TimeBias(nn.Module):
    """Relative positions for attention over time, on which the paper is silent. Without them, order cannot be seen.

    Each head learns a score for looking back, at the same frame and ahead, and a penalty that grows with the logarithm
    of the distance. Neither depends on the length of the clip.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        back_then_ahead = torch.tensor([[0.0, 0.0, -6.0], [-6.0, 0.0, 0.0]])
        self.direction = nn.Parameter(back_then_ahead.repeat(heads, 1)[:heads].clone())
        self.decay = nn.Parameter((torch.arange(heads) // 2 % 2).float())

    def forward(self, frames: int, tokens_per_frame: int = 1) -> Tensor:
        """[1, heads, queries, keys]: with four dimensions, fused attention shares it across the batch."""
        time = repeat(torch.arange(frames, device=self.decay.device), "t -> (t n)", n=tokens_per_frame)
        offset = time - time[:, None]
        distance = offset.abs().to(self.decay.dtype).log1p()
        return (self.direction[:, offset.sign() + 1] - self.decay[:, None, None] * distance)[None]


class Refiner(nn.Module):
    """The recurrence of Eq. 2-4. `expansion` is the width of the feed-forward layers, in multiples of `dim`."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__()
        self.dim = dim
        self.spatial = GuidedAttention(dim, heads, "n", expansion)
        self.temporal = GuidedAttention(dim, heads, "t", expansion)
        self.residual = nn.Linear(dim, dim, bias=False)  # W
        nn.init.eye_(self.residual.weight)

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        """Refine [b, t, n, c] tokens with one sub-prompt."""
        within_frames = self.spatial(tokens, noun)  # Eq. 2
        along_tracks = self.temporal(within_frames, verb)  # Eq. 3
        return self.residual(tokens) + along_tracks  # Eq. 4

    def forward(self, tokens: Tensor, nouns: Tensor, verbs: Tensor, num_steps: Tensor | None = None) -> Tensor:
        """[b, t, n, c] tokens, [b, p, c] nouns and verbs -> [b, t, n, c]. Sample i takes num_steps[i] steps."""
        for p, rows in enumerate(self.running(tokens, nouns, verbs, num_steps)):
            refined = self.step(tokens[rows], nouns[rows, p], verbs[rows, p])
            tokens = refined if isinstance(rows, slice) else tokens.index_put((rows,), refined.to(tokens.dtype))
        return tokens

    def running(self, tokens: Tensor, nouns: Tensor, verbs: Tensor, num_steps: Tensor | None) -> list[Tensor | slice]:
        """For each step, the samples whose plans have not ended. Padding is never computed."""
        shapes = [list(x.shape) for x in (tokens, nouns, verbs)]
        if tokens.ndim != 4 or nouns.ndim != 3 or nouns.shape != verbs.shape:
            raise ValueError(f"expected tokens [b, t, n, c], nouns [b, p, c] and verbs [b, p, c], got {shapes}")
        b, p, c = nouns.shape
        if len(tokens) != b or not tokens.shape[-1] == c == self.dim:
            raise ValueError(f"expected one batch size and {self.dim} channels throughout, got {shapes}")
        lengths = torch.full((b,), p, device="cpu") if num_steps is None else num_steps.cpu()
        if lengths.shape != (b,) or lengths.min() < 1 or lengths.max() > p:
            raise ValueError(f"expected {b} step counts from 1 to {p}, got {lengths.tolist()}")
        running = [(lengths > step).nonzero()[:, 0] for step in range(int(lengths.max()))]
        return [slice(None) if len(rows) == b else rows.to(tokens.device, non_blocking=True) for rows in running]


class NoSpatial(Refiner):
    """Table 4, row 1: without SelfAttnS."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__(dim, heads, expansion)
        del self.spatial

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return self.residual(tokens) + self.temporal(tokens, verb)


class NoTemporal(Refiner):
    """Table 4, row 2: without SelfAttnT."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__(dim, heads, expansion)
        del self.temporal

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return self.residual(tokens) + self.spatial(tokens, noun)


class NoLanguage(Refiner):
    """Table 4, row 3: nothing is concatenated to the tokens."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__(dim, heads, expansion)
        self.spatial.from_guide = self.temporal.from_guide = None


class Joint(Refiner):
    """Table 4, row 4: one attention over all N_f x T tokens, guided by both phrases."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__(dim, heads, expansion)
        del self.spatial, self.temporal
        self.joint = GuidedAttention(dim, heads, "t n", expansion, guides=2)

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return self.residual(tokens) + self.joint(tokens, torch.cat([noun, verb], dim=-1))


class Swapped(Refiner):
    """Table 4, row 5: time with the verb phrase first, then space with the noun phrase."""

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return self.residual(tokens) + self.spatial(self.temporal(tokens, verb), noun)


class Sum(Refiner):
    """Table 4, row 7: every sub-prompt refines the original tokens, and the results are added."""

    def forward(self, tokens: Tensor, nouns: Tensor, verbs: Tensor, num_steps: Tensor | None = None) -> Tensor:
        total = torch.zeros_like(tokens)
        for p, rows in enumerate(self.running(tokens, nouns, verbs, num_steps)):
            total[rows] += self.step(tokens[rows], nouns[rows, p], verbs[rows, p])
        return total


class Average(Sum):
    """Table 4, row 6: as `Sum`, divided by the number of steps."""

    def forward(self, tokens: Tensor, nouns: Tensor, verbs: Tensor, num_steps: Tensor | None = None) -> Tensor:
        total = super().forward(tokens, nouns, verbs, num_steps)
        return total / (nouns.shape[1] if num_steps is None else rearrange(num_steps.to(total), "b -> b 1 1 1"))


class NoRefiner(Refiner):
    """In place of Table 4's row 0: the tokens reach the head as they are."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__(dim, heads, expansion)
        del self.spatial, self.temporal, self.residual

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return tokens


VARIANTS: dict[str, type[Refiner]] = {
    "full": Refiner,
    "no-spatial": NoSpatial,
    "no-temporal": NoTemporal,
    "no-language": NoLanguage,
    "joint": Joint,
    "swapped": Swapped,
    "average": Average,
    "sum": Sum,
    "no-refiner": NoRefiner,
    "no-planner": Refiner,  # given the whole sentence as its one step
}
