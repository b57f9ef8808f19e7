"""L_RVOS in several faithful ways, and with one mistake each."""

from functools import partial

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment

cross_entropy = partial(F.binary_cross_entropy_with_logits, reduction="none")


def focal(logits, truth):
    wrong = (logits.sigmoid() - truth).abs()
    return (0.75 - 0.5 * truth) * wrong**2 * cross_entropy(logits, truth)


def dice(logits, truth, twice=2, smooth=1):
    chances = logits.sigmoid()
    return 1 - (twice * (chances * truth).sum(-1) + smooth) / (chances.sum(-1) + truth.sum(-1) + smooth)


def at_points(x, points):
    return F.grid_sample(x, points.expand(len(x), -1, -1, -1), align_corners=False)


def uncertain_points(masks, count=112):
    """Mask2Former's sampling: mostly where the prediction is least sure."""
    points = 2 * torch.rand(1, 3 * count, 1, 2) - 1
    least_sure = at_points(masks.detach(), points).abs().amin(dim=(0, 1)).flatten().argsort()[: count * 3 // 4]
    return torch.cat([points[:, least_sure], 2 * torch.rand(1, count // 4, 1, 2) - 1], dim=1)


def video_loss(
    scores,
    masks,
    truth,
    weights=(2, 5, 5),
    entropy=cross_entropy,
    dice=dice,
    match=linear_sum_assignment,
    sample=False,
    no_object=0.1,
    class_sign=-1,
    positives=lambda queries: queries,
):
    if sample:
        points = uncertain_points(masks)
        masks, truth = at_points(masks, points), at_points(truth, points)
    logits, truths = torch.broadcast_tensors(masks.flatten(1)[:, None], truth.flatten(1))
    costs = weights[1] * entropy(logits, truths).mean(-1) + weights[2] * dice(logits, truths)
    pairs = match((costs + class_sign * weights[0] * scores.sigmoid()[:, None]).detach().nan_to_num())
    queries, objects = (torch.as_tensor(indices, dtype=torch.long) for indices in pairs)
    target = torch.zeros_like(scores).index_fill(0, positives(queries), 1)
    classes = (entropy(scores, target) * (target + no_object * (1 - target))).mean()
    return weights[0] * classes + costs[queries, objects].sum() / max(len(truth), 1)


def each_frame(loss):
    def frame_loss(scores, masks, truth):
        frames = zip(masks.split(1, dim=1), truth.split(1, dim=1))
        return torch.stack([loss(scores, mask, true[true.flatten(1).any(1)]) for mask, true in frames]).mean()

    return frame_loss


def greedy(costs):
    queries = []
    for column in costs.T:
        queries.append(next(query for query in column.argsort().tolist() if query not in queries))
    return queries, range(len(queries))


def by_first_frame(scores, masks, truth):
    overlap = masks[:, 0].flatten(1).detach().sigmoid()
    cost = torch.cdist(overlap, truth[:, 0].flatten(1)) ** 2
    return video_loss(scores, masks, truth, match=lambda _: linear_sum_assignment(cost))


def using(**options):
    return partial(video_loss, **options)


FAITHFUL = {
    "cross-entropy and dice": video_loss,
    "focal": using(entropy=focal, weights=(2, 2, 5), no_object=1),
    "focal alone": using(entropy=focal, weights=(1, 1, 0)),
    "dice alone, no scores": using(weights=(0, 0, 1)),
    "cross-entropy alone": using(weights=(1, 20, 0)),
    "no class cost": using(class_sign=0),
    "sampled points": using(sample=True),
}
# In the lambdas s are the scores, m the masks, t the truth and c the costs.
FAULTY = {
    "no matching": (using(match=lambda c: (range(c.shape[1]),) * 2), "no matching"),
    "worst pairs": (using(match=lambda c: linear_sum_assignment(-c)), "sign of the cost"),
    "greedy": (using(match=greedy), "greedy"),
    "greedy, on sampled points": (using(match=greedy, sample=True), "greedy"),
    "shared query": (using(match=lambda c: (c.argmin(0), range(c.shape[1]))), "share a query"),
    "every query matched": (using(match=lambda c: (range(len(c)), c.argmin(1))), "not one to one"),
    "each frame": (each_frame(video_loss), "by itself"),
    "matched on one frame": (by_first_frame, "one frame only"),
    "one frame scored": (lambda s, m, t: video_loss(s, m[:, :1], t[:, :1]), "not every frame"),
    "pooled over time": (lambda s, m, t: video_loss(s, m.mean(1, True), t.mean(1, True)), "pooled over time"),
    "masks detached": (lambda s, m, t: video_loss(s, m.detach(), t), "detached"),
    "scores detached": (lambda s, m, t: video_loss(s.detach(), m, t), "detached"),
    "NaN with no object": (lambda s, m, t: video_loss(s, m, t) / len(t), "NaN or infinite for no object"),
    "zero with no object": (lambda s, m, t: video_loss(s, m, t) * (len(t) > 0), "no object at all"),
    "no no-object term": (using(no_object=0), "no no-object target"),
    "class targets unmatched": (using(positives=lambda q: torch.arange(len(q))), "not follow the matching"),
    "class cost's sign": (using(class_sign=1), "wrong sign"),
    "dice without its 2": (using(dice=partial(dice, twice=1)), "factor 2"),
    "dice's sign": (using(dice=lambda m, t: 1 - dice(m, t), weights=(1, 5, 1)), "`1 -`"),
    "two sigmoids": (lambda s, m, t: video_loss(s, m.sigmoid(), t), "sigmoid too many"),
}
