import json
import multiprocessing
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from models import ROOT, SPAN_VIDEOS, batches_for, first_gradients, rvos_model, settings_for, trained, vtg_model

import train_vtg
from pr_support.datasets.vtg import Query, SpanVideo
from pr_support.errors import InputError
from pr_support.training.loop import Run
from pr_support.training.span_batches import SpanBatches
from tools.plant_features import plant

both_models = pytest.mark.parametrize("make", [rvos_model, vtg_model])


def on_call(model, number, act):
    """Make `act` replace the losses of one forward pass."""
    calls = []
    model.register_forward_hook(
        lambda _, __, losses: calls.append(1) or (act(losses) if len(calls) == number else None)
    )
    return model


@both_models
def test_the_loss_falls_and_every_trainable_weight_gets_a_gradient(make, tmp_path):
    model = make()
    losses = [
        sum(record["losses"].values())
        for record in trained(model, tmp_path, iterations=30 if make is rvos_model else 120).records()
    ]
    assert sum(losses[-6:]) < 0.7 * sum(losses[:6])
    moved = {name for name, gradient in first_gradients(model, tmp_path / "again", batch=4).items() if gradient.any()}
    assert moved == {name for name, weight in model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize(("frozen", "moved"), [("backbone", 2), ("pixels", 1), ("segmenter", 0)])
def test_frozen_parts_stay_as_they_are_and_the_rest_moves(tmp_path, frozen, moved):
    before, after = rvos_model().backbone.segmenter, (model := rvos_model()).backbone.segmenter
    trained(model, tmp_path, iterations=2, frozen=frozen)
    parts = [(getattr(before, part), getattr(after, part)) for part in ("transformer", "pixel_decoder", "swin")]
    same = [all(map(torch.equal, old.parameters(), new.parameters())) for old, new in parts]
    assert same == [False] * moved + [True] * (3 - moved)


@both_models
def test_accumulation_and_checkpointing_leave_the_gradient_as_it_is(make, tmp_path):
    def gradients_and_steps(**changes):
        model, steps = make(), []
        model.refiner.spatial.norm.register_forward_hook(lambda _, inputs, __: steps.append(len(inputs[0])))
        return first_gradients(model, tmp_path / str(len(changes)), batch=4, **changes), sum(steps)

    (plain, once), (saving, twice) = gradients_and_steps(), gradients_and_steps(micro_batch=1, checkpointing=True)
    torch.testing.assert_close(saving, plain, atol=2e-3, rtol=2e-3)
    assert twice == 2 * once > 0


def test_each_micro_batch_gets_dropout_of_its_own(tmp_path):
    model, dropped = vtg_model(dropout=0.5), []
    batches = batches_for(model)
    model.backbone.dropout.register_forward_hook(lambda _, __, out: dropped.append((out == 0).numpy().tobytes()))
    model.language.project[0].p = 0  # it draws first, and more for longer texts
    trained(model, tmp_path, batches, iterations=2, micro_batch=1)
    assert len(set(dropped)) == len(dropped) == 4


@pytest.mark.parametrize(
    ("make", "changes", "sent"),
    [
        (rvos_model, {"frozen": "backbone", "flip": True}, signal.SIGTERM),
        (rvos_model, {"frozen": "pixels", "workers": 2, "cache_gb": 0.001}, signal.SIGINT),
        (lambda: vtg_model(dropout=0.3), {"workers": 1}, signal.SIGINT),
    ],
)
def test_a_signal_saves_first_and_the_resumed_run_ends_with_the_same_weights(make, changes, sent, tmp_path):
    whole = trained(unbroken := make(), tmp_path / "whole", iterations=6, **changes)
    with pytest.raises(SystemExit, match=str(128 + sent)):
        trained(on_call(make(), 3, lambda _: os.kill(os.getpid(), sent)), tmp_path / "cut", iterations=6, **changes)
    with (tmp_path / "cut" / "log.jsonl").open("a") as log:
        log.write('{"iteration": 4, "loss')  # what a kill leaves behind
    cut = trained(resumed := make(), tmp_path / "cut", resume=True, iterations=6, **changes)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)
    assert cut.records() == whole.records()


def test_a_loss_that_is_not_finite_names_its_batch_and_leaves_the_last_good_checkpoint(tmp_path):
    model = on_call(vtg_model(), 3, lambda losses: {"spans": losses["spans"] * torch.nan})
    with pytest.raises(InputError, match=r"iteration 3, on train-000\d, train-000\d. Iteration 2 is saved"):
        trained(model, tmp_path, iterations=5, save_every=0)
    assert len(trained(vtg_model(), tmp_path, resume=True, iterations=5).records()) == 5


def test_reading_ahead_needs_no_other_process_and_no_shared_memory(tmp_path, monkeypatch):
    """Where processes are spawned they would be handed a pickled model, and in a container shared memory is scarce."""
    monkeypatch.setattr(multiprocessing.process.BaseProcess, "start", None)
    ahead, plain = (
        trained(rvos_model(), tmp_path / str(workers), iterations=2, frozen="segmenter", workers=workers)
        for workers in (2, 0)
    )
    assert ahead.records() == plain.records()


def test_a_fault_in_a_loader_worker_is_still_one_line(tmp_path, monkeypatch):
    def fail(*_):
        raise InputError("00007.jpg is damaged")

    monkeypatch.setattr(SpanBatches, "sample", fail)
    with pytest.raises(InputError, match=r"^00007.jpg is damaged$"):
        trained(vtg_model(), tmp_path, iterations=1, workers=1)


def test_a_narrow_model_with_512_tokens_learns_planted_features(tmp_path):
    rng, text = np.random.default_rng(0), SPAN_VIDEOS[0].queries[0].text
    spans = [(start, start + rng.integers(2, 4)) for start in rng.integers(0, 6, size=50)]
    videos = [SpanVideo(str(k), 8.0, (Query(k, text, (span,)),)) for k, span in enumerate(spans)]
    features = {video.name: plant(video.queries[0], 8.0, 4096, rng) for video in videos}
    model = vtg_model(feature_shape=(4096,), tokens=512, dim=8, heads=1, clips=8)
    changes = {"iterations": 60, "learning_rate": 2e-2, "texts": 1}
    batches = train_vtg.prepare(model, videos[:30], features, settings_for(model, **changes))
    model.backbone.standardise.fit(torch.cat([batches.clips(video) for video in range(30)]))
    trained(model, tmp_path, batches, **changes)
    assert train_vtg.evaluate(model, videos[30:], features)["R1@0.5"] >= 90


def test_a_folder_in_use_is_never_overwritten_and_resumes_only_with_its_own_settings(tmp_path):
    def run(**changes):
        return Run(replace(train_vtg.PRESETS["toy"], **{"out": tmp_path / "run"} | changes), "vtg")

    run().create({})
    with pytest.raises(InputError, match="holds a run"):
        run()
    with pytest.raises(InputError, match="seed has changed from 0 to 1"):
        run(resume=True, seed=1)
    with pytest.raises(InputError, match="not empty"):
        run(resume=True, out=tmp_path)


def test_two_processes_give_the_gradients_and_scores_of_one(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", str(ROOT / "tests" / "one_step.py"), str(tmp_path)]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""})
    from one_step import one_step

    alone, scores = one_step(tmp_path / "alone")
    torch.testing.assert_close(torch.load(tmp_path / "gradients-1.pt"), alone, atol=1e-4, rtol=1e-3)
    first, second = (json.loads((tmp_path / f"scores-{rank}.json").read_text()) for rank in range(2))
    assert first.pop("seed") != second.pop("seed") and first == second == pytest.approx(scores, abs=0.05)
