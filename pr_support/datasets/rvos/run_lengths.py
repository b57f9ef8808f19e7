"""Masks in COCO's run-length encoding, and MeViS's mask_dict.json, which holds a list of them for each object."""

import mmap
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pr_support.datasets.json_files import field, parse_json
from pr_support.datasets.masks import StoredMasks
from pr_support.errors import InputError
from pr_support.video.images import Size, check_size, expect_size

# Encoded masks hold no quotation mark, so any other key that opens a list is an object's.
OBJECT_KEY = re.compile(rb'"(?!size"|counts")([^"\\:,]{1,200})"\s*:\s*(?=\[)')
MAX_CHARACTERS = 7  # of one run: 35 bits hold more than any frame's pixels
TAIL_BYTES = 200  # before a file's last brace, in which its last list must close
CACHED_TRACKS = 256  # the objects of the few dozen videos that a loader has in hand


def rle_size(rle: Any, where: object) -> Size:
    size = field(rle, "size", list, where)
    if len(size) != 2 or not all(isinstance(side, int) for side in size):
        raise InputError(f"{where}: 'size' must be [height, width], not {size}")
    return check_size((size[0], size[1]), where)


def run_lengths(rle: Any, size: Size, where: object) -> np.ndarray:
    """Alternate runs of background and object, down the columns. pycocotools would decode too few without a word."""
    expect_size(rle_size(rle, where), size, where)
    counts = field(rle, "counts", str | list, where)
    try:
        runs = np.array(counts, np.int64) if isinstance(counts, list) else decompress(counts)
        if runs.ndim == 1 and runs.min() >= 0 and runs.sum() == size[0] * size[1]:
            return runs
    except (ValueError, TypeError, IndexError, OverflowError):
        pass
    raise InputError(f"{where} is damaged: its runs do not add up to {size[1]}x{size[0]} pixels")


def decompress(counts: str) -> np.ndarray:
    """A character is 48 plus five bits of a signed number, lowest first, plus 32 if the number goes on."""
    codes = np.frombuffer(counts.encode("ascii"), np.uint8) - 48
    last = (codes < 32).nonzero()[0]
    runs = ((codes[last] ^ 16).astype(np.int64)) - 16
    going = (codes[last - 1] >= 32).nonzero()[0]
    for back in range(1, MAX_CHARACTERS):
        if not len(going):
            break
        at = last[going] - back
        runs[going] = runs[going] << 5 | codes[at] & 31
        going = going[codes[at - 1] >= 32]
    for same_kind in runs[1::2], runs[2::2]:  # from the fourth on, a run is stored as its change from two before
        same_kind.cumsum(out=same_kind)
    return runs


def paint(mask: np.ndarray, runs: np.ndarray) -> None:
    """Add the runs to a bool [h, w] mask. Turning columns into rows is slow, so only the object's are turned."""
    h = len(mask)
    skipped, lead = divmod(int(runs[0]), h)
    runs = np.concatenate([[lead], runs[1 : len(runs) // 2 * 2], [0]])
    runs[-1] = -runs.sum() % h
    columns = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(-1, h)
    if len(rows := np.flatnonzero(columns.any(axis=0))):
        band = slice(rows[0], rows[-1] + 1)
        mask[band, skipped : skipped + len(columns)] |= columns[:, band].T


class Track(NamedTuple):
    """Where one object's list of masks lies in a file."""

    path: Path
    modified: int
    start: int
    stop: int


def index_tracks(path: Path) -> dict[str, Track]:
    """Find the objects without parsing their masks, which every loader process would otherwise hold in memory."""
    status = path.stat()
    if not status.st_size:
        raise InputError(f"{path} is empty")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        keys = [(key[1].decode(errors="replace"), *key.span()) for key in OBJECT_KEY.finditer(content)]
        end = content.rfind(b"}")
        if content[max(0, end - TAIL_BYTES) : end].rstrip()[-1:] not in (b"]", b"{") or content[end + 1 :].strip():
            raise InputError(f"{path} is truncated, or is not a JSON object of lists of masks in UTF-8")
    stops = [start for _, start, _ in keys[1:]] + [end]
    return {name: Track(path, status.st_mtime_ns, start, stop) for (name, _, start), stop in zip(keys, stops)}


@lru_cache(maxsize=CACHED_TRACKS)
def read_track(track: Track) -> list[Any]:
    with track.path.open("rb") as file:
        file.seek(track.start)
        content = file.read(track.stop - track.start).rstrip(b", \t\r\n")
    return parse_json(content, f"{track.path}, from byte {track.start},")


@dataclass(frozen=True)
class TrackMasks(StoredMasks):
    """For each object, a run-length mask or None for every frame: in a list, or still in a mask_dict.json."""

    source: Path
    tracks: Mapping[str, Track | list[Any]]

    def rles(self, objects: Iterable[str], frame: int) -> Iterator[tuple[int, Any, str]]:
        """For each object that the frame shows: its position, its mask, and the mask's place, for messages."""
        names = self.video.frame_names
        for o, name in enumerate(objects):
            track = self.tracks[name]
            rles = read_track(track) if isinstance(track, Track) else track
            # Masks belong to frames by position, which still holds if only the video's end was cut off.
            if len(rles) < len(names) or (len(rles) > len(names) and names[-1] != f"{len(names) - 1:05d}"):
                raise InputError(f"{self.source}: object {name} has {len(rles)} masks for {len(names)} frames")
            if rles[frame]:
                yield o, rles[frame], f"{self.source}: mask {frame} of object {name}"

    @cached_property
    def size(self) -> Size:
        """Taken from the masks where there is one, since scoring needs no frames."""
        sizes = (rle_size(rle, where) for t in range(len(self.video)) for _, rle, where in self.rles(self.tracks, t))
        return next(sizes, None) or self.video.size

    def draw(self, masks: np.ndarray, objects: Sequence[str], frame: int) -> None:
        for o, rle, where in self.rles(objects, frame):
            paint(masks[o], run_lengths(rle, self.size, where))

    def checked_content(self, objects: Sequence[str], frame: int) -> Iterator[bytes]:
        for o, rle, where in self.rles(objects, frame):
            run_lengths(rle, self.video.size, where)
            yield f"{o} {frame} {rle['counts']} ".encode()
