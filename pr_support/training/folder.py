"""A training run's folder: its settings, its log and the checkpoint that `--resume` continues from."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from safetensors.torch import save as to_bytes
from torch import nn

from pr_support.datasets.json_files import read_json
from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.training import migrations, processes
from pr_support.training.model_files import SHIPPED
from pr_support.training.optimisers import Optimiser
from pr_support.training.settings import Settings

MAY_CHANGE = {"format", "out", "resume", "device", "workers", "save_every", "checkpointing", "micro_batch", "cache_gb"}


def recorded_settings(folder: Path) -> dict[str, Any]:
    """What the folder's run.json holds, if it has one."""
    if not (path := folder / "run.json").is_file():
        return {}
    if not isinstance(recorded := read_json(path), dict) or "iterations" not in recorded:
        raise InputError(f"{path} is damaged: it holds no settings")
    return migrations.run_settings(recorded, path)


class RunFolder:
    """Nothing is written before `create`, and only the first process writes."""

    def __init__(self, settings: Settings, task: str) -> None:
        self.settings, self.writes, self.saved_iteration = settings, processes.rank() == 0, 0
        self.prefix = f"{task}-{settings.preset}"
        self.path = settings.out or Path("runs", f"{self.prefix}-not-started")
        if settings.resume and settings.out is None:
            raise InputError("--resume needs --out, the folder of the run to continue")
        if (self.path / "run.json").is_file():
            if not settings.resume:
                resuming = "" if self.finished else "continue it with --resume, or "
                raise InputError(f"{self.path} holds a run: {resuming}choose another --out")
            self._check_unchanged(settings.flat())
        elif self.path.is_file():
            raise InputError(f"{self.path} is a file: --out names a folder")
        elif any(not path.name.startswith(".partial-") for path in self.path.glob("*")):
            raise InputError(f"{self.path} is not empty and holds no run: choose another --out")
        elif settings.resume and self.writes:  # no error, because a run may be killed before it has written anything
            print(f"{self.path} holds no run to resume, so this one starts from the beginning")

    def _check_unchanged(self, values: dict[str, Any]) -> None:
        before = recorded_settings(self.path)
        for name, value in json.loads(_as_json(values)).items():
            if name not in MAY_CHANGE and before.get(name, value) != value:
                change = f"{name} has changed from {before[name]!r:.60} to {value!r:.60}"
                if name == "labels":
                    change = "its labels have changed since it started"
                raise InputError(f"cannot resume {self.path}: {change}. Undo that, or start a run in another --out")

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def finished(self) -> bool:
        return (self.path / "model").is_dir() and not self.checkpoint.exists()

    def create(self, about_data: dict[str, Any]) -> None:
        self._check_unchanged(about_data)
        processes.total([0])  # no process may find the folder that another is about to create
        if not self.writes:
            return
        if self.settings.out is None:
            Path("runs").mkdir(exist_ok=True)
            stamp = time.strftime("%Y%m%d-%H%M%S")
            self.path = Path("runs", Path(tempfile.mkdtemp(prefix=f"{self.prefix}-{stamp}-", dir="runs")).name)
        self.write("run.json", _as_json({"format": migrations.FORMAT} | self.settings.flat() | about_data).encode())
        for leftover in self.path.glob(".partial-*"):
            shutil.rmtree(leftover)
        print(f"writing to {self.path}")

    def write(self, name: str, content: bytes) -> None:
        with whole(self.path / name, replace=True) as draft, draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def log(self, record: dict[str, Any]) -> None:
        if self.writes:
            with (self.path / "log.jsonl").open("a") as file:
                file.write(json.dumps(record) + "\n")

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.path / "log.jsonl").read_bytes().splitlines()]

    def save(self, model: nn.Module, optimiser: Optimiser, iteration: int) -> None:
        self.saved_iteration = iteration
        if self.writes:
            tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
            tensors |= {f"{key}/{name}": x for name, state in optimiser.states().items() for key, x in state.items()}
            tensors["iteration"] = torch.tensor(iteration)
            self.write(self.checkpoint.name, to_bytes({name: x.contiguous() for name, x in tensors.items()}))

    def restore(self, model: nn.Module, optimiser: Optimiser) -> int:
        """Load the checkpoint if there is one, drop what was logged after it, and return its iteration."""
        if self.checkpoint.exists():
            try:
                tensors = migrations.weights(load_file(self.checkpoint))
                self.saved_iteration = int(tensors["iteration"])
                model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
            except (SafetensorError, KeyError, RuntimeError) as error:
                raise InputError(f"{self.checkpoint} is damaged, or of another model ({error!r:.120})") from error
            states = optimiser.states()
            for full_name, saved in tensors.items():
                key, _, name = full_name.partition("/")
                if key != "model" and name in states:
                    states[name][key] = saved.to(optimiser.weights[name].device, copy=True)
        if self.writes and (log := self.path / "log.jsonl").exists():
            self.write(log.name, b"".join(log.read_bytes().splitlines(keepends=True)[: self.saved_iteration]))
        return self.saved_iteration

    def last_good(self) -> str:
        if not self.saved_iteration:
            return "No checkpoint had been saved yet"
        return f"Iteration {self.saved_iteration} is saved: continue with --out {self.path} --resume"


def _as_json(values: dict[str, Any]) -> str:
    def anywhere(path: Path) -> str:
        """A shipped model's name is no path."""
        return str(path if path in SHIPPED and not path.exists() else path.resolve())

    return json.dumps(values, indent=1, default=anywhere)
