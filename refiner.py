"""§3.3, the Language-guided Visual Token Refiner: Eq. 2-4, then the variants of Table 4.

Each step of the plan refines the visual tokens twice: within every frame, guided by the step's noun phrase, then along
every track, guided by its verb phrase. One set of weights serves all steps.

Axes: b batch, t frames, n tokens per frame, c channels, p steps.
"""

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from pr_support.devices import full_precision, send

SPACE = "(b t) n c"  # SelfAttnS: the objects of one frame see each other
TIME = "(b n) t c"  # SelfAttnT: one object sees itself in every frame
SPACE_AND_TIME = "b (t n) c"  # Table 4's joint attention: every token sees every other


class Refiner(nn.Module):
    """The recurrence of Eq. 2-4. `expansion` is the width of the feed-forward layers, in multiples of `dim`."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__()
        self.dim = dim
        self.spatial = GuidedAttention(SPACE, dim, heads, expansion)
        self.temporal = GuidedAttention(TIME, dim, heads, expansion)
        self.residual = nn.Linear(dim, dim, bias=False)  # W
        nn.init.eye_(self.residual.weight)

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        """Refine [b, t, n, c] tokens with one sub-prompt's [b, c] noun and verb."""
        within_frames = self.spatial(tokens, noun)  # Eq. 2: Ô = SelfAttnS([O; Rep(N)])
        along_tracks = self.temporal(within_frames, verb)  # Eq. 3: Õ = SelfAttnT([Ô; Rep(V)])
        return self.carry(tokens) + along_tracks  # Eq. 4: O ← W·O + Õ

    def chain(self, tokens: Tensor, nouns: Tensor, verbs: Tensor) -> Tensor:
        """Take the steps of [b, p, c] nouns and verbs, one after another."""
        for noun, verb in zip(nouns.unbind(1), verbs.unbind(1)):
            tokens = self.step(tokens, noun, verb)
        return tokens

    @full_precision()
    def carry(self, tokens: Tensor) -> Tensor:
        """W·O, never in bf16, which would round away what W learns: it stays close to the identity."""
        return self.residual(tokens.to(self.residual.weight.dtype))

    def forward(self, tokens: Tensor, nouns: Tensor, verbs: Tensor, num_steps: Tensor | None = None) -> Tensor:
        """`chain`, for a batch whose plans may differ in length: sample i takes only its first num_steps[i] steps."""
        check_shapes(tokens, nouns, verbs, num_steps, self.dim)
        if num_steps is None:
            return self.chain(tokens, nouns, verbs)
        lengths, order = num_steps.cpu().sort()
        refined = []
        for p in lengths.unique().tolist():  # plans of one length run together, so padding is never computed
            rows = send(order[lengths == p], tokens.device)
            refined.append(self.chain(tokens[rows], nouns[rows, :p], verbs[rows, :p]))
        return torch.cat(refined)[send(order.argsort(), tokens.device)]


class GuidedAttention(nn.Module):
    """SelfAttn([O; Rep(phrase)]): a projection from 2C to C, then a pre-normed Transformer layer.

    The paper says only "self-attention". The projection, the norms and the feed-forward layer are our reading of that.
    `sequences` is SPACE or TIME. Its first axis counts the sequences, and attention runs along its second.
    """

    def __init__(self, sequences: str, dim: int, heads: int, expansion: int = 4, phrases: int = 1) -> None:
        super().__init__()
        if dim % heads:
            raise ValueError(f"dim ({dim}) must be a multiple of heads ({heads})")
        self.sequences, self.heads = sequences, heads
        self.from_tokens = nn.Linear(dim, dim)
        self.from_guide: nn.Linear | None = nn.Linear(phrases * dim, dim, bias=False)
        self.norm = nn.LayerNorm(dim)
        self.to_qkv = nn.Linear(dim, 3 * dim)
        self.to_out = nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, expansion * dim), nn.GELU(), nn.Linear(expansion * dim, dim)
        )
        self.time_bias = None if sequences == SPACE else TimeBias(heads)

    def forward(self, tokens: Tensor, phrase: Tensor) -> Tensor:
        """[b, t, n, c] tokens and a [b, c] phrase -> [b, t, n, c]."""
        # [A B]·[O; Rep(phrase)] = A·O + Rep(B·phrase), so the phrase is projected once, and Rep is a broadcast.
        x = self.from_tokens(tokens)
        if self.from_guide is not None:
            x = x + rearrange(self.from_guide(phrase), "b c -> b 1 1 c")
        x = x + self.to_out(self.attend(self.norm(x)))
        return x + self.feed_forward(x)

    def attend(self, x: Tensor) -> Tensor:
        b, t, n, _ = x.shape
        qkv = rearrange(self.to_qkv(x), f"b t n c -> {self.sequences}")
        q, k, v = rearrange(qkv, "seq length (qkv heads d) -> qkv seq heads length d", qkv=3, heads=self.heads)
        bias = None if self.time_bias is None else self.time_bias(frames=t, length=qkv.shape[1])
        out = F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
        out = rearrange(out, "seq heads length d -> seq length (heads d)")
        return rearrange(out, f"{self.sequences} -> b t n c", b=b, t=t, n=n)


class TimeBias(nn.Module):
    """Relative positions for attention over time, on which the paper is silent. Without them, order cannot be seen.

    Each head learns a score for looking back, at the same frame and ahead, and a penalty that grows with the logarithm
    of the distance. Neither depends on the length of the clip.
    """

    SHUT = -6.0  # a score that all but closes a direction, and can still be unlearned

    def __init__(self, heads: int) -> None:
        super().__init__()
        # Heads start by looking back and ahead in turn, and every other pair of them prefers near frames.
        back, ahead = [0.0, 0.0, self.SHUT], [self.SHUT, 0.0, 0.0]
        self.direction = nn.Parameter(torch.tensor([ahead if head % 2 else back for head in range(heads)]))
        self.decay = nn.Parameter(torch.tensor([float(head % 4 >= 2) for head in range(heads)]))

    def forward(self, frames: int, length: int) -> Tensor:
        """What is added to the scores of a sequence of `length` tokens over `frames`: [1, heads, length, length]."""
        time = repeat(torch.arange(frames, device=self.decay.device), "t -> (t n)", n=length // frames)
        offset = time - time[:, None]  # from the token that looks to the one that is seen
        side = offset.sign() + 1  # 0 is back, 1 the same frame, 2 ahead
        distance = offset.abs().to(self.decay.dtype).log1p()
        return (self.direction[:, side] - self.decay[:, None, None] * distance)[None]


def check_shapes(tokens: Tensor, nouns: Tensor, verbs: Tensor, num_steps: Tensor | None, dim: int) -> None:
    shapes = [list(x.shape) for x in (tokens, nouns, verbs)]
    if tokens.ndim != 4 or nouns.ndim != 3 or nouns.shape != verbs.shape:
        raise ValueError(f"expected tokens [b, t, n, c], nouns [b, p, c] and verbs [b, p, c], got {shapes}")
    b, p, c = nouns.shape
    if len(tokens) != b or not tokens.shape[-1] == c == dim:
        raise ValueError(f"expected one batch size and {dim} channels throughout, got {shapes}")
    lengths = [p] * b if num_steps is None else num_steps.tolist()
    if len(lengths) != b or not all(1 <= length <= p for length in lengths):
        raise ValueError(f"expected {b} step counts from 1 to {p}, got {lengths}")


class NoSpatial(Refiner):
    """Table 4, row 1: without SelfAttnS."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__(dim, heads, expansion)
        del self.spatial

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return self.carry(tokens) + self.temporal(tokens, verb)


class NoTemporal(Refiner):
    """Table 4, row 2: without SelfAttnT."""

    def __init__(self, dim: int, heads: int, expansion: int = 4) -> None:
        super().__init__(dim, heads, expansion)
        del self.temporal

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return self.carry(tokens) + self.spatial(tokens, noun)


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
        self.joint = GuidedAttention(SPACE_AND_TIME, dim, heads, expansion, phrases=2)

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return self.carry(tokens) + self.joint(tokens, torch.cat([noun, verb], dim=-1))


class Swapped(Refiner):
    """Table 4, row 5: time with the verb phrase first, then space with the noun phrase."""

    def step(self, tokens: Tensor, noun: Tensor, verb: Tensor) -> Tensor:
        return self.carry(tokens) + self.spatial(self.temporal(tokens, verb), noun)


class Sum(Refiner):
    """Table 4, row 7: every sub-prompt refines the original tokens, and the results are added."""

    def chain(self, tokens: Tensor, nouns: Tensor, verbs: Tensor) -> Tensor:
        refined = [self.step(tokens, noun, verb) for noun, verb in zip(nouns.unbind(1), verbs.unbind(1))]
        return torch.stack(refined).sum(0)


class Average(Sum):
    """Table 4, row 6: as `Sum`, divided by the number of steps."""

    def chain(self, tokens: Tensor, nouns: Tensor, verbs: Tensor) -> Tensor:
        return super().chain(tokens, nouns, verbs) / nouns.shape[1]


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
