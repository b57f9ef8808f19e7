import itertools
import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from planner import Planner
from pr_support.datasets import events, shapes


@given(st.integers(0, 999), st.integers(1, 7))
def test_look_alikes_differ_only_in_the_order_of_their_actions(seed, steps):
    scene = shapes.make_scene(random.Random(seed), (steps, steps), frames=15)
    for shape in scene:
        (twin,) = (other for other in scene if other is not shape and other[:2] == shape[:2])
        assert twin.actions != shape.actions and (steps == 1 or sorted(twin.actions) == sorted(shape.actions))


@given(st.integers(0, 999))
def test_shapes_do_what_their_texts_say_in_full_view(seed):
    scene = shapes.make_scene(random.Random(seed), (1, 4), frames=9)
    _, labels = shapes.draw(scene)
    for label, shape in enumerate(scene, start=1):
        moves = [move for move in np.diff(shape.path, axis=0) if np.abs(move).max() > 1e-6]
        np.testing.assert_allclose(2 * np.array(moves[::2]), [shapes.ACTIONS[a][0] for a in shape.actions], atol=1e-6)
        assert (labels == label).sum() > 0.95 * (shapes.draw([shape])[1] == 1).sum()


def test_a_shapes_text_plans_into_one_step_for_each_action():
    rng = random.Random(0)
    cast = [shape for _ in range(5) for shape in shapes.make_scene(rng, (1, 7), frames=15)]
    plans = Planner().plan_many([shapes.describe(rng, shape, held_out=True) for shape in cast])
    assert [len(plan) for plan in plans] == [len(shape.actions) for shape in cast]


def test_parts_repeat_themselves_and_share_no_video():
    train, again, test = (
        [video.video.array.tobytes() for video in shapes.generate(part, 6, takes=2).videos] for part in ("a", "a", "b")
    )
    assert train == again and len({*train, *test}) == 12


def test_the_events_of_a_chain_also_occur_in_another_order():
    videos, features = events.generate("test", 10)
    looks = np.stack(list(events.LOOKS.values()))
    for video in videos:
        seen = (features[video.name][:, None] - looks).var(-1).argmin(-1)
        chains = [[k for k, _ in itertools.groupby(seen[slice(*query.spans[0])])] for query in video.queries]
        for chain in chains:
            assert chains.count(chain) == 1
            assert len(chain) == 1 or sum(sorted(other) == sorted(chain) for other in chains) == 2
