"""One training step and one evaluation, by however many processes torchrun starts."""

import json
import sys
from pathlib import Path

import torch
from models import VIDEOS, batches_for, rvos_model
from torch.optim.optimizer import register_optimizer_step_pre_hook

from pr_support.training import processes
from pr_support.training.loop import train
from pr_support.training.runs import Run
from train_rvos import evaluate


def one_step(folder):
    model, gradients, run = rvos_model(), {}, Run(folder, False, {}, "test")
    batches, settings = batches_for(model, iterations=1, batch=3, micro_batch=1, clip_norm=1e9)  # an uneven share
    scores = evaluate(model, VIDEOS[:3])
    run.start()

    def keep(*_):
        gradients.update({name: x.grad.clone() for name, x in model.named_parameters() if x.grad is not None})

    with register_optimizer_step_pre_hook(keep):
        train(model, batches, settings, run, validate=dict)
    return gradients, scores


if __name__ == "__main__":
    with processes.joined():
        gradients, scores = one_step(Path(sys.argv[1], "together"))
        if processes.rank() == 1:
            torch.save(gradients, Path(sys.argv[1], "gradients.pt"))
            Path(sys.argv[1], "scores.json").write_text(json.dumps(scores))
