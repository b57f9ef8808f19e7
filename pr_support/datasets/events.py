"""Generated features for VTG: chains of events, each of which also occurs in another order in the same video."""

import random

import numpy as np

from pr_support.datasets.shapes import chain_pair, join_phrases
from pr_support.datasets.vtg import Query, SpanVideo

ROWS, WIDTH = 64, 64  # one row a second
EVENTS = {
    "door": ("opens the door", "pulls the door open"),
    "cup": ("washes a cup", "rinses a cup"),
    "sit": ("sits down", "takes a seat"),
    "book": ("reads a book", "looks at a book"),
    "light": ("turns on the light", "switches the light on"),
    "apple": ("eats an apple", "bites an apple"),
    "floor": ("sweeps the floor", "cleans the floor"),
    "laugh": ("laughs", "smiles"),
}
SUBJECTS = ("the person", "a person", "someone")
JOINS = ((", ", " and "), (", then ", " and then "))
LOOKS = dict(zip([None, *EVENTS], np.random.default_rng(0).normal(size=(len(EVENTS) + 1, WIDTH))))


def _story(rng: random.Random) -> list[list[str]]:
    """Two pairs of chains, in random order. The pairs share no event, so each chain occurs once."""
    names = rng.sample(list(EVENTS), len(EVENTS))
    chains = [chain for half in (names[:4], names[4:]) for chain in chain_pair(rng, half, rng.randint(1, 3))]
    return rng.sample(chains, len(chains))


def generate(part: str, count: int) -> tuple[list[SpanVideo], dict[str, np.ndarray]]:
    """`count` videos and their [rows, d] features, which depend only on the arguments. Each part has its own."""
    rng, videos, features = random.Random(part), list[SpanVideo](), {}
    while len(videos) < count:
        name, queries = f"{part}-{len(videos):04d}", list[Query]()
        rows: list[str | None] = [None] * rng.randint(0, 6)
        for chain in _story(rng):
            start = len(rows)
            rows += [event for event in chain for _ in range(rng.randint(4, 6))]
            text = join_phrases([rng.choice(EVENTS[event]) for event in chain], *rng.choice(JOINS))
            queries.append(Query(f"{name}-{len(queries)}", f"{rng.choice(SUBJECTS)} {text}", ((start, len(rows)),)))
            rows += [None] * rng.randint(2, 6)
        if len(rows) <= ROWS:
            clean = np.stack([LOOKS[event] for event in rows + [None] * (ROWS - len(rows))])
            noise = np.random.default_rng(rng.getrandbits(32)).normal(size=clean.shape)
            features[name] = (clean + noise).astype(np.float32)
            videos.append(SpanVideo(name, float(ROWS), tuple(queries)))
    return videos, features
