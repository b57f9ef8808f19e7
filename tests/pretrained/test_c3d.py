import numpy as np
import pytest
import torch
import torch.nn.functional as F

from pr_support.errors import InputError
from pr_support.pretrained import c3d
from pr_support.pretrained.extraction import Extractor
from pr_support.video import open_video

CONVOLUTIONS = {"1": 64, "2": 128, "3a": 256, "3b": 256, "4a": 512, "4b": 512, "5a": 512, "5b": 512}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Random weights with c3d.pickle's names and file format, and its shapes up to fc6."""
    inputs = [3, *CONVOLUTIONS.values()]
    shapes = {f"conv{name}": (width, c, 3, 3, 3) for (name, width), c in zip(CONVOLUTIONS.items(), inputs)}
    generator, state = torch.Generator().manual_seed(0), {}
    for name, shape in (shapes | {"fc6": (4096, 8192), "fc7": (2, 2), "fc8": (2, 2)}).items():
        state[f"{name}.weight"] = torch.empty(shape).uniform_(-0.03, 0.03, generator=generator)
        state[f"{name}.bias"] = torch.rand(shape[0], generator=generator)
    path = tmp_path_factory.mktemp("c3d") / "c3d.pickle"
    torch.save(state, path, _use_new_zipfile_serialization=False)
    yield state, Extractor(path)
    path.unlink()


def test_features_are_fc6_of_a_centre_crop_in_bgr_less_the_mean(checkpoint):
    state, extractor = checkpoint
    frames = np.random.default_rng(0).integers(0, 256, (3, 128, 171, 3), np.uint8)
    video = open_video(frames, fps=30)
    (clip,) = extractor.clips(video)
    x = torch.tensor(clip[:, 8:120, 29:141]).float()
    x = torch.stack([x[..., 2] - 90.25, x[..., 1] - 97.66, x[..., 0] - 101.41])[None]
    pools = {"1": [(1, 2, 2)], "2": [2], "3b": [2], "4b": [2], "5b": [2, 2, (0, 1, 1)]}
    for name in CONVOLUTIONS:
        x = F.conv3d(x, state[f"conv{name}.weight"], state[f"conv{name}.bias"], padding=1).relu()
        x = F.max_pool3d(x, *pools[name]) if name in pools else x
    expected = F.linear(x.view(1, 8192), state["fc6.weight"], state["fc6.bias"]).relu().numpy()
    np.testing.assert_allclose(extractor(video), expected, atol=1e-3 * expected.max())


def test_clips_are_16_consecutive_frames_3_apart(checkpoint):
    numbered = np.broadcast_to(np.arange(30, dtype=np.uint8)[:, None, None, None], (30, 8, 8, 3))
    clips = [clip[:, 0, 0, 0].tolist() for clip in checkpoint[1].clips(open_video(numbered, fps=30))]
    assert clips == [np.arange(start - 6, start + 10).clip(0, 29).tolist() for start in range(0, 30, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [({"conv1.weight": torch.zeros(64, 3, 3, 3, 3)}, "Missing key.*conv1.bias"), (torch.nn.ReLU(), "not a whole")],
)
def test_other_files_are_refused(tmp_path, content, message):
    torch.save(content, tmp_path / "other.pt")
    with pytest.raises(InputError, match=message):
        c3d.load(tmp_path / "other.pt")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"c3d\.pickle: cannot read"):
        Extractor(tmp_path / "c3d.pickle")
