"""§3.1, Feature Extraction and Representation: words, frames and clip features become tokens.

The paper leaves out three things that decide whether the Refiner learns, and they are here too: RoBERTa's vectors are
standardised, token n is the same object in every frame, and tokens carry their motion.

Axes: b batch, l words, p steps, f frames of any video, t frames of one, e expressions, n tokens, c channels, k layers.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import einsum, rearrange, repeat
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from planner import SubPrompt
from pr_support.devices import send
from pr_support.pretrained import roberta
from pr_support.pretrained.mask2former import Segmenter


class Phrases(NamedTuple):
    """RoBERTa's vectors for one query, in half precision so that those of a whole data set can be kept."""

    words: Tensor  # F_l, [l, 768]
    nouns: Tensor  # N_p, [p, 768]
    verbs: Tensor  # V_p, [p, 768]


class Language(NamedTuple):
    """A padded batch of `Phrases` at the model's width."""

    words: Tensor  # [b, l, c]
    padding: Tensor  # [b, l], True past a sentence's end
    nouns: Tensor  # [b, p, c]
    verbs: Tensor  # [b, p, c]
    num_steps: Tensor  # [b], on the CPU


def encode_plans(plans: Sequence[Sequence[SubPrompt]]) -> list[Phrases]:
    """RoBERTa reads each sentence, and each sub-prompt by itself, so that a noun's vector varies with its verb."""

    def sentence(step: SubPrompt) -> tuple[str, ...]:
        """Without its full stop, a sentence of one step equals its sub-prompt, and is read once."""
        return step.words[:-1] if step.words[-1] == "." else step.words

    def spell(step: SubPrompt) -> tuple[str, ...]:
        return tuple(step.words[i] for i in step.noun_positions + step.verb_positions) or sentence(step)

    def mean(own: Tensor, step: SubPrompt) -> Tensor:
        return (own if len(own) else vectors[spell(step)]).mean(0)

    distinct = list(dict.fromkeys(words for plan in plans for step in plan for words in (sentence(step), spell(step))))
    vectors = {words: encoded[:, 0] for words, encoded in zip(distinct, roberta.encode_words(distinct))}
    phrases = []
    for plan in plans:
        nouns = torch.stack([mean(vectors[spell(step)][: len(step.noun_positions)], step) for step in plan])
        verbs = torch.stack([mean(vectors[spell(step)][len(step.noun_positions) :], step) for step in plan])
        phrases.append(Phrases(vectors[sentence(plan[0])].half(), nouns.half(), verbs.half()))
    return phrases


class Standardise(nn.Module):
    """Gives frozen features zero mean and unit variance, by statistics that are taken once from the training data."""

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, rows: Tensor) -> None:
        variance, mean = torch.var_mean(rows.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_((variance + 0.1 * variance.mean() + 1e-10).sqrt())  # a constant channel must not blow up

    def forward(self, x: Tensor) -> Tensor:
        return (send(x, self.mean.device) - self.mean) / self.std


class LanguageBackbone(nn.Module):
    def __init__(self, dim: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.standardise = Standardise(roberta.WIDTH)
        self.project = nn.Sequential(nn.Dropout(dropout), nn.Linear(roberta.WIDTH, dim), nn.LayerNorm(dim))

    def fit(self, queries: Sequence[Phrases]) -> None:
        self.standardise.fit(torch.cat([part for query in queries[:: len(queries) // 2000 + 1] for part in query]))

    def forward(self, queries: Sequence[Phrases]) -> Language:
        def embed(parts: Sequence[Tensor]) -> Tensor:
            vectors = self.project(self.standardise(torch.cat([part.float() for part in parts])))
            return pad_sequence(list(vectors.split([len(part) for part in parts])), batch_first=True)

        words, nouns, verbs = map(embed, zip(*queries))
        lengths, num_steps = torch.tensor([(len(q.words), len(q.nouns)) for q in queries], device="cpu").T
        padding = torch.arange(words.shape[1], device=words.device) >= send(lengths, words.device)[:, None]
        return Language(words, padding, nouns, verbs, num_steps)


class AttendToLanguage(nn.Module):
    """Learned queries Q attend to the words F_l, which gives Q̄: [n, c] -> [b, n, c]."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(dim, heads, batch_first=True)

    def forward(self, queries: Tensor, language: Language) -> Tensor:
        words = language.words
        queries = repeat(queries, "n c -> b n c", b=len(words))
        return queries + self.attention(queries, words, words, language.padding, need_weights=False)[0]


class Objects(NamedTuple):
    """What Mask2Former finds in each frame. e is 1 where the queries do not see the language."""

    tokens: Tensor  # [f, e, k, n, c], from each decoder layer
    places: Tensor  # [f, e, n, 4]: x, y and root of the area of each token's mask, then the chance that it is an object
    mask_features: Tensor  # [f, c, h, w]


class ObjectBackbone(nn.Module):
    """Mask2Former. Language enters only at its queries, so the pixel path runs once for all a video's expressions."""

    def __init__(self, segmenter: Segmenter, heads: int, language_at_queries: bool) -> None:
        super().__init__()
        self.segmenter = segmenter
        self.attend = AttendToLanguage(segmenter.dim, heads) if language_at_queries else None

    def stages(self) -> Sequence[Callable[[list[Tensor]], Sequence[Tensor]]]:
        """The functions, from frames onward, that never see the text. The output of the frozen ones can be cached."""
        without_language = [] if self.attend else [lambda x: self.find(x, self.segmenter.queries[None, None])]
        return [self.segmenter.encode_frames, self.segmenter.decode_pixels, *without_language]

    def forward(self, x: list[Tensor], language: Language, videos: int = 1, stages_done: int = 0) -> Objects:
        """[frames], or the output of `stages_done` stages, from `videos` clips that have as many expressions each."""
        for stage in self.stages()[stages_done:]:
            x = list(stage(x))
        if self.attend is None:
            return Objects(*x)
        return self.find(x, rearrange(self.attend(self.segmenter.queries, language), "(v e) n c -> v e n c", v=videos))

    def find(self, pixels: list[Tensor], queries: Tensor) -> Objects:
        queries = repeat(queries, "v e n c -> (v t) e n c", t=len(pixels[0]) // len(queries))
        tokens = self.segmenter.decode_queries(pixels, queries)
        return Objects(tokens, self.locate(tokens[:, :, -1], pixels[-1]), pixels[-1])

    @torch.no_grad()
    def locate(self, tokens: Tensor, mask_features: Tensor, grid: int = 48) -> Tensor:
        features = F.interpolate(mask_features, (grid, grid), mode="bilinear")
        masks = einsum(self.segmenter.mask_vectors(tokens), features, "f e n c, f c h w -> f e n h w").float().sigmoid()
        area = masks.mean((-2, -1)) + 1e-6
        ramp = (torch.arange(grid, device=masks.device) + 0.5) / grid - 0.5
        x, y = ((masks.mean(axis) * ramp).mean(-1) / area for axis in (-2, -1))
        return torch.stack([x, y, area.sqrt(), self.segmenter.objectness(tokens).float().sigmoid()], dim=-1)


class Motion(nn.Module):
    """Where each track is and how fast that changes: [b, t, n, 4] places at [b, t] times -> [b, t, n, c]."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(7, dim), nn.GELU(), nn.Linear(dim, dim), nn.LayerNorm(dim))

    def forward(self, places: Tensor, times: Tensor) -> Tensor:
        speed = places[..., :3].diff(dim=1) / rearrange(times.diff(dim=1), "b t -> b t 1 1")
        speed = F.pad(speed, (0, 0, 0, 0, 1, 0))
        return self.embed(torch.cat([places, torch.asinh(100 * speed)], dim=-1))  # asinh: a drift and a leap both show


def pool_clips(features: Tensor, clips: int) -> Tensor:
    """[rows, ..., d] features -> [clips, ..., d]: rows of unit length, averaged evenly, as in 2D-TAN.

    What a video shows throughout cannot tell its spans apart and invites learning it by heart, so it is taken away.
    """
    rows = rearrange(F.normalize(features.float(), dim=-1).flatten(1), "rows d -> 1 rows d")
    pooled = F.adaptive_avg_pool2d(rows, (clips, None)).reshape(clips, *features.shape[1:])
    return pooled - pooled.mean(0)


class ClipBackbone(nn.Module):
    """Pooled clip features -> [b, t, n, c] tokens. `shape` is one clip's: (d,), or (n, d) if it has a spatial axis.

    A flat vector is cut into `tokens` pieces. Nothing later sees their order, so each is lifted by its own weights.
    """

    def __init__(self, shape: Sequence[int], tokens: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.pieces = min(tokens, shape[0]) if len(shape) == 1 else 1
        width = -(-shape[-1] // self.pieces)
        self.standardise, self.dropout = Standardise(shape[-1]), nn.Dropout(dropout)
        self.lift = nn.Parameter(0.1 * torch.randn(self.pieces, width, dim) / width**0.5)
        self.bias = nn.Parameter(torch.randn(self.pieces, dim) / 2)
        self.motion = nn.Linear(2, dim, bias=False)

    def forward(self, clips: Tensor) -> Tensor:
        x = self.standardise(clips)
        x = F.pad(x, (0, -x.shape[-1] % self.pieces)).reshape(*x.shape[:2], -1, *self.lift.shape[:2])
        tokens = einsum(self.dropout(x), self.lift, "b t n pieces d, pieces d c -> b t n pieces c") / 2 + self.bias
        # Motion: how far a piece is from the clip before it, and from the video's mean, against what is usual for it.
        distances = torch.stack([x.diff(dim=1, prepend=x[:, :2][:, -1:]).norm(dim=-1), x.norm(dim=-1)], dim=-1)
        tokens = tokens + self.motion(distances / (distances.mean(1, keepdim=True) + 1e-3) - 1)
        return rearrange(tokens, "b t n pieces c -> b t (n pieces) c").contiguous()
