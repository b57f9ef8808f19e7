"""Hypothesis strategies for trees. Every word is numbered, so a word names its own position."""

import re

from hypothesis import strategies as st
from nltk import Tree

ROLES = {  # the stem of each generated word says what the Planner owes it
    "subject": "the head of the subject",
    "act": "a verb of the subject",
    "denied": "a verb of the subject, under a negation",
    "other": "a verb that is no step",
}
OBJECTS = [
    "",
    "(ADVP (RB away))",
    "(NP (DT the) (NN thing))",
    "(PP (IN near) (NP (NP (NN thing)) (VP (VBG other))))",
    "(NP (NP (NN thing)) (SBAR (WHNP (WDT that)) (S (VP (VBZ other)))))",
    "(S (VP (TO to) (VP (VB other))))",
    "(SBAR (IN while) (S (NP (NN thing)) (VP (VBZ other))))",
]
LINKS = ["(CC and)", "(, ,)", "(CC or)", "(, ,) (ADVP (RB then))", "(CC and) (ADVP (RB then))"]


@st.composite
def verb_phrases(draw, tag, stem="act", depth=2):
    shapes = ["plain", "flat"] + ["coordinated", "auxiliary", "negated", "adjunct", "without"] * (depth > 0)
    shape, objects = draw(st.sampled_from(shapes)), draw(st.sampled_from(OBJECTS))

    def inner(tag, stem=stem):
        return draw(verb_phrases(tag, stem, depth - 1))

    if shape == "plain":
        return f"(VP ({tag} {stem}) {objects})"
    if shape == "flat":
        return f"(VP ({tag} {stem}) (CC and) ({tag} {stem}) {objects})"
    if shape == "coordinated":
        return f"(VP {inner(tag)} {' '.join(f'{link} {inner(tag)}' for link in draw(few(LINKS, 1)))})"
    if shape == "auxiliary":
        return f"(VP ({tag} is) {inner('VBG')})"
    if shape == "negated":
        return f"(VP ({tag} does) (RB not) {inner('VB', 'denied')})"
    if shape == "without":
        return f"(VP ({tag} {stem}) {objects} (PP (IN without) (S {inner('VBG', 'denied')})))"
    opening = draw(st.sampled_from(["(PP (IN before) (S", "(SBAR (IN while) (S", "(SBAR (IN as) (S (NP (PRP she))"]))
    return f"(VP ({tag} {stem}) {objects} {opening} {inner('VBG', 'act')})))"


def few(choices, least=0):
    return st.lists(st.sampled_from(choices), min_size=least, max_size=2)


@st.composite
def sentences(draw):
    """Well-formed sentences about one subject. The stems of their words are the keys of ROLES."""
    noun = draw(st.sampled_from(["(NP (NN subject))", "(NP (DT the) (VBG other) (NN subject))"]))
    if draw(st.booleans()):
        noun = f"(NP {noun} (PP (IN in) (NP (NN thing))))"
    if draw(st.booleans()):
        noun = f"(NP {noun} {draw(verb_phrases('VBG'))})"
    if draw(st.booleans()):
        noun = f"(NP {noun} (SBAR (WHNP (WDT that)) (S {draw(verb_phrases('VBZ'))})))"
    if draw(st.booleans()):
        fronted = draw(
            st.sampled_from(["", "(PP (IN in) (NP (NN thing)))", "(PP (IN after) (S (VP (VBG act)))) (, ,)"])
        )
        noun = f"(S {fronted} {noun} {draw(verb_phrases('VBZ'))} (. .))"
    tree = Tree.fromstring(f"(ROOT {noun})")
    for number, place in enumerate(tree.treepositions("leaves")):
        tree[place] = re.sub(f"^({'|'.join(ROLES)}|thing)$", rf"\g<1>{number}", tree[place])
    return tree


WORDS = ["NN dog", "PRP he", "EX there", "VBZ is", "VBZ runs", "VBG going", "TO to", "RB not", "RB then", "CC and"]
WORDS += ["CC but", ", ,", "IN before", "WDT that", "POS 's"]
LABELS = ["S", "NP", "VP", "PP", "SBAR", "SINV", "FRAG", "UCP", "PRN", "ADVP", "WHNP"]

nonsense = st.recursive(  # whatever a parser might return on a bad day
    st.sampled_from(WORDS).map(lambda word: Tree.fromstring(f"({word})")),
    lambda inner: st.builds(Tree, st.sampled_from(LABELS), st.lists(inner, min_size=1, max_size=4)),
    max_leaves=14,
).filter(lambda tree: set(tree.leaves()) != {","})
