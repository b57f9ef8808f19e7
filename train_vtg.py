"""Train Planner-Refiner for video temporal grounding (§5.2), then score it once on held-out videos."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import tyro
from torch import Tensor

from backbones import pool_clips
from planner_refiner import VTG, VTGConfig, load
from pr_support import commands
from pr_support.datasets import events, vtg
from pr_support.datasets.splits import PARTS, Splits
from pr_support.datasets.vtg import SpanVideo
from pr_support.devices import default_device, recompute
from pr_support.drawing import charts as pictures
from pr_support.errors import InputError
from pr_support.features import Features
from pr_support.metrics import span_scores
from pr_support.pretrained.extraction import check_extractor
from pr_support.training import processes
from pr_support.training.flags import Flags
from pr_support.training.loop import Training, train
from pr_support.training.runs import Run
from pr_support.training.span_batches import SpanBatches, count_rows


class Preset(NamedTuple):
    model: VTGConfig
    training: Training


# fmt: off
PRESETS = {
    "toy": Preset(
        VTGConfig(clips=32, tokens=2, dim=48),
        Training(iterations=600, learning_rate=3e-3, batch=12, texts=4, micro_batch=12),
    ),
    "small": Preset(
        VTGConfig(clips=128, tokens=2, dim=32, dropout=0.5),
        Training(iterations=250, epochs=5, learning_rate=2e-3, batch=16, texts=4, micro_batch=16),
    ),
    "paper": Preset(
        VTGConfig(parser="benepar"),
        Training(iterations=15_000, learning_rate=1e-4, batch=64, texts=1, micro_batch=1,
                 weight_decay=0.0, clip_norm=math.inf, drop_at=1.0, checkpointing=True),
    ),
}
# fmt: on


@dataclass(frozen=True)
class VTGFlags(Flags):
    """Train Planner-Refiner to find the span of a video that a text describes."""

    preset: Literal["toy", "small", "paper"] | None = None
    """By default toy, or small with --data."""
    features: Path | None = None
    """The videos' features: one HDF5 file, or a folder of .npy or .npz files."""
    clips: int | None = None
    """T, the clips that each video is pooled to. Spans start and end between them."""


def read_data(flags: VTGFlags) -> tuple[Splits, Any]:
    """The videos of each split, and their features by name."""
    if flags.data and flags.features:
        return vtg.read_splits(flags.data, stored := Features(flags.features)), stored
    if flags.data or flags.features:
        raise InputError("--data and --features go together; `predict.py extract` makes features from videos")
    videos, parts = zip(*map(events.generate, PARTS, (400, 24, 100)))
    return Splits(*videos), {name: rows for part in parts for name, rows in part.items()}


def start_model(flags: VTGFlags, preset: str, splits: Splits, features: Any) -> VTG:
    shape, rows = count_rows(features, [video.name for videos in splits for video in videos])
    extractor = getattr(features, "extractor", None)
    if flags.init is None:
        config = replace(PRESETS[preset].model, feature_shape=shape, extractor=extractor)
        if preset == "small":  # more clips than rows would only repeat them
            config = replace(config, clips=min(config.clips, 16 * math.ceil(statistics.median(rows) / 16)))
        return VTG(flags.over(config))
    model = load(flags.init, "vtg")
    check_extractor(extractor, model.config.extractor, flags.features)
    if shape != model.config.feature_shape:
        raise InputError(f"{flags.init} reads features of shape {model.config.feature_shape}, and these have {shape}")
    if flags.clips not in (None, model.config.clips):
        raise InputError(f"--init {flags.init} keeps its {model.config.clips} clips: leave out --clips")
    return flags.adopt(model)


def pooled(features: Any, clips: int, name: str) -> Tensor:
    return pool_clips(torch.from_numpy(features[name]), clips)


def evaluate(model: VTG, videos: Sequence[SpanVideo], features: Any) -> dict[str, float]:
    def score(some: Sequence[SpanVideo]) -> tuple[dict[str, float], int]:
        ranked = [model.ground(features[v.name], [query.text for query in v.queries], v.duration) for v in some]
        truths = [query.spans for video in some for query in video.queries]
        return span_scores([spans for video in ranked for spans in video], truths), len(truths)

    return processes.mean_scores(videos, score) if videos else {}


def draw_predictions(model: VTG, videos: Sequence[SpanVideo], features: Any, path: Path) -> None:
    shown, rows = [(v, query) for v in videos[:6] for query in v.queries[: 6 // len(videos[:6])]], []
    for video, query in shown:
        scores = model.score_spans(torch.from_numpy(features[video.name]), video.duration, [query.text])
        rows.append(
            pictures.Timeline(
                query.text, video.duration, model.head.spans.cpu().numpy(), scores[0].cpu().numpy(), query.spans
            )
        )
    pictures.draw_timelines(rows, path)


def run_training(flags: VTGFlags) -> None:
    preset = flags.preset or ("small" if flags.data else "toy")
    settings = flags.over(PRESETS[preset].training)
    run = Run(flags.out, flags.resume, flags.deciding(settings), prefix=f"vtg-{preset}")
    if run.finished:
        return print(f"{run.folder} has already finished")

    splits, features = read_data(flags)
    torch.manual_seed(settings.seed)
    model = start_model(flags, preset, splits, features).to(default_device()).train()
    batches = SpanBatches(splits.train, partial(pooled, features, model.config.clips), settings, default_device())
    texts = [[query.text for video in videos for query in video.queries] for videos in splits]
    model.remember(texts[0] + texts[1] + texts[2])
    if flags.init is None:
        model.language.fit(model.read(texts[0]))
        some = splits.train[:: len(splits.train) // 200 + 1]
        model.backbone.standardise.fit(torch.cat([batches.pooled(v.name)[::4].flatten(0, -2) for v in some]))
    if settings.checkpointing:
        recompute(model.refiner, "step")

    run.start(number_of_texts=[len(own) for own in texts])
    if flags.data and run.writes:
        vtg.preview(splits.train, run.folder / "labels.png")
    if settings.iterations:
        train(model, batches, settings, run, partial(evaluate, model, splits.validation, features))
    if run.writes:
        model.save(run.folder / "model", replace=True)
    scores = evaluate(model, splits.test, features) if settings.iterations else {}
    if run.writes and settings.iterations:
        pictures.draw_losses(run.records(), "R1@0.5", run.folder / "losses.png")
        draw_predictions(model, splits.test or splits.train, features, run.folder / "predictions.png")
    run.finish(scores)


def main() -> None:
    with processes.joined():
        commands.run(lambda: run_training(tyro.cli(VTGFlags)))


if __name__ == "__main__":
    main()
