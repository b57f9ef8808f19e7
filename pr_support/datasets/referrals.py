"""Generated training data for the ready model: a scene, a text that is true of it, and how SigLIP might score the two.

The spreads of the imitated fits were set by eye from SigLIP's scores on real crops: docs/ready.md says which.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pr_support.datasets.facts import true_facts
from pr_support.datasets.scenes import Scene, make_scene
from pr_support.datasets.wordings import RELATIONS, WHERE, Description
from pr_support.tracking.cues import LEAST_FIT, USUAL_FIT, Cues

TRACKS = (1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 9, 12)  # the scenes of a batch have as many each, so nothing is padded
TEXTS_PER_SCENE = 8
ABSENT = 0.07  # the share of texts that are about a kind of thing that is not there
BACKWARDS = 0.5  # the share of scenes with traffic one way that get a text about going the other way
BY_ORDER = 0.3  # the share of scenes in which only the order of moves tells objects apart, the slowest thing to learn
BY_RANK = 0.4  # the share of other scenes with three look-alikes or more whose texts count places, which few texts do
VAGUE = 0.15  # the chance of keeping a text about one object that is as true of another
GROUPS = 1.7  # how much more often a text about several is used, since such texts are few
OWN_TRACKS = 0.5  # the share of scenes without other objects that come as `refer` gets them: no fits, and no camera

Meaning = tuple[tuple[str, ...], bool]  # facts, and whether they are said of several


class Referrals(NamedTuple):
    texts: list[str]
    cues: Tensor  # [b, m, n, CUES]
    meant: Tensor  # [b, n], boolean


def imitate_fits(
    noise: np.random.Generator, scene: Scene, sizes: np.ndarray, said: Description, absent: bool
) -> np.ndarray:
    """[n, 3] fits to the subject, the sentence and the rest of it, from how far each track falls short of the best."""
    count, alike = scene.tracks.boxes.shape[1], scene.alike
    short = np.repeat(noise.uniform(5, 18, (count, 1)), 3, axis=1)
    blurred = noise.uniform(0.3, 2.3) * (sizes.max() - sizes)
    short[:alike] = (noise.normal(0, 1.6 * noise.random(), alike) + blurred)[:, None]
    short[scene.objects :] = noise.normal(6, 4.5, (count - scene.objects, 1)).clip(-2)
    if said.looks:  # of the right kind, but not of these looks
        for n in range(alike, scene.objects):
            short[n] = noise.uniform(2, 8) * np.array([noise.integers(2), 1, noise.random()])
    related = any(fact in RELATIONS for fact in said.facts)
    if scene.objects > alike and (related or noise.random() < 0.15):
        short[alike] = noise.uniform(3, 14), noise.normal(2, 2.5), noise.uniform(-14, -2)
    if absent:
        short = noise.uniform(0, 7, (count, 1)) + noise.normal(0, 1, (count, 3))
    level = min(noise.normal(2, 2.5), LEAST_FIT) if absent else max(noise.normal(USUAL_FIT - 0.5, 3.2), LEAST_FIT + 0.5)
    short = short + noise.normal(0, 0.8 * noise.random(), short.shape)
    short[:, 1] -= short[: count if absent else alike, 1].min()
    fits = level - short + [noise.normal(-1, 2), 0, noise.uniform(-11, 1)]
    if noise.random() < 0.1:  # the parser took the wrong words for the subject
        fits[:, 0] = noise.normal(1, 2) + noise.normal(0, 1.5, count)
    return fits if related or noise.random() < 0.75 else fits[:, [1, 1, 1]]  # a subject and nothing else


def fitting(facts: dict[str, np.ndarray], meaning: Meaning, alike: int) -> np.ndarray:
    """The look-alikes of which all of a meaning's facts hold, and for a text about one, hold best."""
    stated, several = meaning
    degrees = np.array([facts.get(fact, np.zeros(alike)) for fact in stated] or [np.ones(alike)])
    fit = degrees.sum(0) * degrees.all(0)
    return (fit > 0) & (several | (fit == fit.max()))


class Narrator:
    """Finds texts for scenes, and prefers the meanings that it has used least, so that rare ones are learned too."""

    def __init__(self, rng: random.Random, descriptions: Sequence[Description]) -> None:
        self.rng, self.descriptions, self.uses = rng, descriptions, Counter[Meaning]()
        self.compound = [said for said in descriptions if len(said.facts) > 1 and not said.several]
        self.wordings: dict[Meaning, list[Description]] = defaultdict(list)
        for said in descriptions:
            self.wordings[said.facts, said.several].append(said)
        self.shares = {key: len(own) * (GROUPS if key[1] else 1) for key, own in self.wordings.items()}

    def tell(self, scene: Scene, count: int) -> list[tuple[Description, np.ndarray]]:
        """Up to `count` texts, each with the look-alikes that it may mean."""
        facts, told = true_facts(scene), list[tuple[Description, np.ndarray]]()
        true = [meaning for meaning in self.wordings if all(map(facts.__contains__, meaning[0]))]
        due, used = np.array([[self.shares[key] for key in true], [self.uses[key] for key in true]])
        for meaning in self.rng.choices(true, due / (1 + used / due) ** 4, k=4 * count) if true else ():
            meant = fitting(facts, meaning, scene.alike)
            clear = (meant.sum() > 1) == meaning[1] or not meaning[0]
            if meant.any() and (clear or (not meaning[1] and self.rng.random() < VAGUE)):
                told.append((self.rng.choice(self.wordings[meaning]), meant))
                self.uses[meaning] += 1
            if len(told) == count:
                break

        sideways = {"go-left", "go-right"}
        untaken = sideways - facts.keys() if len(sideways & facts.keys()) == 1 else set()
        if scene.alike == 1 and not untaken & {*(said := self.rng.choice(self.descriptions)).facts}:
            # People say what boxes do not bear out, and still mean the one there is.
            told.append((said, np.ones(1, bool)))
        elif self.compound:  # or they mean the one whose place they name, whatever it seems to do
            said = self.rng.choice(self.compound)
            by_place, by_all = (fitting(facts, (some, False), scene.alike) for some in (said.facts[:1], said.facts))
            if said.facts[0] in WHERE and by_place.any() and not by_all.any():
                told.append((said, by_place))
        backwards = [said for way in untaken for said in self.wordings.get(((way,), False), [])]
        if backwards and self.rng.random() < BACKWARDS:
            told.append((self.rng.choice(backwards), np.zeros(scene.alike, bool)))
        return told


def examples(rng: random.Random, narrator: Narrator, scene: Scene) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Texts about one scene, with their [m, n, CUES] cues and the [n] tracks that they mean."""
    noise, tracks, count = np.random.default_rng(rng.getrandbits(64)), scene.tracks, scene.tracks.boxes.shape[1]
    if own_tracks := scene.alike == count and rng.random() < OWN_TRACKS:
        tracks = tracks._replace(chances=tracks.boxes[..., 0].isfinite().float(), camera=0 * tracks.camera)
    cues, alike = Cues(tracks, scene.seconds), scene.in_frame[:, : scene.alike]
    x, _, sizes = np.nanmean(alike, axis=0).T
    salience = 2 * sizes + 1.5 * np.log(np.isfinite(alike[..., 0]).mean(0)) - 3 * np.abs(x - 0.5)
    for said, meant in narrator.tell(scene, TEXTS_PER_SCENE):
        absent = not own_tracks and rng.random() < ABSENT
        fits = np.full((count, 3), USUAL_FIT) if own_tracks else imitate_fits(noise, scene, sizes, said, absent)
        if not said.several and meant.any():  # of equals, people mean one that is large, long seen and central
            meant = np.arange(scene.alike) == np.where(meant, fits[: scene.alike, 1] + salience, -np.inf).argmax()
        yield said.text, cues(fits), np.append(meant & (not absent), np.zeros(count - scene.alike, bool))


def batches(
    seed: int | str, descriptions: Sequence[Description], size: int, tracks: Sequence[int] = TRACKS
) -> Iterator[Referrals]:
    """Endless batches, each of new scenes."""
    rng = random.Random(seed)
    # One move is told among chains too, so that going left throughout is learned apart from going left for a while.
    moves = [said for said in descriptions if len(said.facts) == 1 and said.facts[0].startswith("go-")]
    ranks = [said for said in descriptions if len(said.facts) == 1 and re.search("second|third|middle", said.facts[0])]
    of_anything, of_moves, of_ranks = (Narrator(rng, own or descriptions) for own in (descriptions, moves, ranks))
    while True:
        count, rows = rng.choice(tracks), list[tuple]()
        while len(rows) < size:
            ordered = count > 1 and rng.random() < BY_ORDER
            scene = make_scene(rng, count, ordered)
            ranked = scene.alike > 2 and rng.random() < BY_RANK
            if ordered:
                rows += examples(rng, of_moves, scene)
            else:
                rows += examples(rng, of_ranks if ranked else of_anything, scene)
        texts, cues, meant = zip(*rows[:size])
        yield Referrals(list(texts), torch.from_numpy(np.stack(cues)), torch.from_numpy(np.stack(meant)))
