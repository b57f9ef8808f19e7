"""What the ready model is told about each track: its place, its motion, its fit to the text, and its rivals.

Every track is sampled at the same number of moments across its own life. So a car that crosses a long video in two
seconds is seen as closely as one in a short clip, and the Refiner's work does not grow with the video.

Axes: t key frames, m moments, n tracks.
"""

import numpy as np
from einops import einsum, repeat
from scipy.special import expit, softmax

from pr_support.tracking.boxes import BoxTracks, centred

MOMENTS = 12  # four for each of three moves
CUES = 63
FIT_SCALE = 117.0  # turns SigLIP's dot products into its own logits, less their bias
USUAL_FIT = 11.0  # of a text and a crop that it describes
LEAST_FIT = 4.5  # nearly all true texts fit better than this, and things that are not there fit worse
SURENESS_WEIGHT = 3.0  # logits of fit that an e-fold of the detector's chance is worth
RIVAL_GAP = 3.5  # a track that falls this many logits short of the best counts as half a rival
TIE = 0.015  # of the frame: tracks closer than this share their rank
LEAST_STEP, LEAST_WAY = 0.005, 0.03  # of the frame: a box's jitter between two moments, and over a whole life
LEAST_SECONDS = 0.1  # the life of a track that has one frame


def at(seconds: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[t, c] values at other times, in straight lines across NaN and held beyond the ends: [*wanted.shape, c]."""
    known = ~np.isnan(values[:, 0])
    return np.stack([np.interp(wanted, seconds[known], column) for column in values[known].T], axis=-1)


def signed_log(values: np.ndarray, unit: float) -> np.ndarray:
    """So that a drift and a leap both show."""
    return np.arcsinh(values / unit) / 2


def doubt(tracks: BoxTracks) -> np.ndarray:
    """[n] logits, 0 or less, from the detector's mean chance over each track's life."""
    sureness = tracks.chances.sum(0) / tracks.boxes[..., 0].isfinite().sum(0)
    return SURENESS_WEIGHT * sureness.clamp(min=0.01).log().numpy()


def plain_scores(tracks: BoxTracks, fits: np.ndarray) -> np.ndarray:
    """[n]: how good each track looks from its fit to the sentence and the detector's word alone."""
    return fits[:, 1] + doubt(tracks)


def every_moment(lasting: list[np.ndarray]) -> np.ndarray:
    """Cues that hold for a whole life, each [n] or [n, c] -> [m, n, c]."""
    return repeat(np.column_stack(lasting), "n c -> m n c", m=MOMENTS)


def course(in_frame: np.ndarray, on_background: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """[m, n, c]: how each track moves, both in the frame's units and beside its own fastest and furthest."""
    steps = np.gradient(on_background, axis=0)
    stride = np.linalg.norm(steps, axis=-1, keepdims=True)
    pace = np.dstack([steps, stride]) / (stride.max(0) + LEAST_STEP) - [0, 0, 0, 0.5]
    phase = np.linspace(np.full_like(stride[0], -1.5), 1.5, MOMENTS)
    so_far = (on_background - on_background[0]) / (extent[:, None] + LEAST_WAY)
    absolute = signed_log(np.dstack([steps, np.gradient(in_frame, axis=0)]), LEAST_STEP)
    return np.dstack([absolute, 3 * pace, 3 * pace * phase, 2 * so_far, phase])


class Cues:
    """The text plays no part in most cues, so those are computed once.

    Bare factors and offsets only bring a cue near the range from -1 to 1. Changing any means rebuilding the weights.
    """

    def __init__(self, tracks: BoxTracks, seconds: np.ndarray) -> None:
        boxes, self.doubt = centred(tracks.boxes).numpy(), doubt(tracks)
        present = ~np.isnan(boxes[..., 0])
        start, end = seconds[present.argmax(0)], seconds[::-1][present[::-1].argmax(0)]
        moments = np.linspace(start, end, MOMENTS)
        began, ended = (np.stack([start, end]) - seconds[0]) / max(seconds[-1] - seconds[0], LEAST_SECONDS)

        # A spot is x, y and size. A third of the log of a size changes about as much as a place does.
        log_sides = np.log(boxes[..., 2:].clip(1e-3))
        states = np.dstack([boxes[..., :2], log_sides.mean(-1) / 3, log_sides])
        everyone = np.stack([at(seconds, track, moments) for track in states.swapaxes(0, 1)], axis=2)
        spots, log_sides = np.split(einsum(everyone, "m n n c -> m n c"), [3], axis=-1)
        self.offsets = spots[:, :, None] - everyone[..., :3]  # [m, n, n, 3], from each track at that same time

        camera = at(seconds, tracks.camera.numpy(), moments)
        on_background = np.dstack([spots[..., :2] - camera, spots[..., 2]])
        moved, extent = on_background[-1] - on_background[0], np.linalg.norm(np.ptp(on_background, axis=0), axis=-1)
        speed = extent / np.maximum(end - start, LEAST_SECONDS)
        self.heading = moved / (np.linalg.norm(moved, axis=-1, keepdims=True) + 0.02)

        x, y, size = spots.mean(0).T
        foot = y + np.exp(log_sides[..., 1].mean(0)) / 2
        traits = np.column_stack([x, y, foot, size, np.log(speed + 0.01) / 8, began / 2])
        ahead = einsum(self.offsets.mean(0), self.heading, "n others c, n c -> n others")
        self.beats = expit(np.dstack([traits[:, None] - traits, ahead]) / TIE)  # [n, n, traits], from 0 to 1

        travel = [signed_log(moved, LEAST_WAY), signed_log(extent / np.exp(3 * size), 0.1), signed_log(speed, 0.02)]
        life = [np.sqrt(4 * began), np.sqrt(4 - 4 * ended), self.doubt / SURENESS_WEIGHT]
        changing = [4 * spots[..., :2] - 2, log_sides + 1.5, course(spots[..., :2], on_background, extent)]
        self.own = np.dstack([*changing, every_moment([4 * x - 2, 4 * y - 2, *travel, *life])])

    def __call__(self, fits: np.ndarray) -> np.ndarray:
        """[n, 3] fits to a text's subject, to all of it and to the rest of it -> [m, n, CUES].

        A track's rivals are the others that fit about as well as the best. Its landmark is what fits the rest.
        """
        (subject, whole, rest), others = fits.T, 1 - np.eye(len(fits))
        as_subject = (subject + whole) / 2 + self.doubt
        standing = expit(1.2 * (as_subject - as_subject.max() + RIVAL_GAP))
        rivals, landmarks = others * standing, others * softmax(rest - subject / 2 + self.doubt)

        scores = whole + self.doubt
        gaps = np.column_stack([fits - fits[as_subject.argmax()], scores - scores.max()])
        ranks = [einsum(rivals, won, "n others, n others c -> n c") for won in (self.beats, 1 - self.beats)]
        lasting = [(fits - USUAL_FIT) / 4, signed_log(gaps, 1), 2 * standing - 1, 2 * np.log1p(np.hstack(ranks)) - 1]
        cues = [self.own, every_moment(lasting), self.seen_from(rivals), self.seen_from(landmarks)]
        return np.concatenate(cues, axis=-1, dtype=np.float32)

    def seen_from(self, weights: np.ndarray) -> np.ndarray:
        """[m, n, c]: where each track is from the mean of the others, by [n, n] weights. Without any, that is 0."""
        shares = weights / (weights.sum(1, keepdims=True) + 0.05)
        offset = einsum(self.offsets, shares, "m n others c, n others -> m n c")
        ahead, distance = (offset * self.heading).sum(-1), np.linalg.norm(offset[..., :2], axis=-1)
        return signed_log(np.dstack([offset, ahead, distance]), 0.05)
