"""What the ready model is told about each track: its place, its motion, its fit to the text, and its rivals.

Every track is sampled at the same number of moments across its own life. So a car that crosses a long video in two
seconds is seen as closely as one in a short clip, and the Refiner's work does not grow with the video.

Axes: t key frames, m moments, n tracks.
"""

import numpy as np
from einops import einsum, repeat
from scipy.special import softmax

from pr_support.tracking.boxes import BoxTracks, centred

MOMENTS = 12  # four for each of three moves
CUES = 63
FIT_SCALE = 117.0  # turns SigLIP's dot products into its own logits, less their bias
USUAL_FIT = 11.0  # of a text and a crop that it describes
LEAST_FIT = 4.5  # nearly all true texts fit better than this, and things that are not there fit worse
SURENESS_WEIGHT = 3.0  # logits of fit that an e-fold of the detector's chance is worth
RIVAL_GAP = 3.5  # a track that falls this many logits short of the best counts as half a rival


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


class Cues:
    """The text plays no part in most cues, so those are computed once."""

    def __init__(self, tracks: BoxTracks, seconds: np.ndarray) -> None:
        self.doubt, boxes = doubt(tracks), centred(tracks.boxes).numpy()
        present = ~np.isnan(boxes[..., 0])
        start, end = seconds[present.argmax(0)], seconds[::-1][present[::-1].argmax(0)]
        self.moments = np.linspace(start, end, MOMENTS)
        log_sides = np.log(boxes[..., 2:].clip(1e-3))
        spots = np.concatenate([boxes[..., :2], log_sides.mean(-1, keepdims=True) / 3, log_sides], axis=-1)
        everyone = np.stack([at(seconds, track, self.moments) for track in spots.swapaxes(0, 1)], axis=2)
        own = einsum(everyone, "m n n c -> m n c")  # x, y, size, and the logs of width and height
        self.offsets = (own[:, :, None] - everyone)[..., :3]  # [m, n, n, 3] from every other track

        on_background = own[..., :3] - np.pad(
            at(seconds, tracks.camera.numpy(), self.moments), [(0, 0), (0, 0), (0, 1)]
        )
        steps, steps_in_frame = np.gradient(on_background, axis=0), np.gradient(own[..., :2], axis=0)
        stride, moved = np.linalg.norm(steps, axis=-1, keepdims=True), on_background[-1] - on_background[0]
        extent = np.linalg.norm(np.ptp(on_background, axis=0), axis=-1)
        speed = extent / np.maximum(end - start, 0.1)
        self.heading = moved / (np.linalg.norm(moved, axis=-1, keepdims=True) + 0.02)
        x, y, size, _, log_height = own.mean(0).T
        duration = max(seconds[-1] - seconds[0], 0.1)
        began, ended = (start - seconds[0]) / duration, (end - seconds[0]) / duration
        traits = np.stack([x, y, y + np.exp(log_height) / 2, size, np.log(speed + 0.01) / 8, began / 2], axis=-1)
        ahead = einsum(self.offsets.mean(0), self.heading, "n others c, n c -> n others")
        self.leads = np.concatenate([traits[:, None] - traits, ahead[..., None]], axis=-1)  # [n, n, 7]

        pace = np.concatenate([steps, stride], axis=-1) / (stride.max(0) + 0.005) - [0, 0, 0, 0.5]
        phase = np.linspace(np.full((len(x), 1), -1.5), 1.5, MOMENTS)
        changing = [
            4 * own[..., :2] - 2,
            own[..., 3:] + 1.5,
            signed_log(steps, 0.005),
            signed_log(steps_in_frame, 0.005),
            3 * pace,
            3 * pace * phase,
            2 * (on_background - on_background[0]) / (extent[:, None] + 0.03),
            phase,
        ]
        lasting = [4 * x - 2, 4 * y - 2, *signed_log(moved, 0.03).T, signed_log(extent / np.exp(3 * size), 0.1)]
        lasting += [signed_log(speed, 0.02), np.sqrt(4 * began), np.sqrt(4 - 4 * ended), self.doubt / SURENESS_WEIGHT]
        self.own = np.concatenate([*changing, repeat(np.stack(lasting), "c n -> m n c", m=MOMENTS)], axis=-1)

    def __call__(self, fits: np.ndarray) -> np.ndarray:
        """[n, 3] fits to a text's subject, to all of it and to the rest of it -> [m, n, CUES].

        A track's rivals are the others that fit about as well as the best. Its landmark is what fits the rest.
        """
        scores = fits[:, 1] + self.doubt
        by_subject = scores + (fits[:, 0] - fits[:, 1]) / 2
        standing = 1 / (1 + np.exp((by_subject.max() - by_subject - RIVAL_GAP).clip(max=30) * 1.2))
        others = 1 - np.eye(len(fits))
        rivals = others * standing
        landmarks = others * softmax(scores + fits[:, 2] - fits[:, 1] - fits[:, 0] / 2)
        sides = 1 / (1 + np.exp(-(self.leads / 0.015).clip(-30, 30)))
        beaten, beaten_by = (einsum(rivals, side, "n others, n others c -> n c") for side in (sides, 1 - sides))
        gaps = np.column_stack([fits - fits[by_subject.argmax()], scores - scores.max()])
        lasting = [(fits - USUAL_FIT) / 4, signed_log(gaps, 1), 2 * standing[:, None] - 1]
        lasting += [2 * np.log1p(beaten) - 1, 2 * np.log1p(beaten_by) - 1]

        cues = [self.own, repeat(np.concatenate(lasting, axis=-1), "n c -> m n c", m=MOMENTS)]
        for weights in (rivals, landmarks):
            shares = weights / (weights.sum(1, keepdims=True) + 0.05)
            offset = einsum(self.offsets, shares, "m n others c, n others -> m n c")
            ahead, distance = (offset * self.heading).sum(-1), np.linalg.norm(offset[..., :2], axis=-1)
            cues.append(signed_log(np.dstack([offset, ahead, distance]), 0.05))
        return np.concatenate(cues, axis=-1, dtype=np.float32)
