import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import (
    CHECKPOINT,
    FEATURES,
    ROOT,
    SPAN_VIDEOS,
    TEXTS,
    VIDEOS,
    batches_for,
    first_batch,
    rvos_model,
    vtg_model,
)
from other_device import DEVICE, Elsewhere, other_device
from safetensors.numpy import load_file
from torch.utils._pytree import tree_map_only

import planner_refiner
import train_rvos
from heads import Referred
from pr_support.devices import default_device
from pr_support.errors import InputError
from pr_support.pretrained.segmenters import start_segmenter
from pr_support.video import key_frames as inputs
from pr_support.video import lazy_masks
from refiner import VARIANTS

FRAMES = VIDEOS[1].video.array
ROWS, QUERIES = FEATURES[SPAN_VIDEOS[0].name], [query.text for query in SPAN_VIDEOS[0].queries]
both_models = pytest.mark.parametrize("make", [rvos_model, vtg_model])


@pytest.fixture(scope="module")
def model():
    return rvos_model()


def agree(a, b):
    """Rounding may move a few pixels on a boundary."""
    a, b = np.stack(list(a)), np.stack(list(b))
    return a.any() and (a & b).sum() / (a | b).sum() > 0.97


@both_models
def test_a_batch_gives_the_losses_that_its_samples_give_alone(make):
    model = make()
    batches = batches_for(model)

    def losses(samples):
        return sum(model(batches.collate(samples, 1)).values()).flatten()

    samples = batches.draw(0).samples
    torch.testing.assert_close(losses(samples), torch.cat([losses([x]) for x in samples]), atol=1e-3, rtol=1e-3)


def test_many_texts_get_the_masks_that_each_gets_alone_from_one_pass_over_the_pixels(model):
    seen = []
    with model.backbone.segmenter.swin.register_forward_pre_hook(lambda _, args: seen.append(len(args[0]))):
        together = list(model.segment(FRAMES, TEXTS))
    assert sum(seen) == len(FRAMES)
    assert agree(together, np.concatenate([list(model.segment(FRAMES, [text])) for text in TEXTS], axis=1))


def test_one_clip_at_two_rates_gives_the_same_masks(model):
    at_thirty = model.segment(FRAMES.repeat(6, axis=0), TEXTS, fps=30)
    assert len(at_thirty) == 6 * len(FRAMES)
    assert np.array_equal(at_thirty[::6], list(model.segment(FRAMES, TEXTS)))
    assert agree(at_thirty[-3:], [at_thirty[-6]] * 3)  # frames between the key frames get masks too


@pytest.mark.parametrize("shape", [(1, 37, 101), (3, 130, 66)])
def test_masks_come_at_the_size_of_the_video_in_any_order(model, shape):
    masks = model.segment(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8), TEXTS[:2])
    assert np.stack(list(masks)).shape == (shape[0], 2, *shape[1:]) and masks[0].dtype == bool
    assert np.array_equal(masks[::-1], list(masks)[::-1]) and np.array_equal(masks[-1], list(masks)[-1])


def test_when_no_query_passes_the_threshold_the_masks_are_empty():
    model = rvos_model(one_target=False, threshold=0.999)
    assert not np.any(list(model.segment(FRAMES, TEXTS)))
    assert np.any(list(model.segment(FRAMES, TEXTS, one_target=True)))


@pytest.mark.parametrize("logits", [[3.0, 3.0], [40.0, 50.0]], ids=["tied", "saturated"])
def test_one_target_is_one_query(model, logits):
    vectors = torch.arange(2.0).reshape(1, 1, 2, 1, 1)
    (chosen,) = model.choose(Referred(torch.tensor([[logits]]), vectors, None), one_target=True)
    assert chosen.vectors.flatten().tolist() == [np.argmax(logits)]


@pytest.mark.parametrize("preset", [name for name in train_rvos.PRESETS if name != "ready"])  # that has no segmenter
def test_in_a_new_model_the_segmenters_levels_cover_the_same_pixels(preset):
    size = train_rvos.PRESETS[preset].model.size
    segmenter = start_segmenter(CHECKPOINT, 5, True)
    maps = segmenter.encode_frames([torch.zeros(1, 3, *size)])
    assert {(stride * x.shape[2], stride * x.shape[3]) for stride, x in zip((4, 8, 16, 32), maps)} == {size}


def test_a_saved_model_plans_with_its_own_reading(tmp_path):
    vtg_model(reading="prose").save(tmp_path)
    (plan,) = planner_refiner.load(tmp_path).plan(["the dog does not bark"])
    assert [step.verb for step in plan] == ["bark"]  # the default reading keeps the negation


def test_input_past_the_limits_is_refused_before_any_frame_is_encoded(model, monkeypatch):
    monkeypatch.setattr(model, "watch", None)
    with pytest.raises(InputError, match="the limit is 3,000"):
        model.segment(np.zeros((inputs.MAX_KEY_FRAMES + 1, 2, 2, 3), np.uint8), TEXTS)
    with pytest.raises(InputError, match="50 texts at a time"):
        model.segment(np.zeros((2000, 2, 2, 3), np.uint8), TEXTS * 13)
    with pytest.raises(InputError, match="joint attention over 3000 x 12 tokens needs 21 GB"):
        rvos_model(variant="joint", tracks=12).segment(np.zeros((3000, 2, 2, 3), np.uint8), TEXTS)
    with pytest.raises(InputError, match="got one string"):
        model.segment(FRAMES, TEXTS[0])


def test_a_disk_too_small_for_the_mask_features_is_refused(model, monkeypatch):
    monkeypatch.setattr(lazy_masks, "BYTES_KEPT", {})
    usage = lazy_masks.shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(lazy_masks.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="set TMPDIR"):
        model.segment(FRAMES, TEXTS)


def test_mask_features_give_the_same_masks_from_memory_as_from_disk(model, monkeypatch):
    monkeypatch.setattr(lazy_masks, "BYTES_KEPT", {})
    from_disk = model.segment(FRAMES, TEXTS)
    monkeypatch.setattr(lazy_masks, "BYTES_KEPT", {"cpu": 1 << 30, "cuda": 1 << 30})
    from_memory = model.segment(FRAMES, TEXTS)
    assert from_memory.spill.kept and not from_disk.spill.kept
    assert np.array_equal(list(from_memory), list(from_disk))


@given(st.tuples(*[st.integers(1, 40)] * 5), st.sampled_from([-9, -2, -1, 0, 9]))
def test_masks_are_where_the_bilinear_enlargement_is_positive(sizes, bias):
    logits = torch.randn(sizes[:3], generator=torch.Generator().manual_seed(0)) + bias
    enlarged = torch.nn.functional.interpolate(logits[None], sizes[3:], mode="bilinear")[0].numpy()
    masks, clear = np.zeros((2 * sizes[0], *sizes[3:]), bool), abs(enlarged) > 1e-4
    lazy_masks.fill_masks(masks, np.arange(1, len(masks), 2), logits.to(default_device()))
    assert np.array_equal(masks[1::2][clear], enlarged[clear] > 0) and not masks[::2].any()


def test_spans_are_ranked_in_seconds_and_the_same_alone_as_in_company():
    model = vtg_model(dropout=0.5)
    together = np.array(model.ground(ROWS, QUERIES, duration=200))
    assert together.shape == (4, 5, 3) and (np.diff(together[..., 2]) <= 0).all() and model.training
    np.testing.assert_allclose(together, [model.ground(ROWS, [text], 200)[0] for text in QUERIES], atol=1e-5)
    assert (together[..., :2] % (200 / 32) == 0).all() and 32 < together[..., 1].max() <= 200


@pytest.mark.parametrize(
    ("features", "duration", "message"),
    [
        (ROWS, None, "duration"),
        (ROWS[:, :9], 9, r"shape \[rows, 64\]"),
        (ROWS * np.nan, 9, "NaN"),
        (FRAMES, 9, "video"),
    ],
)
def test_features_that_cannot_be_grounded_are_an_error_that_says_why(features, duration, message):
    with pytest.raises(InputError, match=message):
        vtg_model().ground(features, QUERIES, duration)


@both_models
def test_a_saved_model_comes_back_whole(make, tmp_path):
    model = make(variant="swapped")
    for weight in model.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    model.save(tmp_path / "model")
    loaded = planner_refiner.load(tmp_path / "model")
    assert loaded.config == model.config and type(loaded.refiner) is type(model.refiner)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), atol=0, rtol=0, check_device=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "upgrade"),
        ({"dim": 16}, "do not fit"),
        ({"colour": 1}, "unknown"),
        ({"task": "x"}, "damaged"),
        ({"clips": "8"}, "clips cannot be"),
        ({"variant": "ful"}, "variant cannot be"),
        ({"reading": None}, "reading cannot be"),
        ({"heads": 5}, "cannot share"),
    ],
)
def test_a_model_that_cannot_be_used_is_an_error_that_says_why(tmp_path, change, message):
    vtg_model().save(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(json.loads((tmp_path / "config.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        planner_refiner.load(tmp_path)


def test_models_saved_in_format_1_open_and_give_the_outputs_that_they_gave_then():
    folder, text = ROOT / "tests" / "data" / "format-1", ["a dog that jumps"]
    then = load_file(folder / "outputs.safetensors")
    frames = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
    assert agree(planner_refiner.load(folder / "rvos").segment(frames, text), then["masks"])
    spans = planner_refiner.load(folder / "vtg").ground(np.random.default_rng(0).normal(size=(16, 64)), text, 8.0)
    np.testing.assert_allclose(spans, then["spans"], atol=1e-3)


def test_a_truncated_model_and_one_for_the_other_task_are_errors(tmp_path):
    vtg_model().save(tmp_path)
    with pytest.raises(InputError, match="this needs one that segments"):
        planner_refiner.load(tmp_path, "rvos")
    (tmp_path / "model.safetensors").write_bytes((tmp_path / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        planner_refiner.load(tmp_path)


@both_models
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_trains_under_bf16_autocast(make, variant):
    model = make(variant=variant)
    batch = first_batch(model, batch=1)
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(model(batch).values()).sum()
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.requires_grad)


def test_both_models_predict_under_bf16_autocast(model):
    grounder = vtg_model()
    with torch.autocast("cpu", torch.bfloat16):
        masks, spans = list(model.segment(FRAMES[:4], TEXTS, fps=10)), grounder.ground(ROWS, QUERIES, 64)
    assert np.any(masks, axis=(1, 2, 3)).all() and np.isfinite(spans).all()


@both_models
def test_a_step_keeps_to_its_device_and_reads_values_back_only_to_assign(make):
    model = make()
    batch = first_batch(model)
    expected = sum(model(batch).values())
    with other_device(model) as read_back:
        losses = sum(model(tree_map_only(torch.Tensor, Elsewhere, batch)).values())
        # Tokens, places and times for the tracks, and the costs of the two matchings.
        assert losses.device == DEVICE and len(read_back) == (5 if make is rvos_model else 0)
        losses.sum().backward()
        torch.testing.assert_close(losses.cpu(), expected, atol=1e-3, rtol=1e-3)
