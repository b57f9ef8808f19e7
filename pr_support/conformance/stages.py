"""Eq. 2-3: within frames with the noun, then along tracks with the verb, each stage with weights of its own."""

import torch
from einops import reduce

from pr_support.conformance.probe import FRAMES, TOKENS, TOLERANCE, distance
from pr_support.conformance.tracing import FRAME, TRACK, Operation, Step, place, storage

SPACE, TIME = "Eq. 2, SelfAttnS", "Eq. 3, SelfAttnT"
SCRAMBLED = "a reshape scrambles frames and tokens where a transpose is needed, or attention is masked"
MOST_NUDGES = 40  # a module that loops over frames has hundreds of candidates


def check_samples_apart(step: Step) -> None:
    """One video at a time."""
    inputs = step.probe.draw(batch=3, steps=2)
    alone = torch.cat([step.probe(*(x[i : i + 1] for x in inputs)) for i in range(3)])
    if (gap := distance(step.probe(*inputs), alone)) > TOLERANCE:
        seen = f"a batch differs by {gap:.1%} from its samples run alone: attention or Rep(.) reaches across the batch"
        inputs.fail("Eq. 2-3, one video at a time", f"{seen}. Look at batch_first, and at each reshape and repeat")


def check_reach(step: Step) -> None:
    """Every token reaches every other."""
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
    if gaps := (~reach.any(dim=1)).nonzero().tolist():
        seen = "frame {} of the input never reaches frame {}, track {} of the output".format(*gaps[0])
        step.fail(TIME, f"{seen}: {SCRAMBLED}")


def check_order(step: Step) -> None:
    """Within frames, then along tracks."""
    before = step.operations[: step.framewise[0].index] if step.framewise else step.operations
    # A lone value can look like a track's by chance, when other tokens move it by less than the tolerance.
    if any(operation.on_one(TRACK).sum() >= FRAMES for operation in before):
        step.fail("Eq. 2-3, order", "tokens are mixed along tracks before within frames: time comes before space")
    if not step.framewise:
        sizes = [reduce(operation.tokens.int(), "t n e -> e", "sum") for operation in step.operations]
        widest = next((int(size.max()) for size in sizes if (size >= TOKENS).any()), 0)
        cause = "this is joint space-time attention" if widest > 2 * TOKENS else SCRAMBLED
        step.fail(SPACE, f"no value depends on one frame alone. The first to mix tokens mix {widest}: {cause}")

    stride = 1 + len(step.framewise) // MOST_NUDGES
    for operation in step.framewise[::-stride]:
        elements = operation.on_one(FRAME).view(operation.values.shape).nonzero()
        frames, tracks = step.spread(operation, tuple(elements[len(elements) // 2])).nonzero().T
        if len(frames) > 1 and len(tracks.unique()) == 1:
            return
    seen = "a change to one token after the spatial stage does not stay in one track"
    step.fail(TIME, f"{seen}: a reshape scrambles frames and tokens, or what follows is joint space-time attention")


def check_phrases(step: Step) -> None:
    """The noun in space and the verb in time."""
    noun_rule, verb_rule = "Eq. 2, Rep(N_p)", "Eq. 3, Rep(V_p)"
    if not step.output.noun.any():
        also = "" if step.output.verb.any() else ", and so is the verb of Eq. 3"
        step.fail(noun_rule, f"the output is the same for any noun: the noun is ignored{also}")
    if not step.output.verb.any():
        step.fail(verb_rule, "the output is the same for any verb: the verb is ignored")
    mixed = step.framewise[0]
    has_verb = mixed.verb[mixed.on_one(FRAME)].any()
    has_noun = any(x.tokens.any() and x.noun.any() for x in step.operations[: mixed.index + 1])
    if has_verb:
        also = "as well as the noun" if has_noun else "and not the noun: noun and verb are swapped"
        step.fail(noun_rule, f"spatial attention sees the verb {also}")
    if not has_noun:
        step.fail(noun_rule, "the noun joins the tokens only after spatial attention")
    if not any(operation.verb.any() for operation in step.framewise):
        step.fail(verb_rule, "the verb joins the tokens only after temporal attention")


def check_untied(step: Step) -> None:
    """Untied weights."""
    names = {storage(weight): name for name, weight in step.probe.module.named_parameters()}

    def matrices(operations: list[Operation]) -> set[tuple[int, int]]:
        products = [operation for operation in operations if operation.is_product and operation.tokens.any()]
        return {place(x) for product in products for x in product.operands if x.ndim > 1 and storage(x) in names}

    end_of_space = step.framewise[0].index + 1
    temporal = [operation for operation in step.operations[end_of_space:] if operation.verb.any()]
    if tied := matrices(step.operations[:end_of_space]) & matrices(temporal):
        step.fail("Eq. 2-3, untied weights", f"space and time are tied: both stages apply {names[min(tied)[0]]}")


def follows_reordering(step: Step, axis: int) -> bool:
    """Without positions, attention cannot tell one FRAME or TRACK from another."""
    tokens, nouns, verbs = step.inputs
    order = torch.tensor([1, 2, 0, *range(3, tokens.shape[axis + 1])], device=tokens.device)
    reordered = step.probe(tokens.index_select(axis + 1, order), nouns, verbs)
    return distance(reordered, step.output.values.index_select(axis + 1, order)) < TOLERANCE


def note_time(step: Step) -> str | None:
    """Whether the order of frames is seen."""
    blind = 'Reordering the frames only reorders the output, so "sits, then stands" looks like "stands, then sits"'
    return f"{blind}. The paper names no positions in time; consider them" if follows_reordering(step, FRAME) else None


def check_no_positions(step: Step) -> str | None:
    """No positions."""
    for rule, axis, name in [(SPACE, TRACK, "tokens of every frame"), (TIME, FRAME, "frames")]:
        if not follows_reordering(step, axis):
            seen = f"reordering the {name} does not reorder the output alike"
            step.fail(rule, f"{seen}: a reshape scrambles heads and tokens, or there are positions")
    return note_time(step)
