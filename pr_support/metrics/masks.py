"""Region similarity J and boundary accuracy F (Perazzi et al. 2016), with the values of MeViS's evaluator.

Rows are packed into 64-bit words, the leftmost pixel in the lowest bit, so that each operation serves 64 pixels.
"""

import math

import numpy as np

TOLERANCE = 0.008  # of the diagonal: how far apart two boundary pixels may lie and still match


def jaccard(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union: bool [t, h, w] -> [t]. Two empty masks score 1."""
    return np.array([overlap(pack(x, y)) for x, y in frame_pairs(a, b)])


def boundary_f(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The F-measure of the two boundaries: bool [t, h, w] -> [t]. Two masks without a boundary score 1."""
    return np.array([agreement(pack(x, y), *x.shape) for x, y in frame_pairs(a, b)])


def j_and_f(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    """Both measures of one pair of bool [h, w] masks."""
    pair = pack(a, b)
    return overlap(pair), agreement(pair, *a.shape)


def frame_pairs(a: np.ndarray, b: np.ndarray) -> zip:
    a, b = np.asarray(a, bool), np.asarray(b, bool)
    if a.ndim != 3 or a.shape != b.shape:
        raise ValueError(f"expected two arrays of one shape [t, h, w], got {list(a.shape)} and {list(b.shape)}")
    return zip(a, b)


def pack(*masks: np.ndarray) -> np.ndarray:
    """bool [h, w] masks -> uint64 [masks, h, words]."""
    h, w = masks[0].shape
    packed = np.zeros((len(masks), h, 8 * math.ceil(w / 64)), np.uint8)
    for rows, mask in zip(packed, masks):
        rows[:, : math.ceil(w / 8)] = np.packbits(mask, axis=-1, bitorder="little")
    return packed.view("<u8")


def count(words: np.ndarray) -> int:
    return int(np.bitwise_count(words).sum())


def overlap(pair: np.ndarray) -> float:
    union = count(pair[0] | pair[1])
    return count(pair[0] & pair[1]) / union if union else 1.0


def agreement(pair: np.ndarray, h: int, w: int) -> float:
    edges = boundaries(pair, w)
    either = edges[0] | edges[1]
    rows, columns = np.flatnonzero(either.any(axis=1)), np.flatnonzero(either.any(axis=0))
    if not len(rows):
        return 1.0
    edges = edges[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    near = dilate(edges, radius=math.ceil(TOLERANCE * math.sqrt(h * h + w * w)))
    matched_a, matched_b = count(edges[0] & near[1]), count(edges[1] & near[0])
    if not matched_a:
        return 0.0
    precision, recall = matched_a / count(edges[0]), matched_b / count(edges[1])
    return 2 * precision * recall / (precision + recall)


def boundaries(words: np.ndarray, w: int) -> np.ndarray:
    """The pixels that differ from their neighbour to the right, below, or both. The image's border is no boundary."""
    flat = words.ravel()
    right = flat >> 1
    right[:-1] |= flat[1:] << 63
    across = (flat ^ right).reshape(words.shape)
    across[..., -1] &= (1 << (w - 1) % 64) - 1
    edges = across.copy()
    edges[:, :-1] |= across[:, 1:] | (words[:, :-1] ^ words[:, 1:])
    return edges


def dilate(words: np.ndarray, radius: int) -> np.ndarray:
    """Dilate by a disc, as the union of its rows, which widen from its top to its middle."""
    masks, h, n = words.shape
    stride = n + math.ceil(radius / 64)  # margins keep one row, and one mask, from spilling into the next
    padded = np.zeros((masks, h + radius, stride), words.dtype)
    padded[:, :h, :n] = words
    wide, reach = padded.ravel(), 0
    near = np.zeros_like(wide)
    for dy in range(radius, -1, -1):
        while (reach + 1) ** 2 + dy**2 <= radius**2:
            wider = wide | wide << 1 | wide >> 1
            wider[1:] |= wide[:-1] >> 63
            wider[:-1] |= wide[1:] << 63
            wide, reach = wider, reach + 1
        shift = dy * stride
        near[shift:] |= wide[: len(wide) - shift]
        near[: len(wide) - shift] |= wide[shift:]
    return near.reshape(padded.shape)[:, :h, :n]
