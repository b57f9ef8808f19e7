"""§3.4's L_RVOS: match queries to objects one to one, then score each pair.

The paper gives no formula, so no value is compared with a reference. The matching is read from the gradient: a query
is matched with the object whose pixels the loss wants it to raise.

Axes: q queries, o objects, t frames, h w pixels.
"""

from collections.abc import Callable
from itertools import cycle, permutations
from typing import NamedTuple, NoReturn

import torch
from einops import einsum, repeat
from torch import Tensor

from pr_support.conformance.report import Example, Failure, blaming

Pairs = list[tuple[int, int]]  # (query, object)

FRAMES, STRIPES, WIDTH = 3, 4, 8  # a frame is four stripes, each this many pixels wide
DRAWS = 5  # calls that are averaged, for a loss that samples points
ON, OFF = 1.5, -2.0  # logits that are right, but unsure enough to leave a gradient
A, B, NOTHING = [ON, OFF, OFF, OFF], [OFF, ON, OFF, OFF], [OFF] * STRIPES


class Scene(NamedTuple):
    about: str
    scores: Tensor  # [q]
    masks: Tensor  # [q, t, h, w]
    truth: Tensor  # [o, t, h, w]

    def example(self) -> Example:
        return Example(f"{self.about}, with masks {list(self.masks.shape)}", tuple(self[1:]))


def scene(about: str, queries: list[list[float]], objects: list[int], width: int = WIDTH) -> Scene:
    """Each query has a logit for each stripe, and each object is one stripe. All move on by one stripe a frame."""
    stripes = torch.cat([torch.tensor(queries, dtype=torch.float), torch.eye(STRIPES)[objects]])
    moving = torch.stack([stripes.roll(t, dims=1) for t in range(FRAMES)], dim=1)
    drawn = repeat(moving, "q t stripe -> q t h (stripe w)", h=STRIPES * width, w=width)
    return Scene(about, torch.zeros(len(queries)), drawn[: len(queries)].clone(), drawn[len(queries) :].clone())


class Reading(NamedTuple):
    value: float
    noise: float  # how far two readings of one value may be apart
    score_gradient: Tensor  # [q]
    matches: list[Pairs]  # for each frame


class Loss(NamedTuple):
    rule: str
    function: Callable

    def fail(self, seen: str, case: Scene) -> NoReturn:
        raise Failure(self.rule, seen, case.example())

    def __call__(self, case: Scene) -> Reading:
        scores, masks = (x.clone().requires_grad_() for x in (case.scores, case.masks))
        scores.grad, masks.grad = torch.zeros_like(scores), torch.zeros_like(masks)
        with blaming(case.example()), torch.enable_grad():
            calls = [self.function(scores.clone(), masks.clone(), case.truth.clone()) for _ in range(DRAWS)]
            values = torch.stack([torch.as_tensor(call).float().reshape(()) for call in calls])
            if values.requires_grad:
                values.mean().backward()
        values = values.detach()
        if not all(x.isfinite().all() for x in (values, scores.grad, masks.grad)):
            self.fail(f"the loss or its gradient is NaN or infinite for {case.about}", case)
        inside = case.truth * case.truth.roll(1, -1) * case.truth.roll(-1, -1)  # interpolation blurs the rim
        pull = -einsum(masks.grad, inside, "q t h w, o t h w -> t q o")
        matches = [[(q, o) for q, o in (frame > 0).nonzero().tolist()] for frame in pull]
        noise = 6 * values.std() + 1e-4 * values.abs().mean()
        return Reading(float(values.mean()), float(noise), scores.grad, matches)


def check_masks(loss: Loss) -> None:
    """Masks are drawn to their objects."""
    case = scene("one query and one object", [A], [0])
    value, noise, _, matches = loss(case)
    if not any(matches):
        loss.fail("no gradient draws the mask to its object: it is detached or thresholded, or a sign is wrong", case)
    if not all(matches):
        loss.fail(f"the mask of frame {matches.index([])} is not drawn to its object: not every frame counts", case)
    if loss(case._replace(masks=case.masks.flip(1))).value <= value + noise / DRAWS:
        loss.fail("the masks cost no more in the wrong frames: they are pooled over time before they are scored", case)
    # Large, so that few sampled points fall on a rim.
    sure = scene("a perfect prediction", [[6, -6, -6, -6]], [0], width=64)._replace(scores=torch.tensor([6.0]))
    perfect, unsure = loss(sure).value, loss(sure._replace(scores=0 * sure.scores, masks=0 * sure.masks)).value
    if perfect > 0.1 * abs(unsure):
        seen = f"a perfect prediction costs {perfect:.3g}, and logits of zero cost {unsure:.3g}"
        loss.fail(f"{seen}: look at dice's `1 -` and factor 2, and for a sigmoid too many or too few", sure)


def expect(loss: Loss, case: Scene, best: Pairs, cause: str) -> Reading:
    """Every frame must have the `best` pairs. `cause` is the fault if it has others that are one to one."""
    reading = loss(case)
    for pairs in reading.matches:
        if not len(best) == len(pairs) == len({query for query, _ in pairs}):
            loss.fail("the matching is not one to one: two objects share a query, or one has several or none", case)
        if sorted(pairs) != sorted(best):
            loss.fail(f"{cause}: expected the (query, object) pairs {sorted(best)}, got {pairs}", case)
    return reading


def check_matching(loss: Loss) -> None:
    """The best one-to-one matching, in any order."""
    readings = []
    for queries, objects in zip(permutations([A, B, NOTHING]), cycle([[0, 1], [1, 0]])):
        case = scene("two objects, a query that fits each, and an empty query", list(queries), objects)
        best = [(queries.index(A), objects.index(0)), (queries.index(B), objects.index(1))]
        cause = "the best pairs are not taken, so the sign of the cost is wrong or the two indices are swapped"
        if loss(case).matches[0] == [(0, 0), (1, 1)]:
            cause = "there is no matching, or its cost ignores the masks, so query i is paired with object i"
        readings.append(expect(loss, case, best, cause))
        if abs(readings[-1].value - readings[0].value) > max(reading.noise for reading in readings):
            seen = f"the loss is {readings[0].value:.4g} in one order and {readings[-1].value:.4g} in another"
            loss.fail(f"{seen}: a term, such as the class targets, does not follow the matching", case)
    # Both objects like the first query best, and it likes the first object. But the second query is of no use to B.
    for objects in ([0, 1], [1, 0]):
        case = scene("two objects that are nearest to one query", [[2, 1, -3, -3], [1, -3, 1, 1]], objects)
        expect(loss, case, [(0, objects.index(1)), (1, objects.index(0))], "the matching is greedy, not the best")


def check_scores(loss: Loss) -> str | None:
    """Scores, also with no object."""
    case = scene("one object, an empty query and a query that fits", [NOTHING, A], [0])
    empty = scene("no object at all", [NOTHING, A], [])
    gone = case._replace(about="an object that leaves the last frame", truth=case.truth.clone())
    gone.truth[:, -1] = 0
    reading, when_empty, _ = loss(case), loss(empty), loss(gone)
    unmatched, matched = reading.score_gradient
    if not reading.score_gradient.any():
        if abs(loss(case._replace(scores=case.scores + 3)).value - reading.value) > reading.noise:
            loss.fail("the scores change the loss but get no gradient: they are detached", case)
        return f"{loss.rule} ignores the scores, so something else must learn which query is meant"
    if matched >= 0:
        loss.fail("the matched query's score is not raised: the class targets do not follow the matching", case)
    if unmatched <= 0:
        loss.fail("an unmatched query's score is not lowered: it has no no-object target", case)
    if (when_empty.score_gradient <= 0).any():
        loss.fail("with no object at all, the scores are not lowered", empty)
    twins = scene("two equal masks with unequal scores", [A, A], [0])
    cases = [twins._replace(scores=torch.tensor([sign, -sign])) for sign in (2.0, -2.0)]
    if [loss(twin).matches[0] for twin in cases] == [[(1, 0)], [(0, 0)]]:
        loss.fail("the matching prefers the lower score: the class cost has the wrong sign", cases[0])
    return None


def swapping(frame: int) -> Scene:
    case = scene(f"two queries that swap objects in frame {frame}", [A, B], [0, 1])
    case.masks[:, frame] = case.masks[:, frame].flip(0)
    return case


def check_whole_clip(loss: Loss) -> None:
    """One matching for the whole clip."""
    first, second, _ = loss(swapping(0)).matches
    cause = "the matching looks at one frame only" if first == second else "each frame is matched by itself"
    for frame in range(FRAMES):
        expect(loss, swapping(frame), [(0, 0), (1, 1)], cause)


def note_each_frame(loss: Loss) -> str | None:
    """Whether each frame is matched by itself."""
    first, second, _ = loss(swapping(0)).matches
    return "L_f keeps one matching for the whole clip. LMPM matches each frame by itself" if first == second else None


def check_total(total: Callable, frame_loss: Loss, video_loss: Loss) -> None:
    """λf·L_f + λv·L_v."""
    case = swapping(0)
    loss = Loss("§3.4, L_RVOS", lambda *tensors: total(*tensors, 2.0, 7.0))
    frame, video, got = frame_loss(case), video_loss(case), loss(case)

    def has_weights(a: float, b: float) -> bool:
        return abs(a * frame.value + b * video.value - got.value) <= got.noise + 2 * frame.noise + 7 * video.noise

    if not has_weights(2, 7):
        slips = {(7, 2): "λf and λv are swapped", (1, 1): "λf and λv are ignored", (0, 7): "no L_f", (2, 0): "no L_v"}
        cause = next((slip for weights, slip in slips.items() if has_weights(*weights)), "not the weighted sum")
        expected = f"2·{frame.value:.4g} + 7·{video.value:.4g} = {2 * frame.value + 7 * video.value:.4g}"
        loss.fail(f"{cause}: expected λf·L_f + λv·L_v = {expected}, got {got.value:.4g}", case)
