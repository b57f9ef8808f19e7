"""Plan texts, and run a trained model on videos.

Each command imports what it needs only once it runs, so that --help and a mistyped flag are answered at once.
"""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pr_support import commands
from pr_support.errors import InputError
from pr_support.outputs import whole

if TYPE_CHECKING:
    from planner_refiner import RVOS, VTG

VIDEOS_READ_AT_ONCE = 128  # enough texts to fill RoBERTa's batches; the vectors of a whole split would fill memory


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    subparsers = parser.add_subparsers(dest="command", required=True)

    def command(function: Callable, does: str, model: bool = True, ready: str | None = None) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(function.__name__, help=does, description=does)
        sub.set_defaults(function=function)
        if model:
            about = "the model/ folder of a training run" + (f"; by default {ready}, which needs none" if ready else "")
            sub.add_argument("--model", type=Path, default=ready, required=not ready, help=about)
        sub.add_argument("--device", help="cpu, cuda or cuda:N; by default the GPU, if there is one")
        return sub

    fps, duration = "the rate of frames that come with none", "the video's length in seconds, if it was not recorded"
    sub = command(plan, "split texts into (noun phrase, verb phrase) steps", model=False)
    sub.add_argument("texts", nargs="*", metavar="TEXT")
    sub.add_argument("--file", type=Path, help="a .txt file with a text on each line, or a split or its annotations")
    sub.add_argument("--parser", choices=["builtin", "benepar"], default="builtin")
    sub.add_argument("--reading", choices=["default", "pseudo-code", "prose"], default="default", help="of Algorithm 1")
    output = sub.add_mutually_exclusive_group()
    output.add_argument("--json", dest="as_json", action="store_true", help="print what score.py --by-steps reads")
    output.add_argument("--tree", action="store_true", help="draw each tree, with the chosen phrases marked")

    sub = command(segment, "write each text's masks, an overlay video, and labels to train on", ready="ready-rvos")
    sub.add_argument("video", type=Path, metavar="VIDEO", help="a video file or a folder of frames")
    sub.add_argument("texts", nargs="+", metavar="TEXT")
    sub.add_argument("--out", type=Path, required=True, help="a new folder")
    sub.add_argument("--fps", type=float, help=fps)
    sub.add_argument("--threshold", type=float, help="the chance above which an object is taken, from 0 to 1")

    sub = command(ground, "print each text's best spans, in seconds", ready="ready-vtg")
    sub.add_argument("source", type=Path, metavar="VIDEO_OR_FEATURES")
    sub.add_argument("texts", nargs="+", metavar="TEXT")
    sub.add_argument("--video", help="which video, in a file or folder that holds the features of several")
    sub.add_argument("--duration", type=float, help=duration)
    sub.add_argument("--fps", type=float, help=fps)
    sub.add_argument("--json", dest="as_json", action="store_true", help="print JSON in place of lines")
    sub.add_argument("--top", type=int, default=5, help="spans for each text")
    sub.add_argument("--out", type=Path, help="a new .png file, for a picture of the scores along the timeline")

    sub = command(split, "predict a whole split, in its benchmark's submission format", ready="ready-rvos")
    sub.add_argument("split", type=Path, metavar="SPLIT", help="a split's folder (RVOS) or annotation file (VTG)")
    sub.add_argument("--out", type=Path, required=True, help="a new folder")
    sub.add_argument("--features", type=Path, help="the videos' features (a VTG model that was trained on features)")
    sub.add_argument("--videos", type=Path, help="the videos' folder (ready-vtg, the default for an annotation file)")

    sub = command(explain, "draw, step by step, the attention and the prediction so far", ready="ready-rvos")
    sub.add_argument("source", type=Path, metavar="VIDEO", help="a video or, for VTG, its features")
    sub.add_argument("text", metavar="TEXT")
    sub.add_argument("--out", type=Path, required=True, help="a new folder")
    sub.add_argument("--fps", type=float, help=fps)
    sub.add_argument("--duration", type=float, help=f"{duration} (VTG)")

    sub = command(extract, "make features for train_vtg.py from videos", model=False)
    sub.add_argument("videos", type=Path, nargs="+", metavar="VIDEO")
    sub.add_argument("--out", type=Path, required=True, help="a new HDF5 file")
    sub.add_argument("--extractor", default="facebook/dinov2-small", help="an image backbone, or the C3D file's path")
    sub.add_argument("--fps", type=float, help=fps)
    return parser


def plan(texts: list[str], file: Path | None, parser: str, reading: str, as_json: bool, tree: bool) -> None:
    from planner import Planner, decompose
    from pr_support.datasets.texts import read_texts
    from pr_support.parsing.drawing import draw_tree

    if not (texts := texts + (read_texts(file) if file else [])):
        raise InputError(f"{file} holds no text" if file else "give one or more texts, or a --file of them")
    trees = Planner(parser).trees(texts)
    plans = [decompose(parsed, reading) for parsed in trees]
    if as_json:
        steps = [[{"noun": step.noun, "verb": step.verb} for step in steps] for steps in plans]
        return print(json.dumps([{"text": text, "steps": own} for text, own in zip(texts, steps)], indent=1))
    for text, parsed, own in zip(texts, trees, plans):
        print(" ".join(text.split()))
        if tree:
            print(draw_tree(parsed, own))
        for number, step in enumerate(own, start=1):
            print(f"  {number}. {step.noun or '-'} | {step.verb or '-'}")


def segment(
    model: "RVOS", video: Path, texts: list[str], out: Path, fps: float | None, threshold: float | None
) -> None:
    from tqdm import tqdm

    from pr_support.datasets.rvos.predictions import write_segmentation
    from pr_support.datasets.rvos.segmented import Answer, Origin
    from pr_support.video.names import tidy

    def frames(size: tuple[int, int]) -> Any:
        return tqdm(masks.with_frames(groups, size), "writing", len(masks), unit="frame", disable=None)

    opened = model.key_frames(video, len(texts), fps).video
    with whole(out) as draft:
        masks = with_threshold(model, threshold).segment(opened, texts)
        groups, meant, rows = masks.objects()
        confidences = [found.confidence for found in masks.found]
        answers = list(map(Answer, map(tidy, texts), confidences, meant, rows))
        answers = write_segmentation(draft, Origin.of(video, out, fps), opened, answers, frames)
    for answer in answers:
        text, confidence = answer.text, f"{answer.confidence:.2f}"
        if answer.objects:
            print(f"{len(answer.objects)} object(s) for {text!r}, with confidence {confidence}: {answer.names}")
        else:
            print(f"nothing in the video matches {text!r} (the best has {confidence}): texts.csv labels it `none`")
    print(f"wrote masks, overlay.mp4, results.json and texts.csv to {out}")


def with_threshold(model: "RVOS", threshold: float | None) -> "RVOS":
    if threshold is not None:
        if not 0 <= threshold <= 1:
            raise InputError(f"--threshold must be from 0 to 1, not {threshold:g}")
        model.config = replace(model.config, threshold=threshold, one_target=False)
    return model


def ground(
    model: "VTG",
    source: Path,
    texts: list[str],
    video: str | None,
    duration: float | None,
    fps: float | None,
    as_json: bool,
    top: int,
    out: Path | None,
) -> None:
    from planner_refiner import check_top

    if out is not None and (out.exists() or out.suffix.lower() != ".png"):
        raise InputError(f"{out} {'already exists' if out.exists() else 'is no .png'}: --out names a new .png file")
    check_top(top)
    model.remember(texts)  # a text that cannot be read should stop the command before a long video is
    features, duration = model.features(at_rate(source, fps), duration, video)
    threshold = getattr(model.config, "threshold", None)  # only a ready model has met texts that fit nowhere
    answers = []
    for text, spans in zip(texts, model.ground(features, texts, duration, top)):
        fits = None if threshold is None else spans[0].score >= threshold
        answers.append({"text": text, "fits": fits, "spans": [span._asdict() for span in spans]})
        if not as_json:
            print(" ".join(text.split()), *(["(even the best span does not fit)"] if fits is False else []))
            print(*(f"  {start:7.2f} s to {end:7.2f} s   score {score:.3f}" for start, end, score in spans), sep="\n")
    if as_json:
        print(json.dumps(answers, indent=1))
    if out is not None:
        from explain import timelines
        from pr_support.drawing.charts import draw_timelines

        draw_timelines(timelines(model, features, duration, texts, top), out)


def at_rate(source: Path, fps: float | None) -> Any:
    """Without --fps the path stays unopened, because it may hold features."""
    from pr_support.video import open_video

    return source if fps is None else open_video(source, fps)


def split(model: Any, split: Path, out: Path, features: Path | None, videos: Path | None) -> None:
    segments, reads_features = hasattr(model, "segment"), hasattr(model.config, "feature_shape")
    if reads_features != (features is not None):
        raise InputError("--features goes with a VTG model that was trained on features, and only with one")
    if videos and (segments or reads_features):
        raise InputError("--videos goes with ready-vtg, or a model that was fine-tuned from it")
    with whole(out) as draft:
        if segments:
            written = segment_split(model, split, draft)
        else:
            written = ground_split(model, split, draft, features, videos)
    print(f"wrote {out / written.name}")


def segment_split(model: "RVOS", folder: Path, out: Path) -> Path:
    from tqdm import tqdm

    from pr_support.datasets.rvos import read_split
    from pr_support.datasets.rvos.predictions import write_submission
    from pr_support.datasets.splits import texts_of

    data = read_split(folder)
    for video in data.videos:  # one that is past a limit should stop the command now, not hours into it
        model.key_frames(video.video, len(video.texts))
    model.remember(texts_of(data.videos))
    with tqdm(total=len(data.videos), desc="segmenting", unit="video", disable=None) as bar:

        def segment_one(video: Any) -> Any:
            bar.update()
            return model.segment(video.video, video.texts, one_target=data.always_one_target)

        return write_submission(out, data, segment_one)


def ground_split(model: "VTG", annotations: Path, out: Path, features: Path | None, folder: Path | None) -> Path:
    from tqdm import tqdm

    from pr_support.datasets.splits import texts_of
    from pr_support.datasets.vtg import read_annotations
    from pr_support.features import Features
    from pr_support.pretrained.extraction import check_extractor
    from pr_support.pretrained.frame_vectors import VideoFolder
    from pr_support.span_files import write_predictions

    stored = Features(features) if features else VideoFolder(annotations, folder)
    if features:
        check_extractor(stored.extractor, model.config.extractor, features)
    videos, ranked = read_annotations(annotations, stored), dict[Any, Any]()
    for index, video in enumerate(tqdm(videos, desc="grounding", unit="video", disable=None)):
        if not index % VIDEOS_READ_AT_ONCE:
            model.known.clear()
            model.remember(texts_of(videos[index : index + VIDEOS_READ_AT_ONCE]))
        source = stored.open(video.name) if isinstance(stored, VideoFolder) else stored[video.name]
        spans = model.ground(source, video.texts, video.duration, top=video.windows)
        ranked.update(zip((query.id for query in video.queries), spans))
    write_predictions(path := out / "predictions.jsonl", videos, ranked)
    return path


def explain(model: Any, source: Path, text: str, out: Path, fps: float | None, duration: float | None) -> None:
    from explain import explain_masks, explain_spans

    with whole(out) as draft:
        if hasattr(model, "segment"):
            explain_masks(model, source, text, draft / "explain.png", fps)
        else:
            explain_spans(model, at_rate(source, fps), text, draft / "explain.png", duration)
    print(f"wrote {out / 'explain.png'}")


def extract(videos: list[Path], out: Path, extractor: str, fps: float | None) -> None:
    from pr_support.pretrained import extraction

    opened = [extraction.open_timed(video, fps) for video in videos]
    extraction.extract(opened, out, extraction.Extractor(extractor))
    print(f"wrote {out}")


def dispatch() -> None:
    options = vars(arguments().parse_args())
    name, function = options.pop("command"), options.pop("function")
    if files := [text for text in options.get("texts", []) if Path(text).suffix and os.path.isfile(text)]:
        raise InputError(f"{files[0]} is a file, where a text belongs: give one video, or for plan use --file")
    from pr_support.devices import choose_device

    choose_device(options.pop("device"), mixed="model" in options)
    if "model" in options:
        from planner_refiner import load

        if name == "split" and options["model"] == Path("ready-rvos") and options["split"].is_file():
            options["model"] = "ready-vtg"
        options["model"] = load(options["model"], task={"segment": "rvos", "ground": "vtg"}.get(name))
    function(**options)


def main() -> None:
    commands.run(dispatch)


if __name__ == "__main__":
    main()
