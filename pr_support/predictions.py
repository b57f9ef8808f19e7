"""What each command of predict.py reads, prints and writes. Each imports only the libraries that it needs."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pr_support.errors import InputError
from pr_support.outputs import whole

VIDEOS_READ_AT_ONCE = 128  # enough texts to fill RoBERTa's batches; the vectors of a whole split would fill memory


def read_texts(path: Path) -> list[str]:
    if path.is_dir():
        from pr_support.datasets.rvos import read_split

        return [expression.text for video in read_split(path).videos for expression in video.expressions]
    if path.suffix.lower() in (".json", ".jsonl", ".csv"):
        from pr_support.datasets.vtg import read_annotations

        return [query.text for video in read_annotations(path) for query in video.queries]
    from pr_support.datasets.tables import read_text

    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def plan(planner: Any, decompose: Callable, texts: list[str], file: Path | None, as_json: bool, tree: bool) -> None:
    from pr_support.parsing.drawing import draw_tree

    if not (texts := texts + (read_texts(file) if file else [])):
        raise InputError(f"{file} holds no text" if file else "give one or more texts, or a --file of them")
    trees = planner.trees(texts)
    plans = [decompose(parsed) for parsed in trees]
    if as_json:
        steps = [[{"noun": step.noun, "verb": step.verb} for step in steps] for steps in plans]
        return print(json.dumps([{"text": text, "steps": own} for text, own in zip(texts, steps)], indent=1))
    for text, parsed, own in zip(texts, trees, plans):
        print(" ".join(text.split()))
        if tree:
            print(draw_tree(parsed, own))
        for number, step in enumerate(own, start=1):
            print(f"  {number}. {step.noun or '-'} | {step.verb or '-'}")


def segment(model: Any, video: Path, texts: list[str], out: Path, fps: float | None) -> None:
    from pr_support.datasets.rvos.predictions import write_segmentation
    from pr_support.video import open_video

    opened = open_video(video, fps)
    with whole(out) as draft:
        masks = tqdm(model.segment(opened, texts), desc="writing", unit="frame", disable=None, delay=2)
        absent = write_segmentation(draft, opened, texts, masks)
    for text in absent:
        print(f"nothing in the video matches {text!r}: its masks are empty")
    print(f"wrote masks and overlay.mp4 to {out}")


def ground(
    model: Any, source: Path, texts: list[str], video: str | None, duration: float | None, top: int, out: Path | None
) -> None:
    from pr_support.pretrained.extraction import clip_features

    if out is not None and (out.exists() or out.suffix.lower() != ".png"):
        raise InputError(f"{out} {'already exists' if out.exists() else 'is no .png'}: --out names a new .png file")
    features, duration = clip_features(source, duration, model.config.feature_shape, model.config.extractor, video)
    scores = model.score_spans(features, duration, texts)
    ranked = model.rank(scores, duration, top)
    for text, spans in zip(texts, ranked):
        print(" ".join(text.split()))
        for span in spans:
            print(f"  {span.start:7.2f} s to {span.end:7.2f} s   score {span.score:.3f}")
    if out is not None:
        from pr_support.drawing.charts import Timeline, draw_timelines

        draw_timelines(
            [
                Timeline(text, duration, model.head.spans.cpu().numpy(), row.cpu().numpy())
                for text, row in zip(texts, scores)
            ],
            out,
        )


def split(model: Any, split: Path, out: Path, features: Path | None) -> None:
    if hasattr(model, "segment") == (features is not None):
        raise InputError("--features goes with a model that grounds texts in time (VTG), and only with one")
    with whole(out) as draft:
        name = _ground_split(model, split, draft, features) if features else _segment_split(model, split, draft)
    print(f"wrote {out / name}")


def _segment_split(model: Any, folder: Path, out: Path) -> str:
    from pr_support.datasets.rvos import read_split
    from pr_support.datasets.rvos.predictions import write_submission

    data = read_split(folder)
    model.remember([expression.text for video in data.videos for expression in video.expressions])
    with tqdm(total=len(data.videos), desc="segmenting", unit="video", disable=None) as bar:

        def segment_one(video: Any) -> Any:
            bar.update()
            texts = [expression.text for expression in video.expressions]
            return model.segment(video.video, texts, one_target=data.always_one_target)

        return write_submission(out, data, segment_one).name


def _ground_split(model: Any, annotations: Path, out: Path, features: Path) -> str:
    from pr_support.datasets.vtg import read_annotations
    from pr_support.features import Features
    from pr_support.pretrained.extraction import check_extractor
    from pr_support.span_files import write_predictions

    stored = Features(features)
    check_extractor(stored.extractor, model.config.extractor, features)
    videos, ranked = read_annotations(annotations, stored), dict[Any, Any]()
    for index, video in enumerate(tqdm(videos, desc="grounding", unit="video", disable=None)):
        if not index % VIDEOS_READ_AT_ONCE:
            texts = [query.text for some in videos[index : index + VIDEOS_READ_AT_ONCE] for query in some.queries]
            model.known = dict(zip(texts, model.read(texts)))
        spans = model.ground(stored[video.name], [query.text for query in video.queries], video.duration)
        ranked.update(zip((query.id for query in video.queries), spans))
    write_predictions(path := out / "predictions.jsonl", videos, ranked)
    return path.name


def explain(model: Any, source: Path, text: str, out: Path, fps: float | None, duration: float | None) -> None:
    from pr_support.drawing.charts import save
    from pr_support.explain import explain_grounding, explain_segmentation

    with whole(out) as draft:
        if hasattr(model, "segment"):
            save(explain_segmentation(model, source, text, fps), draft / "explain.png")
        else:
            save(explain_grounding(model, source, text, duration), draft / "explain.png")
    print(f"wrote {out / 'explain.png'}")


def extract(videos: list[Path], out: Path, extractor: str, fps: float | None) -> None:
    from pr_support.pretrained import extraction
    from pr_support.video import open_video

    opened = [open_video(video, fps) for video in videos]
    extraction.extract(opened, out, extraction.Extractor(extractor))
    print(f"wrote {out}")
