"""Generated scenes without pixels: boxes that move, as a detector and a moving camera would report them.

The numbers here are the shape of a distribution, set by eye to be wider than real video. Axes: t frames, n objects.
"""

import random
from typing import NamedTuple

import numpy as np
import torch

from pr_support.datasets.shapes import ACTIONS, chain_pair
from pr_support.datasets.wordings import USUAL_MOVES
from pr_support.tracking.boxes import BoxTracks

DIRECTIONS = {name: np.sign(change) for name, (change, _) in ACTIONS.items()}  # of x, y and the log of the size
FRAMES = (1, 4, 7, 9, 10, 13, 17, 25, 25, 40, 40, 60)
FRAMES_FOR_A_MOVE = 3
FPS = 5


class Scene(NamedTuple):
    """Its first `alike` tracks are of the kind that texts speak of, then come other objects, then false detections."""

    tracks: BoxTracks
    seconds: np.ndarray  # [t]
    alike: int
    objects: int
    chains: list[list[str]]  # each object's moves
    paths: np.ndarray  # [t, objects, 3]: the true x, y and log of the size, on the background
    in_frame: np.ndarray  # the same as the camera sees them, and NaN where it does not


def choose_chains(rng: random.Random, count: int, frames: int, by_order: bool) -> list[list[str]]:
    def chain(*lengths: int) -> list[str]:
        return chain_pair(rng, USUAL_MOVES, min(rng.choice(lengths), frames // FRAMES_FOR_A_MOVE))[0]

    if frames == 1:
        return [["still"]] * count
    style, shared = rng.random(), chain(1, 1, 1, 1, 2)
    if by_order:  # only the order of their moves tells them apart
        pair = chain_pair(rng, USUAL_MOVES, rng.choice([2, 2, 2, 3]))
        near_misses = [pair[0][:-1], pair[0][1:], pair[0][:1], pair[0][-1:], chain(2), chain(1, 2, 3)]
        return (pair + rng.choices(near_misses, k=count))[:count]
    if style < 0.3:  # a herd
        return [shared if rng.random() < 0.9 else chain(1) for _ in range(count)]
    at_rest = rng.choice([0.15, 0.15, 0.15, 0.5, 0.75, 1])
    return [["still"] if rng.random() < at_rest else chain(1, 1, 1, 2, 2, 3) for _ in range(count)]


def choose_lives(noise: np.random.Generator, chains: list[list[str]], frames: int) -> np.ndarray:
    """[t, n]: when each object is there. In some scenes a few come late or go early, and in some they take turns."""
    count, style = len(chains), noise.integers(4)
    shares = [np.ones(count), np.ones(count), noise.uniform(0.1, 1.6, count), noise.uniform(0.05, 0.6, count)][style]
    lengths = np.maximum(shares * frames, [FRAMES_FOR_A_MOVE * len(chain) for chain in chains]).clip(max=frames)
    lengths = lengths.astype(int)
    starts = (noise.uniform(-0.3, 1.3, count).clip(0, 1) * (frames - lengths)).round()
    now = np.arange(frames)[:, None]
    return (now >= starts) & (now < starts + lengths)


def travel(noise: np.random.Generator, chain: list[str], life: np.ndarray, reach: float) -> np.ndarray:
    """[t, 3] offsets from the start. Each move takes its own part of the life, goes about `reach`, and veers."""
    ends = np.cumsum([0, *noise.dirichlet([8] * len(chain))])
    if noise.random() < 0.3:
        ends = np.interp(ends, [0, 1], [noise.uniform(0, 0.25), noise.uniform(0.75, 1)])
    path, age = np.zeros((len(life), 3)), (life.cumsum() - 1) / max(life.sum() - 1, 1)
    for move, start, end in zip(chain, ends, ends[1:]):
        done = np.interp(age, [start, end], [0, 1]) ** noise.lognormal(0, 0.2)
        if move == "jump":
            path[:, 1] -= min(reach, 0.25) * 4 * done * (1 - done)
            path[:, 0] += noise.normal(0, reach / 4) * done
        elif move != "still":
            direction = DIRECTIONS[move] + noise.normal(0, 0.25 * noise.random(), 3)
            direction[:2] += direction[2] * np.array([noise.normal(0, 0.3), 0.25])  # what comes closer sinks
            path += np.outer(done, direction * [1, 0.8, 2.5] * reach * noise.lognormal(0, 0.15))
    return path


def film(
    noise: np.random.Generator, paths: np.ndarray, lives: np.ndarray, chained: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The background's [t, 2] motion, and the paths in the frame. The camera rests, pans, or follows an object."""
    frames, count, _ = paths.shape
    followed = paths[:, noise.integers(count), :2]
    pan = np.outer(np.linspace(0, 1, frames), noise.normal(0, [0.45, 0.06]))
    camera = [0 * pan, 0 * pan, pan, (followed[0] - followed) * noise.uniform(0.6, 1.1)][noise.integers(4)]
    camera = camera - camera.mean(0)
    in_frame = paths + np.pad(camera, [(0, 0), (0, 1)])[:, None]
    overshoot = in_frame[..., :2] - in_frame[..., :2].clip(0.1, 0.9)
    nudge = (overshoot.max(0) + overshoot.min(0)) * chained[:, None]
    paths[..., :2] -= nudge
    in_frame[..., :2] -= nudge
    outside = (np.abs(in_frame[..., :2] - 0.5) > 0.5 + np.exp(in_frame[..., 2:]) / 4).any(-1)
    # A chain of moves must be seen whole, or its text would speak of what nobody saw.
    outside &= ((lives & ~outside).sum(0) > 1) & ~chained
    return camera, np.where((lives & ~outside)[..., None], in_frame, np.nan)


def detect(noise: np.random.Generator, in_frame: np.ndarray, false: int) -> tuple[np.ndarray, np.ndarray]:
    """Boxes and chances, with jitter and misses. A false track is a part or a double of an object, or is anywhere."""
    frames, objects, _ = in_frame.shape
    parts = in_frame[:, noise.integers(objects, size=false)] + noise.normal([0, 0, -0.5], [0.04, 0.04, 0.6], (false, 3))
    somewhere = noise.uniform([0, 0, -3.5], [1, 1, -1.2], (false, 3))
    anywhere = somewhere + noise.normal(0, 0.02, (frames, false, 3)).cumsum(0)
    paths = np.concatenate([in_frame, np.where(noise.random((false, 1)) < 0.4, parts, anywhere)], axis=1)
    count, is_false = objects + false, np.arange(objects + false) >= objects
    if noise.random() < 0.25:  # the tracker slips from a small thing to its neighbour
        slipped = np.arange(frames)[:, None] > frames * noise.uniform(0, 2, count)
        paths[..., 0] += slipped * (paths[..., 2] < -2) * noise.normal(0, 0.1, count)
    aspect = np.exp(np.outer(noise.normal(noise.normal(-0.15, 0.35), 0.2 * noise.random(), count), [1, -1]))
    sides = np.exp(paths[..., 2:]) * aspect
    corners = np.concatenate([paths[..., :2] - sides / 2, paths[..., :2] + sides / 2], axis=-1)
    jitter = noise.normal(0, 1, corners.shape) + noise.normal(0, 0.5, corners.shape).cumsum(0)
    boxes = corners + jitter * np.tile(sides, 2) * noise.lognormal(-4.3, 0.8) * (1 + 2 * is_false[:, None])
    boxes = np.concatenate([boxes[..., :2].clip(0, 0.98), boxes[..., 2:].clip(0.02, 1)], axis=-1)

    unsure = np.exp(noise.uniform(np.where(is_false, -3.7, -1.5), np.where(is_false, -0.4, 0)))
    sureness = np.where(is_false | (noise.random(count) < 0.2), unsure, 1)
    chances = (sureness + (1 - sureness) * sureness * noise.normal(0, 0.8, (frames, count))).clip(0.01, 1)
    present = ~np.isnan(boxes[..., 0])
    brief = is_false & (noise.random(count) < 0.5)
    present &= ~brief | (np.abs(np.arange(frames)[:, None] - present.argmax(0) - noise.integers(3)) < 3)
    found = present & (noise.random((frames, count)) < 0.6 + 0.4 * sureness)
    return np.where(present[..., None], boxes, np.nan), chances * found


def make_scene(rng: random.Random, count: int, by_order: bool = False) -> Scene:
    """A scene of `count` tracks. With `by_order`, two or more look-alikes make the same moves in different orders."""
    noise, frames = np.random.default_rng(rng.getrandbits(64)), rng.choice(FRAMES[2 * by_order :])
    alike = min(count, rng.choices([1, 2, 3, 4, 5, 7, 10], [4 * (not by_order), 7, 6, 4, 2, 2, 1])[0])
    objects = rng.randint(alike, count)
    chains = choose_chains(rng, alike, frames, by_order)
    chains += [rng.choice([rng.choice(chains), ["still"], [rng.choice(USUAL_MOVES)]]) for _ in range(objects - alike)]

    reach = np.exp(noise.uniform(-2.6, -0.4) + noise.normal(0, 0.5 * noise.random(), objects))
    lives, moves = choose_lives(noise, chains, frames), np.array([len(chain) for chain in chains])
    paths = np.stack([travel(noise, *own) for own in zip(chains, lives.T, reach / moves**0.7)], axis=1)
    x, y = noise.uniform(0.08, 0.92, objects), 0.5 + noise.uniform(-0.42, 0.42, objects) * noise.uniform(0.3, 1.3)
    x = 0.5 + (x - 0.5) * (noise.random() if noise.random() < 0.2 else 1)  # one above another
    sizes = noise.uniform(-2.6, -0.9) + noise.uniform(0, 1.3) * (noise.normal(0, 0.6, objects) + 2 * (y - 0.5))
    paths += np.stack([x, y.clip(0.08, 0.92), sizes.clip(-3.5, -0.3)], axis=-1) - paths.mean(0, where=lives[..., None])

    camera, in_frame = film(noise, paths, lives, moves > 1)
    boxes, chances = detect(noise, in_frame, count - objects)
    measured = camera * noise.uniform(0.75, 1.1) + noise.normal(0, 0.003 * noise.random(), camera.shape).cumsum(0)
    tracks = BoxTracks(*(torch.from_numpy(part).float() for part in (boxes, chances, measured)))
    seconds = np.arange(frames) / FPS * rng.choice([1, 1, 1, 2, 4])
    return Scene(tracks, seconds, alike, objects, chains, paths, in_frame)
