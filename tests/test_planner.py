import csv
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import trees
from hypothesis import given, settings
from nltk import Tree

from planner import READINGS, Planner, decompose
from pr_support.errors import InputError
from pr_support.parsing import parsers
from pr_support.parsing.words import MAX_WORDS, split_words
from pr_support.pretrained import roberta
from tools.parser.labelled_plans import percent_right


def written(plan):
    return " | ".join(f"{step.noun}: {step.verb}".strip() for step in plan)


def stems(step_words, *wanted):
    return [word for word in step_words.split() if word.rstrip("0123456789") in wanted]


RULES = {
    "(S (NP-SBJ (NN Panda)) (VP (VP (VBG lying) (PRT (RP down))) (CC and) (VP (VBG eating))))": (
        "Panda: lying down | Panda: eating"
    ),
    "(S (NP (PRP he)) (VP (VBZ washes) (CC and) (VBZ dries) (NP (NNS cups))))": "he: washes cups | he: dries cups",
    "(S (NP (PRP it)) (VP (VBZ is) (RB not) (VP (VP (VBG walking)) (CC but) (VP (VBG running)))))": (
        "it: is not walking | it: is running"
    ),
    "(S (NP (PRP it)) (ADVP (RB first)) (VP (VP (VBZ sits)) (ADVP (RB then)) (VP (VBZ runs))))": (
        "it: first sits | it: then runs"
    ),
    "(S (NP (EX There)) (VP (VBZ is) (NP (NP (DT a) (NN man)) (VP (VBG waving)))))": "a man: waving",
    "(S (NP (NN Today)) (NP (NP (NN Ann) (POS 's)) (NN cat)) (VP (VBZ naps)))": "Ann's cat: Today naps",
    "(S (S (NP (NN Ann)) (VP (VBZ waves))) (CC and) (S (NP (NN Bo)) (VP (VBZ nods))))": "Ann: waves | Bo: nods",
    "(NP (NP (NP (NN man)) (VP (VBG waving))) (CC and) (NP (NP (NN dog)) (VP (VBG running))))": (
        "man: waving | dog: running"
    ),
    "(S (NP (PRP he)) (VP (VBZ starts) (S (VP (VBG cutting)))))": "he: starts cutting",
    "(S (NP (PRP he)) (VP (VBZ stands) (S (VP (VBG eating)))))": "he: stands | he: eating",
    "(S (NP (NN Ann)) (VP (VBZ boils) (NP (NN rice)) (SBAR (IN until) (S (NP (PRP it)) (VP (VBZ swells))))))": (
        "Ann: boils rice until it swells"
    ),
    "(S (NP (NN dog)) (VP (VBZ barks) (SBAR (IN as) (S (NP (PRP it)) (VP (VBZ runs))))))": (
        "dog: barks | dog: as it runs"
    ),
    "(NP (NP (NN ball)) (SBAR (WHNP (WDT that)) (S (NP (NN Bo)) (VP (VBZ kicks)))))": "ball that Bo kicks:",
    "(SINV (PP (IN On) (NP (NN top))) (VP (VBZ sits)) (NP (NP (DT a) (NN bird)) (VP (VBG singing))))": (
        "a bird: On top sits | a bird: singing"
    ),
    "(VP (VBZ eats) (PP (PP (IN before) (S (VP (VBG going)))) (CC and) (PP (IN after) (S (VP (VBG coming))))))": (
        ": eats | : before going | : after coming"
    ),
    "(VP (VBZ does) (RB not) (VP (VP (VB move)) (CC and) (VP (VBZ eats))))": ": does not move | : eats",
    "(VP (VP (VBZ begins)) (S (VP (VBG smiling))))": ": begins smiling",
    "(S (VP (VB Open) (NP (PRP it))))": ": Open it",
}


@pytest.mark.parametrize(("tree", "plan"), RULES.items(), ids=RULES.values())
def test_default_reading_follows_its_rules(tree, plan):
    assert written(decompose(Tree.fromstring(tree))) == plan


@pytest.mark.parametrize(
    ("reading", "plan"),
    [
        (
            "pseudo-code",
            "cat not sitting or trying to jump: not sitting or trying to jump | cat not sitting or trying to jump: "
            "sitting | cat not sitting or trying to jump: trying to jump | cat not sitting or trying to jump: to jump"
            " | cat not sitting or trying to jump: jump",
        ),
        ("prose", "cat: sitting | cat: jump"),
        ("default", "cat: not sitting | cat: not trying to jump"),
    ],
)
def test_each_reading_does_what_it_says(reading, plan):
    trying = "(VP (VBG trying) (S (VP (TO to) (VP (VB jump)))))"
    tree = Tree.fromstring(f"(NP (NP (NN cat)) (VP (RB not) (VP (VP (VBG sitting)) (CC or) {trying})))")
    assert written(decompose(tree, reading)) == plan


@settings(max_examples=150)
@given(trees.sentences())
def test_each_verb_of_the_subject_is_one_step_in_text_order(tree):
    verbs = stems(" ".join(tree.leaves()), "act", "denied")
    assert [stems(step.verb, "act", "denied") for step in decompose(tree)] == ([[verb] for verb in verbs] or [[]])


@settings(max_examples=150)
@given(trees.sentences())
def test_a_negation_stays_with_its_verb_and_the_noun_is_the_subject_alone(tree):
    for step in decompose(tree):
        assert bool({"not", "without"} & set(step.verb.split())) == bool(stems(step.verb, "denied"))
        assert len(stems(step.noun, "subject", "act", "denied")) == len(stems(step.noun, "subject")) == 1


def check_plan(plan, words):
    assert plan
    for step in plan:
        assert step.words == tuple(words)
        assert step.noun_positions or step.verb_positions
        for positions in (step.noun_positions, step.verb_positions):
            assert list(positions) == sorted(set(positions) & set(range(len(words))))


def check_text_order(plan):
    """Steps share words, so the order is judged on those that each has to itself: each has one past the last step's."""
    verbs, reached = [set(step.verb_positions) for step in plan], -1
    for index, verb in enumerate(verbs):
        if own := verb.difference(*verbs[:index], *verbs[index + 1 :]):
            assert max(own) > reached
            reached = min(position for position in own if position > reached)


@settings(max_examples=300)
@given(trees.nonsense)
def test_any_tree_gives_a_plan_from_its_own_words(tree):
    for reading in READINGS:
        check_plan(decompose(tree, reading), tree.leaves())
    check_text_order(decompose(tree))


def literal_plan(tree, reading):
    """Algorithm 1 on nltk's own addresses of nodes, which sort in pre-order. It shares no code with planner.py."""
    leaves = tree.treepositions("leaves")
    nodes = sorted(set(tree.treepositions()) - set(leaves))
    nps, vps = ([node for node in nodes if tree[node].label() == label] for label in ("NP", "VP"))
    parents = [vp[:-1] for vp in vps if vp]

    def inside(node, outer):
        return node[: len(outer)] == outer

    def words(node):
        return tuple(i for i, leaf in enumerate(leaves) if inside(leaf, node) and tree[leaf] not in (",", "."))

    if reading == "pseudo-code":
        vps = [vp for vp in vps if parents.count(vp) < 2]
    else:
        nps = [np for np in nps if np not in parents]
        vps = [vp for vp in vps if sum(inside(other, vp) for other in vps) == 1 and (not nps or vp > nps[0])]
    pairs = [(words(nps[0]) if nps else (), words(vp)) for vp in vps]
    return [pair for pair in pairs if pair != ((), ())] or [(words(()), ())]


@pytest.mark.parametrize("reading", ["pseudo-code", "prose"])
@settings(max_examples=200)
@given(tree=trees.sentences() | trees.nonsense)
def test_the_literal_readings_agree_with_a_plain_oracle(reading, tree):
    plan = decompose(tree, reading)
    assert [(step.noun_positions, step.verb_positions) for step in plan] == literal_plan(tree, reading)


def test_decompose_needs_no_torch():
    code = "import sys, nltk, planner; planner.decompose(nltk.Tree('NN', ['dog'])); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)


PLANS = {
    "Panda lying down and eating": "Panda: lying down | Panda: eating",
    "a blue square going down before shrinking": "a blue square: going down | a blue square: before shrinking",
    "the person opens the door, then washes a cup and sits down": (
        "the person: opens the door | the person: then washes a cup | the person: sits down"
    ),
    "person turn a light on.": "person: turn a light on",
    "a person is putting a book on a shelf": "a person: is putting a book on a shelf",
    "She grates and weighs the cheese.": "She: grates the cheese | She: weighs the cheese",
    "the man who isnt walking": "the man: isn't walking",
    "the otter that doesn’t dive": "the otter: doesn't dive",
    "the sleeping koala on the branch": "the sleeping koala on the branch:",
    "Mr. Li sits down.\r\nthe dog barks!": "Mr. Li: sits down | the dog: barks",
    "“the  cafe\u0301\u00a0owner (a man) waving 👋”": "the café owner a man: waving 👋",
}


@pytest.mark.parametrize(("text", "plan"), PLANS.items(), ids=range(len(PLANS)))
def test_texts_as_typed_get_their_plans(text, plan):
    assert written(Planner()(text)) == plan


@pytest.mark.parametrize(
    ("opening", "actions"),
    [
        ("the red circle that", "moves left,grows,falls,slides to the right,gets smaller,rises,moves up"),
        ("green triangle", "moving left,shrinking,falling,sliding to the right,getting bigger,rising,going down"),
        ("the person", "opens the door,washes a cup,sits down,waves,reads a book,stands up,turns off the light"),
    ],
)
def test_a_chain_has_one_step_for_each_action(opening, actions):
    rng = random.Random(0)
    chains = [rng.sample(actions.split(","), length) for length in range(1, 8) for _ in range(3)]
    texts = [
        f"{opening} {rng.choice([' and ', ' and then ']).join(filter(None, [between.join(chain[:-1]), chain[-1]]))}"
        for chain in chains
        for between in [rng.choice([", ", ", then "])]
    ]
    assert [[step.verb.removeprefix("then ") for step in plan] for plan in Planner().plan_many(texts)] == chains


def test_case_and_full_stop_change_no_plan():
    for text in PLANS:
        plans = Planner().plan_many([text, text.upper(), text.lower(), text.rstrip("."), text + "."])
        assert len({written(plan).lower() for plan in plans}) == 1


def test_autocast_changes_no_tree():
    with torch.autocast("cpu"):
        under_autocast = Planner().trees([*PLANS])
    assert under_autocast == Planner().trees([*PLANS])


def test_a_batch_gives_what_its_texts_give_alone_and_parses_each_once(monkeypatch):
    alone, seen, encode_words = [Planner()(text) for text in PLANS], [], roberta.encode_words
    monkeypatch.setattr(roberta, "encode_words", lambda s, layers: seen.extend(s) or encode_words(s, layers))
    assert Planner().plan_many([*PLANS] * 3) == alone * 3
    assert len(seen) == len(set(seen)) > 0
    assert Planner().plan_many([]) == []


def test_a_text_at_the_limit_loses_no_word():
    words = ("the dog " + "runs and jumps , " * MAX_WORDS).split()[:MAX_WORDS]
    used = {i for step in Planner()(" ".join(words)) for i in step.noun_positions + step.verb_positions}
    assert used >= {i for i, word in enumerate(words) if word not in ("and", ",")}


def test_a_tree_too_deep_to_read_is_refused(monkeypatch):
    deep = Tree.fromstring("(VP " * 450 + "(VB go)" + ")" * 450)
    monkeypatch.setattr(parsers, "load_parser", lambda name: lambda sentences: [deep])
    with pytest.raises(InputError, match="phrases deep"):
        Planner()("go")


@pytest.mark.parametrize("option", ["parser", "reading"])
def test_an_unknown_option_lists_the_choices(option):
    with pytest.raises(InputError, match=f"unknown {option} 'x': choose from"):
        Planner(**{option: "x"})


def test_labelled_plans_are_right(reference_data):
    scores = percent_right(reference_data / "expressions" / "plans.tsv", Planner())
    assert scores["mevis"] >= 92 and scores["tacos"] >= 92 and scores["long"] >= 85


def test_real_texts_get_ordered_plans_of_their_own_words_however_batched(reference_data):
    """ALL_TEXTS=1 checks every text, which takes minutes."""
    with open(reference_data / "expressions" / "mevis-valid.tsv", encoding="utf-8", newline="") as file:
        texts = [row["expression"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]
    for path in sorted((reference_data / "tacos").glob("*.json")):
        texts += [text for video in json.loads(path.read_bytes()).values() for text in video["sentences"]]
    assert len(texts) == 20_463
    texts = random.Random(0).sample(texts, len(texts) if os.environ.get("ALL_TEXTS") else 200)
    plans = Planner().plan_many(texts)
    requests = [text for text, plan in zip(texts, plans) if list(plan[0].words) != split_words(text)]
    assert all("Who eats the core?" in text for text in requests)
    for plan in plans:
        check_plan(plan, plan[0].words)
        check_text_order(plan)
    assert [Planner()(text) for text in texts[::20]] == plans[::20]
