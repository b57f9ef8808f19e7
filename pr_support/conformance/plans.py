"""Algorithm 1, on trees whose plans are known because they were built from them."""

import random
import re
from collections.abc import Callable
from itertools import cycle
from typing import Any

from nltk import Tree

from pr_support.conformance.report import Example, Failure, Unchecked, blaming
from pr_support.errors import InputError

NOUN = 'Algorithm 1, "locate the first NP node"'
ALL_VERBS = 'Algorithm 1, "locate all VP nodes"'
ORDER = 'Algorithm 1, "traverse in pre-order"'
SPLIT = 'Algorithm 1, "if has multiple VP children then split them"'
ADD = 'Algorithm 1, "add (N_p, V_p) pair into L"'

SUBJECTS = [
    "(NP (NN panda))",
    "(NP (DT the) (JJ small) (JJ brown) (NN dog))",
    "(NP (NP (DT the) (NN man)) (PP (IN in) (NP (DT a) (JJ red) (NN coat))))",
    "(NP (PRP she))",
    "(NP (NP (DT a) (NN cat)) (CC and) (NP (DT a) (NN rabbit)))",
]
ACTIONS = [
    "(VP (VBD chased) (NP (DT the) (JJ big) (JJ old) (JJ yellow) (NN ball)))",
    "(VP (VBD ate) (NP (NN bamboo)))",
    "(VP (VBD lay) (PRT (RP down)))",
    "(VP (VBD jumped) (PP (IN over) (NP (DT the) (NN fence))))",
    "(VP (VBD turned) (ADVP (RB around)))",
    "(VP (VBD pushed) (NP (DT a) (NN box)) (PP (IN into) (NP (DT the) (NN corner))))",
    "(VP (VBD carried) (NP (NP (DT a) (NN stick)) (CC and) (NP (DT a) (NN rope))))",
    "(VP (VBD walked) (ADVP (RB away)))",
]
# Each {} is an action: one, then flat coordinations, then nested ones.
PREDICATES = [
    "{}",
    "(VP {} (CC and) {})",
    "(VP {} (, ,) {} (CC and) {})",
    "(VP {} (, ,) {})",
    "(VP (VP {} (CC and) {}) (CC but) {})",
    "(VP {} (CC but) (VP {} (CC and) {}))",
    "(VP " + "{} (, ,) " * 6 + "{} (CC and) {})",
]
# A tree, then its plan by the pseudo-code and by the prose of §3.2.
DISPUTED = [
    (
        "(NP (NP (NN panda)) (VP (VP (VBG lying) (PRT (RP down))) (CC and) (VP (VBG eating))))",
        [("panda lying down and eating", "lying down"), ("panda lying down and eating", "eating")],
        [("panda", "lying down"), ("panda", "eating")],
    ),
    (
        "(S (NP (DT the) (NN dog)) (VP (VBZ is) (VP (VBG running))))",
        [("the dog", "is running"), ("the dog", "running")],
        [("the dog", "running")],
    ),
    (
        "(S (PP (IN in) (NP (DT the) (NN park))) (NP (DT a) (NN boy)) (VP (VBZ runs)))",
        [("the park", "runs")],
        [("the park", "runs")],
    ),
    (
        "(S (NP (DT the) (NN cat)) (VP (VBZ sits)) (, ,) (S (VP (VBG purring))))",
        [("the cat", "sits"), ("the cat", "purring")],
        [("the cat", "sits"), ("the cat", "purring")],
    ),
]


def check_agreed(decompose: Callable, seed: int) -> None:
    """Algorithm 1: the main noun with each of one to eight actions, which may be nested or repeated."""
    for _ in range(2):  # a second call shows state that is kept
        check_plan(decompose, "(S (NP (DT the) (NN bird)) (VP (VBZ flies)))", [("the bird", "flies")])
    draw = random.Random(seed)
    for predicate in PREDICATES:
        count = predicate.count("{}")
        for subject, root in zip(SUBJECTS, cycle(["(S {} {})", "(TOP (S {} {} (. .)))"])):
            chosen = draw.sample(ACTIONS, count)
            for actions in [[action] for action in ACTIONS] if count == 1 else [chosen, [*chosen[:-1], chosen[0]]]:
                plan = [(words(Tree.fromstring(subject)), words(Tree.fromstring(action))) for action in actions]
                check_plan(decompose, root.format(subject, predicate.format(*actions)), plan)
    clauses = "(S (S (NP (NN panda)) (VP (VBZ eats))) (CC and) (S (NP (NN panda)) (VP (VBZ sleeps))))"
    check_plan(decompose, clauses, [("panda", "eats"), ("panda", "sleeps")])


def check_disputed(decompose: Callable, reading: str | None) -> None:
    """Algorithm 1: trees on which its readings disagree."""
    if reading is None:
        raise Unchecked('name a reading, "pseudo-code" or "prose"')
    if reading not in ("pseudo-code", "prose"):
        raise InputError(f'reading must be "pseudo-code", "prose" or None, got {reading!r}')
    for tree, by_code, by_prose in DISPUTED:
        check_plan(decompose, tree, by_prose if reading == "prose" else by_code)


def words(phrase: Any) -> str:
    """A text, a list of words or a subtree, without case or punctuation."""
    if isinstance(phrase, Tree):
        phrase = phrase.leaves()
    return " ".join(re.findall(r"\w+", (phrase if isinstance(phrase, str) else " ".join(phrase)).lower()))


def check_plan(decompose: Callable, tree: str, expected: list[tuple[str, str]]) -> None:
    example = Example(tree, (Tree.fromstring(tree),))
    with blaming(example):
        steps = list(decompose(Tree.fromstring(tree)))
        if any(isinstance(step, str | dict) for step in steps):
            raise TypeError(f"expected (noun, verb) pairs, got {steps}")
        pairs = [(step.noun, step.verb) if hasattr(step, "noun") else step for step in steps]
        plan = [(words(noun), words(verb)) for noun, verb in pairs]
    if plan != expected:
        rule, cause = diagnose(plan, expected)
        raise Failure(rule, f"{cause}. Expected {expected}, got {plan}", example)


def diagnose(plan: list[tuple[str, str]], expected: list[tuple[str, str]]) -> tuple[str, str]:
    subject = expected[0][0]
    got, wanted = [verb for _, verb in plan], [verb for _, verb in expected]
    if plan == [(verb, noun) for noun, verb in expected]:
        return ADD, "noun and verb are swapped"
    if wrong := [noun for noun, _ in plan if noun != subject]:
        is_object = wrong[0] and any(f" {wrong[0]} " in f"{verb} " for verb in wanted)
        return NOUN, f'the noun is "{wrong[0]}", {"an object" if is_object else "not the whole main noun phrase"}'
    if whole := [verb for verb in got if verb not in wanted and sum(action in verb for action in wanted) > 1]:
        return SPLIT, f'the coordination "{whole[0]}" is left whole'
    if strange := [verb for verb in got if verb not in wanted]:
        return ADD, f'"{strange[0]}" is not the text of a verb phrase that makes a step'
    if lost := [verb for verb in wanted if verb not in got]:
        return ALL_VERBS, f'the {"last " if lost == wanted[-1:] else ""}verb phrase "{lost[0]}" is lost'
    if len(got) > len(wanted):
        return ADD, "a step is added more than once, or kept from an earlier call"
    if len(got) < len(wanted):
        return ALL_VERBS, "a repeated action is dropped, though it is a step each time"
    return ORDER, "the steps are out of order"
