from itertools import permutations

import torch
import torch.nn.functional as F
from einops import einsum
from hypothesis import given
from hypothesis import strategies as st

from objectives import Points, frame_loss, sample_points, scaled_iou, scaled_iou_loss, span_iou, video_loss


def problem(seed, objects, layers=2, queries=3, frames=2):
    torch.manual_seed(seed)
    truth = (torch.rand(1, 1, 3, frames, 30) < 0.4).float() * (torch.arange(3) < objects)[:, None, None]
    points = Points(torch.randn(1, frames, 30, 4), truth, torch.ones(1, frames), truth.any(-1))
    return torch.randn(layers, 1, 1, queries), torch.randn(layers, 1, 1, queries, frames, 4), points


def plain_loss(logits, masks, truths):
    """LMPM's loss for one layer and one expression, with every matching tried."""

    def pair(q, truth):
        chances = masks[q].sigmoid()
        dice = 1 - (2 * (chances * truth).sum() + 1) / (chances.sum() + truth.sum() + 1)
        return 5 * F.binary_cross_entropy(chances, truth) + 5 * dice

    matchings = permutations(range(len(logits)), len(truths))
    best = min(matchings, key=lambda qs: sum(pair(q, truth) - 2 * logits[q].sigmoid() for q, truth in zip(qs, truths)))
    classes = torch.tensor([int(q not in best) for q in range(len(logits))])
    class_loss = F.cross_entropy(torch.stack([logits, 0 * logits], -1), classes, torch.tensor([1, 0.1]))
    return 2 * class_loss + sum(map(pair, best, truths)) / max(1, len(truths))


@given(st.integers(0, 999), st.integers(0, 3))
def test_the_video_loss_is_that_of_the_best_matching_at_every_layer(seed, objects):
    logits, vectors, points = problem(seed, objects)
    masks = einsum(vectors[:, 0, 0], points.features[0], "k q t c, t s c -> k q t s")
    expected = sum(plain_loss(*layer, points.truth[0, 0, :objects]) for layer in zip(logits[:, 0, 0], masks))
    torch.testing.assert_close(video_loss(logits, vectors, points)[0, 0], expected, atol=1e-3, rtol=1e-3)


def test_only_the_video_loss_minds_queries_that_trade_places_between_frames():
    logits, vectors, points = problem(0, objects=2)
    traded = torch.stack([vectors[..., 0, :], vectors[..., 1, :].flip(3)], dim=-2)
    per_frame = torch.zeros(2, 1, 1, 2, 3)
    torch.testing.assert_close(*(frame_loss(per_frame, x.transpose(3, 4), points) for x in (vectors, traded)))
    assert not torch.allclose(*(video_loss(logits, x, points) for x in (vectors, traded)))


def test_a_frame_without_labels_is_unsupervised_not_empty():
    logits, vectors, points = problem(0, objects=2)
    labelled, truth = torch.tensor([[1.0, 0.0]]), points.truth * torch.tensor([[1.0], [0.0]])
    points = Points(points.features, truth, labelled, truth.any(-1))
    vectors.requires_grad_()
    loss = video_loss(logits, vectors, points) + frame_loss(torch.zeros(2, 1, 1, 2, 3), vectors.transpose(3, 4), points)
    (gradient,) = torch.autograd.grad(loss, vectors)
    assert gradient[..., 0, :].any() and not gradient[..., 1, :].any()


def test_sampled_features_are_those_of_the_enlarged_map_at_the_sampled_pixels():
    torch.manual_seed(0)
    features = torch.randn(1, 1, 1, 5, 7)
    masks = F.interpolate(features[0], (20, 28), mode="bilinear")[None, None] > 0
    points = sample_points(features, masks, torch.ones(1, 1), torch.arange(20 * 28)[None])
    assert torch.equal(points.features.flatten() > 0, points.truth.flatten() > 0)


def test_scaled_iou_rises_from_0_at_0_3_to_1_at_0_7():
    torch.testing.assert_close(scaled_iou(torch.tensor([0, 0.3, 0.4, 0.7, 1])), torch.tensor([0, 0, 0.25, 1, 1]))


@given(st.floats(0.32, 0.68))
def test_the_span_loss_is_least_where_the_score_equals_the_scaled_iou(iou):
    scores, iou = torch.linspace(0.01, 0.99, 99)[:, None], torch.full((99, 1), iou)
    assert abs(scores[scaled_iou_loss(scores.logit(), iou).argmin()] - scaled_iou(iou[0])) < 0.011


def test_a_span_is_judged_by_the_true_span_that_suits_it_best_and_never_by_padding():
    truths = torch.tensor([[[0.0, 2.0], [6.0, 10.0]], [[0.0, 4.0], [0.0, 0.0]]])
    assert span_iou(torch.tensor([[0.0, 1.0], [6.0, 9.0]]), truths).tolist() == [[0.5, 0.75], [0.25, 0]]
