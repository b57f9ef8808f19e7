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


def test_shapes_cover_each_other_only_in_the_takes_that_let_them():
    def least_area(video):
        return video.masks(["1", "2", "3", "4"], video.labelled).sum((-2, -1)).min()

    videos = shapes.generate("test", 40, takes=2, crossing_takes=1).videos
    smallest_triangle = 1.6 * shapes.RADII[0] ** 2  # a little under its area, as edges fall between pixels
    assert min(map(least_area, videos[1::2])) < smallest_triangle < min(map(least_area, videos[::2]))


def test_an_absent_text_fits_nothing_in_its_video_and_may_fit_another():
    videos = shapes.generate("train", 12).videos
    extended, absent = shapes.with_absent_texts(videos, each=3, others=20), set()
    for before, after in zip(videos, extended):
        shown = {look for e in before.expressions if e.objects for look in shapes.LOOK.findall(e.text)}
        assert after.expressions[:4] == before.expressions and len(after.expressions) == 7
        for expression in after.expressions[4:]:
            assert not expression.objects and shown.isdisjoint(shapes.LOOK.findall(expression.text))
            absent.add(expression.text)
    borrowed = absent & {text for video in videos for text in video.texts}
    assert borrowed and absent - borrowed and not any(map(shapes.LOOK.search, absent - borrowed))


def test_the_events_of_a_chain_also_occur_in_another_order():
    videos, features = events.generate("test", 10)
    looks = np.stack(list(events.LOOKS.values()))
    for video in videos:
        seen = (features[video.name][:, None] - looks).var(-1).argmin(-1)
        chains = [[k for k, _ in itertools.groupby(seen[slice(*query.spans[0])])] for query in video.queries]
        for chain in chains:
            assert chains.count(chain) == 1
            assert len(chain) == 1 or sum(sorted(other) == sorted(chain) for other in chains) == 2
