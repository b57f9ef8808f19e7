"""Curves along a video: how they are described to a model, cut into windows, and used to place a span's ends.

`fits` are [f, n]: each of f frames' fit to a sentence, and then to each of its steps, in SigLIP's logits.
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

CUES = 6
ZOOM = 4  # from one length of window to the next. A span that is too long for one is still clear in the other.
FINE_ENOUGH = 1.5  # frames in a clip
DOUBTFUL, SPREAD = 8.0, 5.0  # the fit that parts true texts from false ones, and how far either lies from it
FLOOR, FLAT = 0.1, 0.5  # the share of frames below a curve's floor, and a rise that is mere noise
REACH = 1 / 8  # how far an end may move, as a share of its span: two points of the head's grid


def windows(frames: int, clips: int) -> Tensor:
    """[w, 2] starts and ends, in frames: the whole video, then ever shorter windows that overlap by half."""
    found, length = [(0, frames)], frames
    while length > FINE_ENOUGH * clips:
        length = max(length // ZOOM, clips)
        starts = [*range(0, frames - length, length // 2), frames - length]
        found += [(start, start + length) for start in starts]
    return torch.tensor(found)


def cues(fits: Tensor) -> Tensor:
    """[n, CUES, f], each within a few units of 0. A frame is judged against the whole video, so that windows agree."""
    peak, median, floor = fits.amax(0), fits.median(0).values, fits.quantile(FLOOR, dim=0)
    height = (fits - floor) / (peak - floor + FLAT)
    relative = [3 * height - 1.5, (fits - peak).asinh() + 1.5, (fits - median).asinh()]
    absolute = [(level - DOUBTFUL) / SPREAD for level in (fits, peak.expand_as(fits))]
    is_end = torch.zeros_like(fits)
    is_end[[0, -1]] = 1  # tells the video's ends from a window's
    return rearrange([*relative, *absolute, is_end], "cue f n -> n cue f")


def cut(fits: Tensor, some: Tensor, clips: int) -> Tensor:
    """[w, 2] windows -> [w, clips, n, 3 CUES]: the cues of each clip and of its two neighbours."""
    frames = cues(fits)
    pooled = torch.stack([F.adaptive_avg_pool1d(frames[..., start:end], clips) for start, end in some.tolist()])
    with_neighbours = F.pad(pooled, (1, 1, 0, 0), mode="replicate").unfold(-1, 3, 1)
    return rearrange(with_neighbours, "w n cue t near -> w t n (near cue)")


def snap(fits: Tensor, start: float, end: float) -> tuple[float, float]:
    """The head places a long span coarsely. Move its ends to where its first step rises and its last one falls."""
    reach = round(REACH * (end - start))

    def rise(curve: Tensor, near: float) -> float:
        first = round(near) - reach
        if reach < 2 or near in (0, len(curve)):
            return near
        around = curve[max(first, 0) : round(near) + reach]
        return max(first, 0) + 1 + int((around - around.mean()).cumsum(0)[:-1].argmin())

    return rise(fits[:, 1], start), rise(-fits[:, -1], end)
