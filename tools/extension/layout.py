"""Write the kept expressions as a split in MeViS's layout, which shares its source's frames and masks."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from pr_support.datasets.json_files import read_json
from pr_support.drawing.masks import overlay, spread
from tools.extension.merging import Candidate
from tools.extension.review import sample, write_sheet

NOTICE = "These expressions are model-written. This is not the authors' MeViS-X, which is unreleased."
PICTURE_ROWS, PICTURE_COLUMNS, PICTURE_CELL = 2, 4, (400, 400)


def write_split(meta: Path, out: Path, kept: Sequence[Candidate], settings: dict[str, Any]) -> None:
    """`meta` is the source's file of expressions. Each new expression names the ones that it was merged from."""
    originals = read_json(meta)["videos"]
    videos: dict[str, Any] = {}
    for candidate in kept:
        original = originals[candidate.video.name]
        if candidate.video.name not in videos:
            videos[candidate.video.name] = original | {"expressions": {}}
        expressions = videos[candidate.video.name]["expressions"]
        ids = [source.id for source in candidate.sources]
        expressions[str(len(expressions))] = original["expressions"][ids[0]] | {"exp": candidate.text, "sources": ids}
    content = {"notice": NOTICE, "settings": settings, "videos": videos}
    (out / meta.name).write_text(json.dumps(content, indent=1), encoding="utf-8")
    shutil.copyfile(meta.parent / "mask_dict.json", out / "mask_dict.json")
    (out / "JPEGImages").symlink_to((meta.parent / "JPEGImages").resolve(), target_is_directory=True)


def write_rejected(path: Path, candidates: Sequence[Candidate]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for candidate in candidates:
            if candidate.fault:
                sources = [source.text for source in candidate.sources]
                record = {"video": candidate.video.name, "sources": sources, "text": candidate.text}
                file.write(json.dumps(record | {"fault": candidate.fault}) + "\n")


def write_review(folder: Path, kept: Sequence[Candidate], percent: float, seed: int) -> None:
    """A sheet to fill in, and for each of its rows a picture of the target across the video."""
    folder.mkdir()
    chosen = {f"item-{index}.jpg": kept[index] for index in sample(len(kept), percent, seed)}
    write_sheet(folder / "sheet.csv", {name: candidate.text for name, candidate in chosen.items()})
    for name, candidate in chosen.items():
        video = candidate.video
        frames = spread(len(video.video), PICTURE_ROWS * PICTURE_COLUMNS)
        cells = []
        for frame, pixels in zip(frames, video.video.frames(frames)):
            target = np.any(video.masks(candidate.sources[0].objects, [frame]), axis=0)
            cells.append(ImageOps.contain(Image.fromarray(overlay(pixels, target)), PICTURE_CELL))
        width, height = cells[0].size
        picture = Image.new("RGB", (width * PICTURE_COLUMNS, height * PICTURE_ROWS))
        for index, cell in enumerate(cells):
            picture.paste(cell, (index % PICTURE_COLUMNS * width, index // PICTURE_COLUMNS * height))
        picture.save(folder / name)
