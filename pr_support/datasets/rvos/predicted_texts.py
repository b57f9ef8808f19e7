"""The texts that a folder of predicted masks answers. Own data's ids are positions, which move with their rows."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pr_support.datasets.json_files import field, read_json
from pr_support.datasets.masks import MaskVideo
from pr_support.errors import InputError

TEXTS_FILE = "texts.json"


def write_texts(folder: Path, videos: Sequence[MaskVideo]) -> None:
    texts = {video.name: {expression.id: expression.text for expression in video.expressions} for video in videos}
    (folder / TEXTS_FILE).write_text(json.dumps(texts, indent=1), encoding="utf-8")


def as_predicted(folder: Path, video: MaskVideo, texts: dict[str, dict[str, str]]) -> MaskVideo:
    predicted = field(texts, video.name, dict, folder / TEXTS_FILE)
    expressions = []
    for expression in video.expressions:
        ids = [key for key, text in predicted.items() if text == expression.text]
        if not ids:
            raise InputError(f"{folder} has no prediction for {expression.text!r} in the video '{video.name}'")
        expressions.append(expression if expression.id in ids else expression._replace(id=ids[0]))
    return replace(video, expressions=tuple(expressions))


def with_predicted_ids(folder: Path, videos: Sequence[MaskVideo]) -> Sequence[MaskVideo]:
    """Give each text the id under which it was predicted. Other programs leave no record, so their ids are trusted."""
    if not (folder / TEXTS_FILE).is_file():
        return videos
    texts = read_json(folder / TEXTS_FILE)
    return [as_predicted(folder, video, texts) for video in videos]
