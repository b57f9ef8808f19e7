"""tests/data/mask2former-transformers4 is a tiny random model, and its output, both written by transformers 4.46."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from einops import einsum, repeat
from models import CHECKPOINT
from other_device import Elsewhere, other_device
from safetensors.torch import load_file, save_file

from pr_support.errors import InputError
from pr_support.pretrained.mask2former import IMAGENET_MEAN, IMAGENET_STD
from pr_support.pretrained.segmenters import from_portable, portable, start_segmenter


def masks_of(segmenter, frames, queries):
    pixels = segmenter.decode_pixels(segmenter.encode_frames([frames]))
    tokens = segmenter.decode_queries(pixels, repeat(queries, "e n c -> f e n c", f=len(frames)))[:, :, -1]
    return einsum(segmenter.mask_vectors(tokens), pixels[-1], "f e n c, f c h w -> f e n h w")


@pytest.mark.parametrize("size", [(64, 96), (90, 50)])
def test_the_shared_pass_equals_stock_mask2former_in_value_and_gradient(size):
    torch.manual_seed(0)
    segmenter = start_segmenter(CHECKPOINT, 5, True).double()
    frames, queries = torch.randint(256, (2, 3, *size)), torch.randn(3, 5, 32).double()
    ours = masks_of(segmenter, frames, queries)

    mean, std = (torch.tensor(x, dtype=torch.float64)[:, None, None] for x in (IMAGENET_MEAN, IMAGENET_STD))
    stock = []
    for own in queries:
        segmenter.queries.data = own
        stock.append(segmenter.network((frames.double() / 255 - mean) / std).masks_queries_logits)
    stock = torch.stack(stock, dim=1)
    torch.testing.assert_close(ours, stock, atol=1e-6, rtol=1e-6)

    weights = [*segmenter.pixel_decoder.parameters(), *segmenter.transformer.decoder.parameters()]
    for a, b in zip(*(torch.autograd.grad(masks.sin().mean(), weights) for masks in (ours, stock))):
        torch.testing.assert_close(a, b, atol=1e-6, rtol=1e-5)


def test_only_a_cpu_leaves_the_stock_grid_sample(monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "grid_sample", grid_sample := Mock(wraps=torch.nn.functional.grid_sample))
    torch.manual_seed(0)
    segmenter = start_segmenter(CHECKPOINT, 5, True)
    maps = [x.detach() for x in segmenter.encode_frames([torch.randint(256, (2, 3, 64, 96))])]
    expected = segmenter.decode_pixels(maps)
    assert not grid_sample.called
    with other_device(segmenter):
        there = [x.cpu() for x in segmenter.decode_pixels(list(map(Elsewhere, maps)))]
    assert grid_sample.called
    torch.testing.assert_close(there, expected, atol=1e-3, rtol=1e-3)


def test_a_checkpoint_of_transformers_4_gives_the_masks_that_it_gave_there():
    segmenter, then = start_segmenter(CHECKPOINT, 100, True), load_file(Path(CHECKPOINT, "outputs.safetensors"))
    now = masks_of(segmenter, then["frames"], segmenter.queries[None])[:, 0, :5]
    torch.testing.assert_close(now, then["masks"], atol=1e-3, rtol=1e-3)


def test_every_tensor_of_a_checkpoint_is_loaded_and_the_first_twenty_queries_are_kept():
    stored = load_file(Path(CHECKPOINT, "model.safetensors"))
    _, loaded = portable(start_segmenter(CHECKPOINT, 20, True))
    assert all("relative_position_index" in name for name in stored.keys() - loaded.keys())
    assert all("layernorm" in name for name in loaded.keys() - stored.keys())
    for name in stored.keys() & loaded.keys():
        assert torch.equal(loaded[name], stored[name][:20] if ".queries_" in name else stored[name]), name


def test_a_portable_segmenter_comes_back_the_same():
    segmenter = start_segmenter(CHECKPOINT, 20, True)
    torch.testing.assert_close(from_portable(*portable(segmenter), "it").state_dict(), segmenter.state_dict())


@pytest.mark.parametrize("fault", ["missing", "unused", "of the wrong shape"])
def test_a_checkpoint_that_does_not_fit_is_an_error_that_names_the_tensor(tmp_path, fault):
    folder = shutil.copytree(CHECKPOINT, tmp_path / "checkpoint")
    tensors = load_file(Path(CHECKPOINT, "model.safetensors"))
    bias = tensors.pop("class_predictor.bias")
    extra = {"unused": {"class_predictor.bias": bias, "class_predictor.gain": bias + 1}, "missing": {}}
    save_file(tensors | extra.get(fault, {"class_predictor.bias": bias[:2]}), folder / "model.safetensors")
    with pytest.raises(InputError, match=f"{fault}, such as class_predictor"):
        start_segmenter(str(folder), 20, True)


def test_weights_that_are_not_there_are_an_error_that_names_them(tmp_path):
    with pytest.raises(InputError, match=f"cannot load the weights '{tmp_path}'"):
        start_segmenter(str(tmp_path), 20, True)


def test_new_decoders_cannot_be_frozen(tmp_path):
    start_segmenter(CHECKPOINT, 20, True).swin.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="new ones must train"):
        start_segmenter(str(tmp_path), 20, decoders_will_train=False)
