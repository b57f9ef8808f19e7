"""A saved model: a folder with config.json and model.safetensors, which needs no segmenter download and no pickle."""

import json
from dataclasses import asdict, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from safetensors.torch import save as to_bytes
from torch import Tensor, nn

from pr_support.datasets.json_files import read_json
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.pretrained.mask2former import Segmenter
from pr_support.training import migrations
from pr_support.training.settings import check_values, with_values

TASKS = {"rvos": "segments objects (RVOS)", "vtg": "grounds texts in time (VTG)"}
SHIPPED = {Path(name): Path(__file__).parents[1] / "weights" / name for name in ["ready-rvos", "ready-vtg"]}
IN_MODEL, IN_FILE = "backbone.segmenter.network.", "segmenter."


def _own(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if not name.startswith(IN_MODEL)}


def save(folder: Path, task: str, config: Any, model: nn.Module, segmenter: Segmenter | None, replace: bool) -> None:
    description, tensors = {"format": migrations.FORMAT, "task": task, **asdict(config)}, _own(model)
    if segmenter is not None:
        from pr_support.pretrained.segmenters import portable

        description["segmenter"], weights = portable(segmenter)
        tensors |= {IN_FILE + name: tensor for name, tensor in weights.items()}
    with whole(folder, replace) as draft:
        draft.mkdir()
        (draft / "config.json").write_text(json.dumps(description, indent=1))
        (draft / "model.safetensors").write_bytes(to_bytes({name: x.contiguous() for name, x in tensors.items()}))


class Saved:
    """A model's folder, or the folder of the run that holds it, or a shipped model's name: read and checked."""

    def __init__(self, folder: Path, task: str | None = None) -> None:
        if not any((folder / part / "config.json").is_file() for part in ("", "model")):
            folder = SHIPPED.get(folder, folder)
        self.folder = folder = folder / "model" if (folder / "model").is_dir() else folder
        if not (path := folder / "config.json").is_file():
            raise InputError(f"{folder} is not a model: expected a folder with config.json and model.safetensors")
        if not isinstance(stored := read_json(path), dict) or stored.get("task") not in list(TASKS):
            raise InputError(f"{path} is damaged, or not a planner-refiner model")
        self.description, self.task = migrations.model_config(stored, path), stored["task"]
        self.is_ready = "matcher" in stored
        if task not in (None, self.task):
            raise InputError(f"the model {folder} {TASKS[self.task]}, and this needs one that {TASKS[task]}")

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        try:
            tensors = load_file(path := self.folder / "model.safetensors")
        except (SafetensorError, OSError) as error:
            raise InputError(f"{path} is missing or damaged ({error})") from error
        if broken := [name for name, tensor in tensors.items() if not tensor.sum().isfinite()]:
            raise InputError(f"{path} is damaged: {broken[0]} holds NaN or infinite values")
        return migrations.weights(tensors)

    def config(self, kind: Any) -> Any:
        """The model's settings, as the dataclass `kind`."""
        given, where = self.description.keys() - {"format", "task", "segmenter"}, f"{self.folder / 'config.json'}: "
        if odd := sorted(given ^ {field.name for field in fields(kind)}):
            raise InputError(f"{where}'{odd[0]}' is {'unknown' if odd[0] in given else 'missing'}")
        check_values(config := with_values(kind(), self.description), where)
        return config

    def segmenter(self) -> Segmenter:
        from pr_support.pretrained.segmenters import from_portable

        weights = {name.removeprefix(IN_FILE): x for name, x in self.tensors.items() if name.startswith(IN_FILE)}
        return from_portable(self.description.get("segmenter"), weights, str(self.folder))

    def fill(self, model: nn.Module) -> None:
        """Load every weight but the segmenter's, which the model was built with."""
        given = {name: x for name, x in self.tensors.items() if not name.startswith(IN_FILE)}
        expected, found = ({(name, x.shape) for name, x in part.items()} for part in (_own(model), given))
        if odd := sorted({name for name, _ in expected ^ found}):
            raise InputError(f"the weights in {self.folder} do not fit its config.json: see {odd[0]}, of {len(odd)}")
        model.load_state_dict(given, strict=False)
