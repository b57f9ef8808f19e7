"""Algorithm 1, on generated trees."""

import random
import re
from collections.abc import Callable
from itertools import cycle
from typing import Any

from nltk import Tree

from pr_support.conformance.report import Example, Failure, Unchecked, blaming

Plan = list[tuple[str, str]]

NOUN = 'Algorithm 1, "locate the first NP node"'
ALL_VERBS = 'Algorithm 1, "locate all VP nodes"'
ORDER = 'Algorithm 1, "traverse in pre-order"'
SPLIT = 'Algorithm 1, "if has multiple VP children then split them"'
ADD = 'Algorithm 1, "add (N_p, V_p) pair into L"'
PROSE = {NOUN: "§3.2, the first NP with no VP child", SPLIT: "§3.2, every VP with no VP child"}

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
# The pseudo-code and the prose of §3.2 disagree on the first two. The others are hard for either.
DISPUTED = [
    "(NP (NP (NN panda)) (VP (VP (VBG lying) (PRT (RP down))) (CC and) (VP (VBG eating))))",
    "(S (NP (DT the) (NN dog)) (VP (VBZ is) (VP (VBG running))))",
    "(S (PP (IN in) (NP (DT the) (NN park))) (NP (DT a) (NN boy)) (VP (VBZ runs)))",
    "(S (NP (DT the) (NN cat)) (VP (VBZ sits)) (, ,) (S (VP (VBG purring))))",
]


def check_agreed(decompose: Callable, seed: int) -> None:
    """The main noun with each of one to eight actions, which may be nested or repeated."""
    trees = ["(S (NP (DT the) (NN bird)) (VP (VBZ flies)))"] * 2  # a second call shows state that is kept
    draw = random.Random(seed)
    for predicate in PREDICATES:
        count = predicate.count("{}")
        for subject, root in zip(SUBJECTS, cycle(["(S {} {})", "(TOP (S {} {} (. .)))"])):
            chosen = draw.sample(ACTIONS, count)
            choices = [[action] for action in ACTIONS] if count == 1 else [chosen, [*chosen[:-1], chosen[0]]]
            trees += [root.format(subject, predicate.format(*actions)) for actions in choices]
    trees.append("(S (S (NP (NN panda)) (VP (VBZ eats))) (CC and) (S (NP (NN panda)) (VP (VBZ sleeps))))")
    for tree in trees:
        check_plan(decompose, tree, by_prose=False)


def check_disputed(decompose: Callable, reading: str | None) -> None:
    """Trees on which the readings disagree."""
    if reading is None:
        raise Unchecked('name a reading, "pseudo-code" or "prose"')
    for tree in DISPUTED:
        check_plan(decompose, tree, by_prose=reading == "prose")


def right_plan(tree: Tree, by_prose: bool) -> Plan:
    def nodes(label: str, most_vp_children: float) -> list[str]:
        found = tree.subtrees(lambda node: node.label() == label)
        return [words(node) for node in found if sum(child.label() == "VP" for child in node) <= most_vp_children]

    noun = nodes("NP", 0 if by_prose else float("inf"))[0]
    return [(noun, verb) for verb in nodes("VP", 0 if by_prose else 1)]


def words(phrase: Any) -> str:
    """A text, a list of words or a subtree, without case or punctuation."""
    if isinstance(phrase, Tree):
        phrase = phrase.leaves()
    return " ".join(re.findall(r"\w+", (phrase if isinstance(phrase, str) else " ".join(phrase)).lower()))


def check_plan(decompose: Callable, tree: str, by_prose: bool) -> None:
    example, expected = Example(tree, (Tree.fromstring(tree),)), right_plan(Tree.fromstring(tree), by_prose)
    with blaming(example):
        steps = list(decompose(Tree.fromstring(tree)))
        if any(isinstance(step, str | dict) for step in steps):
            raise TypeError(f"expected (noun, verb) pairs, got {steps}")
        pairs = [(step.noun, step.verb) if hasattr(step, "noun") else step for step in steps]
        plan = [(words(noun), words(verb)) for noun, verb in pairs]
    if plan != expected:
        rule, cause = diagnose(plan, expected)
        rule = PROSE.get(rule, rule) if by_prose else rule
        raise Failure(rule, f"{cause}. Expected {expected}, got {plan}", example)


def diagnose(plan: Plan, expected: Plan) -> tuple[str, str]:
    subject = expected[0][0]
    got, wanted = [verb for _, verb in plan], [verb for _, verb in expected]
    if plan == [(verb, noun) for noun, verb in expected]:
        return ADD, "noun and verb are swapped"
    if noun := next((f" {noun} " for noun, _ in plan if noun != subject), None):
        causes = {
            "which runs past the main noun phrase": f" {subject} " in noun,
            "an object": any(noun in f"{verb} " for verb in wanted),
            "not the whole main noun phrase": noun in f" {subject} ",
        }
        return NOUN, f'the noun is "{noun.strip()}", {next(filter(causes.get, causes), "not the main noun phrase")}'
    for verb in got:
        if verb not in wanted and (parts := [action for action in wanted if action in verb]):
            fault = "is a step as well as its parts" if set(parts) <= set(got) else "is left whole"
            return SPLIT, f'"{verb}" {fault}'
        if verb not in wanted:
            return ADD, f'"{verb}" is not the text of a verb phrase that makes a step'
    if lost := [verb for verb in wanted if verb not in got]:
        return ALL_VERBS, f'the {"last " if lost == wanted[-1:] else ""}verb phrase "{lost[0]}" is lost'
    if len(got) > len(wanted):
        return ADD, "a step is added more than once, or kept from an earlier call"
    if len(got) < len(wanted):
        return ALL_VERBS, "a repeated action is dropped, though it is a step each time"
    return ORDER, "the steps are out of order"
