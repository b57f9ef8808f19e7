"""A generated world in which order is hard: four look-alikes and a ball, as tracks without pixels.

Each look-alike does a chain of actions that is one small edit from another's, at moments of its own. Two of the actions
are relations to the ball, which wanders. On one track alone they look like any other move.
"""

import random
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pr_support.datasets.shapes import ACTIONS, join_phrases

LOOK_ALIKES = 4
RESTS = 2  # frames in which a look-alike does nothing. An action takes one frame.
SIZE, REACH = 0.2, 0.4  # of the frame's side: how large a track starts, and how far from the middle
UNIT = 1 / 120  # of the frame's side, for each pixel of the shapes' actions
BALL_MOVES = ("left", "right", "up", "down")
RELATIONS = {  # the multiple of the ball's move, then wordings as (present, participle)
    "with": (1, [("copies the ball", "copying the ball"), ("moves with the ball", "moving with the ball")]),
    "against": (-1, [("opposes the ball", "opposing the ball"), ("moves against the ball", "moving against the ball")]),
}
PHRASES = {action: wordings for action, (_, wordings) in (*ACTIONS.items(), *RELATIONS.items())}
DECK = [*ACTIONS, *RELATIONS, *RELATIONS]  # four actions in ten are relations
SENTENCES = (  # the opening, the form of the verbs, what stands between two of them, and before the last
    ("the square that ", 0, ", then ", " and then "),
    ("the square ", 0, ", ", " and "),
    ("a square ", 1, ", ", " and then "),
)

Chain = tuple[str, ...]
Change = tuple[float, ...]  # in x, y and size


class Scene(NamedTuple):
    text: str
    chains: list[Chain]  # of tracks 1 to 4. Track 0 is the ball.
    spots: np.ndarray  # [t, n, 3]: x and y from the frame's middle, and size
    meant: int  # the one track that fits the text


def stutters(chain: Chain) -> bool:
    return any(action == following for action, following in pairwise(chain))


def draw_chain(rng: random.Random, steps: int) -> Chain:
    while stutters(chain := tuple(rng.choices(DECK, k=steps))):
        pass
    return chain


def describe(rng: random.Random, chain: Chain) -> str:
    opening, tense, between, before_last = rng.choice(SENTENCES)
    return opening + join_phrases([rng.choice(PHRASES[action])[tense] for action in chain], between, before_last)


def edit(rng: random.Random, chain: Chain) -> Chain:
    """Swap two actions. If the same one is drawn twice, replace it, since a short chain has too few orders."""
    first, second = rng.choices(range(len(chain)), k=2)
    edited = list(chain)
    edited[first], edited[second] = chain[second], chain[first]
    if first == second:
        edited[first] = rng.choice(DECK)
    return tuple(edited)


def family(rng: random.Random, chain: Chain) -> list[Chain]:
    """Different chains, each one edit from the next. `chain` has any place among them, so they do not point to it."""
    while True:
        chains = [chain]
        for _ in range(rng.randrange(LOOK_ALIKES)):
            chains.insert(0, edit(rng, chains[0]))
        while len(chains) < LOOK_ALIKES:
            chains.append(edit(rng, chains[-1]))
        if len(set(chains)) == LOOK_ALIKES and not any(map(stutters, chains)):
            return chains


def change(action: str, ball: Change) -> Change:
    """What an action does in a frame in which the ball makes this move."""
    return tuple(RELATIONS[action][0] * value for value in ball) if action in RELATIONS else ACTIONS[action][0]


def act(chain: Chain, moments: list[int], ball: list[Change]) -> list[Change]:
    """The change in each frame, for a look-alike that takes its actions at these moments."""
    timetable = dict(zip(moments, chain))
    return [change(timetable[t], move) if t in timetable else (0, 0, 0) for t, move in enumerate(ball)]


def stage(rng: random.Random, chain: Chain, text: str) -> Scene:
    """A scene for a text, with new rivals, places and timing."""
    frames = range(len(chain) + RESTS)
    while True:
        ball: list[Change] = [ACTIONS[rng.choice(BALL_MOVES)][0] for _ in frames]
        chains = rng.sample(family(rng, chain), LOOK_ALIKES)
        timings = [sorted(rng.sample(frames, len(chain))) for _ in chains]
        changes = [act(own, moments, ball) for own, moments in zip(chains, timings)]
        # A rival can fit the text by chance, as when it moves left just as the ball does.
        if sum(own == act(chain, moments, ball) for own, moments in zip(changes, timings)) == 1:
            break
    starts = [(rng.uniform(-REACH, REACH), rng.uniform(-REACH, REACH), SIZE) for _ in range(1 + LOOK_ALIKES)]
    moves = UNIT * np.array([ball, *changes]).swapaxes(0, 1)
    spots = np.concatenate([[starts], moves], dtype=np.float32).cumsum(0)
    return Scene(text, chains, spots, 1 + chains.index(chain))


def generate(part: str, steps: range, texts: int, takes: int) -> list[Scene]:
    """`texts` texts of each number of `steps`, and `takes` scenes for each, because a text costs more than a scene."""
    rng = random.Random(part)
    chains = [draw_chain(rng, length) for length in steps for _ in range(texts)]
    described = [(chain, describe(rng, chain)) for chain in chains]
    return [stage(rng, chain, text) for chain, text in described for _ in range(takes)]
