"""Train Planner-Refiner for referring video object segmentation (§5.1), then score it once on held-out videos."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
import tyro

from backbones import Phrases
from planner_refiner import RVOS, RVOSConfig, load
from pr_support import commands
from pr_support.datasets import rvos, shapes
from pr_support.datasets.masks import MaskVideo
from pr_support.datasets.rvos.scoring import score_masks, summary
from pr_support.datasets.splits import Splits
from pr_support.devices import default_device, recompute
from pr_support.drawing import charts as pictures
from pr_support.errors import InputError
from pr_support.pretrained.segmenters import SHAPES, UNUSED, start_segmenter
from pr_support.training import processes
from pr_support.training.batches import BoundedCache
from pr_support.training.clip_batches import ClipBatches
from pr_support.training.flags import Flags
from pr_support.training.loop import Training, train
from pr_support.training.runs import Run
from pr_support.video.lazy_masks import LazyMasks

PresetName = Literal["toy", "small", "finetune", "paper"]
Frozen = Literal["nothing", "backbone", "pixels", "segmenter"]
FROZEN_STAGES = {"nothing": 0, "backbone": 1, "pixels": 2, "segmenter": 3}
SWIN = "microsoft/swin-tiny-patch4-window7-224"
MASK2FORMER = "facebook/mask2former-swin-tiny-coco-instance"


@dataclass(frozen=True, kw_only=True)
class RVOSTraining(Training):
    segmenter: str = MASK2FORMER
    queries: int = 20  # N_f
    frozen: Frozen = "nothing"
    frames: int = 6  # T
    flip: bool = True


class Preset(NamedTuple):
    model: RVOSConfig
    training: RVOSTraining


# fmt: off
PRESETS = {
    "toy": Preset(
        RVOSConfig(heads=4, expansion=2, size=(64, 64), language_at_queries=False, tracks=4, video_queries=1,
                   decoder_layers=1, points=256),
        RVOSTraining(iterations=500, learning_rate=4e-3, muon=True, batch=16, texts=4, micro_batch=16,
                     segmenter=SHAPES, queries=12, frozen="segmenter", frames=9, flip=False),
    ),
    "small": Preset(
        RVOSConfig(heads=4, expansion=2, size=(288, 384), tracks=6, video_queries=4, decoder_layers=1, points=2048),
        RVOSTraining(iterations=1800, epochs=3, learning_rate=1e-3, batch=2, texts=8, micro_batch=2,
                     segmenter=SWIN, queries=6, frozen="backbone", frames=3),
    ),
    "finetune": Preset(
        RVOSConfig(),
        RVOSTraining(iterations=2000, epochs=10, learning_rate=1e-4, batch=4, texts=8, micro_batch=1,
                     frozen="pixels", workers=4, cache_gb=8),
    ),
    "paper": Preset(
        RVOSConfig(parser="benepar"),
        RVOSTraining(iterations=50_000, learning_rate=1e-5, batch=8, texts=8, micro_batch=1,
                     clip_norm=0.01, drop_at=0.8, workers=4),
    ),
}
# fmt: on


@dataclass(frozen=True)
class RVOSFlags(Flags):
    """Train Planner-Refiner to segment the objects that a text refers to."""

    preset: PresetName | None = None
    """By default toy, or small with --data."""
    segmenter: str | None = None
    """The Mask2Former, or bare Swin, to start from: a Hub id or a folder."""
    frozen: Frozen | None = None
    """What does not train: Swin; Swin and the pixel decoder; or all of Mask2Former."""
    fps: float | None = None
    """The rate at which the model sees videos. Frames that come with no rate are taken to be at it."""


@dataclass
class Shared:
    """What runs that differ only in variant and seed can pass on to each other."""

    splits: Splits
    phrases: dict[str, Phrases] = field(default_factory=dict)
    features: BoundedCache | None = None


def read_data(flags: RVOSFlags) -> Splits:
    if flags.data is None:
        training = shapes.generate("train", 1200, takes=3).videos
        return Splits(training, shapes.generate("validation", 12).videos, shapes.generate("test", 100).videos)
    splits = rvos.read_splits(flags.data)
    for split in splits:
        rvos.check(split)
    return splits


def start_model(flags: RVOSFlags, config: RVOSConfig, settings: RVOSTraining) -> RVOS:
    if flags.init is None:
        decoders_train = FROZEN_STAGES[settings.frozen] < 2
        return RVOS(flags.over(config), start_segmenter(settings.segmenter, settings.queries, decoders_train))
    if flags.segmenter:
        raise InputError(f"--init {flags.init} brings its own segmenter: leave out --segmenter")
    return flags.adopt(load(flags.init, "rvos"))


def prepare(model: RVOS, videos: Sequence[MaskVideo], settings: RVOSTraining) -> ClipBatches:
    """Freeze what should not train, and return batches that have already passed through it."""
    segmenter, frozen = model.backbone.segmenter, FROZEN_STAGES[settings.frozen]
    model.to(default_device()).train()
    for part in [segmenter.swin, segmenter.pixel_decoder, segmenter][:frozen]:
        part.requires_grad_(False).eval()
    for name, weight in segmenter.named_parameters():
        weight.requires_grad &= not re.search(UNUSED, name)
    if settings.checkpointing:
        for stage in ("encode_frames", "decode_pixels", "decode_queries")[min(frozen, 2) :]:
            recompute(segmenter, stage)
        recompute(model.refiner, "step")
    return ClipBatches(videos, model.config, settings, model.backbone.stages()[:frozen], default_device())


def segment(model: RVOS, video: MaskVideo) -> LazyMasks:
    return model.segment(video.video, [expression.text for expression in video.expressions])


def labelled_masks(model: RVOS, video: MaskVideo) -> Iterator[np.ndarray]:
    return segment(model, video).at(video.labelled)


def evaluate(model: RVOS, videos: Sequence[MaskVideo]) -> dict[str, float]:
    def score(some: Sequence[MaskVideo]) -> tuple[dict[str, float], int]:
        results = score_masks(some, partial(labelled_masks, model))
        return summary(results), len(results)

    return processes.mean_scores(videos, score) if videos else {}


def run_training(flags: RVOSFlags, shared: Shared | None = None) -> None:
    preset = flags.preset or ("small" if flags.data else "toy")
    config, settings = PRESETS[preset].model, flags.over(PRESETS[preset].training)
    run = Run(flags.out, flags.resume, flags.deciding(settings), prefix=f"rvos-{preset}")
    if run.finished:
        return print(f"{run.folder} has already finished")
    if preset == "small" and torch.cuda.is_available():
        print("the small preset is sized for a CPU; on this GPU, --preset finetune trains the paper's model")

    shared = shared or Shared(read_data(flags))
    splits = shared.splits
    torch.manual_seed(settings.seed)
    model = start_model(flags, config, settings)
    model.config = replace(model.config, one_target=splits.always_one_target)
    batches = prepare(model, splits.train, settings)
    model.known, batches.cache = shared.phrases, shared.features or batches.cache
    shared.features = batches.cache
    texts = [[e.text for video in split for e in video.expressions] for split in splits]
    model.remember(texts[0] + texts[1] + texts[2])
    if flags.init is None:
        model.language.fit(model.read(texts[0]))

    run.start(layout=splits.layout, number_of_texts=[len(own) for own in texts])
    if flags.data and run.writes:
        rvos.preview(splits.train, run.folder / "labels.png")
    if settings.iterations:
        train(model, batches, settings, run, partial(evaluate, model, splits.validation))
    if run.writes:
        model.save(run.folder / "model", replace=True)
    scores = evaluate(model, splits.test) if settings.iterations else {}
    if run.writes and settings.iterations:
        pictures.draw_losses(run.records(), "J&F", run.folder / "losses.png")
        rvos.preview(splits.test or batches.videos, run.folder / "predictions.png", partial(segment, model))
    run.finish(scores)


def main() -> None:
    with processes.joined():
        commands.run(lambda: run_training(tyro.cli(RVOSFlags)))


if __name__ == "__main__":
    main()
