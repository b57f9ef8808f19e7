from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
from tiny_networks import tiny_detr, tiny_sam2, tiny_siglip

from pr_support.pretrained import detr, frozen, hub, sam2, siglip

TEXTS = ("the dog", "the left cat")


@pytest.fixture
def downloaded(tmp_path, monkeypatch):
    """The name and the folder of a tiny SigLIP in a cache of downloads."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    repository, commit = tmp_path / f"models--tiny--{tmp_path.name}", 40 * "a"
    torch.manual_seed(0)
    tiny_siglip(folder := repository / "snapshots" / commit).save_pretrained(folder)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    return f"tiny/{tmp_path.name}", folder


def test_only_a_whole_download_is_loaded_from_its_folder(downloaded):
    name, folder = downloaded
    assert hub.fetch(name, hub.TOKENIZER) == str(folder)
    (folder / "tokenizer.json").unlink()
    assert hub.fetch(name, hub.TOKENIZER) == name


def test_a_vocabulary_is_encoded_again_only_if_its_file_is_damaged_or_cannot_be_kept(downloaded, tmp_path, monkeypatch):
    name, in_a_new_process = downloaded[0], siglip.encode_vocabulary.__wrapped__
    expected = siglip.encode_texts(name, TEXTS)
    monkeypatch.setattr(siglip, "encode_texts", encode := Mock(wraps=siglip.encode_texts))

    def encodings_in_two_runs():
        encode.reset_mock()
        assert all(torch.equal(in_a_new_process(name, TEXTS), expected) for _ in range(2))
        return encode.call_count

    assert encodings_in_two_runs() == 1
    (path,) = tmp_path.glob("assets/*/*")
    path.write_bytes(b"damaged")
    assert encodings_in_two_runs() == 1
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(path))  # no folder can be made in a file
    assert encodings_in_two_runs() == 2


@torch.no_grad()
def test_bf16_on_a_cpu_changes_a_network_only_by_rounding(tmp_path, monkeypatch):
    monkeypatch.setattr(frozen, "precision", lambda device: torch.bfloat16)
    monkeypatch.setattr("pr_support.devices.ONEDNN_MIN_PRODUCTS", 0)
    torch.manual_seed(0)
    (stock := tiny_siglip(tmp_path).eval()).save_pretrained(tmp_path)
    fast, pixels = frozen.load_frozen(type(stock), str(tmp_path)), torch.randn(2, 3, 32, 32)
    ours = fast.vision_model(pixels.to(fast.device, fast.dtype)).last_hidden_state.float().cpu()
    torch.testing.assert_close(ours, stock.vision_model(pixels).last_hidden_state, atol=0.05, rtol=0.02)


@torch.no_grad()
def test_detr_without_its_batch_norms_gives_the_same_features(tmp_path, monkeypatch):
    monkeypatch.setattr(frozen, "precision", lambda device: torch.float32)
    torch.manual_seed(0)
    stock = tiny_detr().eval()
    for statistic in stock.model.backbone.buffers():
        statistic.uniform_(0.5, 1.5)
    stock.save_pretrained(tmp_path)
    folded, inputs = detr.load(str(tmp_path)).model.backbone.cpu(), (torch.randn(1, 3, 64, 96), torch.ones(1, 64, 96))
    assert not list(folded.buffers())
    torch.testing.assert_close(folded(*inputs), stock.model.backbone(*inputs), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_sam_2_without_its_repeated_work_gives_the_same_features(tmp_path, monkeypatch):
    monkeypatch.setattr(frozen, "precision", lambda device: torch.float32)
    torch.manual_seed(0)
    stock = tiny_sam2().eval()
    for weight in stock.parameters():
        weight.normal_(0, 0.3)  # as they start, attention is even and positions are zero
    stock.save_pretrained(tmp_path)
    lean = sam2.load(str(tmp_path), 128).cpu()
    for pixels in torch.randn(2, 1, 3, 128, 128):
        ours, expected = (network.vision_encoder(pixels).fpn_hidden_states for network in (lean, stock))
        torch.testing.assert_close(ours, expected, atol=1e-3, rtol=1e-3)
