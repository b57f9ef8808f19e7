"""A training script's command line. Its defaults are a preset's, a starting model's, or those of the run to resume."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import tyro

from pr_support.errors import InputError
from pr_support.pretrained.mask2former import STRIDE
from pr_support.training.folder import recorded_settings
from pr_support.training.model_files import Saved
from pr_support.training.settings import S, check_values

# A number that is typed is meant exactly.
TURNS_OFF: dict[str, dict] = {"iterations": {"epochs": 0}, "clips": {"fit_clips": False}}
WITHOUT_WEIGHTS = {"parser", "reading", "fps", "threshold", "points", "frame_weight", "video_weight"}


def read_flags(presets: dict[str, S], task: str, arguments: Sequence[str] | None = None, usual: str = "ready") -> S:
    """`usual` is the preset for `--data`, where no other flag and no earlier run decides."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    given = {word[2:].partition("=")[0].replace("-", "_") for word in arguments if word.startswith("--")}
    defaults = _defaults(presets, task, arguments, given, usual)
    settings = tyro.cli(type(defaults), args=arguments, default=defaults, config=(tyro.conf.OmitArgPrefixes,))
    check_values(settings, "--")
    check_values(settings.model, "--")
    if "size" in given and any(side % STRIDE for side in settings.model.size):
        raise InputError(f"--size must be multiples of {STRIDE}, or the segmenter's levels do not line up")
    if settings.held_out is not None and not (settings.held_out and settings.data):
        raise InputError("--held-out takes the names of videos of --data, or `none`")
    if settings.init:
        own = {name for name, value in asdict(defaults.model).items() if value != getattr(settings.model, name)}
        if fixed := sorted((own - WITHOUT_WEIGHTS) | (given & {"segmenter", "queries"})):
            raise InputError(f"--init {settings.init} keeps its own {fixed[0]}: leave out that flag")
    return settings


def _not_for_ready(presets: dict[str, S]) -> set[str]:
    """The flags that only a model with new weights can follow."""
    ready, small = presets["ready"], presets["small"]
    return {"features"} | (small.flat().keys() - ready.flat().keys()) | (asdict(ready.model).keys() - WITHOUT_WEIGHTS)


def _defaults(presets: dict[str, S], task: str, arguments: list[str], given: set[str], usual: str) -> S:
    first_look = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("preset", "data", "out", "init"):
        first_look.add_argument(f"--{name}", nargs="?")
    typed, _ = first_look.parse_known_args(arguments)
    recorded = recorded_settings(Path(typed.out)) if "resume" in given and typed.out else {}

    init = typed.init or recorded.get("init")
    untrained = "small" if typed.data else "toy"
    if init:
        usual = "ready" if Saved(Path(init), task).is_ready else untrained
    elif not typed.data or given & _not_for_ready(presets):
        usual = untrained
    if (name := typed.preset or recorded.get("preset") or usual) not in presets:
        raise InputError(f"unknown preset '{name}': choose from {', '.join(presets)}")
    defaults = presets[name]
    if init := init or defaults.init:
        if (saved := Saved(Path(init), task)).is_ready and name != "ready":
            raise InputError(f"--init {init}: the {name} preset cannot start from a ready model")
        if name == "ready" and not saved.is_ready:
            raise InputError(f"--init {init}: the ready preset starts only from a ready model")
        defaults = replace(defaults, model=saved.config(type(defaults.model)))
    for flag in given & TURNS_OFF.keys():
        defaults = defaults.over(TURNS_OFF[flag])
    return defaults.over(recorded | {"resume": False})  # tyro offers --resume only where it is off
