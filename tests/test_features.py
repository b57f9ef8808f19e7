import json
import pickle
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from pr_support import features as module
from pr_support.errors import InputError
from pr_support.features import Features

ROWS = np.arange(12.0).reshape(4, 3)


@pytest.fixture
def stores(tmp_path):
    with h5py.File(tmp_path / "tacos.hdf5", "w") as file:
        file["s30.avi"] = ROWS
    with h5py.File(tmp_path / "activitynet.hdf5", "w") as file:
        file["s30/c3d_features"] = ROWS
    for folder in ("npy", "npz", "clip"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "._s30.npy").write_bytes(b"left by macOS")
    np.save(tmp_path / "npy/s30.npy", ROWS.astype(np.float16))
    np.savez_compressed(tmp_path / "npz/s30.npz", ROWS)
    np.savez(
        tmp_path / "clip/s30__ViT-B_32__fps_1.npz",
        frame_timestamps=np.arange(4),
        image_embeddings=ROWS,
        metadata_json=json.dumps({"duration": 3.5}),
    )
    return tmp_path


@pytest.mark.parametrize("store", ["tacos.hdf5", "activitynet.hdf5", "npy", "npz", "clip", "npy/s30.npy"])
def test_every_store_gives_float32_rows_under_any_spelling_after_pickling(stores, store):
    features = pickle.loads(pickle.dumps(Features(stores / store)))
    assert features.names == (["s30.avi"] if store == "tacos.hdf5" else ["s30"])
    for name in ("s30", "s30.avi", "S30.MP4"):
        assert name in features
        assert features[name].dtype == np.float32
        assert np.array_equal(features[name], ROWS)
    assert features.duration("s30") == (3.5 if store == "clip" else None)
    assert features.extractor is None


def test_a_spatial_axis_is_kept_and_other_videos_are_not_read(tmp_path):
    np.save(tmp_path / "good.npy", np.ones((4, 2, 3)))
    (tmp_path / "bad.npy").write_bytes(b"damaged")
    assert Features(tmp_path)["good"].shape == (4, 2, 3)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[np.nan]]), "NaN or infinite"),
        (np.array([[1e300]]), "NaN or infinite"),
        (np.zeros((0, 3)), "empty"),
        (np.zeros((101, 1)), "past 100 values"),
        (np.zeros(3), "expected numbers"),
        (np.array([["a"]]), "expected numbers"),
        (np.array([[{}]]), "not a whole"),
    ],
)
@pytest.mark.parametrize("save", [np.save, np.savez])
def test_unusable_features_are_an_error_that_names_the_video(tmp_path, monkeypatch, save, array, message):
    monkeypatch.setattr(module, "MAX_VALUES", 100)
    save(tmp_path / "cars", array)
    with pytest.raises(InputError, match=f"video 'cars'.*{message}"):
        Features(tmp_path)["cars"]


@pytest.mark.parametrize("store", ["tacos.hdf5", "npy/s30.npy", "npz/s30.npz"])
def test_a_truncated_file_is_an_error(stores, store):
    (stores / store).write_bytes((stores / store).read_bytes()[:-10])
    with pytest.raises(InputError, match="not a whole"):
        Features(stores / store)["s30"]


def test_a_name_never_leads_outside_the_folder(stores):
    with pytest.raises(InputError, match=r"no features for the video '\.\./npz/s30'"):
        Features(stores / "npy")["../npz/s30"]


def test_nothing_is_guessed_between_two_candidates(tmp_path):
    np.savez(tmp_path / "cars.mp4.npz", rgb=ROWS, flow=ROWS)
    np.save(tmp_path / "cars.mov.npy", ROWS)
    with pytest.raises(InputError, match="could be"):
        Features(tmp_path)["cars"]
    with pytest.raises(InputError, match="cannot tell which"):
        Features(tmp_path)["cars.mp4"]
    np.save(tmp_path / "cars.mp4.npy", ROWS)
    with pytest.raises(InputError, match="both"):
        Features(tmp_path)


def test_a_place_without_features_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no features"):
        Features(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        Features(tmp_path / "absent.h5")


def test_reading_spans_and_features_needs_no_torch():
    code = "import sys, pr_support.span_files; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(module.__file__).parents[1]).returncode == 0
