import numpy as np
import pytest
import torch

from pr_support.tracking import camera
from pr_support.tracking.boxes import AT_ONCE, BoxTracks, Detections, colours, link
from pr_support.tracking.cues import CUES, MOMENTS, Cues


def seen(*things):
    """Detections that all look alike, from (x of the middle, chance) pairs."""
    x, chances = torch.tensor(things).reshape(-1, 2).T
    boxes = torch.stack([x - 0.06, 0 * x + 0.4, x + 0.06, 0 * x + 0.6], dim=-1)
    return Detections(boxes, chances, torch.ones(len(x), 1), -chances)


def middles(frames, shifts=None):
    tracks = link(frames, torch.zeros(len(frames), 2) if shifts is None else shifts)
    return (tracks.boxes[..., 0].T + 0.06).numpy()


def test_look_alikes_keep_their_course_where_they_cross():
    x = np.linspace(0.2, 0.8, 12).tolist()
    tracks = middles([seen(*sorted([(a, 0.9), (1 - a, 0.9)])) for a in x])
    assert np.allclose(sorted(tracks.tolist()), [x, x[::-1]], atol=1e-5)


def test_a_person_does_not_hand_her_track_to_a_dog_that_jumps_in_front_of_her():
    def woman_and_dog(woman, dog):
        return seen((woman, 1.0), (dog, 1.0))._replace(human=torch.tensor([1.0, -1.0]))

    frames = [woman_and_dog(0.5, 0.44), seen((0.5, 1.0)), woman_and_dog(0.5, 0.56), woman_and_dog(0.5, 0.62)]
    assert np.allclose(sorted(middles(frames).tolist()), [[0.44, 0.5, 0.56, 0.62], [0.5] * 4], atol=1e-5)


def test_a_track_begins_late_crosses_a_gap_and_ends_early():
    frames = [seen((0.1 + 0.05 * t, 0.9)) if t in (2, 3, 4, 7, 8) else seen() for t in range(11)]
    (track,) = middles(frames)
    assert track == pytest.approx([np.nan] * 2 + [0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5] + [np.nan] * 2, nan_ok=True)


def test_a_track_grows_backwards_into_frames_where_the_detector_was_unsure():
    (track,) = middles([seen((0.5, chance)) for chance in (0.02, 0.03, 0.2, 0.9, 0.9)])
    assert track == pytest.approx([0.5] * 5)


def test_faint_boxes_do_not_join_two_objects_that_pass_the_same_place():
    frames = [seen((0.5, chance)) for chance in [0.9] * 3 + [0.03] * 20 + [0.9] * 3]
    assert np.isfinite(middles(frames)).sum(0)[[0, 13, 25]].tolist() == [1, 0, 1]


def test_things_at_rest_are_followed_through_a_jerk_of_the_camera():
    shifts = torch.tensor([[0, 0], [0, 0], [0.25, 0], [0.25, 0]])
    tracks = middles([seen((0.2 + x, 0.9), (0.45 + x, 0.9)) for x in shifts[:, 0].tolist()], shifts)
    assert np.allclose(sorted(tracks.tolist()), [[0.2, 0.2, 0.45, 0.45], [0.45, 0.45, 0.7, 0.7]])


def test_a_row_of_parked_cars_keeps_its_tracks_under_a_pan():
    pan, row = -0.1 * np.arange(12), 0.1 + 0.24 * np.arange(9)
    frames = [seen(*[(x, 0.9) for x in (row + shift).tolist() if 0 < x < 1]) for shift in pan]
    on_background = middles(frames, torch.tensor(np.outer(pan, [1, 0])).float()) - pan
    assert len(on_background) == len(row) and np.nanstd(on_background, axis=1).max() < 1e-5


def test_a_small_thing_is_followed_at_more_than_its_own_width_a_frame():
    x = [0.1, 0.3, 0.5, 0.7, 0.9]
    assert middles([seen((own, 0.9)) for own in x]) == pytest.approx(np.array([x]))


def test_a_crowd_is_cut_to_its_surest_but_people_who_come_one_by_one_are_all_kept():
    crowd = [(0.03 * k, 0.99 - 0.01 * k) for k in range(AT_ONCE + 5)]
    assert middles([seen(*crowd)] * 3)[:, 0] == pytest.approx([x for x, _ in crowd[:AT_ONCE]], abs=1e-6)
    assert len(middles(([seen((0.5, 0.9))] * 2 + [seen()] * 6) * (AT_ONCE + 5))) == AT_ONCE + 5


def test_colours_tell_boxes_apart():
    frame = torch.zeros(3, 20, 60, dtype=torch.uint8)
    frame[0, :, :40] = frame[2, :, 40:] = 255
    red, also_red, blue = colours(frame, torch.tensor([[0.0, 0, 0.3, 1], [0.35, 0, 0.6, 1], [0.7, 0, 1, 1]]))
    assert red @ also_red == pytest.approx(1) and red @ blue == 0


def test_the_cameras_shift_is_the_backgrounds_and_nothing_across_a_cut():
    world, other, thing = torch.randint(256, (3, 3, 60, 90), generator=torch.Generator().manual_seed(0)).byte()
    world, other, thing = (x.repeat_interleave(4, 1).repeat_interleave(4, 2) for x in (world, other, thing))
    frames = [world[:, 10:210, 40:340].clone(), world[:, 16:216, 10:310].clone(), other[:, :200, :300]]
    for frame in frames[:2]:
        frame[:, 40:160, 60:240] = thing[:, :120, :180]  # what the camera follows
    first, second, third = (camera.background(frame, torch.tensor([[0.2, 0.2, 0.8, 0.8]])) for frame in frames)
    assert camera.shift(first, second).tolist() == pytest.approx([30 / 300, -6 / 200], abs=0.003)
    assert camera.shift(second, third).tolist() == [0, 0]


def test_a_followed_object_has_the_motion_cues_of_one_that_moves():
    def cues(x, background):
        boxes = torch.stack([seen((own, 1.0)).boxes for own in x.tolist()])
        tracks = BoxTracks(boxes, torch.ones(5, 1), torch.stack([background, 0 * background], dim=-1))
        return Cues(tracks, np.arange(5) / 5)(np.zeros((1, 3)))

    way, still = torch.linspace(-0.2, 0.2, 5), torch.zeros(5)
    moving, followed, resting = cues(0.5 + way, still), cues(0.5 + still, -way), cues(0.5 + still, still)
    assert moving.shape == (MOMENTS, 1, CUES)
    only_in_frame = np.abs(moving - followed).max((0, 1)) > 1e-3
    assert only_in_frame.sum() == 2 and (np.abs(followed - resting).max((0, 1)) > 0.1).sum() > 6  # x, and its change
