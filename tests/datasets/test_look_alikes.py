from collections import Counter

import numpy as np

from pr_support.datasets import look_alikes

SCENES = look_alikes.generate("test", range(1, 8), texts=100, takes=3)
SIGNS = {"left": (-1, 0, 0), "right": (1, 0, 0), "up": (0, -1, 0), "down": (0, 1, 0)}
SIGNS |= {"grow": (0, 0, 1), "shrink": (0, 0, -1)}


def does(spots, track, chain):
    """Read from the places alone."""
    signs = np.sign(np.diff(spots, axis=0))
    moves = [(tuple(own), ball) for own, ball in zip(signs[:, track], signs[:, 0]) if own.any()]
    wanted = [(SIGNS | {"with": tuple(ball), "against": tuple(-ball)})[own] for own, (_, ball) in zip(chain, moves)]
    return len(moves) == len(chain) and wanted == [move for move, _ in moves]


def test_the_track_that_is_meant_does_what_the_text_says_and_no_rival_does():
    for scene in SCENES:
        chain = scene.chains[scene.meant - 1]
        assert [track for track in range(1, 5) if does(scene.spots, track, chain)] == [scene.meant]
        rest = scene.text
        for action in chain:
            wordings = [phrase for pair in look_alikes.PHRASES[action] for phrase in pair if phrase in rest]
            rest = rest.partition(min(wordings, key=rest.index))[2]
        assert rest == ""


def neighbours(chain, chains):
    return sum(0 < np.not_equal(chain, other).sum() <= 2 for other in chains)


def test_every_look_alike_is_one_edit_from_another():
    assert all(neighbours(chain, scene.chains) for scene in SCENES for chain in scene.chains)


def test_neither_its_number_nor_its_likeness_to_the_others_gives_the_answer_away():
    assert all(0.2 < count / len(SCENES) < 0.3 for count in Counter(scene.meant for scene in SCENES).values())
    central = [np.argmax([neighbours(chain, scene.chains) for chain in scene.chains]) + 1 for scene in SCENES]
    assert np.mean(np.equal(central, [scene.meant for scene in SCENES])) < 0.3


def test_a_part_is_the_same_each_time_and_unlike_another():
    first, again, other = (look_alikes.generate(part, range(5, 6), 1, 1)[0] for part in ("a", "a", "b"))
    assert first.text == again.text != other.text and np.array_equal(first.spots, again.spots)
