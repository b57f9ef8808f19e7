"""Train Planner-Refiner for video temporal grounding (§5.2), then score it once on held-out videos."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch.nn.utils import clip_grad_norm_

from backbones import pool_clips
from explain import timelines
from planner_refiner import VTG, Config, VTGConfig, load
from pr_support import commands
from pr_support.datasets import events, vtg
from pr_support.datasets.splits import Splits, texts_of
from pr_support.datasets.vtg import SpanVideo
from pr_support.devices import choose_device, default_device, mixed_precision, recompute, to_device
from pr_support.drawing.charts import draw_timelines
from pr_support.errors import InputError
from pr_support.features import Features
from pr_support.pretrained.extraction import check_extractor
from pr_support.pretrained.frame_vectors import VideoFolder, frame_vectors
from pr_support.training import processes
from pr_support.training.flags import read_flags
from pr_support.training.loop import Run, Score
from pr_support.training.optimisers import Optimiser
from pr_support.training.settings import Settings, Switch
from pr_support.training.span_batches import Rows, SpanBatches, Survey, survey
from ready_spans import ReadyVTG, ReadyVTGConfig

Model = VTG | ReadyVTG
TIMELINES_DRAWN = 6


@dataclass(frozen=True, kw_only=True)
class VTGSettings(Settings):
    """Train Planner-Refiner to find the span that a text describes. Add --preset to see another's defaults."""

    preset: str  # toy, ready, small or paper. By default toy; ready with --data alone; small with --features.
    videos: Path | None = None  # for ready: the videos' folder. By default the labels' folder, or videos/ in it.
    features: Path | None = None  # the videos' features: one HDF5 file, or a folder of .npy or .npz files
    fit_clips: Switch = False  # take fewer clips if the median video has fewer rows. Giving --clips turns it off.
    model: Config


# An iteration takes `batch` videos, `micro_batch` at a time, and up to `texts` texts of each. The rate warms up
# and falls as a cosine, or falls tenfold at the share `drop_at` of the run. --help explains every setting.
# fmt: off
PRESETS = {settings.preset: settings for settings in [
    VTGSettings(
        preset="toy", iterations=600, learning_rate=3e-3, batch=12, texts=4, micro_batch=12,
        model=VTGConfig(clips=32, tokens=2, dim=48),
    ),
    VTGSettings(
        preset="ready", iterations=100, epochs=3, learning_rate=1e-5, batch=4, texts=4, micro_batch=4,
        init=Path("ready-vtg"), model=ReadyVTGConfig(),
    ),
    VTGSettings(
        preset="small", iterations=250, epochs=5, learning_rate=2e-3, batch=16, texts=4, micro_batch=16,
        fit_clips=True, model=VTGConfig(clips=128, tokens=2, dim=32, dropout=0.5),
    ),
    VTGSettings(  # §5.2. docs/paper.md lists what the model adds where the paper is silent.
        preset="paper", iterations=15_000, learning_rate=1e-4, batch=64, texts=1, micro_batch=1, weight_decay=0.0,
        clip_norm=math.inf, drop_at=1.0, checkpointing=True, model=VTGConfig(parser="benepar", reading="prose"),
    ),
]}
# fmt: on


def train(model: Model, batches: SpanBatches, run: Run, validate: Score | None = None) -> None:
    """`run.iterations` sets each step's learning rate. Between steps it logs, validates and saves."""
    optimiser = Optimiser(model, run.settings.weight_decay, run.settings.muon)  # AdamW, unless Muon is asked for
    shared = processes.shared(model)  # the model itself, unless torchrun started several processes
    for parts in run.iterations(shared, optimiser, batches, validate):
        for batch in parts:  # their gradients add up
            with mixed_precision(default_device()):
                losses = shared(batch)  # VTG.forward: L_VTG, for each text
            loss = losses["spans"].sum() / batch.texts_in_iteration
            loss.backward()
            run.record(losses)
        clip_grad_norm_(model.parameters(), run.settings.clip_norm)
        optimiser.step()
        optimiser.zero_grad()


def evaluate(model: Model, videos: Sequence[SpanVideo], features: Rows) -> dict[str, float]:
    def ground(video: SpanVideo) -> list:
        ranked = model.ground(features[video.name], video.texts, video.duration)
        return [(query.id, spans) for query, spans in zip(video.queries, ranked)]

    return vtg.score(videos, dict(processes.share_out(ground, videos))) if videos else {}


def draw_predictions(model: Model, videos: Sequence[SpanVideo], features: Rows, path: Path) -> None:
    videos, drawn = videos[:TIMELINES_DRAWN], []
    for video in videos:
        for query in video.queries[: TIMELINES_DRAWN // len(videos)]:
            rows = torch.from_numpy(features[video.name])
            (timeline,) = timelines(model, rows, video.duration, [query.text], top=len(query.spans) or 1)
            drawn.append(timeline._replace(truths=query.spans))
    draw_timelines(drawn, path)


def read_data(settings: VTGSettings) -> tuple[Splits[SpanVideo], Rows]:
    if isinstance(settings.model, ReadyVTGConfig):
        if settings.features or not settings.data:
            raise InputError("a ready model reads the videos themselves: give --data, and no --features")
        folder = VideoFolder(settings.data, settings.videos)
        splits = vtg.read_splits(settings.data, folder, held_out=settings.held_out)
        watch = partial(frame_vectors, settings.model.matcher)
        return splits, {v.name: watch(folder.open(v.name), v.duration)[0].numpy() for v in splits.everything}
    if settings.data and settings.features and not settings.videos:
        features = Features(settings.features)
        return vtg.read_splits(settings.data, features, held_out=settings.held_out), features
    if settings.data or settings.features or settings.videos:
        raise InputError("only the ready preset reads videos. For the others, --data and --features go together")
    train, train_rows = events.generate("train", 400)
    validation, validation_rows = events.generate("validation", 24)
    test, test_rows = events.generate("test", 100)
    return Splits(train, validation, test), train_rows | validation_rows | test_rows


def start_model(settings: VTGSettings, found: Survey) -> Model:
    torch.manual_seed(settings.seed)
    if not isinstance(settings.model, VTGConfig):
        model = load(settings.init or "ready-vtg", "vtg")
        model.config = settings.model
        return model
    config = replace(settings.model, feature_shape=found.shape, extractor=found.extractor)
    if not settings.init:
        if settings.fit_clips:  # more clips than rows would only repeat them
            config = replace(config, clips=min(config.clips, 16 * math.ceil(statistics.median(found.rows) / 16)))
        return to_device(VTG(config))
    model = load(settings.init, "vtg")
    check_extractor(found.extractor, model.config.extractor, settings.features)
    if found.shape != (expected := model.config.feature_shape):
        raise InputError(f"{settings.init} reads features of shape {expected}, and these have {found.shape}")
    # read_flags has refused any setting that would change the sizes of a loaded model.
    model.config = config
    return model


def prepare(model: Model, videos: Sequence[SpanVideo], features: Rows, settings: VTGSettings) -> SpanBatches:
    if settings.checkpointing:
        recompute(model.refiner, "step")
    model.train()
    if isinstance(model, ReadyVTG):  # it pools its curves, and so takes every frame's vector
        return SpanBatches(videos, features, lambda rows: rows, settings)
    model.watch(torch.from_numpy(features[videos[0].name]), videos[0].duration)  # refuses sizes past the limit
    return SpanBatches(videos, features, partial(pool_clips, clips=model.config.clips), settings)


def run_training(settings: VTGSettings) -> None:
    if choose_device(settings.device).type == "cpu" and settings.preset == "paper":
        print("the paper preset is sized for a GPU, and this is a CPU: --preset small is far quicker")
    with processes.joined():
        if (run := Run(settings, "vtg")).finished:
            return print(f"{run.path} has already finished")
        splits, features = read_data(settings)
        everything = splits.everything
        found = survey(everything, features, exact=settings.preset != "ready")
        model = start_model(settings, found)
        batches = prepare(model, splits.train, features, settings)
        model.remember(texts_of(everything))
        if isinstance(model, ReadyVTG):
            model.teach(texts_of(splits.train))
        elif not settings.init:
            model.language.fit([model.known[text] for text in texts_of(splits.train)])
            model.backbone.standardise.fit(batches.some_clips())

        run.start(splits, found.digest, partial(vtg.preview, everything), partial(evaluate, model, features=features))
        train(model, batches, run, validate=partial(evaluate, model, splits.validation, features))
        run.finish(model.save, partial(draw_predictions, model, splits.test or splits.train, features))


def main() -> None:
    commands.run(lambda: run_training(read_flags(PRESETS, "vtg")))


if __name__ == "__main__":
    main()
