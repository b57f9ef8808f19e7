"""Generated curves for ready-vtg: how well each frame of an imagined video would fit each step of a text.

A video is a row of scenes, some of which show a step. The steps occur in order, in other orders, alone or not at all.
Levels are SigLIP's logits before its bias. On DAVIS they are about 13 for a true text and -3 for another video's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import binary_dilation, gaussian_filter1d
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

STEPS = (1, 1, 1, 2, 2, 2, 2, 3, 3, 4)
FRAMES = (8, 600)  # the least and the most. Like every size here, it is drawn evenly on a logarithmic scale.
ABSENT = 0.12  # the share of texts that are about another video
TRUE_LEVEL, ABSENT_LEVEL = (12.5, 2.5), (2.5, 3.0)  # the mean and deviation of a curve's top
CONTRAST = (1.5, 22.0)  # from a curve's top to its floor: a small change before a still camera, or a cut
LONG, MOVES_ON = 128, 0.4  # of the videos with more frames than that, this share also show other places
ELSEWHERE = (4.0, 16.0)  # how much lower those places fit
BACKGROUND = -1  # the scene to which a still camera returns. Numbers below it are scenes that are seen once.
SLACK = 0.15  # an occurrence counts if pauses take at most this much more of it than of the tightest one


class Curves(NamedTuple):
    """b texts of p steps, each about its own video of f frames."""

    fits: Tensor  # [b, f, 1 + p]: each frame's fit to the sentence, and then to each step
    spans: Tensor  # [b, o, 2], as fractions of the video, padded with empty spans


def _size(rng: np.random.Generator, least: float, most: float) -> float:
    return least * (most / least) ** rng.random()


def _scenes(rng: np.random.Generator, steps: int, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """What each scene shows, and the frames at which scenes are cut."""
    room = _size(rng, steps + 1, max(steps + 1, min(frames / 3, 100)))  # about as many scenes as this
    pauses = rng.choice([0, 0, 0.3, 0.8])  # the chance of background between two steps, and around them
    repeats = 1 if rng.random() < 0.65 else int(_size(rng, 1, max(1, min(8, room / (steps + 1)))) + 0.5)
    groups = [list(range(steps))] * (repeats if rng.random() < 0.97 else 0)
    while steps > 1 and sum(map(len, groups)) + steps < room + 1 and rng.random() < 0.65:
        groups.append(rng.permutation(steps)[: rng.choice([int(rng.integers(1, steps)), steps, steps])].tolist())
    others = max(int(room) - sum(map(len, groups)), 1) if rng.random() < 0.96 or not groups else 0
    groups += [[BACKGROUND if rng.random() < pauses else BACKGROUND - 1 - other] for other in range(others)]
    shown = []
    for scene in (scene for index in rng.permutation(len(groups)) for scene in groups[index]):
        shown += [BACKGROUND, scene] if rng.random() < pauses else [scene]
    lengths = rng.lognormal(0, rng.uniform(0.2, 0.8), len(shown))
    cuts = np.append(0, lengths.cumsum() * frames / lengths.sum()).round().astype(int)
    return np.array(shown)[np.diff(cuts) > 0], np.unique(cuts)


def _occurrences(shown: np.ndarray, cuts: np.ndarray, steps: int) -> np.ndarray:
    """[o, 2] frames: where the steps follow each other, with no other step between them."""
    first = np.flatnonzero(np.diff(shown, prepend=steps))  # scenes in a row that show the same step are one
    shown, cuts = shown[first], np.append(cuts[first], cuts[-1])
    events, found = np.flatnonzero(shown >= 0), []
    for chain in (events[k : k + steps] for k in range(len(events))):
        if shown[chain].tolist() == list(range(steps)):
            start, end = cuts[chain[0]], cuts[chain[-1] + 1]
            found.append((start, end, np.diff(cuts)[chain].sum() / (end - start)))
    tightest = max((filled for _, _, filled in found), default=0)
    return np.array([(start, end) for start, end, filled in found if filled >= tightest - SLACK]).reshape(-1, 2)


def _heights(rng: np.random.Generator, shown: np.ndarray, steps: int) -> np.ndarray:
    """[scenes, 1 + p], from 0 at a curve's floor to about 1 at its top."""
    alike = rng.uniform(0.1, 0.8)  # how high a scene can reach by only looking like a step
    shared = rng.choice([0, rng.uniform(0, 0.8)])  # steps with one subject raise each other's curves
    step_for_step = np.maximum(shared, alike * rng.random((steps, steps)))
    np.fill_diagonal(step_for_step, 1)
    heights = alike * rng.random((len(shown), steps))
    heights[shown == BACKGROUND] = alike * rng.random(steps) ** 2
    heights[shown >= 0] = step_for_step[shown[shown >= 0]]
    heights += rng.normal(0, rng.uniform(0, 0.35) * (1 - max(alike, shared)), heights.shape)
    sentence = (heights * rng.uniform(0.4, 1, steps)).max(1) + rng.normal(0, 0.08, len(shown))
    return np.column_stack([sentence / max(sentence.max(), 0.5), heights])


def _video(rng: np.random.Generator, steps: int, frames: int) -> tuple[np.ndarray, np.ndarray]:
    shown, cuts = _scenes(rng, steps, frames)
    heights, usual_length = np.repeat(_heights(rng, shown, steps), np.diff(cuts), axis=0), frames / len(shown)
    if rng.random() < 0.5:  # things come into view gradually
        heights = gaussian_filter1d(heights, rng.uniform(0.02, 0.15) * usual_length, axis=0, mode="nearest")
    for scale in (0.3, _size(rng, 1, 4), 2 * usual_length):  # flicker, wobble and drift
        noise = gaussian_filter1d(rng.normal(size=heights.shape), scale, axis=0, mode="wrap")
        noise = noise + rng.random() * noise[:, :1]  # what disturbs a frame disturbs all its curves
        heights = heights + _size(rng, 0.01, 0.09) * (noise - noise.mean(0)) / (noise.std() + 1e-3)

    spans, absent = _occurrences(shown, cuts, steps), rng.random() < ABSENT or not (shown >= 0).any()
    mean, deviation = ABSENT_LEVEL if absent else TRUE_LEVEL
    top = rng.normal(mean, deviation) + rng.normal(0, 1.2, 1 + steps)
    contrast = _size(rng, *CONTRAST) * rng.lognormal(0, 0.25, 1 + steps)
    fits = top + contrast * (heights - (heights.max(0) if absent else 1))
    if frames > LONG and rng.random() < MOVES_ON:  # the steps' place then stands out, and is still not the answer
        near = binary_dilation((shown >= 0) | (rng.random(len(shown)) < 0.03), iterations=int(rng.integers(1, 4)))
        drops = rng.uniform(*ELSEWHERE) * rng.lognormal(0, 0.3, (len(shown), 1)) * rng.lognormal(0, 0.2, 1 + steps)
        fits -= np.repeat(drops * ~near[:, None], np.diff(cuts), axis=0)
    if steps == 1:  # the sentence is its own step
        fits[:, 0] = fits[:, 1]
    return fits, np.vstack([spans[:0] if absent else spans, (0, 0)]) / frames


def batches(seed: list[int], size: int) -> Iterator[Curves]:
    """Endless batches, which depend only on the arguments."""
    rng = np.random.default_rng(seed)
    while True:
        steps, frames = rng.choice(STEPS), round(_size(rng, *FRAMES))
        fits, spans = zip(*(_video(rng, steps, frames) for _ in range(size)))
        padded = pad_sequence([torch.tensor(own) for own in spans], batch_first=True)
        yield Curves(torch.tensor(np.stack(fits)).float(), padded.float())
