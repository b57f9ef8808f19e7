"""Algorithm 1 in both of its literal readings, and Planners with one mistake each."""


def text(node):
    return " ".join(node.leaves())


def nodes(tree, label):
    return list(tree.subtrees(lambda node: node.label() == label))


def verb_children(node):
    return sum(child.label() == "VP" for child in node)


def pseudo_code(tree):
    return [(text(nodes(tree, "NP")[0]), text(vp)) for vp in nodes(tree, "VP") if verb_children(vp) < 2]


def prose(tree):
    """Yields subtrees, not text."""
    noun = next(np for np in nodes(tree, "NP") if not verb_children(np))
    yield from ((noun, vp) for vp in nodes(tree, "VP") if not verb_children(vp))


def word_lists(tree):
    return [[noun.title().split(), verb.split()] for noun, verb in pseudo_code(tree)]


def with_noun(pick):
    return lambda tree: [(pick(tree), verb) for _, verb in pseudo_code(tree)]


def with_verbs(pick):
    return lambda tree: [(text(nodes(tree, "NP")[0]), text(vp)) for vp in pick(nodes(tree, "VP"))]


def split_once(vps):
    return [child for child in vps[0] if child.label() == "VP"] or vps[:1]


def split_and_visit(vps):
    return [part for vp in vps for part in split_once([vp]) if not verb_children(part)]


def breadth_first(vps):
    queue = vps[:1]
    for vp in queue:
        queue += [child for child in vp if child.label() == "VP"]
    return [vp for vp in queue if not verb_children(vp)]


FAITHFUL = {"pseudo-code": pseudo_code, "prose": prose, "word lists": word_lists}
FAULTY = {
    "last verb lost": (lambda tree: pseudo_code(tree)[:-1] or pseudo_code(tree), "last verb phrase"),
    "five steps at most": (lambda tree: pseudo_code(tree)[:5], "is lost"),
    "object as the noun": (with_noun(lambda tree: text(nodes(tree, "NP")[-1])), "an object"),
    "head word as the noun": (with_noun(lambda tree: nodes(tree, "NP")[0].leaves()[-1]), "not the whole"),
    "reversed": (lambda tree: pseudo_code(tree)[::-1], "out of order"),
    "breadth first": (with_verbs(breadth_first), "out of order"),
    "coordination whole": (with_verbs(lambda vps: vps[:1]), "left whole"),
    "coordination beside its parts": (with_verbs(lambda vps: vps), "as well as its parts"),
    "inner coordination whole": (with_verbs(split_once), "left whole"),
    "conjuncts twice": (with_verbs(split_and_visit), "more than once"),
    "verb without its object": (lambda tree: [(n, v.split()[0]) for n, v in pseudo_code(tree)], "not the text"),
    "first clause only": (lambda tree: pseudo_code(tree[0] if tree[0].label() == "S" else tree), "is lost"),
    "repeats dropped": (lambda tree: list(dict.fromkeys(pseudo_code(tree))), "repeated action"),
    "pairs swapped": (lambda tree: [(verb, noun) for noun, verb in pseudo_code(tree)], "swapped"),
}
