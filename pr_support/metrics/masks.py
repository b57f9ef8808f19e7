"""Region similarity J and boundary accuracy F (Perazzi et al. 2016), with the values of MeViS's evaluator.

Rows are packed into 64-bit words, the leftmost pixel in the lowest bit, so that each operation serves 64 pixels.
"""

import math

import numpy as np

TOLERANCE = 0.008  # of the diagonal: how far apart two boundary pixels may lie and still match


def jaccard(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union: bool [t, h, w] -> [t]. Two empty masks score 1."""
    return np.array([overlap(pack(x.reshape(1, -1), y.reshape(1, -1))) for x, y in frame_pairs(a, b)])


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
    a, b = edges = edges[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    near_a, near_b = dilated(edges, radius=math.ceil(TOLERANCE * math.sqrt(h * h + w * w)))
    if not (matched := count(a & near_b)):
        return 0.0
    precision, recall = matched / count(a), count(b & near_a) / count(b)
    return 2 * precision * recall / (precision + recall)


def boundaries(words: np.ndarray, w: int) -> np.ndarray:
    """The pixels that differ from their neighbour to the right, below, or both. The image's border is no boundary."""
    across = words ^ shifted(words.ravel(), 1).reshape(words.shape)
    across[..., -1] &= (1 << (w - 1) % 64) - 1
    edges = across.copy()
    edges[:, :-1] |= across[:, 1:] | (words[:, :-1] ^ words[:, 1:])
    return edges


def shifted(flat: np.ndarray, bits: int | np.ndarray) -> np.ndarray:
    """Each pixel takes the value of the one that lies 0 to 63 places to its right."""
    moved = flat >> bits
    moved[..., :-1] |= flat[1:] << 64 - bits
    return moved


def dilated(words: np.ndarray, radius: int) -> np.ndarray:
    """[masks, h, words] -> the pixels within a disc of a set one. The disc's rows widen from its top to its middle."""
    masks, h, n = words.shape
    margin = math.ceil(radius / 64)  # so that no row spills into the next
    padded = np.zeros((masks, h, n + 2 * margin), words.dtype)
    padded[..., margin:-margin] = words
    wide = padded.ravel()
    # A shift by whole bytes is a slice, so eight copies give every shift.
    copies = shifted(wide, np.arange(8, dtype=words.dtype)[:, None]).view(np.uint8)
    inside, reach = wide[margin:-margin].view(np.uint8), 0
    near = np.zeros((masks, h + 2 * radius, n + 2 * margin), words.dtype)
    for dy in range(radius, -1, -1):
        while (reach + 1) ** 2 + dy**2 <= radius**2:
            reach += 1
            for dx in -reach, reach:
                start = 8 * margin + dx // 8
                inside |= copies[dx % 8, start : start + len(inside)]
        for top in {radius - dy, radius + dy}:
            rows = near[:, top : top + h]
            rows |= padded
    return near[:, radius:-radius, margin:-margin]
