"""Masks for videos of any length. None exists until the Refiner has seen every frame, so features wait on disk."""

import math
import shutil
import tempfile
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from PIL import Image
from torch import Tensor

from pr_support.devices import default_device, send, slices
from pr_support.errors import InputError
from pr_support.video.images import Size
from pr_support.video.key_frames import KeyFrames, as_tensor

BYTES_KEPT = {"cuda": 1 << 29}  # on the device; more than this goes to disk
SAME_THING = 0.7  # the IoU over a video above which two masks are of one thing
FRAMES_COMPARED = 32  # for that IoU. A thing that none of them shows is taken to be like no other.

Group = tuple[int, ...]


class Spill:
    """[c, h, w] maps at 8 bits, with a scale for each channel, in a temporary file that has no name.

    Those of a short video stay on the GPU, if that is where they were made.
    """

    def __init__(self, count: int) -> None:
        self.count, self.scales, self.kept, self.lock = count, list[Tensor](), list[Tensor](), threading.Lock()
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    @staticmethod
    def check_room(needed: int) -> None:
        folder = tempfile.gettempdir()
        if needed > max(free := shutil.disk_usage(folder).free, BYTES_KEPT.get(default_device().type, 0)):
            sizes = f"{needed / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB free"
            raise InputError(f"a video's mask features need {sizes}: set TMPDIR to a larger disk")

    def extend(self, maps: Tensor) -> None:
        maps = rearrange(maps.float(), "f c h w -> f h w c")
        if not self.scales:
            self.shape = maps.shape[1:]
            self.on_disk = self.count * maps[0].numel() > BYTES_KEPT.get(maps.device.type, 0)
        scales = torch.maximum(maps.amax((1, 2)), -maps.amin((1, 2))).clamp(min=1e-12) / 127
        values = (maps / scales[:, None, None]).round_().to(torch.int8).contiguous()
        if self.on_disk:
            self.file.write(values.cpu().numpy().data)
        else:
            self.kept += values
        self.scales += scales

    def __getitem__(self, index: int) -> Tensor:
        values, scale = self.read(index) if self.on_disk else self.kept[index], self.scales[index]
        return rearrange(send(values, scale.device).to(scale.dtype).mul_(scale), "h w c -> c h w")

    def read(self, index: int) -> Tensor:
        values = np.empty(self.shape, np.int8)
        with self.lock:
            self.file.seek(index * values.size)
            self.file.readinto(values.data)
        return torch.from_numpy(values)


def look_through(
    frames: KeyFrames, look: Callable[[Tensor], Sequence[Tensor]], device: torch.device
) -> tuple[list[Tensor], Spill]:
    """`look` on all key frames, a few at a time. Its last output is spilled, and each of the others is concatenated."""
    outputs, spill = [], Spill(len(frames.indices))
    for pixels in frames.chunks(device):
        *small, maps = look(pixels)
        outputs.append([x.clone() for x in small])  # a view would keep alive all that it was cut from
        spill.extend(maps)
    return [torch.cat(parts) for parts in zip(*outputs)], spill


def fill_masks(masks: np.ndarray, owners: np.ndarray, logits: Tensor) -> None:
    """Set masks[owners] where [e, h, w] logits, enlarged bilinearly, are positive.

    A row between two that are negative throughout is never computed. Most are such, since objects are small.
    """
    (_, height, width), h = masks.shape, logits.shape[1]
    at = ((torch.arange(height, device=logits.device) + 0.5) * (h / height) - 0.5).clamp(0, h - 1)
    between = torch.stack([at.floor(), at.ceil()], dim=-1).long()
    shares = torch.stack([1 - at.frac(), at.frac()], dim=-1)
    owner, row = (logits.amax(-1) > 0)[:, between].any(-1).nonzero().T
    wide = rearrange(F.interpolate(logits, width, mode="linear"), "e h w -> (e h) w")
    rows = F.embedding_bag(h * owner[:, None] + between[row], wide, per_sample_weights=shares[row], mode="sum")
    masks[owners[owner.cpu().numpy()], row.cpu().numpy()] = rows.gt_(0).bool().cpu().numpy()  # > is not vectorised


class Found(NamedTuple):
    """The objects that one text means."""

    vectors: Tensor  # [objects, key frames, c]: mask vectors, or boxes
    chances: list[float]  # of each object
    confidence: float  # the chance of the likeliest candidate, whether or not it was taken

    @classmethod
    def among(cls, vectors: Tensor, chances: Tensor, kept: Tensor) -> "Found":
        return cls(vectors[kept].float(), chances[kept].tolist(), float(chances.max()))


class Objects(NamedTuple):
    """What several texts found, with each thing once. A group is the rows of `Masks.vectors` that make one mask."""

    groups: list[Group]  # first one for each object, and then those others that a text needs
    meant: list[dict[int, float]]  # for each text, its objects and their chances
    masks: list[int]  # for each text, its group


class Masks(Sequence):
    """One boolean [texts, h, w] array for each frame, at the video's own size, computed when it is asked for."""

    def __init__(self, frames: KeyFrames, found: list[Found]) -> None:
        self.frames, self.found = frames, found
        self.vectors = torch.cat([own.vectors for own in found])
        ends = accumulate((len(own.vectors) for own in found), initial=0)
        self.groups = [tuple(range(start, end)) for start, end in pairwise(ends)]  # of each text
        self.positions = np.interp(frames.all_times, frames.all_times[frames.indices], np.arange(len(frames.indices)))

    @abstractmethod
    def unions(self, indices: Sequence[int], groups: list[Group], blanks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """For each of the ascending frames, the next of the `blanks`, with one mask drawn for each group."""

    def __len__(self) -> int:
        return len(self.frames.video)

    def __iter__(self) -> Iterator[np.ndarray]:
        return self.at(range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        wanted = range(len(self))[index]
        if isinstance(wanted, int):
            return next(self.at([wanted]))
        return list(self.at(sorted(wanted)))[:: 1 if wanted.step > 0 else -1]

    def at(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """The masks of ascending frames."""
        blanks = (np.zeros((len(self.groups), *self.frames.video.size), bool) for _ in indices)
        return self.unions(indices, self.groups, blanks)

    def with_frames(self, groups: list[Group], size: Size) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Every frame at `size`, with the masks of `groups`, which last only until the next frame is asked for."""
        return zip(self.frames.video.frames(size=size), self.unions(range(len(self)), groups, self.wiped(groups)))

    def wiped(self, groups: list[Group]) -> Iterator[np.ndarray]:
        """The same array again and again. For many large masks, fresh memory costs more than drawing them does."""
        masks = np.zeros((len(groups), *self.frames.video.size), bool)
        while True:
            yield masks
            masks.fill(False)

    def equals(self) -> list[int]:
        """For each row, the first with the very same vectors."""
        first: dict[bytes, int] = {}
        return [first.setdefault(own.tobytes(), row) for row, own in enumerate(self.vectors.cpu().numpy())]

    def alikes(self) -> list[int]:
        """For each row, the first that is the same thing in the video."""
        return self.equals()

    def objects(self) -> Objects:
        equals, alikes = self.equals(), self.alikes()
        things = list(dict.fromkeys(alikes))
        needed = [tuple(sorted({equals[row] for row in group})) for group in self.groups]
        groups = list(dict.fromkeys([*((row,) for row in things), *needed]))
        meant = [
            {things.index(alikes[row]): chance for chance, row in sorted(zip(own.chances, group))}  # the highest wins
            for own, group in zip(self.found, self.groups)
        ]
        return Objects(groups, meant, [groups.index(group) for group in needed])

    def blend(self, index: int) -> Tensor:
        """The [objects, c] vectors of a frame, between those of two key frames. If one is NaN, the nearer decides."""
        key, share = divmod(float(self.positions[index]), 1)
        before, after = self.vectors[:, int(key)], self.vectors[:, int(key) + (share > 0)]
        blended = before.lerp(after, share)
        return blended.where(~blended.isnan(), before if share < 0.5 else after)


class LazyMasks(Masks):
    """Masks as dot products. A frame between two key frames gets its own mask features from `features_of`."""

    def __init__(
        self,
        frames: KeyFrames,
        found: list[Found],
        spill: Spill,
        features_of: Callable[[Tensor], Tensor],
        mask_logits: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        super().__init__(frames, found)
        self.spill, self.features_of, self.mask_logits = spill, features_of, mask_logits
        self.keys = {int(frame): key for key, frame in enumerate(frames.indices)}

    def alikes(self) -> list[int]:
        """Each text has its own vectors for a thing, so it is the masks that are compared, on some key frames."""
        shared = self.vectors.new_zeros(len(self.vectors), len(self.vectors))
        for key in range(0, len(self.keys), math.ceil(len(self.keys) / FRAMES_COMPARED)):
            inside = rearrange(self.mask_logits(self.vectors[:, key], self.spill[key]) > 0, "e h w -> e (h w)").float()
            shared += inside @ inside.T
        areas = shared.diagonal()
        alike = (shared > SAME_THING * (areas + areas[:, None] - shared)).cpu().numpy()
        firsts: list[int] = []
        for row in range(len(alike)):
            firsts.append(next((first for first in firsts if alike[row, first]), row))
        return firsts

    def unions(self, indices: Sequence[int], groups: list[Group], blanks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        size, device = self.frames.video.size, self.vectors.device
        filled = np.flatnonzero([len(group) for group in groups])
        chunks = self.frames.chunks(device, [index for index in indices if index not in self.keys])
        between = (features for chunk in chunks for features in self.features_of(chunk))
        for index, masks in zip(indices, blanks):
            if len(filled):
                features = self.spill[self.keys[index]] if index in self.keys else next(between).float()
                logits = self.mask_logits(self.blend(index), features).float()
                for some in slices(len(filled), math.prod(size) // 4, device):  # most rows are skipped
                    unions = [logits[list(groups[row])].amax(0) for row in filled[some]]
                    fill_masks(masks, filled[some], torch.stack(unions))
            yield masks


class BoxMasks(Masks):
    """Masks that `cut_out` makes from a frame and its boxes, once for an object that several texts mean."""

    def __init__(self, frames: KeyFrames, found: list[Found], cut_out: Callable[[Tensor, Tensor], np.ndarray]) -> None:
        super().__init__(frames, found)
        self.cut_out = cut_out

    def unions(self, indices: Sequence[int], groups: list[Group], blanks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        with_boxes = [index for index in indices if self.blend(index).isfinite().any()]
        pixels, wanted = self.frames.video.frames(with_boxes), set(with_boxes)
        for index, masks in zip(indices, blanks):
            yield self.draw(masks, groups, index, next(pixels)) if index in wanted else masks

    def with_frames(self, groups: list[Group], size: Size) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """`cut_out` needs each frame whole, so one decoding serves both."""
        for (index, frame), masks in zip(enumerate(self.frames.video.frames()), self.wiped(groups)):
            small = Image.fromarray(frame).resize(size[::-1], Image.Resampling.BOX, reducing_gap=1)
            yield np.asarray(small), self.draw(masks, groups, index, frame)

    def draw(self, masks: np.ndarray, groups: list[Group], index: int, frame: np.ndarray) -> np.ndarray:
        boxes = self.blend(index)
        if present := boxes[:, 0].isfinite().nonzero()[:, 0].tolist():
            distinct, copies = boxes[present].unique(dim=0, return_inverse=True)
            cut = self.cut_out(as_tensor([frame])[0], distinct)
            objects = {row: cut[copy] for row, copy in zip(present, copies.tolist())}
            for mask, group in zip(masks, groups):
                for row in objects.keys() & group:
                    mask |= objects[row]
        return masks
