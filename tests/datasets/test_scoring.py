import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from mask_samples import H, T, W, perfect, save_mevis

from pr_support.datasets.rvos import read_split
from pr_support.datasets.rvos.predictions import read_predicted_masks
from pr_support.datasets.rvos.scoring import score_video, summary


def score_masks(videos, segment):
    return [score for video in videos for score in score_video(video, segment(video))]


@pytest.fixture
def videos(tmp_path):
    return read_split(save_mevis(tmp_path)).videos


def test_the_truth_scores_100_and_silence_scores_only_where_there_is_no_target(videos):
    assert set(summary(score_masks(videos, perfect)).values()) == {100}
    silent = score_masks(videos, lambda _: np.zeros((T, 3, H, W), bool))
    assert [result.j.mean() for result in silent] == [0, 0, 1]
    assert summary(silent)["J&F"] == pytest.approx(100 / 3)


def test_texts_with_and_without_a_target_are_also_scored_apart_if_there_are_both(videos):
    silent = score_masks(videos, lambda _: np.zeros((T, 3, H, W), bool))
    scores = summary(silent)
    assert list(scores)[:3] == list(summary(silent[:2])) == ["J", "F", "J&F"]
    assert [scores[f"J{group}"] for group in ("", " (target)", " (no target)")] == pytest.approx([100 / 3, 0, 100])


def test_only_labelled_frames_are_asked_for(videos):
    masks = np.stack(list(perfect(videos[0])))
    assert summary(score_masks([replace(videos[0], labelled=(4, 5))], lambda _: masks[4:]))["J&F"] == 100


@pytest.mark.parametrize("shape", [(T - 1, 3, H, W), (T + 1, 3, H, W), (T, 2, H, W), (T, 3, H, W + 1)])
def test_predictions_must_cover_the_video_exactly(videos, shape):
    with pytest.raises(ValueError):
        score_masks(videos, lambda _: np.zeros(shape, bool))


def test_every_frame_has_the_score_of_mevis_evaluator(reference_data):
    folder = reference_data / "scoring" / "rvos"
    expected = json.loads((folder / "expected.json").read_text())["per_frame"]
    results = score_masks(read_split(folder / "valid_u").videos, partial(read_predicted_masks, folder / "predictions"))
    assert {result.video: {"J": result.j.tolist(), "F": result.f.tolist()} for result in results} == expected
