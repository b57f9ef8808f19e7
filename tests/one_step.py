"""One training step and one evaluation, by however many processes torchrun starts."""

import json
import sys
from pathlib import Path

import torch
from models import VIDEOS, first_gradients, rvos_model

from pr_support.training import processes
from train_rvos import evaluate


def one_step(folder):
    scores = evaluate(model := rvos_model(), VIDEOS[:3])
    gradients = first_gradients(model, folder, batch=3, micro_batch=1)  # an uneven share
    return gradients, scores


if __name__ == "__main__":
    with processes.joined():
        gradients, scores = one_step(Path(sys.argv[1], "together"))
        torch.save(gradients, Path(sys.argv[1], f"gradients-{processes.rank()}.pt"))
        Path(sys.argv[1], f"scores-{processes.rank()}.json").write_text(
            json.dumps(scores | {"seed": torch.initial_seed()})
        )
