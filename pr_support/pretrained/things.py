"""The things in a video, which are DETR's boxes linked into tracks, and how well each fits a text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor
from tqdm import tqdm

from pr_support.pretrained import detr, siglip
from pr_support.pretrained.frozen import pixel_window
from pr_support.tracking import camera
from pr_support.tracking.boxes import SHADES, SURE, BoxTracks, Detections, centred, colours, link
from pr_support.tracking.cues import FIT_SCALE, USUAL_FIT
from pr_support.video.frames import Video

CROPS = 3  # of each track: the best from each third of its life
SHARPNESS = 50.0  # of the softmax over class names: a lead of 0.05 in SigLIP's similarity of two texts is a clear one
PRESENT = 0.3  # the chance from which a class counts as being in the video
OPINION = 0.75  # the weight of SigLIP's logits beside DETR's in naming a track. At 1, a neighbour's name starts to win.
SMALLER = 1.5  # logits lost for each e-fold below the largest of a kind, since a blurred crop fits too many texts
OTHER_KIND = 3.0  # logits that a track loses when DETR takes another, and not it, for the subject's kind


class Things(NamedTuple):
    tracks: BoxTracks
    looks: Tensor  # [n, c]: the mean of SigLIP's vectors for each track's crops, at unit length
    classes: Tensor  # [n, classes]: the mean of DETR's chances for each track


def _read(video: Video, indices: Sequence[int], doing: str) -> Iterator[Tensor]:
    for frame in tqdm(video.frames(indices), doing, len(indices), leave=False, unit="frame", disable=None, delay=2):
        yield rearrange(torch.from_numpy(frame), "h w c -> c h w")


def follow_boxes(detector: str, video: Video, key_frames: Sequence[int]) -> tuple[BoxTracks, Tensor]:
    """The tracks, and their mean chance of each class."""
    # Room for every frame is made first. Small tensors kept among DETR's large ones would pin 9 MB of heap a frame.
    widths = 4, len(detr.class_names(detector)), SHADES**3
    all_boxes, all_classes, all_colours = (torch.zeros(len(key_frames), detr.KEPT, width) for width in widths)
    shifts, counts, before = torch.zeros(len(key_frames), 2), [], None
    for t, frame in enumerate(_read(video, key_frames, "finding objects")):
        boxes, own = detr.detect(detector, frame)
        counts.append(d := len(boxes))
        all_boxes[t, :d], all_classes[t, :d], all_colours[t, :d] = boxes, own, colours(frame, boxes)
        background = camera.background(frame, boxes[own.sum(-1) > SURE])
        if before is not None:
            shifts[t] = camera.shift(before, background)
        before = background

    classes = [all_classes[t, :d] for t, d in enumerate(counts)]
    human = all_classes @ torch.tensor([1.0 if name == "person" else -1.0 for name in detr.class_names(detector)])
    parts = all_boxes, all_classes.sum(-1), all_colours, human
    detections = [Detections(*(part[t, :d] for part in parts)) for t, d in enumerate(counts)]
    tracks = link(detections, shifts.cumsum(0))
    totals = torch.zeros(tracks.boxes.shape[1], classes[0].shape[1])
    for boxes, chances, found, own in zip(tracks.boxes, tracks.chances, detections, classes):
        if (seen := chances > 0).any():
            totals[seen] += own[torch.cdist(boxes[seen], found.boxes, p=1).argmin(-1)]
    return tracks, totals / (tracks.chances > 0).sum(0)[:, None]


def find_things(detector: str, matcher: str, video: Video, key_frames: Sequence[int]) -> Things:
    """Two passes over the key frames, of which only one frame is held at a time."""
    tracks, classes = follow_boxes(detector, video, key_frames)
    quality = tracks.chances * centred(tracks.boxes)[..., 2:].prod(-1).sqrt()
    cropped = defaultdict(list)  # for a key frame, the tracks that are seen best in it
    for n, chances in enumerate(tracks.chances.T):
        seen = chances.nonzero()[:, 0]
        for part in seen.tensor_split(min(CROPS, len(seen))):
            cropped[int(part[quality[part, n].argmax()])].append(n)

    looks = torch.zeros(tracks.boxes.shape[1], siglip.width(matcher))
    for t, frame in zip(sorted(cropped), _read(video, [key_frames[t] for t in sorted(cropped)], "looking at them")):
        crops = [frame[:, *pixel_window(tracks.boxes[t, n], video.size)] for n in cropped[t]]
        looks[cropped[t]] += siglip.encode_images(matcher, crops)
    return Things(tracks, F.normalize(looks, dim=-1), classes)


def _vectors(matcher: str, names: tuple[str, ...]) -> Tensor:
    return siglip.encode_vocabulary(matcher, tuple(f"the {name}" for name in names))


def _class_names(detector: str, matcher: str, things: Things) -> tuple[list[int], Tensor]:
    """Class numbers, and SigLIP's vectors for their names: every class's, and the plurals of those in the video."""
    names = {number: name for number, name in enumerate(detr.class_names(detector)) if name != "N/A"}
    present = [number for number in names if things.classes[:, number].max() > PRESENT]
    plurals = [_vectors(matcher, ("people" if names[k] == "person" else f"{names[k]}s",)) for k in present]
    return [*names, *present], torch.cat([_vectors(matcher, tuple(names.values())), *plurals])


def second_opinion(classes: Tensor, numbers: list[int], fits: Tensor) -> Tensor:
    """DETR's [n, classes] chances, shared out again by the crops' [n, names] fits to the names of classes `numbers`.

    Seen from above, a white car is a mobile phone to DETR, with a car as its second guess.
    """
    owners = torch.tensor(numbers).expand_as(fits)
    best_fits = torch.full_like(classes, -torch.inf).scatter_reduce(1, owners, fits, "amax")
    shares = ((classes + 1e-9).log() + OPINION * best_fits).softmax(-1)
    return shares * classes.sum(-1, keepdim=True)


def fit_to_text(detector: str, matcher: str, things: Things, phrases: Tensor, taught: Tensor | float = 0) -> np.ndarray:
    """[n, 3] fits to the [3, c] vectors of a text's subject, of all of it, and of the rest of it.

    SigLIP scores a bare noun low on people, on sharp crops and in the plural, and is swayed by a neighbour in the crop.
    So where the subject is like the name of a track's class, the fit is measured from that name's own fit.
    `taught` is what fine-tuning adds to each track's fit to the subject.
    """
    numbers, names = _class_names(detector, matcher, things)
    own_fits = FIT_SCALE * things.looks @ names.T
    classes = second_opinion(things.classes, numbers, own_fits)
    agreement = classes[:, numbers] * (SHARPNESS * names @ phrases[0]).softmax(-1)
    lift = (agreement * (USUAL_FIT - own_fits)).sum(-1)
    of_kind, sizes = agreement.sum(-1), centred(things.tracks.boxes)[..., 2:].prod(-1).sqrt().nanmean(0)
    smaller = ((of_kind * sizes).max() / sizes).clamp(min=1).log()
    change = taught + lift - OTHER_KIND * (of_kind.max() - of_kind) - SMALLER * smaller
    holds_subject = torch.tensor([True, True, torch.equal(phrases[1], phrases[2])])
    return (FIT_SCALE * things.looks @ phrases.T + change[:, None] * holds_subject).numpy()
