"""VTG inference beside 2D-TAN's TACoS model, with random weights and features, which do not change the work."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast
from unittest import mock

import torch

from planner_refiner import VTG, VTGConfig
from pr_support.datasets.vtg import SpanVideo, read_annotations
from pr_support.devices import default_device, inference, to_device
from tools.benchmark.timing import Ratio, timed, timed_baseline
from train_vtg import PRESETS

ROWS_A_SECOND, WIDTH = 29.4 / 16, 4096
SETTINGS = "experiments/tacos/2D-TAN-128x128-K5L8-pool.yaml"


def time_2d_tan(peer: str, queries: int = 2) -> float:
    """Seconds a query for its network alone. `peer` is the import path of its `models` package."""
    models = importlib.import_module(peer)
    importlib.import_module("core.config").update_config(Path(models.__path__[0]).parents[1] / SETTINGS)
    network, device = models.TAN().to(default_device()), default_device()
    inputs = [torch.ones(queries, *shape, device=device) for shape in ((9, 300), (9, 1), (256, WIDTH))]
    with inference(network), mock.patch.object(torch.Tensor, "cuda", lambda x: x.to(device)):  # it assumes a GPU
        return timed_baseline(lambda: network(*inputs), repeats=2)[0] / queries


def ground_all(model: VTG, videos: list[SpanVideo], features: torch.Tensor) -> None:
    for video in videos:
        rows = features[: round(video.duration * ROWS_A_SECOND)]
        model.ground(rows, video.texts, video.duration)


def time_grounding(peer: str, annotations: Path) -> Iterator[Ratio]:
    """We go from text and features to suppressed spans: `small` on five whole videos, `paper` on 40 queries of one."""
    videos, baseline = read_annotations(annotations), time_2d_tan(peer)
    features = torch.randn(round(max(video.duration for video in videos) * ROWS_A_SECOND), WIDTH)
    few = [replace(videos[0], queries=videos[0].queries[:: max(1, len(videos[0].queries) // 40)])]
    for preset, some in (("paper", few), ("small", videos[::5])):
        config = replace(PRESETS[preset].model, parser="builtin", reading="default")
        model = to_device(VTG(cast(VTGConfig, config)))
        model.ground(features, ["a warm-up"], 1.0)
        ours, _ = timed(partial(ground_all, model, some, features))
        yield Ratio(f"VTG inference, {preset}, per text", ours / sum(len(video.queries) for video in some), baseline)
