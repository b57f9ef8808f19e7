"""§3.4 and Fig. 4, the task-specific heads: refined tokens become masks (RVOS) or time spans (VTG).

Axes: b batch, t frames or clips, n tracks, c channels, q video queries, k decoder layers, s segments.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import einsum, rearrange, reduce
from torch import Tensor, nn

from backbones import AttendToLanguage, Clips, Language, Tracks
from objectives import span_iou

LEAST_CHANCE = 1e-3  # keeps the logarithm of a token's chance finite
PRIOR_WEIGHT = 0.5  # the segmenter's opinion counts for half, so that the head can overrule it
LOYALTY = 6.0  # at inference, the logits by which another track must win a frame from the one that wins the video
GRID_POINTS = 16  # a long span's ends lie on a grid with at least this many points along it
MAX_OVERLAP = 0.4  # a span is dropped if its IoU with a better one is above this


class Referred(NamedTuple):
    """What the video queries have found, after each decoder layer."""

    logits: Tensor  # [k, b, q]: whether a query has found an object that the text means
    mask_vectors: Tensor  # [k, b, q, t, c]: that object's mask in each frame, once dotted with the mask features
    track_logits: Tensor  # [k, b, q, n]: which track that object is. No loss reads these: the masks train them.

    @property
    def track_chances(self) -> Tensor:
        """[b, n]: the chance that a track is meant, by the last layer's surest query. `explain` draws it."""
        found, pointed_at = self.logits[-1].float().sigmoid(), self.track_logits[-1].float().softmax(-1)
        return reduce(found[..., None] * pointed_at, "b q n -> b n", "max")


class RVOSHead(nn.Module):
    """Fig. 4, left: a Transformer decoder, whose queries read the sentence and then the refined tokens.

    The video queries, and a logit for whether each has found something, are LMPM's. We read Fig. 4 as dotting each
    query with the mask features. But one vector cannot follow an object past its look-alike, so this project adds a
    pointer: a query selects one token in each frame, and takes that token's mask vector.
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
        queries = self.decode(tokens, language)
        found = rearrange(self.to_logit(queries), "k b q 1 -> k b q")

        # A token's score is query·token / √c, plus the log of the chance that the segmenter gave it.
        scores = einsum(self.to_pointer(queries), tokens, "k b q c, b t n c -> k b q t n") / tokens.shape[-1] ** 0.5
        prior = PRIOR_WEIGHT * rearrange(tracks.chances + LEAST_CHANCE, "b t n -> b 1 t n").log()
        selection, track_logits = select_tracks(scores + prior, hard=not self.training)
        candidates = tracks.mask_vectors + self.to_mask(tokens)
        mask_vectors = einsum(selection, candidates, "k b q t n, b t n c -> k b q t c")
        return Referred(found, mask_vectors, track_logits)

    def decode(self, tokens: Tensor, language: Language) -> Tensor:
        """[b, t, n, c] tokens -> the [k, b, q, c] queries after each layer, since each is trained."""
        queries, outputs = self.attend(self.queries, language), []
        for layer in self.layers:
            queries = layer(queries, rearrange(tokens, "b t n c -> b (t n) c"))
            outputs.append(queries)
        return self.query_norm(torch.stack(outputs))


def select_tracks(scores: Tensor, hard: bool) -> tuple[Tensor, Tensor]:
    """[..., t, n] scores -> weights that add up to 1 in each frame, and each track's [..., n] mean score.

    A token's score is joined by its track's mean, because a frame alone may not show which object does the action.
    Training needs soft weights for its gradient. Inference takes one token, because a blend of two objects is neither.
    """
    whole_track = reduce(scores, "... t n -> ... n", "mean")
    logits = scores + whole_track[..., None, :]
    if not hard:
        return logits.softmax(dim=-1), whole_track
    best_track = F.one_hot(whole_track.argmax(-1), scores.shape[-1])
    best_token = (logits + LOYALTY * best_track[..., None, :]).argmax(-1)
    return F.one_hot(best_token, scores.shape[-1]).to(scores), whole_track


def mask_logits(mask_vectors: Tensor, mask_features: Tensor) -> Tensor:
    """The dot product of Fig. 4, for one frame: [q, c] and [c, h, w] -> [q, h, w]."""
    return einsum(mask_vectors, mask_features, "q c, c h w -> q h w")


class VTGHead(nn.Module):
    """Fig. 4, right: pool each clip's tokens, then dot each segment with the sentence. Gives [b, s] logits."""

    def __init__(self, dim: int, clips: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.segments = Segments(dim, clips)
        self.from_sentence = nn.Linear(dim, 2 * dim)
        self.bias = nn.Parameter(torch.tensor(-2.0))  # few segments are right, so every score starts low

    def forward(self, refined: Tensor, clips: Clips, language: Language) -> Tensor:
        pooled = reduce(self.norm(refined).float(), "b t n c -> b t c", "mean")
        segments = self.segments(pooled, clips.seconds)
        sentence = self.from_sentence(language.sentence)
        return einsum(segments, sentence, "b s c, b c -> b s") / pooled.shape[-1] ** 0.5 + self.bias


class Segments(nn.Module):
    """This project's addition to Fig. 4: a vector for each span of clips. [b, t, c] -> [b, s, 2c].

    The paper has T segments, so we read a segment as one clip, and few true spans are that short. The mean of a span's
    clips would not do either: its dot product is always greatest for one clip. So a span has a content, which is a sum
    over its clips, and an outline, which is a function of its two ends and of where it lies.
    """

    # These set how fast each part learns, and were chosen on Charades-STA's validation videos.
    CONTENT_GAIN, OUTLINE_GAIN = 3.0, 2.0
    ENDS_GAIN = 0.2  # one clip is weak evidence: at full weight, a small training set is memorised
    USUAL_SECONDS = 30.0  # a video's duration enters as its logarithm against this

    spans: Tensor

    def __init__(self, dim: int, clips: int) -> None:
        super().__init__()
        self.register_buffer("spans", candidate_spans(clips), persistent=False)
        self.from_ends = nn.Linear(dim, 4 * dim, bias=False)
        self.from_position = nn.Sequential(nn.Linear(4, dim), nn.GELU(), nn.Linear(dim, dim))
        self.from_duration = nn.Linear(1, dim, bias=False)

    def forward(self, clips: Tensor, seconds: Tensor) -> Tensor:
        clips = clips - reduce(clips, "b t c -> b 1 c", "mean")  # what all clips share cannot tell spans apart
        content, outline = self.content(clips), self.outline(clips, seconds)
        return torch.cat([self.CONTENT_GAIN * content, self.OUTLINE_GAIN * outline], dim=-1)

    def content(self, clips: Tensor) -> Tensor:
        """Σ clips / √(length · t). Each clip that fits raises the score, and finer clips leave its scale as it is."""
        start, end = self.spans.T
        sum_before = F.pad(clips.cumsum(1), (0, 0, 1, 0))
        sums = sum_before.index_select(1, end) - sum_before.index_select(1, start)
        return sums / rearrange((end - start) * clips.shape[1], "s -> s 1").sqrt()

    def outline(self, clips: Tensor, seconds: Tensor) -> Tensor:
        start, end = self.spans.T
        # Four clips count, each in its own role, with a clip of zeros beyond each end of the video:
        #     ... before [ first ... last ] after ...
        roles = self.ENDS_GAIN * self.from_ends(F.pad(clips, (0, 0, 1, 1)))
        before, first, last, after = rearrange(roles, "b t (role c) -> role b t c", role=4)
        opening = (before[:, :-1] + first[:, 1:]).index_select(1, start)
        closing = (last[:, :-1] + after[:, 1:]).index_select(1, end)

        shares = torch.stack([start, end, end - start], dim=-1) / clips.shape[1]
        place, log_length = 6 * shares - 3, 2 * shares[:, 2:].log() + 2  # each spread over a few units around 0
        position = self.from_position(torch.cat([place, log_length], dim=-1))
        duration = self.from_duration(rearrange(seconds / self.USUAL_SECONDS, "b -> b 1 1").log())
        return F.gelu(opening + closing + position + duration)


def candidate_spans(clips: int) -> Tensor:
    """[s, 2] starts and ends, in clips: every short span, and longer ones on ever coarser grids."""
    start, end = torch.triu_indices(clips + 1, clips + 1, offset=1)
    stride = 2 ** ((end - start) / GRID_POINTS).log2().floor().clamp(min=0)
    on_grid = (start % stride == 0) & ((end % stride == 0) | (end == clips))
    return torch.stack([start, end], dim=-1)[on_grid]


def suppress(spans: Tensor, scores: Tensor, keep: int) -> tuple[Tensor, Tensor]:
    """Non-maximum suppression on [b, s] scores from 0 to 1: [b, keep] scores (-1 once none is left) and indices."""
    kept_scores, kept_indices = [], []
    for _ in range(keep):
        score, index = scores.max(dim=1)
        kept_scores.append(score)
        kept_indices.append(index)
        scores = scores.masked_fill(span_iou(spans, spans[index, None]) > MAX_OVERLAP, -1)
    return torch.stack(kept_scores, dim=1), torch.stack(kept_indices, dim=1)
