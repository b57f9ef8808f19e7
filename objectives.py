"""§3.4, the training objectives: λf·Lf + λv·Lv for masks, and cross-entropy against scaled IoU for spans.

The paper takes its mask losses from LMPM: match predictions to objects one to one, then score each pair.
Every loss here is one value for each text, so a batch can be cut up in any way.

Axes: k layers (the head's for Lv, Mask2Former's for Lf), v videos, e texts about a video, q predictions, o true
objects, t frames, s sampled points.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import einsum, rearrange, reduce
from torch import Tensor

from pr_support.devices import full_precision
from pr_support.tracking.assignment import assign

CLASS_WEIGHT, MASK_WEIGHT, DICE_WEIGHT = 2.0, 5.0, 5.0  # LMPM's
NO_OBJECT_WEIGHT = 0.1  # most predictions match nothing, and would otherwise drown the few that do


class Points(NamedTuple):
    """Mask features and true masks at the same random points, which stand in for all pixels."""

    features: Tensor  # [v, t, s, c]
    truth: Tensor  # [v, e, o, t, s], zero for padding and for frames without labels
    labelled: Tensor  # [v, t], 1 or 0. Every clip has a labelled frame.
    present: Tensor  # [v, e, o, t], whether the object is in the frame


def sample_points(mask_features: Tensor, masks: Tensor, labelled: Tensor, pixels: Tensor) -> Points:
    """[v, t, c, h, w] features and boolean [v, e, o, t, H, W] masks, at [v, s] indices among the H x W pixels.

    A mask is a dot product and interpolation is linear, so features are sampled once for all layers and queries.
    """
    height, width = masks.shape[-2:]
    x, y = (pixels % width + 0.5) / width, (pixels // width + 0.5) / height
    grid = rearrange([2 * x - 1, 2 * y - 1], "xy v s -> v s 1 xy")
    planes = rearrange(mask_features.float(), "v t c h w -> v (t c) h w")
    features = F.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    features = rearrange(features, "v (t c) s 1 -> v t s c", t=labelled.shape[1])
    truth = torch.stack([own[..., at] for own, at in zip(masks.flatten(-2), pixels)])
    present = masks.view(torch.uint8).amax(dim=(-2, -1)) > 0  # any() is far slower
    return Points(features, truth.float(), labelled.float(), present)


def mask_costs(vectors: Tensor, points: Points) -> Tensor:
    """Cross-entropy and dice loss between every [v, e, q, t, c] prediction and every object: [v, e, q, o]."""
    logits = einsum(vectors, points.features, "v e q t c, v t s c -> v e q t s").float()
    labelled = rearrange(points.labelled, "v t -> v 1 1 t 1")
    count = labelled.sum(-2).clamp(min=1) * logits.shape[-1]

    def total(predicted: Tensor) -> Tensor:
        return reduce(predicted * labelled, "v e q t s -> v e q 1", "sum")

    @full_precision()
    def inside_objects(predicted: Tensor) -> Tensor:
        return einsum(predicted, points.truth, "v e q t s, v e o t s -> v e q o")

    entropy = (total(F.softplus(logits)) - inside_objects(logits)) / count  # softplus(x) - x·y, for a label y
    chances, true_sizes = logits.sigmoid(), reduce(points.truth, "v e o t s -> v e 1 o", "sum")
    dice = 1 - (2 * inside_objects(chances) + 1) / (total(chances) + true_sizes + 1)
    return MASK_WEIGHT * entropy + DICE_WEIGHT * dice


@torch.no_grad()
def match(logits: Tensor, vectors: Tensor, points: Points) -> Tensor:
    """The Hungarian matching at each layer: [k, v, e, o, q], which is 1 where an object has its prediction."""
    real = points.present.any(-1)  # [v, e, o]: False for padding
    costs = torch.stack([mask_costs(layer, points) for layer in vectors]) - CLASS_WEIGHT * logits[..., None].sigmoid()
    chosen = assign(rearrange(costs, "k v e q o -> k v e o q") * real[..., None])
    return F.one_hot(chosen, logits.shape[-1]) * real[..., None]


def video_loss(logits: Tensor, vectors: Tensor, points: Points) -> Tensor:
    """Lv, summed over layers: one match holds for the whole clip.

    [k, v, e, q] class logits and their [k, v, e, q, t, c] mask vectors -> [v, e].
    """
    matches = match(logits, vectors, points)

    is_object = reduce(matches, "k v e o q -> k v e q", "sum").float()
    weight = is_object + NO_OBJECT_WEIGHT * (1 - is_object)
    class_losses = F.binary_cross_entropy_with_logits(logits.float(), is_object, weight, reduction="none")
    class_loss = (class_losses.sum(-1) / weight.sum(-1)).sum(0)

    # The matched predictions are scored again, this time with a gradient.
    matched = einsum(matches.to(vectors.dtype), vectors, "k v e o q, k v e q t c -> v e k o t c")
    costs = mask_costs(rearrange(matched, "v e k o t c -> v e (k o) t c"), points)
    costs = reduce(costs, "v e (k match) o -> v e match o", "sum", k=len(logits))
    own_costs = costs.diagonal(dim1=-2, dim2=-1)  # [v, e, o]: each object against its own match
    real = points.present.any(-1)
    return CLASS_WEIGHT * class_loss + (own_costs * real).sum(-1) / real.sum(-1).clamp(min=1)


def frame_loss(logits: Tensor, vectors: Tensor, points: Points) -> Tensor:
    """Lf: Lv on each labelled frame by itself. [k, v, e, t, n] logits, [k, v, e, t, n, c] vectors -> [v, e]."""
    frames = Points(
        rearrange(points.features, "v t s c -> (v t) 1 s c"),
        rearrange(points.truth, "v e o t s -> (v t) e o 1 s"),
        rearrange(points.labelled, "v t -> (v t) 1"),
        rearrange(points.present, "v e o t -> (v t) e o 1"),
    )
    logits = rearrange(logits, "k v e t n -> k (v t) e n")
    losses = video_loss(logits, rearrange(vectors, "k v e t n c -> k (v t) e n 1 c"), frames) * frames.labelled
    return reduce(losses, "(v t) e -> v e", "sum", v=len(points.labelled)) / points.labelled.sum(-1, keepdim=True)


def span_iou(spans: Tensor, truths: Tensor) -> Tensor:
    """The overlap o_i of [spans, 2] with the nearest of each text's [b, o, 2] true spans: [b, spans]."""
    (start, end), (true_start, true_end) = spans.unbind(-1), truths[:, :, None].unbind(-1)
    shared = (torch.minimum(end, true_end) - torch.maximum(start, true_start)).clamp(min=0)
    return (shared / (end - start + true_end - true_start - shared)).amax(dim=1)


def scaled_iou(iou: Tensor, low: float = 0.3, high: float = 0.7) -> Tensor:
    """(o_i - τ_min) / (τ_max - τ_min), truncated at 0 and 1."""
    return ((iou - low) / (high - low)).clamp(0, 1)


def scaled_iou_loss(logits: Tensor, iou: Tensor) -> Tensor:
    """L_VTG, the mean over the last axis. As printed it lacks its minus sign and swaps prediction and target."""
    return F.binary_cross_entropy_with_logits(logits.float(), scaled_iou(iou).float(), reduction="none").mean(-1)
