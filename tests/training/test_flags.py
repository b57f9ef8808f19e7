import json
import shutil

import pytest
import torch
from models import ROOT, vtg_model
from safetensors.torch import load_file

import train_rvos
import train_vtg
from pr_support.errors import InputError
from pr_support.training.flags import read_flags
from pr_support.training.loop import Run
from pr_support.training.optimisers import Optimiser


def rvos_flags(*words):
    return read_flags(train_rvos.PRESETS, "rvos", list(map(str, words)))


def vtg_flags(*words):
    return read_flags(train_vtg.PRESETS, "vtg", list(map(str, words)))


@pytest.mark.parametrize(
    ("words", "shown"), [([], "800"), (["--data", "x", "--frames", 2], "1800"), (["--preset=paper"], "50000")]
)
def test_help_shows_the_defaults_of_the_preset(words, shown, capsys):
    with pytest.raises(SystemExit):
        rvos_flags(*words, "--help")
    assert f"{shown})" in capsys.readouterr().out.split("--iterations INT")[1].split("--epochs")[0]


def test_a_number_that_is_typed_is_meant_exactly_even_if_it_is_the_default():
    counts, typed = [10] * 5000, vtg_flags("--data", "x", "--features", "y", "--iterations", 250, "--clips", 128)
    assert (
        typed.length(counts) == 250 < vtg_flags("--data", "x", "--features", "y").length(counts) and not typed.fit_clips
    )


@pytest.mark.parametrize(
    ("flag", "value"), [("iterations", -1), ("batch", 0), ("learning-rate", "nan"), ("fps", 0), ("preset", "big")]
)
def test_flags_out_of_range_are_named(flag, value):
    with pytest.raises(InputError, match=flag):
        rvos_flags(f"--{flag}={value}")


def test_a_new_size_must_suit_the_segmenter():
    with pytest.raises(InputError, match="multiples of 32"):
        rvos_flags("--preset", "paper", "--size", 360, 640)


def test_a_starting_model_keeps_its_sizes_and_may_change_its_planner(tmp_path):
    vtg_model(variant="sum").save(tmp_path)
    model = vtg_flags("--init", tmp_path, "--preset", "paper", "--reading", "pseudo-code").model
    assert (model.variant, model.dim, model.parser, model.reading) == ("sum", 48, "builtin", "pseudo-code")
    with pytest.raises(InputError, match="keeps its own clips"):
        vtg_flags("--init", tmp_path, "--clips", 16)


def test_a_run_resumes_with_the_settings_that_it_recorded(tmp_path):
    first = rvos_flags("--data", tmp_path, "--out", tmp_path / "run", "--iterations", 7, "--size", 64, 96)
    Run(first, "rvos").create({})
    assert rvos_flags("--out", tmp_path / "run", "--resume").flat() == first.flat() | {"resume": True}


def test_a_run_of_format_1_keeps_the_settings_that_its_preset_had_then(tmp_path):
    then = {"format": 1, "preset": "paper", "data": None, "init": None, "variant": None, "iterations": 9}
    (tmp_path / "run.json").write_text(json.dumps(then))
    settings = rvos_flags("--preset", "paper", "--out", tmp_path, "--resume")
    assert (settings.model.size, settings.model.reading, settings.augment) == ((360, 640), "default", False)
    assert not settings.hard_scenes and not Run(settings, "rvos").finished


def test_a_checkpoint_of_format_1_is_restored_whole(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "format-1" / "vtg-run", tmp_path / "run")
    stored, model = load_file(folder / "checkpoint.safetensors"), vtg_model()
    run, optimiser = Run(vtg_flags("--iterations", 60, "--out", folder, "--resume"), "vtg"), Optimiser(model, 0, False)
    assert run.restore(model, optimiser) == stored["iteration"] > 0
    assert torch.equal(model.head.segments.from_ends.weight.cpu(), stored["model/head.from_ends.weight"])
    restored = len(model.state_dict()) + sum(map(len, optimiser.states().values()))
    assert restored == len(stored) - 1
