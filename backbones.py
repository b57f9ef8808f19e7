"""§3.1, Feature Extraction and Representation: words, frames and clip features become tokens.

Language comes first, then objects for RVOS, then clips for VTG. The paper leaves out two things that decide whether the
Refiner learns, and they are here too: frozen features are standardised, and tokens carry their motion.

Axes: b batch, l words, p steps, v videos, t frames of one video, f frames of all (v t), e texts about one video,
n tokens, c channels, k decoder layers.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import einsum, rearrange, reduce, repeat
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from planner import SubPrompt
from pr_support.devices import send
from pr_support.pretrained import roberta
from pr_support.pretrained.mask2former import Segmenter


class Phrases(NamedTuple):
    """RoBERTa's vectors for one text, in half precision so that those of a whole data set can be kept."""

    words: Tensor  # F_l, [l, 768]
    nouns: Tensor  # N_p, [p, 768]
    verbs: Tensor  # V_p, [p, 768]


class Language(NamedTuple):
    """A batch of `Phrases` at the model's width, padded with zeros."""

    words: Tensor  # [b, l, c]
    padding: Tensor  # [b, l], True past a sentence's end
    nouns: Tensor  # [b, p, c]
    verbs: Tensor  # [b, p, c]
    num_steps: Tensor  # [b], on the CPU

    @property
    def sentence(self) -> Tensor:
        """[b, c]: the mean of the words."""
        return self.words.sum(1) / (~self.padding).sum(1, keepdim=True)


def encode_plans(plans: Sequence[Sequence[SubPrompt]], layer: int = 12) -> list[Phrases]:
    """RoBERTa reads each sentence, and each sub-prompt by itself, so that a noun's vector varies with its verb."""

    def sentence(step: SubPrompt) -> tuple[str, ...]:
        """Without its full stop, a sentence of one step equals its sub-prompt, and is read once."""
        return step.words[:-1] if step.words[-1] == "." else step.words

    def sub_prompt(step: SubPrompt) -> tuple[str, ...]:
        return tuple(step.words[i] for i in step.noun_positions + step.verb_positions) or sentence(step)

    steps = [step for plan in plans for step in plan]
    distinct = list(dict.fromkeys(words for step in steps for words in (sentence(step), sub_prompt(step))))
    encodings = (rearrange(encoded, "l 1 c -> l c") for encoded in roberta.encode_words(distinct, [layer]))
    vectors = dict(zip(distinct, encodings))

    def noun_and_verb(step: SubPrompt) -> Tensor:
        """Each is the mean of its own words. The whole sub-prompt stands in for one that is missing."""
        words, cut = vectors[sub_prompt(step)], len(step.noun_positions)
        return torch.stack([(own if len(own) else words).mean(0) for own in (words[:cut], words[cut:])])

    phrases = []
    for plan in plans:
        nouns, verbs = torch.stack([noun_and_verb(step) for step in plan], dim=1)
        phrases.append(Phrases(vectors[sentence(plan[0])].half(), nouns.half(), verbs.half()))
    return phrases


class Standardise(nn.Module):
    """Gives frozen features zero mean and unit variance, by statistics that are taken once from the training data."""

    FLOOR = 0.1  # of the mean variance, added to each channel's so that a constant channel does not blow up

    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def fit(self, rows: Tensor) -> None:
        variance, mean = torch.var_mean(rows.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.std.copy_((variance + self.FLOOR * variance.mean() + 1e-10).sqrt())

    def forward(self, x: Tensor) -> Tensor:
        return (send(x, self.mean.device) - self.mean) / self.std


class LanguageBackbone(nn.Module):
    """RoBERTa's frozen vectors -> F_l, N_p and V_p, with C channels."""

    TEXTS_TO_FIT = 2000  # enough for a mean and a variance

    def __init__(self, dim: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.standardise = Standardise(roberta.WIDTH)
        self.project = nn.Sequential(nn.Dropout(dropout), nn.Linear(roberta.WIDTH, dim), nn.LayerNorm(dim))

    def fit(self, texts: Sequence[Phrases]) -> None:
        some = texts[:: len(texts) // self.TEXTS_TO_FIT + 1]
        self.standardise.fit(torch.cat([vectors for phrases in some for vectors in phrases]))

    def forward(self, texts: Sequence[Phrases]) -> Language:
        words, nouns, verbs = (self.embed(ragged) for ragged in zip(*texts))
        lengths = send(torch.tensor([len(text.words) for text in texts]), words.device)
        padding = torch.arange(words.shape[1], device=words.device) >= lengths[:, None]
        return Language(words, padding, nouns, verbs, num_steps=torch.tensor([len(text.nouns) for text in texts]))

    def embed(self, ragged: Sequence[Tensor]) -> Tensor:
        """b tensors of [any, 768] -> [b, longest, c]."""
        vectors = self.project(self.standardise(torch.cat([own.float() for own in ragged])))
        return pad_sequence(list(vectors.split([len(own) for own in ragged])), batch_first=True)


class AttendToLanguage(nn.Module):
    """Learned queries Q attend to the words F_l, which gives Q̄: [n, c] -> [b, n, c]."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(dim, heads, batch_first=True)

    def forward(self, queries: Tensor, language: Language) -> Tensor:
        words = language.words
        queries = repeat(queries, "n c -> b n c", b=len(words))
        read, _ = self.attention(queries, words, words, key_padding_mask=language.padding, need_weights=False)
        return queries + read


class Objects(NamedTuple):
    """What Mask2Former finds in each frame. It also gives each token a chance, that the token is worth keeping.

    Where its queries read the text, as in the paper, Lf teaches that chance to mean "an object that the text means".
    Where they do not, as in the toy, it means "any object", and e is 1.
    """

    tokens: Tensor  # [f, e, k, n, c], from each decoder layer
    places: Tensor  # [f, e, n, 4]: x, y and root of the area of each token's mask, then the token's chance
    mask_features: Tensor  # [f, c, h, w]


class Sightings(NamedTuple):
    """The last layer's tokens, video by video. Token n need not be the same object from one frame to the next."""

    tokens: Tensor  # [b, t, n, c]
    places: Tensor  # [b, t, n, 4]
    times: Tensor  # [b, t], strictly ascending, in frames at the model's rate

    @classmethod
    def of(cls, tokens: Tensor, places: Tensor, times: Tensor) -> "Sightings":
        """From [f, e, n, c] tokens and their places, in videos with [v, t] times."""
        times = repeat(times, "v t -> (v e) t", e=tokens.shape[1])
        tokens, places = (rearrange(x, "(v t) e n c -> (v e) t n c", t=times.shape[1]) for x in (tokens, places))
        return cls(tokens, places, times)


class Tracks(NamedTuple):
    """The object tokens K = O_0, ordered so that n is the same object in every frame."""

    tokens: Tensor  # [b, t, n, c]
    mask_vectors: Tensor  # [b, t, n, c]: dotted with a frame's mask features, each gives its token's mask
    chances: Tensor  # [b, t, n], as the segmenter gave them


Stage = Callable[[list[Tensor]], Sequence[Tensor]]


class ObjectBackbone(nn.Module):
    """Mask2Former. Language enters only at its queries, so the pixel path runs once for all the texts about a video."""

    GRID = 48  # a mask's centre and area are measured on this many points a side

    def __init__(self, segmenter: Segmenter, heads: int, language_at_queries: bool) -> None:
        super().__init__()
        self.segmenter = segmenter
        self.attend = AttendToLanguage(segmenter.dim, heads) if language_at_queries else None

    def forward(self, x: list[Tensor], language: Language, videos: int = 1, stages_done: int = 0) -> Objects:
        """`x` is [frames], from `videos` clips with as many texts each, or what the first of `stages` made of them."""
        for stage in self.stages()[stages_done:]:
            x = list(stage(x))
        if self.attend is None:
            return Objects(*x)
        queries = self.attend(self.segmenter.queries, language)  # Q̄_f
        return self.find(x, rearrange(queries, "(v e) n c -> v e n c", v=videos))

    def stages(self) -> list[Stage]:
        """The steps that never see the text. Training runs the frozen ones in advance, and keeps their output."""
        swin, pixel_decoder = self.segmenter.encode_frames, self.segmenter.decode_pixels
        return [swin, pixel_decoder] if self.attend else [swin, pixel_decoder, self.find_without_language]

    def find(self, maps: list[Tensor], queries: Tensor) -> Objects:
        """Mask2Former's decoder, for [v, e, n, c] queries. The pixel decoder's last map is the mask features."""
        mask_features = maps[-1]
        queries = repeat(queries, "v e n c -> (v t) e n c", t=len(mask_features) // len(queries))
        tokens = self.segmenter.decode_queries(maps, queries)
        encodings = tokens[:, :, -1]
        return Objects(tokens, self.locate(encodings, mask_features), mask_features)

    def find_without_language(self, maps: list[Tensor]) -> Objects:
        return self.find(maps, rearrange(self.segmenter.queries, "n c -> 1 1 n c"))

    @torch.no_grad()
    def locate(self, tokens: Tensor, mask_features: Tensor) -> Tensor:
        """The `places` of [f, e, n, c] tokens. x and y run from -0.5 to 0.5."""
        features = F.interpolate(mask_features, (self.GRID, self.GRID), mode="bilinear")
        masks = einsum(self.segmenter.mask_vectors(tokens), features, "f e n c, f c h w -> f e n h w").float().sigmoid()
        ramp = (torch.arange(self.GRID, device=masks.device) + 0.5) / self.GRID - 0.5
        area = masks.mean((-2, -1)) + 1e-6
        x = (masks.mean(-2) * ramp).mean(-1) / area
        y = (masks.mean(-1) * ramp).mean(-1) / area
        return torch.stack([x, y, area.sqrt(), self.segmenter.objectness(tokens).float().sigmoid()], dim=-1)


class Motion(nn.Module):
    """Where each track is and how fast that changes: [b, t, n, 4] places at [b, t] times -> [b, t, n, c]."""

    PERCENT = 100  # speeds are in percent of the frame, under an asinh, so that a drift and a leap both show

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(4 + 3, dim), nn.GELU(), nn.Linear(dim, dim), nn.LayerNorm(dim))

    def forward(self, places: Tensor, times: Tensor) -> Tensor:
        speed = places[..., :3].diff(dim=1) / rearrange(times.diff(dim=1), "b t -> b t 1 1")
        speed = F.pad(speed, (0, 0, 0, 0, 1, 0))  # the first frame has none
        return self.embed(torch.cat([places, torch.asinh(self.PERCENT * speed)], dim=-1))


class Clips(NamedTuple):
    """The tokens K = O_0 of a video that is cut into t equal clips."""

    tokens: Tensor  # [b, t, n, c]
    seconds: Tensor  # [b]: the video's duration


def pool_clips(features: Tensor, clips: int) -> Tensor:
    """[rows, ..., d] features -> [clips, ..., d]: rows of unit length, averaged evenly, as in 2D-TAN.

    What a video shows throughout cannot tell its spans apart and helps to memorise it, so it is taken away.
    """
    rows = rearrange(F.normalize(features.float(), dim=-1), "rows ... -> 1 rows (...)")
    pooled = F.adaptive_avg_pool2d(rows, (clips, None)).reshape(clips, *features.shape[1:])
    return pooled - pooled.mean(0)


class ClipBackbone(nn.Module):
    """Pooled clip features -> [b, t, n, c] tokens. `shape` is one clip's: (d,), or (n, d) if it has a spatial axis.

    C3D's features have no spatial axis, so a flat vector is cut into `tokens` pieces: for the paper's N_f, 512 of eight
    numbers. "Space" then runs across those. Nothing later sees their order, so each is lifted by its own weights.
    """

    # A token starts as little more than its bias, and the features fade in, or a small training set is memorised.
    LIFT_START, BIAS_START, LIFT_GAIN = 0.1, 0.5, 0.5

    def __init__(self, shape: Sequence[int], tokens: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.pieces = min(tokens, shape[0]) if len(shape) == 1 else 1
        width = math.ceil(shape[-1] / self.pieces)
        self.standardise, self.dropout = Standardise(shape[-1]), nn.Dropout(dropout)
        self.lift = nn.Parameter(self.LIFT_START * torch.randn(self.pieces, width, dim) / width**0.5)
        self.bias = nn.Parameter(self.BIAS_START * torch.randn(self.pieces, dim))
        self.motion = nn.Linear(2, dim, bias=False)

    def forward(self, clips: Tensor) -> Tensor:
        x = F.pad(self.standardise(clips), (0, -clips.shape[-1] % self.pieces))
        x = rearrange(x, "b t ... (pieces d) -> b t (...) pieces d", pieces=self.pieces)
        lifted = einsum(self.dropout(x), self.lift, "b t n pieces d, pieces d c -> b t n pieces c")
        tokens = self.LIFT_GAIN * lifted + self.bias + self.motion(self.change(x))
        return rearrange(tokens, "b t n pieces c -> b t (n pieces) c").contiguous()

    def change(self, x: Tensor) -> Tensor:
        """Each piece's distance from the clip before and from the video's mean, relative to its own mean distances."""
        before_first = x[:, :2][:, -1:]  # the second clip stands in, or the first if it is the only one
        from_before = x.diff(dim=1, prepend=before_first).norm(dim=-1)
        from_mean = x.norm(dim=-1)  # `pool_clips` has made the mean zero
        distances = torch.stack([from_before, from_mean], dim=-1)
        return distances / (reduce(distances, "b t ... -> b 1 ...", "mean") + 1e-3) - 1
