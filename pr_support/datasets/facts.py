"""What is true of each look-alike in a generated scene, under the names that `wordings` uses.

A fact holds FULLY of the leftmost dog, and PARTLY of another dog on the left. A text about one object means the one of
which it holds best, and a text about several means all of which it holds at all.
"""

from collections.abc import Iterator

import numpy as np

from pr_support.datasets.scenes import Scene
from pr_support.datasets.wordings import DENIED

FULLY, PARTLY = 1.0, 0.5
CLEARLY = 0.04  # of the frame: a smaller difference in place is not worth saying
Found = Iterator[tuple[str, np.ndarray]]  # a fact, and how well it holds of each look-alike


def place_in_order(values: np.ndarray, place: int, margin: float) -> np.ndarray:
    """Which value is the `place`-th highest of several, counted from 0, with none within `margin` of it."""
    gaps = values[:, None] - values
    return ((gaps < -margin).sum(1) == place) & ((np.abs(gaps) <= margin).sum(1) == 1) & (len(values) > 1)


def extreme(values: np.ndarray, margin: float, anyway: np.ndarray | bool = False) -> np.ndarray:
    return np.maximum(FULLY * place_in_order(values, 0, margin), PARTLY * anyway)


def places(scene: Scene) -> Found:
    x, y, size = np.nanmean(scene.in_frame[:, : scene.alike], axis=0).T
    for name, values in (("left", 0.5 - x), ("right", x - 0.5), ("top", 0.5 - y), ("bottom", y - 0.5)):
        yield name, extreme(values, CLEARLY, values > 2 * CLEARLY)
        yield f"second-{name}", FULLY * place_in_order(values, 1, CLEARLY) * (scene.alike > 2)
        yield f"third-{name}", FULLY * place_in_order(values, 2, CLEARLY)
    along = x if np.ptp(x) > np.ptp(y) / 2 else y
    between = (along > along.min() + CLEARLY) & (along < along.max() - CLEARLY)
    central = -np.abs(along - 0.5)
    yield "middle", extreme(central + between, CLEARLY) * (between | (central > -0.15)) + PARTLY * (central > -0.1)
    nearness = size + 3 * (y + np.exp(size) / 2)  # what is near is large, and stands low in the frame
    for name, values in (("big", size), ("small", -size), ("near", nearness), ("far", -nearness)):
        yield name, extreme(values, 0.15, values > values.mean() + 0.3 if scene.alike > 1 else True)


def moves(scene: Scene) -> Found:
    chains, paths = scene.chains[: scene.alike], scene.paths[:, : scene.alike]
    stretches = [{"-".join(c[i:j]) for j in range(len(c) + 1) for i in range(j)} for c in chains]
    for stretch in sorted(set().union(*stretches)):
        whole, part = ["-".join(chain) == stretch for chain in chains], [stretch in own for own in stretches]
        yield f"go-{stretch}", np.maximum(FULLY * np.array(whole), PARTLY * np.array(part))
    moving = np.array([chain != ["still"] for chain in chains])
    yield "moving", FULLY * moving
    present = ~np.isnan(scene.in_frame[:, : scene.alike, 0])
    steps = np.abs(np.diff(paths, axis=0)).sum(-1)
    speed = np.log((steps * present[1:]).sum(0) / present.mean(0) + 0.01)
    yield "fast", extreme(speed, 0.3, scene.alike == 1) * moving
    yield "slow", extreme(-speed - 9 * ~moving, 0.3, scene.alike == 1) * moving

    yield "enter", FULLY * ~present[0]
    yield "leave", FULLY * ~present[-1]
    yield "earliest", extreme(-present.argmax(0), 0.5)
    yield "latest", extreme(present.argmax(0), 0.5)

    if all(chain == chains[0] for chain in chains) and moving.all() and len(chains[0]) == 1:
        heading = (paths[-1] - paths[0]).mean(0) * [1, 1, 0.3]
        progress = paths @ (heading / (np.linalg.norm(heading) + 1e-6) * [1, 1, 0.3])
        yield "lead", extreme(progress.mean(0), CLEARLY)
        yield "runner-up", FULLY * place_in_order(progress.mean(0), 1, CLEARLY)
        yield "trail", extreme(-progress.mean(0), CLEARLY, progress.mean(0) < progress.mean(0).max() - CLEARLY)
    ahead = np.sign(paths[-1, :, :1] - paths[0, :, :1]) * (paths[:, :, None, 0] - paths[:, None, :, 0])
    yield "overtake", FULLY * ((ahead[0] < 0) & (ahead[-1] > CLEARLY) & (speed[:, None] > speed)).any(1)


def relations(scene: Scene) -> Found:
    """To the landmark, which is the first object of another kind."""
    own, landmark = scene.paths[:, : scene.alike, :2], scene.paths[:, scene.alike, None, :2]
    offset, moved, landmark_moved = own - landmark, own[-1] - own[0], landmark[-1] - landmark[0]
    (x, y), distance = offset.mean(0).T, np.linalg.norm(offset, axis=-1)
    for name, values in (("left-of", -x), ("right-of", x), ("above", -y), ("below", y)):
        yield name, (values > CLEARLY) * extreme(-distance.mean(0) + (values > CLEARLY), CLEARLY, True)
    yield "beside", extreme(-distance.mean(0), 2 * CLEARLY, distance.mean(0) < 0.2)

    way = np.linalg.norm(moved, axis=-1)
    heading = moved / (way[:, None] + 1e-6)
    ahead, along = (offset * heading).sum(-1) * (way > CLEARLY), (landmark_moved * heading).sum(-1)
    behind_it, before_it = (sign * ahead > 0.6 * distance for sign in (-1, 1))
    together = along > way / 2
    yield "follows", FULLY * (together & behind_it.all(0))
    yield "followed", FULLY * (together & before_it.all(0))
    yield "passes", FULLY * ((ahead[0] < -CLEARLY / 2) & (ahead[-1] > CLEARLY / 2) & (along > -way))
    yield "toward", FULLY * (~together & behind_it[0] & (distance[-1] < distance[0]))
    yield "away", FULLY * (~together & before_it[-1] & (distance[-1] > distance[0]))


def true_facts(scene: Scene) -> dict[str, np.ndarray]:
    """The facts that hold of some look-alike."""
    found = dict(places(scene))
    if len(scene.seconds) > 1:
        found.update(moves(scene))
    if scene.objects > scene.alike:
        found.update(relations(scene))
    for denial in DENIED:
        if (degrees := found.get(denial.removeprefix("not-"), np.zeros(1))).any():
            found[denial] = FULLY * (degrees == 0)
    return {fact: degrees for fact, degrees in found.items() if degrees.any()}
