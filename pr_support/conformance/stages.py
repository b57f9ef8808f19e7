"""Eq. 2-3: within frames with the noun, then along tracks with the verb, each stage with weights of its own."""

import torch
from einops import reduce

from pr_support.conformance.probe import FRAMES, TOKENS, TOLERANCE, distance
from pr_support.conformance.report import Failure
from pr_support.conformance.tracing import FRAME, TRACK, Operation, Step, place, storage

SPACE, TIME = "Eq. 2, SelfAttnS", "Eq. 3, SelfAttnT"
SCRAMBLED = "a reshape scrambles frames and tokens where a transpose is needed"
MOST_NUDGES = 40  # a module that loops over frames has hundreds of candidates


def check_samples_apart(step: Step) -> None:
    """Eq. 2-3: a batch equals its samples run alone."""
    inputs = step.probe.draw(batch=3, steps=2)
    alone = torch.cat([step.probe(*(x[i : i + 1] for x in inputs)) for i in range(3)])
    if (gap := distance(step.probe(*inputs), alone)) > TOLERANCE:
        seen = (
            f"a batch differs by {gap:.1%} from its samples run alone, so attention or Rep(.) reaches across the "
            "batch. Look at batch_first, and at the order of the axes in each reshape and repeat"
        )
        raise Failure("Eq. 2-3, one video at a time", seen, inputs.example())


def check_reach(step: Step) -> None:
    """Eq. 2-3: the two stages carry every token to every other."""
    reach = reduce(step.output.tokens, "t n (t2 n2 c) -> t n t2 n2", "any", t2=FRAMES, n2=TOKENS)
    reach.view(FRAMES * TOKENS, -1).fill_diagonal_(False)  # Eq. 4 alone takes each token to itself
    t, n, t2, n2 = reach.nonzero().T
    missing = "stage is missing, attends along the wrong axis, or its result is unused"
    if not (n != n2).any():
        step.fail(SPACE, f"no token affects another track: the spatial {missing}")
    if not (t != t2).any():
        step.fail(TIME, f"no token affects another frame: the temporal {missing}")
    if not ((t != t2) & (n != n2)).any():
        step.fail(TIME, "a token affects only its own frame and track: the stages run side by side, not in turn")
    if (t <= t2).all():
        step.fail(TIME, "no frame affects an earlier one: attention is masked to be causal")
    for rule, axes, source, target in [
        (TIME, "t n2", "frame", "track"),
        (TIME, "t t2", "frame", "frame"),
        (SPACE, "n n2", "track", "track"),
    ]:
        if gaps := (~reduce(reach, f"t n t2 n2 -> {axes}", "any")).nonzero().tolist():
            seen = f"{source} {gaps[0][0]} of the input never reaches {target} {gaps[0][1]} of the output"
            step.fail(rule, f"{seen}: {SCRAMBLED}, or attention is masked")


def check_space_first(step: Step) -> None:
    """Eq. 2: tokens are first mixed within each frame."""
    before = step.operations[: step.index(step.framewise[0])] if step.framewise else step.operations
    # A lone value can look like a track's by chance, when other tokens move it by less than the tolerance.
    if any(operation.on_one(TRACK).sum() >= FRAMES for operation in before):
        step.fail("Eq. 2-3, order", "tokens are mixed along tracks before within frames: time comes before space")
    if not step.framewise:
        sizes = [reduce(operation.tokens.int(), "t n e -> e", "sum") for operation in step.operations]
        widest = next((int(size.max()) for size in sizes if (size >= TOKENS).any()), 0)
        cause = "this is joint space-time attention" if widest > 2 * TOKENS else SCRAMBLED
        step.fail(SPACE, f"no value depends on one frame alone. The first to mix tokens mix {widest}: {cause}")


def check_tracks(step: Step) -> None:
    """Eq. 3: after that, a change to one token spreads along its own track and no further."""
    stride = 1 + len(step.framewise) // MOST_NUDGES
    for operation in step.framewise[::-stride]:
        elements = operation.on_one(FRAME).view(operation.values.shape).nonzero()
        frames, tracks = step.spread(operation, tuple(elements[len(elements) // 2])).nonzero().T
        if len(frames) > 1 and len(tracks.unique()) == 1:
            return
    seen = "a change to one token after the spatial stage does not stay in one track"
    step.fail(TIME, f"{seen}: {SCRAMBLED}, or what follows is joint space-time attention")


def check_phrases(step: Step) -> None:
    """Eq. 2-3: the noun joins the tokens before the spatial stage, and the verb between the stages."""
    noun_rule, verb_rule = "Eq. 2, Rep(N_p)", "Eq. 3, Rep(V_p)"
    if not step.output.noun.any():
        also = "" if step.output.verb.any() else ", and so is the verb of Eq. 3"
        step.fail(noun_rule, f"the output is the same for any noun: the noun is ignored{also}")
    if not step.output.verb.any():
        step.fail(verb_rule, "the output is the same for any verb: the verb is ignored")
    mixed = step.framewise[0]
    has_verb = mixed.verb[mixed.on_one(FRAME)].any()
    has_noun = any(x.tokens.any() and x.noun.any() for x in step.operations[: step.index(mixed) + 1])
    if has_verb and not has_noun:
        step.fail(noun_rule, "spatial attention sees the verb and not the noun: noun and verb are swapped")
    if has_verb:
        step.fail(noun_rule, "spatial attention sees the verb as well as the noun")
    if not has_noun:
        step.fail(noun_rule, "the noun joins the tokens only after spatial attention")
    if not any(operation.verb.any() for operation in step.framewise):
        step.fail(verb_rule, "the verb joins the tokens only after temporal attention")


def check_untied(step: Step) -> None:
    """Eq. 2-3: the two stages have weights of their own."""
    names = {storage(weight): name for name, weight in step.probe.module.named_parameters()}

    def matrices(operations: list[Operation]) -> set[tuple[int, int]]:
        products = [operation for operation in operations if operation.is_product and operation.tokens.any()]
        return {place(x) for product in products for x in product.operands if x.ndim > 1 and storage(x) in names}

    end_of_space = step.index(step.framewise[0]) + 1
    temporal = [operation for operation in step.operations[end_of_space:] if operation.verb.any()]
    if tied := matrices(step.operations[:end_of_space]) & matrices(temporal):
        step.fail(
            "Eq. 2-3, untied weights",
            f"space and time are tied: both stages apply {min(names[start] for start, _ in tied)}",
        )


def follows_reordering(step: Step, axis: int) -> bool:
    """Without positions, attention cannot tell one FRAME or TRACK from another."""
    tokens, nouns, verbs = step.inputs
    order = torch.tensor([1, 2, 0, *range(3, tokens.shape[axis + 1])], device=tokens.device)
    reordered = step.probe(tokens.index_select(axis + 1, order), nouns, verbs)
    return distance(reordered, step.output.values.index_select(axis + 1, order)) < TOLERANCE


def note_order(step: Step) -> str | None:
    """Eq. 3: whether the order of frames can be seen."""
    blind = 'reordering the frames only reorders the output, so "sits, then stands" looks like "stands, then sits"'
    return f"{blind}. The paper names no positions in time; consider them" if follows_reordering(step, FRAME) else None


def check_no_positions(step: Step) -> None:
    """Eq. 2-3: with no positions, reordering tokens or frames reorders the output alike."""
    for rule, axis, name in [(SPACE, TRACK, "tokens of every frame"), (TIME, FRAME, "frames")]:
        if not follows_reordering(step, axis):
            seen = f"reordering the {name} does not reorder the output alike"
            step.fail(rule, f"{seen}: a reshape scrambles heads and tokens, or there are positions")
