import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from mask_samples import save_mevis

from pr_support.errors import InputError
from tools.ablate import report, tracks
from tools.ablate.__main__ import RATES, Ablation, ablate
from tools.ablate.model import TrackBias
from tools.ablate.rows import ROWS, Result, Row

LEFT, RIGHT = [[10, 40, 20, 50]] * 3, [None, [70, 40, 80, 50], [80, 40, 90, 50]]
TEXTS = [{"text": "the dog on the left", "track": 0}, {"text": "the dog that comes in and runs", "track": 1}]


def save_tracks(folder, **changes):
    video = {"size": [100, 100], "fps": 5, "tracks": [LEFT, RIGHT], "texts": TEXTS} | changes
    for part in ("train", "val"):
        (folder / f"{part}.jsonl").write_text(f"{json.dumps(video)}\n" * 8)
    return folder


def saved(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_every_row_trains_on_the_generated_world_and_each_reading_has_its_own_phrases(monkeypatch):
    monkeypatch.setattr(tracks, "GENERATED", dict.fromkeys(tracks.GENERATED, (range(2, 4), 2, 2)))
    world = tracks.generated_world()
    assert all(world.run(row, 0, 0.01, iterations=1).steps == [2] * 4 + [3] * 4 for row in ROWS.values())
    text = next(own.text for own in world.train if " that " in own.text)
    assert len(world.known["default"][text].verbs) > len(world.known["no-planner"][text].verbs) == 1
    assert not torch.allclose(world.known["default"][text].nouns, world.known["prose"][text].nouns)


def test_real_tracks_are_shuffled_and_the_model_learns_to_tell_them_apart(tmp_path):
    world = tracks.real_world(save_tracks(tmp_path))
    assert [len(part) for part in world[:3]] == [12, 4, 16]
    assert {(own.steps, own.meant) for own in world.test} == {(1, 0), (1, 1), (2, 0), (2, 1)}
    assert world.run(Row(), 0, 0.01, iterations=30).scores == [100] * 16


def test_a_track_out_of_view_waits_where_it_enters():
    places = tracks.places_of(np.array([[box or [np.nan] * 4] for box in RIGHT]) / 100)[:, 0]
    assert places[[0, -1]] == pytest.approx(np.array([[0.25, -0.05, 0.1, 0], [0.35, -0.05, 0.1, 1]]))


def test_rates_are_chosen_on_validation_and_a_second_call_trains_only_what_is_missing(tmp_path, monkeypatch):
    calls = []

    def run(_, row, seed, rate, iterations):
        calls.append((row, seed, rate))
        best = RATES[0] if row.reading else RATES[1]
        return Result(float(rate == best), [100 * rate] * 2, [1, 2], ["a", "b"])

    monkeypatch.setattr(tracks.World, "run", run)
    options = Ablation(out := tmp_path / "out", save_tracks(tmp_path), seeds=1, variants=("full", "prose"))
    ablate(options)
    assert len(calls) == 2 * len(RATES)
    calls.clear()
    ablate(replace(options, seeds=2))
    assert calls == [(Row(), 1, RATES[1]), (Row(reading="prose"), 1, RATES[0])]
    assert "`prose`" in (out / "table.md").read_text() and (out / "by_steps.png").exists()
    with pytest.raises(InputError, match="other settings"):
        ablate(replace(options, iterations=5))


@pytest.mark.parametrize("changes", [{"tracks": [LEFT] * 9}, {"tracks": [LEFT]}, {"tracks": [LEFT, [None] * 3]}])
def test_tracks_that_cannot_be_used_are_refused_before_anything_is_written(tmp_path, changes):
    with pytest.raises(InputError, match=r"train\.jsonl"):
        ablate(Ablation(tmp_path / "out", save_tracks(tmp_path, **changes)))
    assert not (tmp_path / "out").exists()


def test_on_pixels_a_row_is_a_run_of_the_training_script(tmp_path):
    for split, videos in (("train", "ab"), ("valid_u", "c")):
        save_mevis(tmp_path / "data" / split, videos)
    out = tmp_path / "out"
    ablate(Ablation(out, data=tmp_path / "data", preset="toy", iterations=1, seeds=1, variants=("prose",)))
    assert saved(out, "prose-0/run")["reading"] == "prose"
    assert np.mean(saved(out, "prose-seed-0")["scores"]) == pytest.approx(saved(out, "prose-0/metrics")["J&F"])


def test_the_standard_error_counts_seeds_and_videos_but_not_copies_of_a_text():
    one_seed, videos = np.array([[0.0, 100, 100, 0]]), np.array(list("abcd"))
    usual = one_seed.std(ddof=1) / 2
    assert report.estimate(one_seed, videos) == pytest.approx((50, usual))
    assert report.estimate(one_seed.repeat(3, axis=1), videos.repeat(3)) == pytest.approx((50, usual))
    assert report.estimate(np.array([[80.0] * 4, [84.0] * 4]), videos) == pytest.approx((82, 2))


def test_the_table_compares_rows_text_by_text_and_leaves_out_empty_columns():
    runs = {"full": [Result(0, [20, 80], [1, 2], ["a", "b"])], "prose": [Result(0, [10, 70], [1, 2], ["a", "b"])]}
    lines = report.table(runs, {"full": 0.01, "prose": None}, {"all": range(9), "long": range(5, 9)}).splitlines()
    assert lines[2:] == [
        "| `full` | 50.0 ± 30.0 | - | 0.01 | 46.0 |",
        "| `prose` | 40.0 ± 30.0 | -10.0 ± 0.0 | - | - |",
    ]


def test_joint_attention_starts_with_one_head_on_the_track_and_one_in_the_frame():
    on_track, in_frame = TrackBias(2)(frames=3, length=6)[0].softmax(-1)[:, -1]
    assert on_track[1::2].sum() > 0.99 and in_frame[-2:].sum() > 0.99
