"""Generated videos for RVOS: shapes that do chains of actions, in look-alike pairs that differ only in their order.

A scene is built first and every object in it is then described, so nothing but the text says which one is meant.
"""

import random
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pr_support.datasets.masks import Expression, MaskSplit, MaskVideo
from pr_support.video import open_video

SIDE = 64
RADII = (5.0, 11.0)
FRAMES_PER_ACTION = 2
COLOURS = {"red": (230, 60, 50), "green": (60, 200, 80), "blue": (70, 110, 240), "yellow": (240, 210, 60)}
FORMS = ("circle", "square", "triangle")
LOOKS = [(colour, form) for colour in COLOURS for form in FORMS]
ACTIONS = {  # the change in (x, y, radius), then wordings as (present, participle)
    "left": ((-6, 0, 0), [("moves left", "moving left"), ("slides to the left", "sliding to the left")]),
    "right": ((6, 0, 0), [("moves right", "moving right"), ("slides to the right", "sliding to the right")]),
    "up": ((0, -6, 0), [("moves up", "moving up"), ("rises", "rising")]),
    "down": ((0, 6, 0), [("moves down", "moving down"), ("falls", "falling")]),
    "grow": ((0, 0, 2.5), [("grows", "growing"), ("gets bigger", "getting bigger")]),
    "shrink": ((0, 0, -2.5), [("shrinks", "shrinking"), ("gets smaller", "getting smaller")]),
}
WORDINGS = (  # the opening, the form of the verbs, what stands between two of them, and before the last
    ("the {} that ", 0, ", then ", " and then "),
    ("the {} ", 0, ", ", " and "),
    ("a {} ", 1, ", ", " and then "),
    ("{} ", 1, ", then ", " and "),
)
HELD_OUT_WORDINGS = (("a {} that ", 0, ", ", " and then "), ("the {} ", 1, ", then ", " and then "))

# Words for what no video shows. Training on them teaches that an unknown word is not the nearest known one.
OTHER_COLOURS = ("white", "black", "grey", "pink", "brown", "violet", "silver", "beige", "turquoise", "maroon")
OTHER_THINGS = (
    *("ring", "cross", "arrow", "diamond", "crescent", "line", "pentagon", "spiral", "cube", "cone"),
    *("cat", "horse", "bird", "fish", "cow", "bear", "woman", "child", "player", "hand"),
    *("truck", "bicycle", "train", "plane", "kite", "cup", "chair", "bottle", "leaf", "cloud"),
)
LOOK = re.compile("|".join(" ".join(look) for look in LOOKS))


class Shape(NamedTuple):
    colour: str
    form: str
    actions: list[str]
    path: np.ndarray  # [t, 3]: x, y and radius


def chain_pair(rng: random.Random, actions: list[str], length: int) -> list[list[str]]:
    """Two different chains. With more than one action, they hold the same actions in another order."""
    while True:
        first = rng.choices(actions, k=length)
        second = rng.sample(first, length) if length > 1 else rng.choices(actions)
        if first != second and all(a != b for chain in (first, second) for a, b in pairwise(chain)):
            return [first, second]


def join_phrases(phrases: list[str], between: str, before_last: str) -> str:
    return before_last.join(filter(None, [between.join(phrases[:-1]), phrases[-1]]))


def _path(rng: random.Random, actions: list[str], frames: int) -> np.ndarray | None:
    """The actions with rests between them, from a start that keeps the shape in view; None if there is none."""
    rests = frames - 1 - FRAMES_PER_ACTION * len(actions)
    moves = [np.tile(np.divide(ACTIONS[action][0], FRAMES_PER_ACTION), (FRAMES_PER_ACTION, 1)) for action in actions]
    for _ in range(rests):
        moves.insert(rng.randint(0, len(moves)), np.zeros((1, 3)))
    path = np.concatenate([np.zeros((1, 3)), *moves]).cumsum(axis=0)
    for axis in (2, 0, 1):
        low, high = RADII if axis == 2 else (path[:, 2], SIDE - path[:, 2])
        least, most = (low - path[:, axis]).max(), (high - path[:, axis]).min()
        if least > most:
            return None
        path[:, axis] += least + (most - least) * rng.random() ** (3 if axis == 2 else 1)  # small shapes fit sooner
    return path


def apart(a: np.ndarray, b: np.ndarray) -> bool:
    return bool((np.abs(a - b)[:, :2].max(axis=1) > a[:, 2] + b[:, 2] - 1).all())


def _place(rng: random.Random, cast: list[Shape], frames: int, crossing: bool) -> list[Shape] | None:
    scene: list[Shape] = []
    for shape in cast:
        for path in (_path(rng, shape.actions, frames) for _ in range(20)):
            if path is not None and (crossing or all(apart(path, other.path) for other in scene)):
                scene.append(shape._replace(path=path))
                break
        else:
            return None
    return scene


def make_scene(rng: random.Random, steps: tuple[int, int], frames: int, crossing: bool = False) -> list[Shape]:
    """Two pairs of look-alikes, in random order. Unless `crossing`, no shape ever covers another."""
    lengths = [rng.randint(*steps) for _ in range(2)]
    while True:
        pairs = zip(rng.sample(LOOKS, 2), (chain_pair(rng, list(ACTIONS), length) for length in lengths))
        cast = [Shape(*look, actions, np.empty((0, 3))) for look, chains in pairs for actions in chains]
        if scene := _place(rng, rng.sample(cast, 4), frames, crossing):
            return scene


def draw(scene: list[Shape]) -> tuple[np.ndarray, np.ndarray]:
    """[t, h, w, 3] frames, and [t, h, w] labels that count the shapes from 1."""
    centres = np.arange(SIDE, dtype=np.float32) + 0.5
    labels = np.zeros((len(scene[0].path), SIDE, SIDE), np.uint8)
    for label, shape in enumerate(scene, start=1):
        x, y, radius = shape.path.T[..., None, None].astype(np.float32)
        dx, dy = np.abs(centres - x) / radius, (centres[:, None] - y) / radius
        if shape.form == "circle":
            labels[dx**2 + dy**2 < 1] = label
        elif shape.form == "square":
            labels[(dx < 0.9) & (np.abs(dy) < 0.9)] = label
        else:
            labels[(2 * dx - 1 < dy) & (dy < 1)] = label
    return np.array([(25, 25, 30), *(COLOURS[shape.colour] for shape in scene)], np.uint8).take(labels, 0), labels


def describe(rng: random.Random, shape: Shape, held_out: bool = False) -> str:
    opening, tense, between, before_last = rng.choice(WORDINGS + HELD_OUT_WORDINGS if held_out else WORDINGS)
    phrases = [rng.choice(ACTIONS[action][1])[tense] for action in shape.actions]
    return opening.format(f"{shape.colour} {shape.form}") + join_phrases(phrases, between, before_last)


def describe_absent(rng: random.Random, present: Sequence[Expression]) -> str:
    """A text like one of those `present`, about a colour and form that none of them has."""
    looks = [" ".join(look) for look in LOOKS]
    absent = [look for look in looks if not any(look in expression.text for expression in present)]
    return LOOK.sub(rng.choice(absent), present[0].text)


def describe_other(rng: random.Random, text: str, colours: Sequence[str], things: Sequence[str]) -> str:
    """`text`, with one of `colours` for its colour, or one of `things` for its form or for both."""
    (colour, form), thing = rng.choice(LOOKS), rng.choice(things)
    return LOOK.sub(rng.choice([f"{rng.choice(colours)} {form}", f"{colour} {thing}", thing]), text)


def with_absent_texts(videos: Sequence[MaskVideo], each: int = 2, others: int = 300) -> list[MaskVideo]:
    """Give every video `each` more texts, which match nothing in it, so that a model learns to find nothing.

    Most are borrowed from other videos. So they need no encoding, and only the video can tell that they do not fit.
    They are drawn together with `others` new texts, about what no video shows.
    """
    rng, texts, extended = random.Random(0), sorted({text for video in videos for text in video.texts}), []
    texts += [describe_other(rng, text, OTHER_COLOURS, OTHER_THINGS) for text in rng.choices(texts, k=others)]
    for video in videos:
        shown = LOOK.findall(" ".join(video.texts))
        unfitting = [text for text in texts if not any(look in text for look in shown)]
        absent = [Expression(f"absent-{k}", text, ()) for k, text in enumerate(rng.sample(unfitting, each))]
        extended.append(replace(video, expressions=(*video.expressions, *absent)))
    return extended


def _masks(labels: np.ndarray, objects: list[str], frames: list[int]) -> np.ndarray:
    return labels[list(frames)] == np.array(objects, np.uint8)[:, None, None, None]


def generate(
    part: str,
    count: int,
    steps: tuple[int, int] = (1, 4),
    crossing: bool = False,
    takes: int = 1,
    crossing_takes: int = 0,
) -> MaskSplit:
    """`count` videos, which depend only on the arguments. Each part has its own; all but "train" add new wordings.

    Each scene is filmed `takes` times from new starting places, because a new text costs more than a new video.
    Shapes may cover each other in all takes if `crossing`, and otherwise in the last `crossing_takes` of them.
    In training, one scene in four describes a shape that is not there, so that a model learns to find nothing.
    """
    rng, frames, videos = random.Random(part), FRAMES_PER_ACTION * steps[1] + 1, list[MaskVideo]()
    while len(videos) < count:
        scene = make_scene(rng, steps, frames, crossing)
        texts = [describe(rng, shape, held_out=part != "train") for shape in scene]
        expressions = [Expression(str(k), text, (str(k + 1),)) for k, text in enumerate(texts)]
        if part == "train" and len(videos) // takes % 4 == 0:
            expressions[0] = Expression("0", describe_absent(rng, expressions), ())
        for take in range(min(takes, count - len(videos))):
            may_cross = crossing or take >= takes - crossing_takes
            pixels, labels = draw((take and _place(rng, scene, frames, may_cross)) or scene)
            video, name, masks = open_video(pixels), f"{part}-{len(videos):04d}", partial(_masks, labels)
            videos.append(MaskVideo(name, video, video.frame_names, tuple(expressions), tuple(range(frames)), masks))
    return MaskSplit("generated", videos, has_masks=True, always_one_target=False)
