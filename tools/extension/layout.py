"""Write the kept expressions as a split in MeViS's layout, which shares its source's frames and masks."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pr_support.datasets.json_files import read_json
from tools.extension.merging import Candidate

NOTICE = "These expressions are model-written. This is not the authors' MeViS-X, which is unreleased."


def write_split(meta: Path, out: Path, kept: Sequence[Candidate], settings: dict[str, Any]) -> None:
    """`meta` is the source's file of expressions. Each new expression names the ones that it was merged from."""
    originals = read_json(meta)["videos"]
    videos: dict[str, Any] = {}
    for candidate in kept:
        original = originals[candidate.video.name]
        expressions = videos.setdefault(candidate.video.name, original | {"expressions": {}})["expressions"]
        ids = [source.id for source in candidate.sources]
        expressions[str(len(expressions))] = original["expressions"][ids[0]] | {"exp": candidate.text, "sources": ids}
    content = {"notice": NOTICE, "settings": settings, "videos": videos}
    (out / meta.name).write_text(json.dumps(content, indent=1), encoding="utf-8")
    shutil.copyfile(meta.parent / "mask_dict.json", out / "mask_dict.json")
    (out / "JPEGImages").symlink_to((meta.parent / "JPEGImages").resolve(), target_is_directory=True)


def write_rejected(path: Path, candidates: Sequence[Candidate]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for video, sources, text, fault in candidates:
            if fault:
                record = {"video": video.name, "sources": [one.text for one in sources], "text": text, "fault": fault}
                print(json.dumps(record), file=file)
