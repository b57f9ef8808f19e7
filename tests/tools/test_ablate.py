import json

import pytest
from models import VIDEOS

from pr_support.datasets import shapes
from pr_support.datasets.splits import Splits
from tools import ablate


def test_an_ablation_tabulates_each_variant_and_a_second_call_trains_nothing(tmp_path, monkeypatch):
    splits = Splits(VIDEOS[1:3], [], VIDEOS[3:])
    longer = shapes.generate("longer", 1, steps=(5, 5))
    monkeypatch.setattr(ablate, "read_data", lambda _: splits)
    monkeypatch.setattr(ablate.shapes, "generate", lambda *_, **__: longer)
    options = ablate.Ablation(tmp_path, iterations=1, seeds=1, variants=("full", "no-planner"))
    ablate.ablate(options)
    table = json.loads((tmp_path / "results.json").read_text())["table"]
    for variant in options.variants:
        assert table[variant]["J&F"] == pytest.approx(
            [json.loads((tmp_path / f"{variant}-0/metrics.json").read_text())["J&F"]]
        )
        assert len(table[variant]["5-7 steps, never trained on"]) == 1

    monkeypatch.setattr("train_rvos.train", None)
    ablate.ablate(options)
    assert (
        json.loads((tmp_path / "results.json").read_text())["table"] == table and (tmp_path / "by_steps.png").exists()
    )


def test_the_table_gives_means_and_spreads_beside_the_papers_figures():
    rows = ablate.markdown({"full": {"J&F": [80.0, 84.0]}, "no-planner": {"J&F": [7.0]}}).splitlines()
    assert rows[2:] == ["| `full` | 82.0 ± 2.8 | 46.0 |", "| `no-planner` | 7.0 | - |"]
