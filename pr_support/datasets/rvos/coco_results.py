"""results.json, in COCO's format: an image is a frame, a category is an object, and an annotation is its mask.

CVAT keeps no track ids for masks, but it does keep labels. That is why each object is a category of its own.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from pr_support.video.frames import Video

OBJECT_NAME = r"object\d+"


def object_name(index: int) -> str:
    return f"object{index + 1}"


@contextmanager
def results_writer(
    path: Path, video: Video, scores: Sequence[float], info: dict[str, Any]
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield write(frame's index, [objects, h, w] masks). None stays in memory."""
    from pycocotools import mask as coco

    size, numbers = {"height": video.size[0], "width": video.size[1]}, count(1)
    images = [{"id": k, "file_name": f"{name}.png"} | size for k, name in enumerate(video.frame_names, start=1)]
    categories = [{"id": k + 1, "name": object_name(k)} for k in range(len(scores))]

    def write(index: int, masks: np.ndarray) -> None:
        for track, (score, mask) in enumerate(zip(scores, masks, strict=True), start=1):
            if mask.any():
                runs = coco.encode(np.asfortranarray(mask).view(np.uint8))
                annotation = {
                    "id": (number := next(numbers)),
                    "image_id": index + 1,
                    "category_id": track,
                    "score": round(score, 4),
                    "bbox": coco.toBbox(runs).tolist(),
                    "area": int(coco.area(runs)),
                    "iscrowd": 0,
                    "attributes": {"track_id": track},
                    "segmentation": runs | {"counts": runs["counts"].decode()},
                }
                file.write(("\n" if number == 1 else ",\n") + json.dumps(annotation))

    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"info": {json.dumps(info)},\n"categories": {json.dumps(categories)},')
        file.write(f'\n"images": {json.dumps(images)},')
        file.write('\n"annotations": [')
        yield write
        file.write("\n]}\n")
