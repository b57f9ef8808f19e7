"""Features that give each query's true span away, to show that nothing between annotation and score caps the result.

python -m tools.plant_features TACoS --out planted

Spans of one video overlap, so each query gets a copy of its video. The text is not needed to find the span.
"""

import json
import math
from pathlib import Path

import h5py
import numpy as np
import tyro

from pr_support import commands
from pr_support.datasets.vtg import Query, read_splits
from pr_support.outputs import whole


def plant(query: Query, duration: float, width: int, rng: np.random.Generator) -> np.ndarray:
    """For each second, a noisy blend of one fixed vector inside the span and another outside it."""
    edges = np.linspace(0, duration, math.ceil(duration) + 1)
    inside = np.sum([np.diff(edges.clip(*span)) for span in query.spans], axis=0)[:, None] / edges[1]
    marker, background = np.random.default_rng(0).normal(size=(2, width))
    return (inside * marker + (1 - inside) * background + rng.normal(0, 0.3, (len(inside), width))).astype(np.float32)


def write(annotations: Path, /, out: Path, width: int = 32) -> None:
    """Write features.h5, and the training and test annotations that go with it."""
    splits, rng = read_splits(annotations, None), np.random.default_rng(0)
    with whole(out) as draft:
        draft.mkdir()
        with h5py.File(draft / "features.h5", "w") as features:
            for part, videos in (("train", splits.train), ("test", splits.test)):
                lines: list[str] = []
                for video, query in [(own, query) for own in videos for query in own.queries]:
                    features[name := f"{part}-{len(lines)}"] = plant(query, video.duration, width, rng)
                    about = {"qid": name, "vid": name, "query": query.text, "duration": video.duration}
                    lines.append(json.dumps(about | {"relevant_windows": query.spans}) + "\n")
                (draft / f"{part}.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    commands.run(lambda: tyro.cli(write))
