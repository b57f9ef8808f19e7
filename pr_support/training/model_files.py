"""A saved model: a folder with config.json and model.safetensors, which needs no segmenter download and no pickle."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_args

from safetensors import SafetensorError
from safetensors.torch import load_file
from safetensors.torch import save as to_bytes
from torch import Tensor, nn

from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.training.flags import Variant

FORMAT = 1
TASKS = {"rvos": "segments objects (RVOS)", "vtg": "grounds texts in time (VTG)"}
IN_MODEL, IN_FILE = "backbone.segmenter.network.", "segmenter."


def _own(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if not name.startswith(IN_MODEL)}


def _is_like(value: Any, usual: Any, name: str) -> bool:
    """Whether a setting, which may have been edited by hand, has its default's type and a possible value."""
    if isinstance(usual, tuple):
        return isinstance(value, tuple) and len(value) in (len(usual), 2) and all(_is_like(x, 1, name) for x in value)
    if type(usual) in (int, float):
        least, most = {"threshold": (0, 1), "dropout": (0, 1), "frame_weight": (0, 1e5)}.get(name, (1e-3, 1e5))
        return type(value) in (int, type(usual)) and least <= value <= most
    if name == "variant":
        return value in get_args(Variant)
    return value is None or isinstance(value, dict) if usual is None else type(value) is type(usual)


def save(model: Any, config: Any, folder: Path, replace: bool = False) -> None:
    description: dict[str, Any] = {"format": FORMAT, "task": "vtg", **asdict(config)}
    tensors = _own(model)
    if segmenter := getattr(model.backbone, "segmenter", None):
        from pr_support.pretrained.segmenters import portable

        settings, weights = portable(segmenter)
        description |= {"task": "rvos", "segmenter": settings}
        tensors |= {IN_FILE + name: tensor for name, tensor in weights.items()}
    with whole(folder, replace) as draft:
        draft.mkdir()
        (draft / "config.json").write_text(json.dumps(description, indent=1))
        (draft / "model.safetensors").write_bytes(to_bytes({name: x.contiguous() for name, x in tensors.items()}))


class Saved:
    """A model's folder, or the folder of the run that holds it, read and checked."""

    def __init__(self, folder: Path, task: str | None = None) -> None:
        self.folder = folder = folder / "model" if (folder / "model").is_dir() else folder
        if not (folder / "config.json").is_file():
            raise InputError(
                f"{folder} is not a model: expected the folder that holds config.json and model.safetensors"
            )
        try:
            self.description = json.loads((folder / "config.json").read_bytes())
            if (version := self.description.pop("format")) > FORMAT:
                raise InputError(f"{folder} has format {version}, and this release reads up to {FORMAT}: upgrade it")
            self.task = self.description.pop("task")
            does = TASKS[self.task]
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{folder / 'config.json'} is damaged, or not a planner-refiner model ({error!r})"
            ) from error
        if task not in (None, self.task):
            raise InputError(f"the model {folder} {does}, and this needs one that {TASKS[task]}")
        try:
            self.tensors = load_file(folder / "model.safetensors")
        except (SafetensorError, OSError) as error:
            raise InputError(f"{folder / 'model.safetensors'} is missing or damaged ({error})") from error
        if broken := [name for name, tensor in self.tensors.items() if not tensor.sum().isfinite()]:
            raise InputError(f"{folder / 'model.safetensors'} is damaged: {broken[0]} holds NaN or infinite values")

    def config(self, kind: Any) -> Any:
        given = {name: tuple(x) if isinstance(x, list) else x for name, x in self.description.items()}
        given.pop("segmenter", None)
        if odd := sorted(given.keys() ^ {field.name for field in fields(kind)}):
            raise InputError(
                f"{self.folder / 'config.json'}: '{odd[0]}' is {'unknown' if odd[0] in given else 'missing'}"
            )
        for name, usual in asdict(kind()).items():
            if not _is_like(given[name], usual, name):
                raise InputError(f"{self.folder / 'config.json'}: {name} cannot be {given[name]!r}")
        return kind(**given)

    def segmenter(self) -> Any:
        from pr_support.pretrained.segmenters import from_portable

        weights = {name.removeprefix(IN_FILE): x for name, x in self.tensors.items() if name.startswith(IN_FILE)}
        return from_portable(self.description.get("segmenter"), weights, str(self.folder))

    def fill(self, model: Any) -> Any:
        """Load every weight but the segmenter's, which it was built with."""
        given = {name: x for name, x in self.tensors.items() if not name.startswith(IN_FILE)}
        expected, found = ({(name, x.shape) for name, x in part.items()} for part in (_own(model), given))
        if odd := sorted({name for name, _ in expected ^ found}):
            raise InputError(
                f"the weights in {self.folder} do not fit its config.json: see {odd[0]}, one of {len(odd)}"
            )
        model.load_state_dict(given, strict=False)
        return model
