"""Time J and F beside MeViS's evaluator, on one core and on masks that both must score alike.

The peer needs opencv-python and scikit-image.
"""

import importlib
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from pr_support import metrics
from pr_support.datasets.rvos.label_images import read_labels
from pr_support.errors import InputError
from pr_support.video.images import list_images, visible_entries
from tools.benchmark.timing import Ratio, timed

SIZES = {"480p": (480, 854), "1080p": (1080, 1920)}


def time_metrics(peer: str, masks: Path | None = None, pairs: int = 50) -> list[Ratio]:
    """`peer` is the import path of MeViS's tools/metrics.py. `masks` has a folder of PNGs for each video."""
    try:
        theirs = importlib.import_module(peer)
        importlib.import_module("cv2").setNumThreads(1)
    except ImportError as error:
        raise InputError(f"cannot import the peer {peer!r}: {error}") from None
    fields = real_pairs(masks, pairs) if masks else generated_pairs(pairs)
    timings = []
    for name, (h, w) in SIZES.items():
        a, b = (
            np.stack(
                [np.asarray(Image.fromarray(field).resize((w, h), Image.Resampling.BICUBIC)) > 0 for field in side]
            )
            for side in zip(*fields)
        )
        ours, values = timed(partial(both, metrics.jaccard, metrics.boundary_f, a, b), 3, time.process_time)
        reference, expected = timed(
            partial(both, theirs.db_eval_iou, theirs.db_eval_boundary, a, b), 3, time.process_time
        )
        np.testing.assert_array_equal(values, expected)
        timings.append(Ratio(f"J and F, {name}, per mask", ours / len(a), reference / len(a)))
    return timings


def both(j: Callable, f: Callable, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.stack([j(a, b), f(a, b)])


def generated_pairs(count: int) -> list[np.ndarray]:
    """Fields that are positive in ragged blobs all over the frame, so that cropping to an object saves nothing."""
    rng = np.random.default_rng(0)
    return [(rng.normal(-0.7, 1, (9, 16)) + rng.normal(0, 0.3, (2, 9, 16))).astype(np.float32) for _ in range(count)]


def real_pairs(folder: Path, count: int) -> list[np.ndarray]:
    """From each of the first videos, the middle frame's mask and the one before it."""
    videos = [list_images(video) for video in visible_entries(folder) if video.is_dir()][:count]
    chosen = [(frames[len(frames) // 2], frames[len(frames) // 2 - 1]) for frames in videos if frames]
    if not chosen:
        raise InputError(f"{folder} holds no folders of masks")
    return [np.stack([np.where(read_labels(path), 1, -1) for path in pair]).astype(np.float32) for pair in chosen]
