"""Models and runs of earlier formats, brought to the present one as they are read."""

import re
from pathlib import Path
from typing import Any

from torch import Tensor

from pr_support.errors import InputError

FORMAT = 2


def _is_format_1(stored: dict[str, Any], path: Path) -> bool:
    if (version := stored.get("format")) not in range(1, FORMAT + 1):
        raise InputError(f"{path} has format {version!r}, and this release reads 1 to {FORMAT}: upgrade it")
    return version == 1


def model_config(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    return {"reading": "default"} | stored if _is_format_1(stored, path) else stored


def weights(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 1 had the layers of `Segments` directly in the VTG head."""
    return {
        re.sub(r"head\.(?=from_(ends|position|duration))", "head.segments.", name): x for name, x in tensors.items()
    }


def run_settings(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Format 1 recorded None for a flag that was not given, and left the model's settings to the preset."""
    if not _is_format_1(stored, path):
        return stored
    then: dict[str, Any] = {"preset": "small" if stored.get("data") else "toy"}
    then |= {"augment": False, "hard_scenes": False, "fit_clips": stored.get("clips") is None}
    if not stored.get("init"):
        then["reading"] = "default"
        if stored.get("preset") in ("finetune", "paper"):
            then["size"] = [360, 640]
    then |= {name: value for name, value in stored.items() if value is not None}
    then["fit_clips"] &= then["preset"] == "small"
    return {"data": None, "init": None} | then
