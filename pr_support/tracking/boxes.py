"""A detector's boxes, linked into tracks that may begin late, end early and cross gaps.

A box is x0 y0 x1 y1, from 0 to 1. Axes: t key frames, n tracks, d detections of one frame.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_convert, roi_align

from pr_support.errors import InputError
from pr_support.tracking.assignment import assign

SURE, UNSURE = 0.7, 0.05  # chances at which a box starts a track. DETR is unsure of what it has no name for.
LONGEST_GAP = 5  # key frames for which a track may go unseen, or faintly seen: a second behind a tree
FAINT = 0.2  # of a track's best chance. Without a limit, a chain of faint boxes would lead on to another object.
LEAST_LIKENESS = 0.1  # below this, a box does not continue a track
# What a link costs: for each box's width off course, e-fold change of a side, unit of colour, and frame unseen.
OFF_COURSE, RESIZED, RECOLOURED, UNSEEN = 0.8, 0.7, 3.0, 0.15
# The square of the miss counts too, or a parked car that leaves the frame would hand its track to the next one.
LEAP, FIRST_LEAP = 1.0, 0.25  # it counts less before a track has a course
RECAST = 2.0  # for a link between a person and another thing. DETR confuses many kinds, but seldom those.
AT_ONCE = 10  # tracks kept of a crowd, since each costs a few of SigLIP's crops
MAX_OWN_TRACKS = 256  # the cues grow with the square of this
OVERHANG = 0.5  # of the frame: a tracker's box may reach this far outside it, and a box in pixels reaches further
SHADES = 6  # of red, of green and of blue, in a box's histogram


class Detections(NamedTuple):
    boxes: Tensor  # [d, 4]
    chances: Tensor  # [d] that each holds an object
    colours: Tensor  # [d, c], of unit length
    human: Tensor  # [d]: the chance of a person, less that of any other object


class BoxTracks(NamedTuple):
    boxes: Tensor  # [t, n, 4], NaN where a track is absent
    chances: Tensor  # [t, n], 0 where it was not detected
    camera: Tensor  # [t, 2]: how far the background has moved since the first frame


def centred(boxes: Tensor) -> Tensor:
    """x and y of the middle, width and height."""
    return box_convert(boxes, "xyxy", "cxcywh")


def colours(frame: Tensor, boxes: Tensor) -> Tensor:
    """The root of each box's histogram in a uint8 [3, h, w] frame. Its middle counts most, and its corners least."""
    in_pixels = boxes * torch.tensor([frame.shape[2], frame.shape[1]]).repeat(2)
    patches = roi_align(frame[None].cpu().float(), [in_pixels], 16, sampling_ratio=1, aligned=True)
    red, green, blue = (patches.flatten(2) * SHADES / 256).long().unbind(1)
    window = torch.hann_window(18, periodic=False)[1:-1]
    weights = torch.outer(window, window).flatten().expand(len(boxes), -1)
    counts = torch.zeros(len(boxes), SHADES**3).scatter_add(1, (red * SHADES + green) * SHADES + blue, weights)
    return F.normalize(counts.sqrt(), dim=-1)


class Track:
    """One object so far, as seen from the end at which it is growing."""

    def __init__(self, t: int, found: Detections, d: int) -> None:
        self.seen = {t: d}  # which detection it is, in each frame that has one
        self.best, self.first_velocity = 0.0, torch.zeros(2)  # velocities are on the background, not in the frame
        self.grow_from(t, found)

    def grow_from(self, t: int, found: Detections) -> None:
        box, self.sureness, self.colours, self.human = (part[self.seen[t]] for part in found)
        self.end, self.box, self.velocity = t, centred(box), self.first_velocity
        self.best, self.last_clear = max(self.best, float(self.sureness)), t

    def take(self, t: int, found: Detections, d: int, camera: Tensor) -> None:
        box = centred(found.boxes[d])
        step = (box - self.box)[:2] - (camera[t] - camera[self.end])
        self.velocity = self.velocity.lerp(step / (t - self.end), 0.5)
        if len(self.seen) == 1:
            self.first_velocity = self.velocity
        self.colours = F.normalize(self.colours + found.colours[d], dim=0)
        self.sureness, self.human = self.sureness.lerp(found.chances[d], 0.3), self.human.lerp(found.human[d], 0.3)
        self.seen[t], self.end, self.box = d, t, box
        self.best = max(self.best, float(found.chances[d]))
        if found.chances[d] > FAINT * self.best:
            self.last_clear = t


def likeness(tracks: Sequence[Track], t: int, found: Detections, camera: Tensor) -> Tensor:
    """[n, d], from 0 to 1. On the background, an object either keeps its course or stops."""
    ends = torch.tensor([track.end for track in tracks])
    elapsed = (t - ends)[:, None]
    old, new = torch.stack([track.box for track in tracks])[:, None], centred(found.boxes)
    pan = camera[t] - camera[ends]
    moves = torch.stack([pan + torch.stack([track.velocity for track in tracks]) * elapsed, pan])
    reach = (old[..., 2:] + new[:, 2:]) / 2 + 0.03  # a small thing can move by more than its own size
    from_course, from_rest = ((old[..., :2] + moves[:, :, None] - new[:, :2]) / reach).norm(dim=-1)
    off_course = from_course.lerp(torch.minimum(from_course, from_rest), 0.7)
    strictness = torch.tensor([LEAP if len(track.seen) > 1 else FIRST_LEAP for track in tracks])[:, None]
    off_course += strictness * off_course**2
    resized = ((old[..., 2:] + 0.01) / (new[:, 2:] + 0.01)).log().abs().sum(-1)
    recoloured = 1 - torch.stack([track.colours for track in tracks]) @ found.colours.T
    cost = OFF_COURSE * off_course + RESIZED * resized + RECOLOURED * recoloured + UNSEEN * (elapsed.abs() - 1)
    recast = (-torch.stack([track.human for track in tracks])[:, None] * found.human).clamp(min=0)
    return (-cost - RECAST * recast).exp()


def extend(tracks: Sequence[Track], t: int, found: Detections, free: Tensor, camera: Tensor) -> None:
    """Share out frame t's `free` boxes. As in `tokens.follow`, sure tracks and sure boxes find each other first."""
    if not tracks:
        return
    alike = likeness(tracks, t, found, camera)
    sureness = torch.stack([track.sureness for track in tracks])[:, None]
    gains = alike * (alike > LEAST_LIKENESS) * free * (sureness + 0.1) * (found.chances + 0.1)
    gains = F.pad(gains, (0, len(tracks)))  # any track may take nothing
    for track, own, d in zip(tracks, gains, assign(-gains[None])[0].tolist()):
        if own[d] > 0:
            track.take(t, found, d, camera)
            free[d] = False


def sweep(detections: Sequence[Detections], free: list[Tensor], camera: Tensor, least: float) -> list[Track]:
    """Tracks that start at free boxes of the `least` chance or more, grown forwards in time and then backwards."""
    starting: list[list[Track]] = [[] for _ in detections]
    growing: list[Track] = []
    for t, found in enumerate(detections):
        extend(growing, t, found, free[t], camera)
        starts = free[t] & (found.chances >= least)
        starting[t] = [Track(t, found, d) for d in starts.nonzero()[:, 0].tolist()]
        free[t] &= ~starts
        growing = [track for track in growing + starting[t] if t - track.last_clear < LONGEST_GAP]
    growing = []
    for t, found in reversed(list(enumerate(detections))):
        extend(growing, t, found, free[t], camera)
        for track in starting[t]:
            track.grow_from(t, found)
        growing = [track for track in growing + starting[t] if track.last_clear - t < LONGEST_GAP]
    return [track for tracks in starting for track in tracks]


def prominent(tracks: list[Track], detections: Sequence[Detections]) -> list[Track]:
    """The surest, largest and longest tracks, less those that are mostly behind AT_ONCE others, or mere flickers."""

    def evidence(track: Track, size_weight: float) -> float:
        parts = ((detections[t].chances[d], centred(detections[t].boxes[d])) for t, d in track.seen.items())
        return float(sum(chance * box[2:].prod() ** size_weight for chance, box in parts))

    crowd, kept = np.zeros(len(detections)), []
    least = min(1.0, UNSURE * len(detections))  # as much as one sure box, unless the video is short
    for track in sorted(tracks, key=lambda track: -evidence(track, 0.25)):
        life = slice(min(track.seen), max(track.seen) + 1)
        if evidence(track, 0) >= least and np.median(crowd[life]) < AT_ONCE:
            crowd[life] += 1
            kept.append(track)
    return kept


def link(detections: Sequence[Detections], camera: Tensor) -> BoxTracks:
    """Each key frame's detections -> tracks, the most prominent first. A gap is crossed in a straight line."""
    free = [torch.ones(len(found.boxes), dtype=torch.bool) for found in detections]
    tracks = prominent(sweep(detections, free, camera, SURE) + sweep(detections, free, camera, UNSURE), detections)
    boxes, chances = np.full((len(detections), len(tracks), 4), np.nan), torch.zeros(len(detections), len(tracks))
    for n, track in enumerate(tracks):
        frames = sorted(track.seen)
        seen = torch.stack([detections[t].boxes[track.seen[t]] for t in frames])
        life = np.arange(frames[0], frames[-1] + 1)
        boxes[life, n] = np.transpose([np.interp(life, frames, side) for side in seen.T])
        chances[frames, n] = torch.stack([detections[t].chances[track.seen[t]] for t in frames])
    return BoxTracks(torch.from_numpy(boxes).float(), chances, camera)


def own_tracks(boxes: np.ndarray, fps: float) -> tuple[BoxTracks, np.ndarray, np.ndarray]:
    """A user's [t, n, 4] boxes, checked -> the tracks that are ever present, the frames' times, and which those are."""
    try:
        array = np.array(np.asarray(boxes), np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"boxes must be numbers, [frames, tracks, 4], with NaN for an absent one ({error})") from error
    if array.ndim != 3 or array.shape[-1] != 4 or not len(array):
        raise InputError(f"boxes must be [frames, tracks, 4], with one frame or more, not {list(array.shape)}")
    if array.shape[1] > MAX_OWN_TRACKS:
        raise InputError(f"there are {array.shape[1]} tracks, and the limit is {MAX_OWN_TRACKS}")
    if not (isinstance(fps, Real) and 0 < fps < math.inf):
        raise InputError(f"the frame rate must be a positive number, not {fps!r}")
    if (np.abs(array - 0.5) > 0.5 + OVERHANG).any():
        raise InputError("boxes must run from 0 to 1: divide pixels by the frame's width and height")
    if (array[..., 2:] <= array[..., :2]).any():
        raise InputError("a box must be x0 y0 x1 y1, with x0 < x1 and y0 < y1. Use NaN where a track is absent.")
    present = ~np.isnan(array).any(-1)
    array[~present], seen = np.nan, present.any(0)
    parts = array[:, seen].clip(0, 1), present[:, seen], np.zeros((len(array), 2))
    return BoxTracks(*(torch.from_numpy(part).float() for part in parts)), np.arange(len(array)) / fps, seen
