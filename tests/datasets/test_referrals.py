import random
import re
from itertools import islice

import numpy as np
import pytest
import torch

from pr_support.datasets.facts import FULLY, true_facts
from pr_support.datasets.referrals import Narrator, batches
from pr_support.datasets.scenes import make_scene
from pr_support.datasets.wordings import (
    DENIED,
    HOW,
    PARTICIPLE,
    PLURAL,
    RELATIONS,
    SINGULAR,
    WHERE,
    conjugate,
    descriptions,
)
from pr_support.tracking.boxes import centred

SAID = descriptions("train", 1500)
SCENES = [make_scene(random.Random(seed), 1 + seed % 7, by_order=seed % 3 == 0) for seed in range(400)]


def test_texts_are_plain_words_and_mostly_distinct():
    assert all(re.fullmatch(r"[a-z][a-z ,'-]*[a-z]", said.text) for said in SAID)
    assert len({said.text for said in SAID}) > 0.95 * len(SAID)
    assert SAID[:9] == descriptions("train", 9) != descriptions("validation", 9)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        (SINGULAR, "runs flies passes moves"),
        (PARTICIPLE, "running flying passing moving"),
        (PLURAL, "run fly pass move"),
    ],
)
def test_verbs_are_conjugated(form, expected):
    assert conjugate("run~n fly~ pass~ move~", form) == expected


def test_every_fact_that_a_text_can_state_holds_in_some_scene():
    held = set().union(*map(true_facts, SCENES))
    assert {part for fact in WHERE + HOW + RELATIONS + DENIED for part in fact.split("+")} <= held


def test_a_single_image_has_places_and_no_moves():
    held = set().union(*(true_facts(scene) for scene in SCENES if len(scene.seconds) == 1))
    assert {"left", "big", "not-left"} <= held and not any("go-" in fact for fact in held)


def test_facts_show_in_the_boxes_that_the_model_gets():
    leftmost, going_right = [], []
    for scene in SCENES:
        x, facts = centred(scene.tracks.boxes)[:, : scene.alike, 0], true_facts(scene)
        for n in np.flatnonzero(facts.get("left", 0) == FULLY):
            leftmost.append(x.nanmean(0).argmin() == n)
        for n in np.flatnonzero(facts.get("go-right", 0) == FULLY):
            way = (x[:, n] - scene.tracks.camera[:, 0])[x[:, n].isfinite()]
            going_right.append(way[-1] > way[0])
    assert min(len(leftmost), len(going_right)) > 50 and min(np.mean(leftmost), np.mean(going_right)) > 0.9


def test_a_text_about_a_chain_means_an_object_that_makes_those_moves_in_that_order():
    narrator, checked = Narrator(random.Random(0), SAID), 0
    for scene in (scene for scene in SCENES if scene.alike > 1):
        for said, meant in narrator.tell(scene, 8):
            # Only a text's first fact is sure to hold: one that names a place may be wrong about the rest.
            for chain in (fact.removeprefix("go-") for fact in said.facts[:1] if re.match(r"go-\w+-", fact)):
                assert meant.any() and all(chain in "-".join(scene.chains[n]) for n in np.flatnonzero(meant))
                checked += 1
    assert checked > 50


def test_batches_depend_only_on_their_seed_and_mean_none_one_or_several():
    first, again = (list(islice(batches(0, SAID, 32), 8)) for _ in range(2))
    assert all(a.texts == b.texts and torch.equal(a.cues, b.cues) for a, b in zip(first, again))
    assert all(batch.cues.isfinite().all() for batch in first)
    assert {0, 1, 2} <= {count for batch in first for count in batch.meant.sum(1).tolist()}
