"""The tables of docs/ready-spans.md: ready models beside two rules that read SigLIP's curves and learn nothing.

python -m tools.score_ready_spans --labels unseen/spans/truth.jsonl --models ready-vtg runs/mine
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from planner_refiner import load
from pr_support import commands
from pr_support.datasets.vtg import read_annotations
from pr_support.errors import InputError
from pr_support.metrics.spans import span_iou, span_scores
from pr_support.pretrained.frame_vectors import VideoFolder
from ready_spans import ReadyVTG

RULES = "the sentence's best stretch", "the steps' best chain"
BAR = 0.5  # of the way from a curve's mean to its peak. A frame above this adds to a stretch.
HIT = 0.5  # the IoU above which a true span counts as found


@dataclass(frozen=True)
class Options:
    """Score ready models. They share one pass of the first one's SigLIP."""

    labels: Path
    videos: Path | None = None  # their folder, if it is not the labels'
    models: tuple[str, ...] = ("ready-vtg",)
    each: bool = False  # also print the first model's answer to each text


def best_chain(fits: np.ndarray, duration: float) -> list[tuple[float, float]]:
    """[f, p] curves -> the span in which a stretch of each follows the one before, with the greatest sum."""
    gains = fits - (BAR * fits.max(0) + (1 - BAR) * fits.mean(0))
    chains, best = [(-np.inf, 0)] * fits.shape[1], (-np.inf, 0, len(fits))  # the sum and the start, for each last step
    for frame, own in enumerate(gains):
        sources = map(max, [(0.0, frame), *chains], chains)
        chains = [(total + gain, start) for (total, start), gain in zip(sources, own)]
        best = max(best, (*chains[-1], frame + 1))
    return [(best[1] * duration / len(fits), best[2] * duration / len(fits))]


def print_table(options: Options) -> None:
    models, folder = [load(name) for name in options.models], VideoFolder(options.labels, options.videos)
    if not models or not all(isinstance(model, ReadyVTG) for model in models):
        raise InputError("--models takes ready-vtg, and models that were rebuilt or fine-tuned from it")
    first, rows = models[0], defaultdict(list)
    for video in read_annotations(options.labels, folder):
        frames, duration = first.features(folder.open(video.name), video.duration)
        first.remember(video.texts)
        answers = [model.ground(frames, video.texts, duration, top=10) for model in models]
        for query, phrases, *ranked in zip(video.queries, first.phrases(video.texts), *answers):
            fits = first.fits(frames, phrases).detach().cpu().numpy()
            ranked += [best_chain(fits[:, :1], duration), best_chain(fits[:, 1:], duration)]
            if query.spans:
                rows["one event" if len(phrases) == 2 else "events in order"].append((query.spans, ranked))
            if options.each:
                kept = [span[:2] for span in ranked[0] if span.score >= first.config.threshold]
                hits = span_iou(np.reshape(kept, (-1, 1, 2)), np.reshape(query.spans, (-1, 2))) > HIT
                found = f"found {hits.any(0).sum()} of {len(query.spans)}, and {(~hits.any(1)).sum()} more"
                print(f"{query.text}: best {ranked[0][0].score:.2f}, {found}: {np.round(kept, 1).tolist()}")
    print("| R1@0.5 / R1@0.7 | " + " | ".join([*options.models, *RULES]) + " |\n|" + "---|" * (len(models) + 3))
    for kind, own in rows.items():
        truths, answers = map(list, zip(*own))
        scores = [span_scores(column, truths) for column in zip(*answers)]
        print(f"| {kind} ({len(own)}) |", *(f"{x['R1@0.5']:.1f} / {x['R1@0.7']:.1f} |" for x in scores))


if __name__ == "__main__":
    commands.run(lambda: print_table(tyro.cli(Options)))
