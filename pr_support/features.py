"""Clip features for temporal grounding, read one video at a time from HDF5, .npy or .npz files."""

import json
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import h5py
import numpy as np

from pr_support.errors import InputError
from pr_support.video.names import video_key

NUMPY_SUFFIXES = (".npy", ".npz")
ARRAY_KEYS = ("features", "c3d_features", "image_embeddings")
MAX_VALUES = 1 << 29  # 2 GB of float32 for one video


class Features:
    """One HDF5 file, a folder of .npy or .npz files, or one such file.

    No file stays open between reads, so an instance can be pickled and shared with loader workers. `extractor` is the
    description that `extraction.extract` recorded, or None for features from elsewhere.
    """

    holds = "features"

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.extractor: dict[str, Any] | None = None
        if not self.path.exists():
            raise InputError(f"{path}: no such file or folder")
        with _reading(self.path):
            if self.path.is_dir() or self.path.suffix.lower() in NUMPY_SUFFIXES:
                self._files = _numpy_files(self.path)
            else:
                with h5py.File(self.path) as file:
                    self._files = dict.fromkeys(file, self.path)
                    self.extractor = json.loads(file.attrs.get("extractor", "null"))
        if not self._files:
            raise InputError(f"{path}: holds no features; expected an HDF5 file, or .npy or .npz files")
        self.names = sorted(self._files)
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(video_key(name), []).append(name)

    def __contains__(self, name: str) -> bool:
        return video_key(name) in self._spellings

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, name: str) -> np.ndarray:
        """float32 [rows, d] or [rows, n, d]. The rows cover the video evenly."""
        with self._open(name) as (where, arrays, _), np.errstate(over="ignore"):
            keys = [key for key in ARRAY_KEYS if key in arrays] or list(arrays)
            if len(keys) != 1:
                raise InputError(f"{where}: cannot tell which of {keys} holds the features; name it 'features'")
            rows = arrays[keys[0]]
            if rows.ndim not in (2, 3) or rows.dtype.kind not in "fiu":
                raise InputError(f"{where}: expected numbers [rows, d] or [rows, n, d], got {rows.dtype} {rows.shape}")
            if not 0 < rows.size <= MAX_VALUES:
                raise InputError(f"{where}: features of shape {rows.shape} are empty or past {MAX_VALUES:,} values")
            if not np.isfinite(rows := np.array(rows[()], np.float32)).all():
                raise InputError(f"{where}: the features hold NaN or infinite values")
            return rows

    def duration(self, name: str) -> float | None:
        """The video's length in seconds, if it was recorded with the features."""
        with self._open(name) as (where, _, metadata):
            if metadata.get("duration") is None:
                return None
            if not 0 < (duration := float(metadata["duration"])) < math.inf:
                raise InputError(f"{where}: the recorded duration is {duration}")
            return duration

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[str, Any, Any]]:
        """A video's place for messages, its arrays by key, still unread, and its metadata."""
        if name not in self:
            raise InputError(f"{self.path}: no features for the video '{name}'")
        stored, *others = [name] if name in self._files else self._spellings[video_key(name)]
        if others:
            raise InputError(f"{self.path}: the video '{name}' could be '{stored}' or '{others[0]}'")
        path = self._files[stored]
        with _reading(where := f"{path}, video '{stored}'"):
            if path.suffix.lower() == ".npy":
                yield where, {"features": np.lib.format.open_memmap(path, mode="r")}, {}
            elif path.suffix.lower() == ".npz":
                with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as arrays:
                    yield where, arrays, json.loads(arrays["metadata_json"].item()) if "metadata_json" in arrays else {}
            else:
                with h5py.File(path) as file:
                    entry = file[stored]
                    yield where, entry if isinstance(entry, h5py.Group) else {"features": entry}, entry.attrs


@contextmanager
def _reading(where: str | Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError, EOFError, BadZipFile, zlib.error) as error:
        raise InputError(f"{where}: not a whole HDF5, .npy or .npz file of features ({error})") from error


def _numpy_files(path: Path) -> dict[str, Path]:
    """Files by video name. A name such as `00607__ViT-B_32__fps_1` also carries the model and the rate."""
    files: dict[str, Path] = {}
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.suffix.lower() in NUMPY_SUFFIXES and not file.name.startswith("."):
            name = re.sub(r"__.+__fps_[\d._]+$", "", file.stem)
            if files.setdefault(name, file) != file:
                raise InputError(f"{path}: both {files[name].name} and {file.name} hold the video '{name}'")
    return files
