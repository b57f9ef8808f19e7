from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import VIDEOS, batches_for, rvos_model

from pr_support.datasets.masks import Expression
from pr_support.training.batches import BoundedCache
from pr_support.training.clip_batches import REACH, pick_frames
from pr_support.training.views import random_view


@pytest.fixture
def batches():
    return batches_for(rvos_model(), flip=True, texts=1, frozen="backbone")


def test_a_batch_depends_only_on_the_seed_and_the_iteration(batches):
    def describe(iteration):
        return [(clip.name, clip.texts, clip.keys, clip.pixels.tolist()) for clip in batches.draw(iteration).samples]

    forward = [describe(iteration) for iteration in range(6)]
    assert [describe(iteration) for iteration in reversed(range(6))] == forward[::-1]
    assert sorted(name for batch in forward[:2] for name, *_ in batch) == [video.name for video in VIDEOS]
    batches.seed += 1
    assert [describe(iteration) for iteration in range(6)] != forward


@given(st.integers(1, 200), st.sampled_from([1, 1 / 6, 3]), st.integers(1, 40), st.integers(0, 99))
def test_a_clip_is_in_order_near_a_labelled_frame_at_any_rate(length, step, label_every, seed):
    times, labelled = np.arange(length) * step, np.arange(0, length, label_every)
    frames = pick_frames(times, labelled, 6, np.random.default_rng(seed))
    assert frames == sorted(set(frames)) and len(frames) <= 6 and np.isin(frames, labelled).any()
    assert times[frames[-1]] - times[frames[0]] <= 2 * REACH + 1


@pytest.mark.parametrize(("text", "flips"), [("the one that rises", {False, True}), ("the Leftmost one", {False})])
def test_masks_flip_with_their_frames_and_never_when_the_text_names_a_side(batches, text, flips):
    batches.videos[0] = replace(VIDEOS[0], expressions=(Expression("0", text, ("1", "2", "3", "4")),))
    clips = [batches.sample(0, [0], np.random.default_rng(seed)) for seed in range(12)]
    assert {clip.keys[0][-1] for clip in clips} == flips
    for clip in clips:  # four objects also share the two video queries
        assert torch.equal(clip.masks[0].any(0), torch.stack(list(clip.frames.values())).amax(1) > 100)


def test_cached_features_equal_fresh_ones_and_a_flipped_frame_has_its_own(batches):
    def features():
        return [batches.collate([clip], 1).features for k in range(8) for clip in batches.draw(k).samples]

    features()
    assert not any(clip.frames for clip in batches.draw(0).samples)  # nothing is even decoded
    cached = features()
    assert {flipped for *_, flipped in batches.cache} == {False, True}
    batches.cache = BoundedCache(0)
    torch.testing.assert_close(features(), cached, atol=0, rtol=0)


def test_when_frames_are_computed_together_each_is_still_cached_by_itself(batches):
    batches.whole_clips, batches.at_once, computed = False, 8, []  # as on a GPU
    batches.frozen = [lambda x: computed.append(len(x[0])) or x]
    keys = [key for k in range(6) for clip in batches.draw(k).samples if batches.features(clip) for key in clip.keys]
    assert sum(computed) == len(set(keys)) < len(keys) and max(computed) > 1


@pytest.mark.parametrize("seed", range(6))
def test_augmented_clips_vary_in_size_and_their_masks_stay_on_their_objects(seed):
    batches = batches_for(rvos_model(), augment=True, flip=True, frozen="backbone", frames=2)
    batches.videos[0] = replace(VIDEOS[0], expressions=(Expression("0", "all", ("1", "2", "3", "4")),))
    clips = [batches.sample(0, [0], np.random.default_rng([seed, k])) for k in range(5)]
    assert len({clip.kind for clip in clips}) > 1 and batches.cache.room == 0
    for clip in clips:
        drawn = torch.stack(list(clip.frames.values())).amax(1) > 128
        assert (clip.masks[0].any(0) == drawn).float().mean() > 0.98 and drawn.any()


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(0, 999))
def test_a_random_view_lies_in_the_frame_and_suits_the_segmenter(height, width, seed):
    size, _, (top, left, h, w) = random_view((height, width), False, np.random.default_rng(seed))
    assert 0 <= top < top + h <= height and 0 <= left < left + w <= width
    assert size[0] % 32 == size[1] % 32 == 0 and 0 < min(size) <= 512 and max(size) <= 768


def test_the_cache_stops_growing_at_its_bound():
    cache = BoundedCache(gigabytes=1e-6)
    for key in range(10):
        cache.offer(key, [torch.zeros(100)])
    assert list(cache) == [0, 1]
