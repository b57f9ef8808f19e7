"""The default reading of Algorithm 1: one step for each action of the subject.

It keeps the aim of the paper's two versions on sentences where they lose a verb or a negation, or put the verb in the
noun. The functions here walk the tree and yield steps; grammar.py answers their questions about it.

A predicate is a verb or verb phrase that says something of the subject. A conjunct is one of several predicates joined
by "and" or a comma. An adjunct is a further action in a clause of its own, such as "before leaving".
"""

from pr_support.parsing import grammar
from pr_support.parsing.phrases import VERBS, Parts, Phrase, Steps


def read_default(sentence: Phrase) -> Steps:
    """The sentence's steps, in the order of their main verbs."""

    def place(step: tuple[Parts, Parts]) -> tuple[int, ...]:
        noun, verb = step
        parts = verb or noun  # the last part of a verb phrase holds its main verb
        return parts[-1].positions[:1] if parts else ()

    yield from sorted(read_clause(sentence), key=place)


def read_clause(phrase: Phrase, noun: Parts = (), shared: Parts = ()) -> Steps:
    """One step for each thing that `phrase` says of its subject, or of `noun` if it has no subject of its own.

    `shared` holds the words from higher in the tree that govern each of these steps, such as "does not".
    """
    subject = grammar.subject_of(phrase)
    parts = [part for part in phrase.children if part not in subject]
    predicates = [] if phrase.label == "NP" else grammar.find_predicates(parts)
    if not predicates:
        if noun:
            yield noun, [*shared, phrase]
        else:
            yield from read_noun(phrase.children or [phrase])
        return
    if subject and subject[0].text == "there":  # "There is a man..." is about the man
        said = [inner for part in parts[predicates[0] :] for inner in part.children or [part]]
        yield from read_clause(Phrase.joining("S", [part for part in said if part.label not in VERBS]))
        return
    if subject:
        noun = [part for name, _ in grammar.split_noun(subject) for part in name]

    opening, adjuncts = grammar.split_adjuncts(parts[: predicates[0]], noun)
    for adjunct in adjuncts:  # "After sitting down, ..."
        yield from read_subordinate(adjunct, noun)
    yield from (step for step in read_noun(subject) if step[1])  # "the dog that barks ..."
    yield from read_predicates(parts, predicates, noun, [*shared, *opening])


def read_predicates(parts: Parts, predicates: list[int], noun: Parts, shared: Parts) -> Steps:
    """Algorithm 1's split of coordinated verbs. Each gets a copy of what they share, and its adjuncts follow it."""
    conjuncts = [
        (lead, predicate, *grammar.split_adjuncts([predicate, *rest], noun, start=1))
        for lead, predicate, rest in grammar.conjuncts(parts, predicates)
    ]
    _, _, last_objects, _ = conjuncts[-1]
    for lead, predicate, objects, adjuncts in conjuncts:
        if predicate is not parts[predicates[0]]:
            shared = grammar.still_governing(shared, lead, predicate)
        if grammar.shares_objects(predicate, objects, last_objects):  # "washes and dries the cup"
            objects = [*objects, *last_objects]
        governing = [*shared, *(part for part in lead if part.text not in ("and", "but", "or")), *objects]
        if not predicate.children:
            yield noun, [*governing, predicate]
        else:
            steps = list(read_clause(predicate, noun, governing))
            yield from steps
            noun = steps[-1][0]  # a clause without a subject goes on about the last one
        for adjunct in adjuncts:
            yield from read_subordinate(adjunct, noun)


def read_noun(parts: Parts) -> Steps:
    """A noun phrase is cut where its first clause begins, and its participles and relative clauses are steps."""
    for noun, clauses in grammar.split_noun(parts):
        if not clauses:
            yield noun, ()
        for clause, *trailing in clauses:
            yield from read_subordinate(clause, noun, trailing)


def read_subordinate(part: Phrase, noun: Parts, shared: Parts = ()) -> Steps:
    """A clause about `noun`. Its steps keep their "without" or "as he", and lose a "that"."""
    clause = grammar.inner_clause(part)
    spliced: list[Phrase] = []
    for child in part.children:
        if child is clause:
            spliced += child.children
        elif clause in (None, part) or child.text not in ("that", "which", "who"):
            spliced.append(child)
    yield from read_clause(Phrase.joining("VP", spliced), noun, shared)  # in a VP, "he" does not replace the noun
