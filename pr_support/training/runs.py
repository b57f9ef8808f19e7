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

from pr_support.errors import InputError
from pr_support.outputs import whole
from pr_support.training import processes
from pr_support.training.optimisers import Optimiser

FORMAT = 1


def headline(scores: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.1f}" for name, value in scores.items() if not name.startswith("R5"))


class Run:
    """`settings` holds everything that decides the result. Only the first process writes."""

    def __init__(self, folder: Path | None, resume: bool, settings: dict[str, Any], prefix: str) -> None:
        if resume and folder is None:
            raise InputError("--resume needs --out, the folder of the run to continue")
        self.settings = json.loads(json.dumps({"format": FORMAT, **settings}, default=str))
        self.writes, self.prefix, self.saved_iteration = processes.rank() == 0, prefix, 0
        self.folder = folder or Path("runs", f"{prefix}-not-started")
        self.is_new = folder is None
        if folder is None or not folder.exists():
            if resume and self.writes:  # no error, because a run may be killed before it has written anything
                print(f"{folder} holds no run to resume, so this one starts from the beginning")
            return
        if not folder.is_dir():
            raise InputError(f"{folder} is a file: --out names a folder")
        if (folder / "run.json").is_file():
            if not resume:
                resuming = "" if self.finished else "continue it with --resume, or "
                raise InputError(f"{folder} holds a run: {resuming}choose another --out")
            self._check_settings()
        elif any(not path.name.startswith(".partial-") for path in folder.iterdir()):
            raise InputError(f"{folder} is not empty and holds no run: choose another --out")

    def _check_settings(self) -> None:
        try:
            before = dict(json.loads((self.folder / "run.json").read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.folder / 'run.json'} is damaged ({error})") from error
        for name, value in self.settings.items():
            if before.get(name) != value:
                change = f"its {name} was {before.get(name)!r}, and is now {value!r}"
                raise InputError(f"cannot resume {self.folder}: {change}. Repeat its command, with --resume added")

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def finished(self) -> bool:
        return (self.folder / "model").is_dir() and not self.checkpoint.exists()

    def start(self, **found: Any) -> None:
        """Create the folder, once the data and the model are known to be good. `found` holds facts about the data."""
        self.settings |= found
        if (self.folder / "run.json").exists():
            self._check_settings()
        processes.total([0])  # no process may find the folder that another is about to create
        if not self.writes:
            return
        if self.is_new:
            Path("runs").mkdir(exist_ok=True)
            stamp = time.strftime("%Y%m%d-%H%M%S")
            self.folder = Path("runs", Path(tempfile.mkdtemp(prefix=f"{self.prefix}-{stamp}-", dir="runs")).name)
        self.write("run.json", json.dumps(self.settings, indent=1).encode())
        for leftover in self.folder.glob(".partial-*"):
            shutil.rmtree(leftover)
        print(f"writing to {self.folder}")

    def write(self, name: str, content: bytes) -> None:
        with whole(self.folder / name, replace=True) as draft, draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def log(self, record: dict[str, Any]) -> None:
        if self.writes:
            with (self.folder / "log.jsonl").open("a") as file:
                file.write(json.dumps(record) + "\n")

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in (self.folder / "log.jsonl").read_bytes().splitlines()]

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
                tensors = load_file(self.checkpoint)
                self.saved_iteration = int(tensors["iteration"])
                model.load_state_dict({name: tensors[f"model/{name}"] for name in model.state_dict()})
            except (SafetensorError, KeyError, RuntimeError) as error:
                raise InputError(f"{self.checkpoint} is damaged, or of another model ({error!r:.120})") from error
            states = optimiser.states()
            for (key, _, name), saved in ((full.partition("/"), x) for full, x in tensors.items()):
                if key != "model" and (weight := optimiser.weights.get(name)) is not None:
                    states[name][key] = saved.to(weight.device, copy=True)
        if self.writes and (log := self.folder / "log.jsonl").exists():
            self.write(log.name, b"".join(log.read_bytes().splitlines(keepends=True)[: self.saved_iteration]))
        return self.saved_iteration

    def last_good(self) -> str:
        if not self.saved_iteration:
            return "No checkpoint had been saved yet"
        return f"Iteration {self.saved_iteration} is saved: repeat the command with --out {self.folder} --resume"

    def finish(self, scores: dict[str, float]) -> None:
        """The checkpoint goes last, so that a run that is killed before this can still be resumed."""
        if self.writes:
            if scores:
                self.write("metrics.json", json.dumps(scores, indent=1).encode())
                print(f"held-out videos: {headline(scores)}")
            self.checkpoint.unlink(missing_ok=True)
            print(f"the model is in {self.folder / 'model'}")
