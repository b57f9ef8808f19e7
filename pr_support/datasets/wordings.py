"""Generated referring expressions. Each states a few facts about its subject, among words that boxes cannot show.

A text comes first and `scenes` then finds objects that it is true of, because reading a text costs far more than making
a scene. The wordings are in wordings.txt.
"""

import random
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pr_support.datasets.shapes import ACTIONS, chain_pair, join_phrases

MOVES = [*ACTIONS, "still", "jump"]
USUAL_MOVES = MOVES + 3 * ["left", "right", "still"]  # most things keep to the ground
WHERE = 7 * ["left", "right"] + 3 * ["middle", "far", "big", "small"] + 2 * ["top", "bottom", "near"]
WHERE += ["left+top", "right+top", "left+bottom", "right+bottom"]
WHERE += ["second-left", "second-right", "third-left", "third-right"]
HOW = ["moving", "moving", "fast", "slow", "enter", "leave", "earliest", "latest", "lead", "lead", "trail", "trail"]
HOW += ["runner-up", "overtake", "enter+go-left", "enter+go-right", "leave+go-left", "leave+go-right"]
RELATIONS = ["left-of", "right-of", "above", "below", "beside", "follows", "followed", "passes", "toward", "away"]
DENIED = ["not-left", "not-right", "not-middle", "not-go-left", "not-go-right"]
TERSE = 0.25  # the share of texts that say nothing but their facts
WAYS = {"before": 2, "after": 5, "around": 1, "does": 7}  # how often a fact takes each place in a sentence
ONLY_ONE = re.compile("second|third|runner-up|earliest|latest")  # facts that cannot hold of several
IRREGULAR_VERBS = {"be": ("is", "", "are"), "lie": ("lies", "lying", "lie"), "flee": ("flees", "fleeing", "flee")}
IRREGULAR_NOUNS = {"man": "men", "woman": "women", "person": "people", "child": "children", "goose": "geese"}
IRREGULAR_NOUNS |= {"sheep": "sheep", "fish": "fish", "deer": "deer", "wolf": "wolves", "cattle": "cattle"}
SINGULAR, PARTICIPLE, PLURAL = range(3)


class Description(NamedTuple):
    text: str
    facts: tuple[str, ...]  # all of these hold of what it means. "go-left-still" is one move and then another.
    several: bool
    looks: bool  # whether it says more of its subject's looks than the noun does


@cache
def grammar() -> dict[str, list[str]]:
    wordings = defaultdict[str, list[str]](list)
    for line in Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            symbol, listed = line.split(":")
            wordings[symbol] += [wording.strip().replace("_", " ") for wording in listed.split("|")]
    return dict(wordings)


def expand(rng: random.Random, pattern: str) -> str:
    """Make every choice in a pattern, from the innermost outwards."""
    while choice := re.search(r"\{([^}]*)\}|\(([^()]*)\)", pattern):
        options = grammar()[choice[1]] if choice[1] else choice[2].split("/")
        pattern = pattern[: choice.start()] + rng.choice(options) + pattern[choice.end() :]
    return pattern


def with_s(word: str) -> str:
    return re.sub("(?<=[^aeiou])y$", "ie", word) + ("es" if re.search("(s|x|sh|ch|[gd]o)$", word) else "s")


def conjugate(phrase: str, form: int) -> str:
    def inflected(verb: re.Match) -> str:
        stem, doubled = verb.groups()
        return IRREGULAR_VERBS.get(stem, (with_s(stem), f"{stem.removesuffix('e')}{doubled}ing", stem))[form]

    return re.sub(r"(\w+)~(\w?)", inflected, phrase).replace("doing not", "not")


def predicate(rng: random.Random, actions: list[str], several: bool) -> str:
    """Actions one after another, as a relative clause, a main clause or participles."""
    present, be = (PLURAL, "are") if several else (SINGULAR, "is")
    openings = [
        ("{that}", present),
        ("", present),
        ("", PARTICIPLE),
        (be, PARTICIPLE),
        (f"({{that}}/) {be}", PARTICIPLE),
    ]
    opening, form = rng.choice(openings)
    phrases = [expand(rng, action) for action in actions]
    if len(phrases) == 2 and rng.random() < 0.2:
        first, second = phrases
        if rng.random() < 0.7:
            return f"{opening} {conjugate(first, form)} before {conjugate(second, PARTICIPLE)}"
        return f"{opening} {conjugate(second, form)} after {conjugate(first, PARTICIPLE)}"
    if len(phrases) > 1:
        phrases[0] = rng.choice([f"{{first}} {phrases[0]}"] * 4 + [f"{phrases[0]} (first/at first/for a while)"])
    return f"{opening} {conjugate(join_phrases(phrases, ' {between} ', ' {last} '), form)}"


def choose_facts(rng: random.Random) -> list[str]:
    where, how, relation = rng.choice(WHERE), rng.choice(HOW), rng.choice(RELATIONS)
    move, chain = ("-".join(["go", *chain_pair(rng, USUAL_MOVES, n)[0]]) for n in (1, rng.choice([2, 2, 2, 3])))
    alone = [([], 10), ([where], 23), ([move], 12), ([chain], 16), ([how], 9), ([relation], 6)]
    together = [([where, move], 10), ([where, how], 4), ([where, chain], 1), ([where, rng.choice(WHERE)], 4)]
    kinds, weights = zip(*alone, *together, ([rng.choice(DENIED)], 4), (["moving"], 1), (["go-still"], 1))
    return list(dict.fromkeys(rng.choices(kinds, weights)[0]))


def pad(rng: random.Random, actions: list[str]) -> list[str]:
    """Actions, often with words that change nothing."""
    if not actions and rng.random() < 0.8:
        return [rng.choice(["{does nothing}", "{does nothing}", "{does anything}", "{does anything}"])]
    if len(actions) == 1 and rng.random() < 0.2:
        return [" (and/and/and then) ".join(rng.sample([actions[0], "{does nothing}"], 2))]
    if len(actions) == 1 and rng.random() < 0.15:
        return [rng.choice([f"{actions[0]} {{throughout}}", f"{{only}} {actions[0]}"])]
    return actions


def describe(rng: random.Random) -> Description:
    facts, wordy = choose_facts(rng), rng.random() > TERSE
    looks = rng.random() < (0.55 if wordy else 0.25)
    several = rng.random() < (0.15 if facts else 0.4) and not ONLY_ONE.search(" ".join(facts))
    subject, after, actions = "@", [], []
    for fact in ["look"] * looks + facts:
        if fact.startswith("go-") and len(moves := fact.split("-")[1:]) > 1:
            actions += [f"{{does go-{move}}}" for move in moves]
            continue
        usual = {"before": 8, "after": 3, "does": 1} if fact in ("look", "big", "small") else WAYS
        (way,) = rng.choices(list(usual), [weight * (f"{way} {fact}" in grammar()) for way, weight in usual.items()])
        wording = expand(rng, f"{{{way} {fact}}}")
        if way == "does":
            actions.append(wording)
        elif way == "after":
            after.append(wording)
        else:
            subject = f"{wording} {subject}" if way == "before" else wording.replace("@", subject)
    if wordy:
        actions = pad(rng, actions)
        after.insert(rng.randint(0, len(after)), "{aside}" * (rng.random() < 0.2))
    ending = ["{setting}"] * (wordy and rng.random() < 0.45)
    if actions and after and rng.random() < 0.25:  # "is eating on the left"
        ending.insert(rng.randint(0, len(ending)), after.pop())
    doing = [predicate(rng, actions, several)] if actions else []

    noun = expand(rng, "{noun}")
    subject = subject.replace("@", IRREGULAR_NOUNS.get(noun, with_s(noun)) if several else noun)
    text = expand(rng, " ".join(["{several}" if several else "{one}", subject, *after, *doing, *ending]))
    text = re.sub(r"\ba(?= [aeiou])", "an", " ".join(text.replace("@", noun).split()).replace(" ,", ","))
    return Description(text, tuple(part for fact in facts for part in fact.split("+")), several, looks)


def descriptions(part: str, count: int) -> list[Description]:
    """They depend only on the arguments, and each `part` has its own."""
    return [describe(random.Random(f"{part} {index}")) for index in range(count)]
