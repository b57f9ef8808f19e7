"""Train Planner-Refiner for referring video object segmentation (§5.1), then score it once on held-out videos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from torch.nn.utils import clip_grad_norm_

from planner_refiner import RVOS, RVOSConfig, load
from pr_support import commands
from pr_support.datasets import rvos, shapes
from pr_support.datasets.masks import MaskVideo
from pr_support.datasets.rvos.scoring import ExpressionScore, score_video, summary
from pr_support.datasets.splits import Splits, texts_of
from pr_support.devices import choose_device, default_device, mixed_precision, recompute, to_device
from pr_support.errors import InputError
from pr_support.pretrained.segmenters import SHAPES, freeze, start_segmenter
from pr_support.training import processes
from pr_support.training.batches import Batches
from pr_support.training.clip_batches import ClipBatches, ClipSettings
from pr_support.training.flags import read_flags
from pr_support.training.loop import Run, Score
from pr_support.training.optimisers import Optimiser
from pr_support.training.settings import Switch
from ready import ReadyConfig, ReadyRVOS
from ready_tuning import ReadySettings, Tuning, needs_own_detector

FROZEN_STAGES = {"nothing": 0, "backbone": 1, "pixels": 2, "segmenter": 3}
SWIN = "microsoft/swin-tiny-patch4-window7-224"
MASK2FORMER = "facebook/mask2former-swin-tiny-coco-instance"


@dataclass(frozen=True, kw_only=True)
class RVOSSettings(ClipSettings):
    """Train Planner-Refiner to segment the objects that a text means. Add --preset to see another's defaults."""

    preset: str  # toy, ready, small, finetune or paper. By default toy, or ready with --data.
    segmenter: str = MASK2FORMER  # the Mask2Former, or bare Swin, to start from: a Hub id or a folder
    queries: int = 20  # N_f, the tokens that the segmenter gives for each frame
    frozen: Literal["nothing", "backbone", "pixels", "segmenter"] = "nothing"
    """What does not train: Swin; Swin and the pixel decoder; or all of Mask2Former."""
    hard_scenes: Switch = True  # without --data: some shapes cross, and more texts match nothing
    model: RVOSConfig


# An iteration takes `batch` videos, `micro_batch` at a time, and up to `texts` texts of each. The rate warms up
# and falls as a cosine, or falls tenfold at the share `drop_at` of the run. --help explains every setting.
# fmt: off
PRESETS: dict[str, Any] = {settings.preset: settings for settings in [
    RVOSSettings(
        preset="toy", iterations=800, learning_rate=4e-3, muon=True, batch=16, texts=4, micro_batch=16,
        segmenter=SHAPES, queries=12, frozen="segmenter", frames=9, flip=False,
        model=RVOSConfig(heads=4, expansion=2, size=(64, 64), language_at_queries=False, tracks=4, video_queries=1,
                         decoder_layers=1, points=256),
    ),
    ReadySettings(
        preset="ready", iterations=100, epochs=8, learning_rate=2e-3, muon=True, batch=16, texts=4, micro_batch=16,
        init=Path("ready-rvos"), model=ReadyConfig(),
    ),
    RVOSSettings(
        preset="small", iterations=1800, epochs=3, learning_rate=1e-3, batch=2, texts=8, micro_batch=2,
        segmenter=SWIN, queries=6, frozen="backbone", frames=3,
        model=RVOSConfig(heads=4, expansion=2, size=(288, 384), tracks=6, video_queries=4, decoder_layers=1,
                         points=2048),
    ),
    RVOSSettings(
        preset="finetune", iterations=2000, epochs=10, learning_rate=1e-4, batch=4, texts=8, micro_batch=1,
        frozen="pixels", workers=4, cache_gb=8, model=RVOSConfig(),
    ),
    RVOSSettings(  # §5.1. docs/paper.md lists what the model adds where the paper is silent.
        preset="paper", iterations=50_000, learning_rate=1e-5, batch=8, texts=8, micro_batch=1, clip_norm=0.01,
        drop_at=0.8, frames=6, augment=True, workers=4, model=RVOSConfig(parser="benepar", reading="prose"),
    ),
]}
# fmt: on


def train(model: RVOS | ReadyRVOS, batches: Batches, run: Run, validate: Score | None = None) -> None:
    """`run.iterations` sets each step's learning rate. Between steps it logs, validates and saves."""
    optimiser = Optimiser(model, run.settings.weight_decay, run.settings.muon)  # AdamW, unless Muon is asked for
    shared = processes.shared(model)  # the model itself, unless torchrun started several processes
    for parts in run.iterations(shared, optimiser, batches, validate):
        for batch in parts:  # their gradients add up
            with mixed_precision(default_device()):
                losses = shared(batch)  # RVOS.forward: λv·Lv and λf·Lf, for each text
            loss = sum(term.sum() for term in losses.values()) / batch.texts_in_iteration
            loss.backward()
            run.record(losses)
        clip_grad_norm_(model.parameters(), run.settings.clip_norm)
        optimiser.step()
        optimiser.zero_grad()


def score(model: RVOS, video: MaskVideo) -> list[ExpressionScore]:
    return score_video(video, model.segment(video.video, video.texts).at(video.labelled))


def evaluate(model: RVOS, videos: Sequence[MaskVideo]) -> dict[str, float]:
    return summary(processes.share_out(partial(score, model), videos)) if videos else {}


def read_data(settings: RVOSSettings) -> Splits[MaskVideo]:
    if settings.data:
        return rvos.read_splits(settings.data, held_out=settings.held_out)
    if settings.preset == "ready":
        raise InputError("a ready model is fine-tuned on labels: give --data")
    training = shapes.generate("train", 1200, takes=3, crossing_takes=int(settings.hard_scenes)).videos
    training = shapes.with_absent_texts(training) if settings.hard_scenes else training
    return Splits(training, shapes.generate("validation", 12).videos, shapes.generate("test", 100).videos)


def start_model(settings: RVOSSettings, splits: Splits[MaskVideo]) -> RVOS:
    torch.manual_seed(settings.seed)
    if settings.init:
        model = load(settings.init, "rvos")
    else:
        decoders_train = FROZEN_STAGES[settings.frozen] < FROZEN_STAGES["pixels"]
        model = to_device(RVOS(settings.model, start_segmenter(settings.segmenter, settings.queries, decoders_train)))
    # read_flags has refused any setting that would change the sizes of a loaded model.
    model.config = replace(settings.model, one_target=splits.always_one_target)
    return model


def prepare(model: RVOS, videos: Sequence[MaskVideo], settings: RVOSSettings) -> ClipBatches:
    """Freeze what should not train, and return batches that have already passed through it."""
    segmenter, frozen = model.train().backbone.segmenter, FROZEN_STAGES[settings.frozen]
    freeze(segmenter, frozen)
    if settings.checkpointing:
        for stage in ("encode_frames", "decode_pixels", "decode_queries")[frozen:]:
            recompute(segmenter, stage)
        recompute(model.refiner, "step")
    return ClipBatches(videos, settings, model.backbone.stages()[:frozen])


def train_and_score(model: RVOS, batches: ClipBatches, splits: Splits[MaskVideo], labels: str, run: Run) -> None:
    # Whatever is wrong with the data should show now, not after the last step.
    everything, shown = splits.everything, splits.test or batches.videos
    if boxed := [video.name for video in everything if not video.has_masks or not video.has_frames]:
        raise InputError(f"this preset needs frames and masks, which '{boxed[0]}' lacks: --preset ready takes boxes")
    model.check_size(batches.settings.frames, model.config.tracks)
    if batches.settings.augment and model.backbone.segmenter.only_size:
        raise InputError("this segmenter reads frames of one size, so clips cannot be scaled: add --augment False")
    for video in [*splits.validation, *shown] if run.settings.iterations else []:
        model.key_frames(video.video, len(video.texts))
    model.remember(texts_of(everything))
    if not run.settings.init:
        model.language.fit([model.known[text] for text in texts_of(splits.train)])

    run.start(splits, labels, partial(rvos.preview, everything), partial(evaluate, model))
    train(model, batches, run, validate=partial(evaluate, model, splits.validation))
    draw = partial(rvos.preview, shown, predict=lambda video: model.segment(video.video, video.texts))
    run.finish(model.save, draw)


def fine_tune_ready(settings: ReadySettings, splits: Splits[MaskVideo], labels: str, run: Run) -> None:
    tuning = Tuning(settings, splits)
    run.start(splits, labels, partial(rvos.preview, splits.everything), tuning.evaluate)
    if settings.iterations:
        tuning.teach()
        train(tuning.model.train(), tuning.batches(), run, validate=partial(tuning.evaluate, splits.validation))
    run.finish(tuning.model.save, partial(rvos.preview, splits.test or splits.train, predict=tuning.segment))


def run_training(settings: Any, if_undetected: Callable[[], Any] | None = None) -> None:
    """`if_undetected` gives the settings for objects that the ready model's detector does not find."""
    on_gpu = choose_device(settings.device).type == "cuda"
    if not on_gpu and settings.preset in ("finetune", "paper"):
        print(f"the {settings.preset} preset is sized for a GPU, and this is a CPU: --preset small is far quicker")
    with processes.joined():
        if (run := Run(settings, "rvos")).finished:
            return print(f"{run.path} has already finished")
        splits = read_data(settings)
        labels = rvos.check(splits.everything) if settings.data else "generated"
        if settings.preset == "ready" and needs_own_detector(settings, splits) and if_undetected:
            run = Run(settings := if_undetected(), "rvos")
        if settings.preset == "ready":
            return fine_tune_ready(settings, splits, labels, run)
        if on_gpu and settings.preset == "small":
            print("the small preset is sized for a CPU; on this GPU, --preset finetune trains the paper's model")
        model = start_model(settings, splits)
        train_and_score(model, prepare(model, splits.train, settings), splits, labels, run)


def main() -> None:
    flags = partial(read_flags, PRESETS, "rvos")
    commands.run(lambda: run_training(flags(), if_undetected=partial(flags, usual="small")))


if __name__ == "__main__":
    main()
