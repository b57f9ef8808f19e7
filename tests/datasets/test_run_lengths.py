import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_samples import cut, encode, save_mevis, truth

from pr_support.datasets.rvos import read_split
from pr_support.datasets.rvos.run_lengths import index_tracks, paint, read_track, run_lengths
from pr_support.errors import InputError


@settings(max_examples=100)
@given(st.sampled_from([(1, 1), (7, 1), (5, 9), (600, 900)]), st.integers(0, 40), st.booleans(), st.integers(0, 99))
def test_decoding_inverts_pycocotools(size, changes, inverted, seed):
    flips = np.zeros(size[0] * size[1], bool)
    flips[np.random.default_rng(seed).integers(0, len(flips), changes)] = True
    mask = np.logical_xor.accumulate(flips).reshape(size, order="F") ^ inverted
    decoded = np.zeros(size, bool)
    paint(decoded, run_lengths(encode(mask), size, "here"))
    assert np.array_equal(decoded, mask)


@pytest.mark.parametrize("counts", ["", "3", "é", "ooo", "88o", "8 8", [20, -4], [8, "x"], [[8, 8]], [8, 9]])
def test_runs_that_do_not_fill_the_mask_are_refused(counts):
    with pytest.raises(InputError, match="here is damaged"):
        run_lengths({"size": [4, 4], "counts": counts}, (4, 4), "here")


@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {"indent": 2}, {"sort_keys": True}])
def test_the_index_finds_what_json_finds(tmp_path, style):
    tracks = {"7": [{"size": [1, 2], "counts": ":[\\"}, None], "a b": [{"size": [1, 2], "counts": [1, 1]}], "9": []}
    path = tmp_path / "mask_dict.json"
    path.write_text(json.dumps(tracks, **style) + "\n", encoding="utf-8-sig", newline="\r\n")
    assert {name: read_track(track) for name, track in index_tracks(path).items()} == tracks


@pytest.mark.parametrize("share", [0, 0.3, 0.7, 0.999])
def test_a_cut_off_mask_file_is_refused(tmp_path, share):
    cut(save_mevis(tmp_path) / "mask_dict.json", share)
    with pytest.raises(InputError, match=r"mask_dict\.json is (empty|truncated)"):
        read_split(tmp_path)


def test_masks_stay_on_disk_when_a_split_goes_to_another_process(tmp_path):
    content = pickle.dumps(read_split(save_mevis(tmp_path)))
    assert encode(truth()[0, 0])["counts"].encode() not in content
    assert np.array_equal(pickle.loads(content).videos[0].masks(["1", "0"], [1, 5]), truth()[::-1, [1, 5]])
