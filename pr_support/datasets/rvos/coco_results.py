"""results.json, in COCO's format: an image is a frame, a category is a text, and an annotation is one object's mask."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pr_support.video.frames import Video


class Answer(NamedTuple):
    text: str
    confidence: float  # the chance of its likeliest candidate, whether or not that was taken
    chances: Sequence[float]  # of each object that was taken


@contextmanager
def results_writer(path: Path, video: Video, answers: Sequence[Answer]) -> Iterator[Callable[[int, np.ndarray], None]]:
    """Yield write(frame's index, [objects, h, w] masks), with each answer's objects in turn. None stays in memory."""
    from pycocotools import mask as coco

    size, numbers = {"height": video.size[0], "width": video.size[1]}, count(1)
    images = [{"id": k, "file_name": f"{name}.png"} | size for k, name in enumerate(video.frame_names, start=1)]
    categories = [
        {"id": k, "name": " ".join(answer.text.split()), "confidence": round(answer.confidence, 4)}
        for k, answer in enumerate(answers, start=1)
    ]
    objects = [(k, round(chance, 4)) for k, answer in enumerate(answers, start=1) for chance in answer.chances]

    def write(index: int, masks: np.ndarray) -> None:
        for track, ((category, chance), mask) in enumerate(zip(objects, masks, strict=True)):
            if mask.any():
                runs = coco.encode(np.asfortranarray(mask).view(np.uint8))
                annotation = {
                    "id": (number := next(numbers)),
                    "image_id": index + 1,
                    "category_id": category,
                    "score": chance,
                    "bbox": coco.toBbox(runs).tolist(),
                    "area": int(coco.area(runs)),
                    "iscrowd": 0,
                    "attributes": {"track_id": track},
                    "segmentation": runs | {"counts": runs["counts"].decode()},
                }
                file.write(("\n" if number == 1 else ",\n") + json.dumps(annotation))

    with path.open("w", encoding="utf-8") as file:
        file.write(
            f'{{"info": {{}},\n"categories": {json.dumps(categories, indent=1)},\n"images": {json.dumps(images)},'
        )
        file.write('\n"annotations": [')
        yield write
        file.write("\n]}\n")
