import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from implementations import faithful, faulty, losses, planners
from scipy import ndimage

import conformance
import objectives
import planner
from pr_support import metrics
from pr_support.errors import InputError
from refiner import VARIANTS, Refiner

ROOT = Path(__file__).parents[2]
SEEDS = range(int(os.environ.get("CONFORMANCE_SEEDS", "1")))


def assert_passes(report):
    assert report.passed, str(report)


def assert_fails(report, rule, cause):
    """For this reason and no other."""
    assert not report.passed
    assert [(rule in failure.rule, cause in failure.seen) for failure in report.failures] == [(True, True)], str(report)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_projects_refiner_and_planner_pass_and_nothing_in_the_refiner_goes_unchecked(seed):
    report = conformance.check_refiner(partial(Refiner, heads=4), seed=seed)
    assert report.passed and not report.unchecked and not report.notes, str(report)
    assert_passes(conformance.check_planner(planner.decompose, seed=seed))


@pytest.mark.parametrize("name", faithful.FAITHFUL)
def test_a_faithful_refiner_passes(name):
    for seed in SEEDS:
        assert_passes(conformance.check_refiner(faithful.FAITHFUL[name], seed=seed))


@pytest.mark.parametrize("layer", [faithful.Bare, faithful.Transformer])
@pytest.mark.parametrize("name", faulty.FAULTY)
def test_a_faulty_refiner_fails_for_the_right_reason(name, layer):
    make, rule, cause = faulty.FAULTY[name]
    for seed in SEEDS:
        assert_fails(conformance.check_refiner(partial(make, layer=layer), dim=32, seed=seed), rule, cause)


@pytest.mark.parametrize("name", faulty.FAULTY_ATTENTION)
def test_faulty_attention_fails_for_the_right_reason_in_either_stage(name):
    make, rule, cause = faulty.FAULTY_ATTENTION[name]

    def only_in_time(dim):
        module = make(dim)
        module.s = faithful.Heads(dim)
        return module

    for seed in SEEDS:
        assert_fails(conformance.check_refiner(make, seed=seed), rule, cause)
        assert_fails(conformance.check_refiner(only_in_time, seed=seed), rule.replace("2", "3"), cause)


def test_a_report_lists_notes_and_what_was_and_was_not_checked():
    text = str(conformance.check_refiner(partial(faithful.Wrapped, layer=faithful.Broadcast), dim=32))
    notes, checked, unchecked = re.split(r"^(?:Checked|Not checked)", text, maxsplit=2, flags=re.MULTILINE)
    assert all(words in notes for words in ("Reordering the frames", "`entry`", "`exit`", "spare.weight"))
    assert "Gradients" in checked and "√d" not in checked
    assert "√d" in unchecked and "padded batch" in unchecked


def test_an_input_projection_hides_no_fault_unless_the_report_says_so():
    class LastStepOnly(faithful.Wrapped):
        def forward(self, x, nouns, verbs):
            return super().forward(x, nouns[:, -1:], verbs[:, -1:])

    assert_fails(conformance.check_refiner(LastStepOnly, dim=32), "Eq. 4", "only the last step")
    unchecked = conformance.check_refiner(faithful.Narrowed).unchecked
    assert [len(titles) for reason, titles in unchecked.items() if "input projection" in reason] == [1]


def test_checks_that_rely_on_a_failed_one_are_listed_as_not_checked_in_a_few_lines():
    report = conformance.check_refiner(partial(faulty.FAULTY["joint"][0], layer=faithful.Bare), dim=32)
    assert "Untied weights" in report.unchecked["after a failure"]
    assert len(str(report).splitlines()) < 10


def test_a_batch_that_mixes_its_samples_is_not_blamed_on_the_padding_too():
    mixing = type("Mixing", (faithful.Padded,), {"space": faulty.tiled_phrases})
    assert_fails(conformance.check_refiner(mixing, dim=32), "one video at a time", "across the batch")


def test_faults_that_do_not_rely_on_each_other_are_all_reported():
    report = conformance.check_refiner(faulty.step(lambda m, x, n, v: x + m.time(m.space(x, v), n.detach())), dim=32)
    assert [failure.rule for failure in report.failures] == ["Eq. 2, Rep(N_p)", "Eq. 4, gradients", "Eq. 4, residual"]


@pytest.mark.parametrize("variant", [variant for variant in VARIANTS if VARIANTS[variant] is not Refiner])
def test_the_ablations_of_table_4_fail(variant):
    assert not conformance.check_refiner(partial(VARIANTS[variant], heads=4))


def test_a_module_said_to_have_no_positions_must_have_none():
    check = partial(conformance.check_refiner, positions=False)
    assert_passes(check(partial(faithful.Plain, layer=faithful.Multihead)))
    assert_fails(check(faithful.heads()), "Eq. 2", "there are positions")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda dim: print, "nn.Module"),
        (lambda dim: Refiner(dim, heads=5), "multiple of heads"),
        (lambda dim: Refiner(dim, 4).half(), "half precision"),
        (lambda dim: Refiner(2 * dim, 4), "channels"),
        (faulty.forward(lambda m, x, n, v: (x, n)), "got a tuple"),
        (faulty.forward(lambda m, x, n, v: x.transpose(1, 2)), "got [1, 6, 4, 96]"),
        (faulty.forward(lambda m, x, n, v: x.log()), "NaN"),
        (faulty.forward(lambda m, x, n, v: F.dropout(x)), "dropout stays on"),
    ],
)
def test_a_module_that_cannot_be_checked_is_reported_with_the_cause(make, cause):
    assert_fails(conformance.check_refiner(make), "Interface", cause)


def test_a_failure_holds_an_input_that_shows_it():
    module = VARIANTS["no-temporal"](8, 2)
    (failure,) = conformance.check_refiner(lambda dim: module, dim=8).failures
    tokens, *phrases = failure.example.arguments
    assert f"Input: standard normal tokens {list(tokens.shape)}" in str(failure)
    torch.testing.assert_close(module(tokens, *phrases)[:, :1], module(tokens[:, :1], *phrases))


@pytest.mark.parametrize("variant", ["full", "no-refiner", "sum"])
def test_a_check_leaves_the_module_and_the_random_state_as_they_were(variant):
    module = VARIANTS[variant](16, 2)
    weights, state = {name: w.clone() for name, w in module.state_dict().items()}, torch.get_rng_state()
    conformance.check_refiner(lambda dim: module, dim=16)
    torch.testing.assert_close(dict(module.state_dict()), weights, rtol=0, atol=0)
    assert all(weight.grad is None for weight in module.parameters()) and torch.backends.mha.get_fastpath_enabled()
    assert module.training and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", planners.FAITHFUL)
def test_a_faithful_planner_passes(name):
    for seed in SEEDS:
        assert_passes(conformance.check_planner(planners.FAITHFUL[name], seed=seed))


@pytest.mark.parametrize("name", planners.FAULTY)
def test_a_faulty_planner_fails_for_the_right_reason(name):
    decompose, cause = planners.FAULTY[name]
    for seed in SEEDS:
        assert_fails(conformance.check_planner(decompose, seed=seed), "Algorithm 1", cause)


@pytest.mark.parametrize("named", ["pseudo-code", "prose"])
@pytest.mark.parametrize("written", ["pseudo-code", "prose"])
def test_a_named_reading_admits_only_itself(named, written):
    for decompose in (planners.FAITHFUL[written], partial(planner.decompose, reading=written)):
        assert conformance.check_planner(decompose, reading=named).passed == (named == written)


def test_a_noun_that_holds_its_verbs_breaks_the_rule_of_the_prose():
    assert_fails(conformance.check_planner(planners.pseudo_code, reading="prose"), "no VP child", "runs past")


def test_settings_that_mean_nothing_are_refused():
    with pytest.raises(InputError, match="reading"):
        conformance.check_planner(planners.prose, reading="poetry")
    with pytest.raises(InputError, match="low < high"):
        conformance.check_scaled_iou(objectives.scaled_iou, low=0.7, high=0.3)


def test_the_projects_objective_and_rank_pass():
    assert_passes(conformance.check_scaled_iou(objectives.scaled_iou, objectives.scaled_iou_loss))
    assert_passes(conformance.check_scaled_iou(partial(objectives.scaled_iou, low=0.5, high=1), low=0.5, high=1))
    assert_passes(conformance.check_rank(metrics.rank_at))


@pytest.mark.parametrize(
    ("scale", "loss", "cause"),
    [
        (lambda o: (o - 0.3) / 0.4, lambda x, o: F.binary_cross_entropy_with_logits(x, (o - 0.3) / 0.4), "truncated"),
        (lambda o: ((o - 0.3) / 0.7).clamp(0, 1), None, "not (o - 0.3)"),
        (objectives.scaled_iou, lambda x, o: -objectives.scaled_iou_loss(x, o), "minus sign"),
        (objectives.scaled_iou, lambda x, o: objectives.scaled_iou_loss(x, o) * o.numel(), "summed"),
        (objectives.scaled_iou, F.binary_cross_entropy_with_logits, "raw IoU"),
        (objectives.scaled_iou, lambda x, o: F.binary_cross_entropy(objectives.scaled_iou(o), x.sigmoid()), "swapped"),
        (objectives.scaled_iou, lambda x, o: objectives.scaled_iou_loss(x.sigmoid(), o), "twice"),
        (objectives.scaled_iou, lambda x, o: objectives.scaled_iou_loss(x.detach(), o), "detached"),
    ],
)
def test_a_faulty_scaled_iou_fails(scale, loss, cause):
    assert_fails(conformance.check_scaled_iou(scale, loss), "§3.4", cause)


def weighted(frame_loss, video_loss):
    return lambda *a: a[3] * frame_loss(*a[:3]) + a[4] * video_loss(*a[:3])


def test_the_projects_rvos_loss_passes():
    """It takes vectors and pixel features. Each mask becomes one channel, and each query's vector picks its own."""

    def as_points(masks, truth):
        truth = truth if len(truth) else torch.zeros_like(masks[:1])  # an empty object is padding
        truth = rearrange(truth, "o t h w -> 1 1 o t (h w)")
        features = rearrange(masks, "q t h w -> 1 t (h w) q")
        return objectives.Points(features, truth, labelled=torch.ones(1, masks.shape[1]), present=truth.bool().any(-1))

    def video(scores, masks, truth):
        vectors = repeat(torch.eye(len(masks)), "q c -> 1 1 1 q t c", t=masks.shape[1])
        return objectives.video_loss(rearrange(scores, "q -> 1 1 1 q"), vectors, as_points(masks, truth))

    def frame(scores, masks, truth):
        logits = repeat(scores, "q -> 1 1 1 t q", t=masks.shape[1])
        vectors = repeat(torch.eye(len(masks)), "q c -> 1 1 1 t q c", t=masks.shape[1])
        return objectives.frame_loss(logits, vectors, as_points(masks, truth))

    assert_passes(conformance.check_rvos_loss(video, frame))


@pytest.mark.parametrize("name", losses.FAITHFUL)
def test_a_faithful_rvos_loss_passes(name):
    video, frame = losses.FAITHFUL[name], losses.each_frame(losses.FAITHFUL[name])
    for seed in SEEDS:
        report = conformance.check_rvos_loss(video, frame, weighted(frame, video), seed=seed)
        assert report.passed and not report.unchecked, str(report)


@pytest.mark.parametrize("name", losses.FAULTY)
def test_a_faulty_rvos_loss_fails_for_the_right_reason(name):
    loss, cause = losses.FAULTY[name]
    for seed in SEEDS:
        assert_fails(conformance.check_rvos_loss(loss, seed=seed), "L_v", cause)


def test_a_frame_loss_may_keep_one_matching_but_the_weights_must_be_in_their_places():
    video, frame = losses.video_loss, losses.each_frame(losses.video_loss)
    report = conformance.check_rvos_loss(video, video)
    assert report.passed and "one matching" in report.notes[0]
    assert_fails(conformance.check_rvos_loss(video, frame, weighted(video, frame)), "L_RVOS", "swapped: expected")


def jaccard(a, b, empty=1.0):
    return [(x & y).sum() / (x | y).sum() if (x | y).any() else empty for x, y in zip(a, b)]


def boundary_f(a, b, metric="euclidean", radius=None, beyond="nearest"):
    """By distance transforms, which neither the check nor the project uses."""
    radius = radius or np.ceil(0.008 * np.hypot(*a.shape[1:]))
    away = {"euclidean": ndimage.distance_transform_edt, "square": ndimage.distance_transform_cdt}[metric]
    window = {"size": 2, "origin": -1, "mode": beyond}
    scores = []
    for masks in zip(a, b):
        x, y = (ndimage.maximum_filter(mask, **window) != ndimage.minimum_filter(mask, **window) for mask in masks)
        if x.any() and y.any():
            precision, recall = (away(~y)[x] <= radius).mean(), (away(~x)[y] <= radius).mean()
            scores.append(2 * precision * recall / (precision + recall + 1e-12))
        else:
            scores.append(x.any() == y.any())
    return scores


def test_the_checks_reference_for_j_and_f_agrees_with_independent_definitions():
    """The reference is `pr_support.metrics`, so passing those functions to the check would show nothing."""
    assert_passes(conformance.check_mask_metrics(jaccard, boundary_f))


@pytest.mark.parametrize(
    ("j", "f", "rule", "cause"),
    [
        (partial(jaccard, empty=0.0), None, "J", "two empty masks"),
        (lambda a, b: 2 * (a & b).sum((1, 2)) / (a.sum((1, 2)) + b.sum((1, 2))), None, "J", "one mask inside"),
        (lambda a, b: np.mean(jaccard(a, b)), None, "J", "scored one by one"),
        (jaccard, partial(boundary_f, metric="square"), "F", "down and right"),
        (jaccard, partial(boundary_f, radius=1), "F", "one mask inside"),
        (jaccard, partial(boundary_f, beyond="constant"), "F", "frame's edge"),
    ],
)
def test_a_faulty_mask_metric_fails(j, f, rule, cause):
    assert_fails(conformance.check_mask_metrics(j, f), f"§5.1, {rule}", cause)


def rank_at(ranked, truths, n, m, extra=0, hit=np.greater, count=any):
    """As a fraction."""

    def iou(a, b):
        return max(0, min(a[1], b[1]) - max(a[0], b[0]) + extra) / (max(a[1], b[1]) - min(a[0], b[0]) + extra)

    return np.mean([count([hit(iou(span, truth), m) for span in spans[:n]]) for spans, truth in zip(ranked, truths)])


def test_rank_may_be_a_fraction():
    assert_passes(conformance.check_rank(rank_at))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (partial(rank_at, hit=np.greater_equal), "does not exceed"),
        (partial(rank_at, extra=1), "no +1"),
        (partial(rank_at, count=sum), "counts once"),
        (lambda ranked, truths, n, m: rank_at(ranked, truths, n + 1, m), "outside the top 1"),
        (lambda ranked, truths, n, m: rank_at(ranked, truths, 1, m), "inside the top 5"),
        (lambda ranked, truths, n, m: rank_at(ranked, truths[:1] * len(truths), n, m), "its own truth"),
    ],
)
def test_a_faulty_rank_fails(function, cause):
    assert_fails(conformance.check_rank(function), "§5.2", cause)


def test_the_checks_import_no_module_that_a_users_own_could_shadow():
    code = "import conformance, sys; conformance.check_planner(list); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert {path.stem for path in ROOT.glob("*.py")} & set(modules.split()) == {"conformance"}
