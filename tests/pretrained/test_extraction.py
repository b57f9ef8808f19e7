import json
from types import SimpleNamespace

import numpy as np
import pytest
import transformers as hf
from mask_samples import ramp, save, save_video, which

from pr_support.errors import InputError
from pr_support.features import Features
from pr_support.pretrained.extraction import Extractor, clip_features, extract
from pr_support.video import open_video

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = TINY | {"image_size": 32, "patch_size": 16}
FRAMES = np.random.default_rng(0).integers(0, 256, (20, 24, 40, 3), np.uint8)


def save_backbone(folder, kind="vit"):
    models = {
        "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(**VISION)),
        "resnet": lambda: hf.ResNetForImageClassification(hf.ResNetConfig(hidden_sizes=[8], depths=[1])),
        "clip": lambda: hf.CLIPModel(hf.CLIPConfig(text_config=TINY, vision_config=VISION, projection_dim=6)),
    }
    models[kind]().save_pretrained(folder)
    hf.CLIPImageProcessor(size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def extractor(tmp_path_factory):
    return Extractor(save_backbone(tmp_path_factory.mktemp("backbone")))


@pytest.mark.parametrize(("kind", "width"), [("vit", 8), ("resnet", 8), ("clip", 6)])
def test_a_description_brings_back_the_same_features_at_two_rows_a_second(tmp_path, kind, width):
    first, video = Extractor(save_backbone(tmp_path, kind)), open_video(FRAMES, fps=10)
    second = Extractor.from_description(json.loads(json.dumps(first.description)))
    assert first(video).shape == (4, width)
    assert np.array_equal(first(video), second(video))


def test_one_description_loads_its_network_once(extractor):
    assert Extractor.from_description(extractor.description) is Extractor.from_description({**extractor.description})


def test_other_weights_under_the_same_name_are_refused(tmp_path):
    description = Extractor(save_backbone(tmp_path)).description
    save_backbone(tmp_path)
    with pytest.raises(InputError, match="no longer holds the weights"):
        Extractor.from_description(description)


def test_a_text_model_is_refused(tmp_path):
    hf.BertModel(hf.BertConfig(**TINY)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not an image backbone"):
        Extractor(tmp_path)


def test_one_clip_at_two_frame_rates_gives_the_same_features(extractor):
    fast = open_video(FRAMES.repeat(3, axis=0), fps=15)
    assert np.array_equal(extractor(open_video(FRAMES, fps=5)), extractor(fast))


def test_the_sides_of_a_wide_frame_are_seen(extractor):
    changed = FRAMES[:1].copy()
    changed[:, :, :2] = 0
    assert not np.allclose(extractor(open_video(FRAMES[:1], fps=30)), extractor(open_video(changed, fps=30)))


def test_extracted_features_are_read_back_with_their_duration_and_extractor(tmp_path, extractor):
    video = open_video(FRAMES, fps=2)
    extract([video], tmp_path / "features.h5", extractor)
    features = Features(tmp_path / "features.h5")
    assert np.array_equal(features[video.name], extractor(video))
    assert (features.duration(video.name), features.extractor) == (10, extractor.description)


@pytest.mark.parametrize(
    ("rates", "out", "message"),
    [
        ([None], "f.h5", "have no rate"),
        ([1e-3], "f.h5", "longer than 3 hours"),
        ([5, 5], "f.h5", "two videos are named"),
        ([], "f.h5", "no videos"),
        ([5], "f.npz", "one HDF5 file"),
    ],
)
def test_what_cannot_be_extracted_is_refused(tmp_path, extractor, rates, out, message):
    with pytest.raises(InputError, match=message):
        extract([open_video(FRAMES, fps) for fps in rates], tmp_path / out, extractor)


def damaged_at_its_end(folder):
    for index, frame in enumerate(FRAMES):
        save(folder / f"{index}.png", frame)
    (folder / "19.png").write_bytes(b"damaged")
    return open_video(folder, fps=2)


def test_a_video_that_fails_costs_no_other_and_a_second_call_adds_it(tmp_path, extractor):
    first, last = open_video(FRAMES, fps=5), open_video(save_video(tmp_path / "last.mp4", ramp()))
    videos, out = [first, damaged_at_its_end(tmp_path / "frames"), last], tmp_path / "features.h5"
    with pytest.raises(InputError, match=r"1 of 3 videos failed: .*19\.png.* run the same command again"):
        extract(videos, out, extractor)
    assert Features(out).names == ["array", "last"]

    with pytest.raises(InputError, match="begun with another extractor"):
        extract(videos, out, Extractor(save_backbone(tmp_path / "other")))
    save(tmp_path / "frames" / "19.png", FRAMES[19])
    (tmp_path / "last.mp4").unlink()  # so that reading it again would fail
    extract(videos, out, extractor)
    assert Features(out).names == ["array", "frames", "last"]
    assert all(np.array_equal(Features(out)[video.name], extractor(video)) for video in videos[:2])
    with pytest.raises(InputError, match="already exists"):
        extract(videos, out, extractor)


def test_no_file_is_left_if_every_video_fails(tmp_path, extractor):
    with pytest.raises(InputError, match=r"19\.png"):
        extract([damaged_at_its_end(tmp_path / "frames")], tmp_path / "features.h5", extractor)
    assert list(tmp_path.iterdir()) == [tmp_path / "frames"]


def test_rows_follow_the_players_clock_when_the_picture_starts_late(tmp_path, extractor):
    path = save_video(tmp_path / "a.mp4", ramp(20), milliseconds=list(range(2000, 4000, 100)), sound=4)
    assert which(clip[0] for clip in extractor.clips(open_video(path))) == [0, 0, 0, 0, 2, 7, 12, 17]
    for stated in None, 4.0:
        rows, duration = clip_features(path, stated, (8,), extractor.description)
        assert duration == pytest.approx(4) and np.array_equal(rows, extractor(open_video(path)))


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_is_an_ordinary_error_and_leaves_no_file(tmp_path):
    resource = pytest.importorskip("resource")
    wide = SimpleNamespace(description={}, batches=lambda video: [np.ones((16, 4096))] * 200)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            extract([open_video(FRAMES, fps=5)], tmp_path / "features.h5", wide)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
