"""A split's labels as they were read, alone or beside a model's masks."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pr_support.datasets.masks import MaskSplit, MaskVideo
from pr_support.drawing.masks import THUMBNAIL_SIDE, overlay, shrunk, spread
from pr_support.errors import InputError

LABEL_ROWS, PREDICTION_ROWS, COLUMNS = 12, 6, 4

Predict = Callable[[MaskVideo], Sequence[np.ndarray]]  # boolean [texts, h, w] for each frame


def preview(split: MaskSplit | Sequence[MaskVideo], path: str | Path, predict: Predict | None = None) -> None:
    """Draw a row for each of some texts, across its labelled frames. With `predict`, its masks stand above the true."""
    from pr_support.drawing.charts import draw_strips

    videos = split.videos if isinstance(split, MaskSplit) else split
    texts = [(video, index) for video in videos if video.labelled for index in range(len(video.texts))]
    if not texts:
        raise InputError("there are no labels to preview")
    rows, candidates = PREDICTION_ROWS if predict else LABEL_ROWS, texts
    if len(texts) > rows:  # one for each object: the last, which in a corrected table is in the user's own words
        candidates = list({(video.name, video.expressions[k].objects): (video, k) for video, k in texts}.values())
    shown = [candidates[k] for k in spread(len(candidates), rows)]
    segmented = {video.name: video for video, _ in shown}
    predictions = {name: predict(video) for name, video in segmented.items()} if predict else {}
    strips = [strip for video, index in shown for strip in _strips(video, index, predictions.get(video.name))]
    draw_strips(strips, COLUMNS, f"{len(shown)} of {len(texts)} texts", Path(path))


def _strips(video: MaskVideo, index: int, predicted: Sequence[np.ndarray] | None) -> Iterator[tuple[str, list]]:
    expression = video.expressions[index]
    frames = [video.labelled[k] for k in spread(len(video.labelled), COLUMNS)]
    size, step = shrunk(video.video.size, THUMBNAIL_SIDE)
    pixels = dict(zip(frames, video.video.frames(frames, size)))

    def image(frame: int, masks: np.ndarray) -> tuple[str, np.ndarray, np.ndarray]:
        return (
            video.frame_names[frame],
            overlay(pixels[frame], masks, step),
            masks[:, ::step, ::step].max(0, initial=False),
        )

    if predicted is not None:
        yield f"{video.name}, predicted: {expression.text}", [image(k, predicted[k][[index]]) for k in frames]
    title = f"{video.name}, labelled as {' + '.join(expression.objects) or 'none'}: {expression.text}"
    yield title, [image(k, video.masks(expression.objects, [k])[:, 0]) for k in frames]
