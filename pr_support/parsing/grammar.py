"""What the default reading asks of a tree: where are the subject and the verbs, and whom is a clause about?"""

from collections.abc import Iterator
from itertools import pairwise, takewhile

from pr_support.parsing.phrases import (
    ADVERBS,
    AUXILIARY,
    CLAUSES,
    CONNECTIVE,
    NEGATION,
    NOUNS,
    SEPARATORS,
    TAKES_GERUND,
    VERBS,
    Parts,
    Phrase,
)

VERBAL = {"VP", *VERBS}


def governor(parts: Parts, index: int) -> Phrase | None:
    """The verb right before parts[index], adverbs aside. "Then" parts two verbs, unless the first is an auxiliary."""
    before = [i for i in range(index) if parts[i].label not in ADVERBS]
    if not before or (verb := parts[before[-1]]).label not in VERBS:
        return None
    return verb if is_auxiliary(verb) or all(part.text != "then" for part in parts[before[-1] : index]) else None


def is_auxiliary(verb: Phrase) -> bool:
    return verb.label in ("MD", "TO") or bool(AUXILIARY.fullmatch(verb.text))


def is_negation(part: Phrase) -> bool:
    return part.label in ADVERBS and bool(NEGATION.search(part.text))


def still_governing(shared: Parts, lead: Parts, predicate: Phrase) -> list[Phrase]:
    """What a later conjunct keeps of the words before the first: no "first" or "neither", and no "not" past a "but"."""
    contrast = any(part.text == "but" for part in lead)
    if predicate.form == "VBZ" and any(part.label in VERBS for part in shared):  # "does not move and eats"
        shared, contrast = [part for part in shared if part.label not in VERBS], True
    return [part for part in shared if (not contrast if is_negation(part) else part.label not in {"CC", *ADVERBS})]


def is_complement(parts: Parts, index: int) -> bool:
    """Whether parts[index] only completes the verb before it: "starts cutting", "gets pushed"."""
    if index and parts[index].label == "S" and parts[index - 1].label == "VP":  # the verb has a phrase to itself
        return bool(TAKES_GERUND.fullmatch(parts[index - 1].text))
    verb = governor(parts, index)
    return verb is not None and (parts[index].form != "VBG" or bool(TAKES_GERUND.fullmatch(verb.text)))


def find_predicates(parts: Parts) -> list[int]:
    """Which of a phrase's parts are its main verbs, verb phrases or coordinated clauses."""
    found: list[int] = []
    has_verb = any(part.label in VERBAL for part in parts)
    for index, part in enumerate(parts):
        if not part.form:
            continue
        verb = governor(parts, index)
        if verb and is_auxiliary(verb) and part.label in {"S", "UCP", *VERBAL} and not subject_of(part):
            found[-1:] = [index]  # it takes the place of its auxiliary
        elif part.label in CLAUSES:
            if not has_verb or (found and parts[index - 1].label == "CC" and part.form != "TO"):
                found.append(index)
        elif part.label in VERBAL and not is_complement(parts, index):
            found.append(index)
    return found


def subject_of(clause: Phrase) -> list[Phrase]:
    """The last noun phrase before the verb, so never a fronted one, with the modifiers that follow it."""
    if clause.label not in CLAUSES:
        return []
    before = clause.children
    if clause.label not in ("SINV", "SQ"):  # these put their subject after a verb
        before = tuple(takewhile(lambda part: part.label not in VERBAL, before))
    starts = [index for index, part in enumerate(before) if part.label in {"WHNP", *NOUNS}]
    if not starts:
        return []
    modifiers = takewhile(lambda part: part.label in ("PP", "ADJP", "PRN", "SBAR", ","), before[starts[-1] + 1 :])
    return [before[starts[-1]], *modifiers]


def conjuncts(parts: Parts, predicates: list[int]) -> Iterator[tuple[Parts, Phrase, Parts]]:
    """Each predicate, with the parts that lead into it ("and then") and those that follow it (its objects)."""
    starts = [predicates[0]]
    links = {i for i, part in enumerate(parts) if part.label in SEPARATORS or part.text == "then"}
    for previous, index in pairwise(predicates):
        runs = [i for i in range(previous + 1, index) if i in links and i - 1 not in links]
        starts.append(max(runs, default=previous + 1 if parts[previous].children else index))
    for start, index, end in zip(starts, predicates, [*starts[1:], len(parts)]):
        yield parts[start:index], parts[index], parts[index + 1 : end]


def shares_objects(predicate: Phrase, own: Parts, last: Parts) -> bool:
    """Whether what follows the last conjunct belongs to this one too. A lone verb takes it only for its noun phrase."""
    is_bare = all(part.label in {"PRT", *SEPARATORS} for part in own)
    return is_bare and (bool(predicate.children) or any(part.label == "NP" for part in last))


def inner_clause(part: Phrase) -> Phrase | None:
    """The clause that a word such as "that" or "before" opens, or `part` itself if it is a clause."""
    clause = part.child("S", "VP") if part.label in ("SBAR", "PP") else part
    return clause if clause and clause.label in ("S", "VP", "RRC") and clause.form else None


def is_adjunct(parts: Parts, index: int, noun: Parts) -> bool:
    """Whether parts[index] is a further action of `noun`: "using a knife", "before leaving", "as he sits down"."""
    part, clause = parts[index], inner_clause(parts[index])
    if clause is None or part.label == "VP":
        return False
    if clause is part:
        return not subject_of(part) and part.form in ("VBG", "VBN") and not is_complement(parts, index)
    openers = part.children[: part.children.index(clause)]
    if not any(CONNECTIVE.fullmatch(opener.text) for opener in openers):
        return False
    subject = subject_of(clause)
    return not subject or refers_to(subject[0].text, noun, parts[:index])


def refers_to(word: str, noun: Parts, earlier: Parts) -> bool:
    """Whether `word` is a pronoun for `noun`. "It" and "they" rather mean an object, if the earlier parts have one."""
    name = " ".join(part.text for part in noun)
    if word == name or name in ("he", "she", "it", "they", "i", "we", "you"):
        return word == name
    nouns = [node for part in noun for node in part.preorder() if node.label in ("NN", "NNS")]
    if word == "they" and nouns and nouns[0].label == "NNS":
        return True
    return word in ("he", "she") or (word in ("it", "they") and not any(part.label == "NP" for part in earlier))


def split_adjuncts(parts: Parts, noun: Parts, start: int = 0) -> tuple[list[Phrase], list[Phrase]]:
    """parts[start:] without their adjuncts, and those adjuncts."""
    kept, adjuncts = [], []
    for index, part in enumerate(parts[start:], start):
        if is_adjunct(parts, index, noun):
            adjuncts.append(part)
        elif _may_hold_adjuncts(part):
            inner_kept, inner_adjuncts = split_adjuncts(part.children, noun)
            if any(inner.label not in SEPARATORS for inner in inner_kept):
                kept.append(Phrase.joining(part.label, inner_kept))
            adjuncts += inner_adjuncts
        else:
            kept.append(part)
    return kept, adjuncts


def _may_hold_adjuncts(part: Phrase) -> bool:
    """A complement with no subject ("to cut it before leaving"), an aside, or "before leaving and after eating"."""
    if part.label in ("PP", "SBAR"):
        return bool(part.child("CC") and part.child(part.label))
    return part.label in ("S", "VP", "PRN") and bool(part.children) and not subject_of(part)


def split_noun(parts: Parts) -> list[tuple[list[Phrase], list[list[Phrase]]]]:
    """Each noun, and each clause about it with whatever trails that clause.

    "A man standing and a dog that runs" has two nouns; "a man and a dog running" has one.
    """
    groups: list[tuple[list[Phrase], list[list[Phrase]]]] = [([], [])]
    pieces = list(_pieces(parts))
    for index, piece in enumerate(pieces):
        noun, clauses = groups[-1]
        clause = inner_clause(piece)
        is_about_noun = clause and (is_adjunct([piece], 0, noun) or (piece.label != "PP" and not subject_of(clause)))
        if is_about_noun and any(node.label in {"CD", *NOUNS} for part in noun for node in part.preorder()):
            clauses.append([piece])
        elif not clauses:
            noun.append(piece)
        elif pieces[index - 1].label in SEPARATORS and piece.label in {"DT", *NOUNS}:
            groups.append(([piece], []))
        elif piece.label not in SEPARATORS:
            clauses[-1].append(piece)
    return groups


def _pieces(parts: Parts) -> Iterator[Phrase]:
    """Open noun phrases as far as their own clauses. Prepositional phrases and possessives stay closed."""
    for part in parts:
        is_group = part.label in ("NP", "NX", "PRN", "UCP", "FRAG") and not part.child("POS")
        if part.form and (is_group or (part.label == "SBAR" and part.child("SBAR") and not inner_clause(part))):
            yield from _pieces(part.children)
        else:
            yield part
