"""§3.4 and Fig. 4, the task-specific heads: refined tokens become masks (RVOS) or time spans (VTG).

Axes: b batch, t frames, n tracks, c channels, q video queries, k decoder layers, s spans.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import einsum, rearrange, reduce
from torch import Tensor, nn

from backbones import AttendToLanguage, Language
from objectives import span_iou

LOYALTY = 6.0  # at inference, the logits by which another track must win a frame from the one that wins the video


class Tracks(NamedTuple):
    """Object tokens in which n is the same object in every frame."""

    tokens: Tensor  # [b, t, n, c]
    mask_vectors: Tensor  # [b, t, n, c]: dotted with a frame's mask features, each gives its token's mask
    chances: Tensor  # [b, t, n] that a token is an object


class Referred(NamedTuple):
    logits: Tensor  # [k, b, q]: whether a video query has found an object that the text means
    mask_vectors: Tensor  # [k, b, q, t, c]


class RVOSHead(nn.Module):
    """A Transformer decoder whose queries read the sentence, then the refined tokens, and then each select a track.

    Selecting gives every frame its own mask vector. One vector for a whole video could not follow a look-alike.
    """

    def __init__(self, dim: int, mask_dim: int, heads: int, queries: int, layers: int, expansion: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(queries, dim))
        self.attend = AttendToLanguage(dim, heads)
        self.layers = nn.ModuleList(
            nn.TransformerDecoderLayer(dim, heads, expansion * dim, dropout=0.0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.token_norm, self.query_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.to_logit, self.to_pointer, self.to_mask = nn.Linear(dim, 1), nn.Linear(dim, dim), nn.Linear(dim, mask_dim)
        for zero in (self.to_mask.weight, self.to_mask.bias):  # so that a track's mask starts as the segmenter's
            nn.init.zeros_(zero)

    def forward(self, refined: Tensor, tracks: Tracks, language: Language) -> Referred:
        tokens = self.token_norm(refined)
        states = [self.attend(self.queries, language)]
        for layer in self.layers:
            states.append(layer(states[-1], rearrange(tokens, "b t n c -> b (t n) c")))
        queries = self.query_norm(torch.stack(states[1:]))

        fit = einsum(self.to_pointer(queries), tokens, "k b q c, b t n c -> k b q t n") / tokens.shape[-1] ** 0.5
        fit = fit + rearrange(tracks.chances + 1e-3, "b t n -> b 1 t n").log() / 2
        whole_track = fit.mean(dim=-2, keepdim=True)
        selection = (fit + whole_track).softmax(dim=-1)
        if not self.training:  # a blend of two objects is neither, and a query should leave its track only when sure
            loyalty = LOYALTY * F.one_hot(whole_track.argmax(-1), fit.shape[-1])
            selection = F.one_hot((fit + whole_track + loyalty).argmax(-1), fit.shape[-1]).to(selection)
        vectors = einsum(selection, tracks.mask_vectors + self.to_mask(tokens), "k b q t n, b t n c -> k b q t c")
        return Referred(self.to_logit(queries)[..., 0], vectors)


def mask_logits(mask_vectors: Tensor, mask_features: Tensor) -> Tensor:
    """The dot product of Fig. 4, for one frame: [q, c] and [c, h, w] -> [q, h, w]."""
    return einsum(mask_vectors, mask_features, "q c, c h w -> q h w")


def candidate_spans(clips: int) -> Tensor:
    """[s, 2] starts and ends, in clips: every span shorter than 32 clips, and longer ones on ever coarser grids."""
    start, end = torch.triu_indices(clips + 1, clips + 1, offset=1)
    stride = 2 ** ((end - start) / 16).log2().floor().clamp(min=0)
    return torch.stack([start, end], dim=-1)[(start % stride == 0) & ((end % stride == 0) | (end == clips))]


class VTGHead(nn.Module):
    """Spatial pooling, a vector for each span of clips, and its dot product with the sentence: -> [b, s] logits.

    A dot product with a span's mean would always prefer one clip. So half of the vector is a sum over the span, and
    half is a non-linear function of its two ends and of where it lies. The constant factors are not the paper's: they
    set how fast each part learns, and were chosen on Charades-STA's validation videos.
    """

    spans: Tensor

    def __init__(self, dim: int, clips: int) -> None:
        super().__init__()
        self.register_buffer("spans", candidate_spans(clips), persistent=False)
        self.norm = nn.LayerNorm(dim)
        self.from_ends = nn.Linear(dim, 4 * dim, bias=False)
        self.from_position = nn.Sequential(nn.Linear(4, dim), nn.GELU(), nn.Linear(dim, dim))
        self.from_duration = nn.Linear(1, dim, bias=False)
        self.from_sentence = nn.Linear(dim, 2 * dim)
        self.bias = nn.Parameter(torch.tensor(-2.0))

    def forward(self, refined: Tensor, language: Language, seconds: Tensor) -> Tensor:
        """`seconds` holds the duration of each query's video."""
        (_, t, _, c), (start, end) = refined.shape, self.spans.T
        clips = reduce(self.norm(refined).float(), "b t n c -> t b c", "mean")
        clips = F.pad(clips - clips.mean(0), (0, 0, 0, 0, 1, 1))
        sentence = language.words.sum(1) / (~language.padding).sum(1, keepdim=True)
        for_content, for_outline = self.from_sentence(sentence).chunk(2, dim=-1)

        totals = (clips * for_content).sum(-1).cumsum(0).T  # the sum of dot products is the dot product of the sum
        content = 3 * (totals[:, end] - totals[:, start]) / ((end - start) * t).sqrt()

        # A single clip is weak evidence. At full weight, a small data set's ends are learned by heart.
        before, first, last, after = 0.2 * rearrange(self.from_ends(clips), "t b (end c) -> end t b c", end=4)
        opening = before[:-1] + first[1:] + self.from_duration((seconds[:, None] / 30).log())
        position = torch.stack([start, end, end - start], dim=-1) / t
        position = self.from_position(torch.cat([6 * position - 3, 2 * position[:, 2:].log() + 2], dim=-1))
        outline = opening.index_select(0, start) + (last[:-1] + after[1:]).index_select(0, end) + position[:, None]
        return (content + 2 * einsum(F.gelu(outline), for_outline, "s b c, b c -> b s")) / c**0.5 + self.bias


def suppress(spans: Tensor, scores: Tensor, keep: int, overlap: float = 0.4) -> tuple[Tensor, Tensor]:
    """Non-maximum suppression on [b, s] scores from 0 to 1: [b, keep] scores (-1 once none is left) and indices."""
    picks = []
    for _ in range(keep):
        picks.append(scores.max(dim=1))
        scores = scores.masked_fill(span_iou(spans, spans[picks[-1].indices, None]) > overlap, -1)
    return torch.stack([pick.values for pick in picks], 1), torch.stack([pick.indices for pick in picks], 1)
