"""Temporal grounding data: videos with their queries and spans, split for training, validation and the final score."""

import logging
import math
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pr_support.datasets.span_formats import ADVICE, CHARADES_DURATIONS, SUFFIXES, Entry, QueryId, read_entries
from pr_support.datasets.splits import PARTS, Splits
from pr_support.datasets.tables import TABLE_SUFFIXES
from pr_support.errors import InputError
from pr_support.features import Features
from pr_support.metrics import span_scores
from pr_support.video.names import tidy, video_key, without_extension

HELD_OUT_SHARE = 0.1
QVHIGHLIGHTS_WINDOWS = 10  # its evaluator's mean average precision reads this many
# Two honest measures of a video's length differ by rounding, or by sound that outlasts the picture.
SLACK_SECONDS, SLACK_SHARE = 1.0, 0.05
LABEL_WIDTH = 60  # characters of a text in the preview
FLOAT_ERROR = 1e-6  # seconds
# The words in a file's name. ActivityNet Captions' test labels are private, and its val_2 stands in for them.
PART_WORDS = {"train": "train(ing)?", "validation": "val(id|idation)?(?!_2$)", "test": "test(ing)?|val_2$"}
# Named for a part, but not its annotations: hidden and lock files, Charades' durations, ActivityNet's lists of
# videos, and QVHighlights' subtitles for pre-training.
OTHER_FILES = re.compile(rf"^[.~]|^{CHARADES_DURATIONS}|_(ids|videos)$|^subs_train$")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Query:
    """`spans` holds (start, end) in seconds, and is empty when the query is unlabelled."""

    id: QueryId
    text: str
    spans: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class SpanVideo:
    """The last two fields are the rules of the evaluator that belongs to the format the video was read from."""

    name: str
    duration: float
    queries: tuple[Query, ...]
    windows: int = 5  # how many spans to predict for each query
    ties_hit: bool = False  # whether an IoU equal to the threshold counts

    @property
    def texts(self) -> list[str]:
        return [query.text for query in self.queries]


def read_annotations(path: str | Path, features: Features | None = None) -> list[SpanVideo]:
    """Read one file of annotations. With `features`, every video must have some, and they supply missing durations."""
    path = Path(path)
    by_video: dict[str, list[Entry]] = {}
    for entry in read_entries(path):
        if not entry.video or not any(map(str.isalnum, entry.text)):
            raise InputError(f"{entry.where}: a query needs a video and a text with a word in it")
        by_video.setdefault(entry.video, []).append(entry)
    if not (videos := _clipped_videos(path, by_video, features)):
        raise InputError(f"{path}: holds no queries")
    qid, uses = Counter(query.id for video in videos for query in video.queries).most_common(1)[0]
    if uses > 1:
        raise InputError(f"{path}: {uses} queries have the id {qid!r}")
    if path.suffix.lower() == ".jsonl":
        return [replace(video, windows=QVHIGHLIGHTS_WINDOWS, ties_hit=True) for video in videos]
    return videos


def _clipped_videos(path: Path, by_video: dict[str, list[Entry]], features: Features | None) -> list[SpanVideo]:
    """Spans are clipped to their videos. A query that loses them all is left out, as in 2D-TAN."""
    videos, excesses, empty = [], [], []
    for name, entries in by_video.items():
        duration, queries = _duration(entries, features), []
        for index, entry in enumerate(entries):
            spans = []
            for start, end in entry.spans:
                if max(start, 0) < min(end, duration):
                    spans.append((max(start, 0.0), min(end, duration)))
                    excesses.append(max(-start, end - duration))
                else:
                    empty.append(f"{entry.where}: {start:g} s to {end:g} s is no part of a video of {duration:g} s")
            if spans or not entry.spans:
                qid = f"{without_extension(name)}-{index}" if entry.id is None else entry.id
                queries.append(Query(qid, tidy(entry.text), tuple(spans)))
        videos.append(SpanVideo(name, duration, tuple(queries)))
    if empty and path.suffix.lower() in TABLE_SUFFIXES:  # a typing error, whereas the benchmarks each have a few
        raise InputError(f"{empty[0]}. A spreadsheet may have turned a typed 0:04 into 0:04:00, which is four minutes")
    if excesses := [excess for excess in excesses if excess > FLOAT_ERROR]:
        log.warning(f"{path}: clipped {len(excesses)} spans to their videos, by up to {max(excesses):.3g} s")
    if empty:
        log.warning(f"{path}: left out {len(empty)} empty spans, such as {empty[0].removeprefix(f'{path}, ')}")
    return [video for video in videos if video.queries]


def _duration(entries: list[Entry], features: Features | None) -> float:
    """The annotations' duration, else the features'. Scoring needs neither, and takes the last span's end."""
    where, name = entries[0].where, entries[0].video
    stated = {entry.duration for entry in entries if entry.duration}
    if len(stated) > 1:
        raise InputError(f"{where}: the video '{name}' is given as {min(stated):g} s and as {max(stated):g} s long")
    if features is None:
        return stated.pop() if stated else max((end for entry in entries for _, end in entry.spans), default=0.0)
    if name not in features:
        place = f"{features.path}, with names like '{features.names[0]}'"
        raise InputError(f"{where}: no {features.holds} for the video '{name}' in {place}")
    recorded = features.duration(name)
    if (duration := stated.pop() if stated else recorded) is None:
        raise InputError(
            f"{where}: neither this file nor the features give the duration of '{name}'; add a 'duration' column, "
            "or for Charades-STA put Charades_v1_train.csv and Charades_v1_test.csv in the same folder"
        )
    if recorded and not math.isclose(duration, recorded, rel_tol=SLACK_SHARE, abs_tol=SLACK_SECONDS):
        raise InputError(f"{where}: '{name}' lasts {duration:g} s here, but {recorded:g} s in its features. {ADVICE}")
    return duration


def score(videos: Sequence[SpanVideo], ranked: Mapping[QueryId, Sequence[Sequence[float]]]) -> dict[str, float]:
    """Rank n at IoU m and mean IoU, in percent. `ranked[query.id]` holds a query's predicted spans, best first."""
    queries = [query for video in videos for query in video.queries]
    ties_hit = [video.ties_hit for video in videos for _ in video.queries]
    return span_scores([ranked[query.id] for query in queries], [query.spans for query in queries], ties_hit)


def read_splits(
    data: str | Path, features: Features | None, seed: int = 0, held_out: Sequence[str] | None = None
) -> Splits[SpanVideo]:
    """Read a folder of files named for train, val and test, or one file. What is missing is held out of train."""
    files = _split_files(Path(data))
    train, validation, test = (_labelled(files[part], features) if part in files else [] for part in PARTS)
    if not train:
        raise InputError(f"{files['train']}: no query has a span to train on")
    if shared := _shared(validation, test):
        log.warning(f"{files['validation']}: not used, because {shared} of its videos are also test videos")
        validation = []
    if shared := _shared(train, validation + test):
        log.warning(f"{data}: {shared} training videos are also validation or test videos, which flatters the scores")

    splits = Splits(train, validation, test)
    if held_out is not None:
        return splits.hold_out_named(held_out)
    count, rng = max(1, round(HELD_OUT_SHARE * len(train))), random.Random(seed)
    for part, given in (("test", test), ("validation", validation)):
        if not given and len(splits.train) > 1:
            splits = splits.hold_out(part, count, rng)
        elif not given:
            log.warning(f"{data}: too few videos to hold one out for {part}, so there will be no {part} score")
    return splits


def _split_files(data: Path) -> dict[str, Path]:
    if not data.exists():
        raise InputError(f"{data}: no such file or folder")
    if not data.is_dir():
        return {"train": data}
    files = [file for file in sorted(data.iterdir()) if file.suffix.lower() in SUFFIXES]
    files = [file for file in files if not OTHER_FILES.search(file.stem.lower())]
    found = {}
    for split, word in PART_WORDS.items():
        named = [file for file in files if re.search(rf"(?<![a-z])({word})(?![a-z])", file.stem.lower())]
        if len(named) > 1:  # QVHighlights' test set comes both with and without its spans
            named = [file for file in named if any(entry.spans for entry in read_entries(file))]
        if len(named) > 1:
            raise InputError(f"{data}: both {named[0].name} and {named[1].name} are named for {split}; keep one")
        if named:
            found[split] = named[0]
    if not found and len(files) == 1:
        return {"train": files[0]}
    if "train" not in found:
        raise InputError(f"{data}: holds no annotations named for train, such as train.csv; or give one file's path")
    return found


def _labelled(path: Path, features: Features | None) -> list[SpanVideo]:
    videos = read_annotations(path, features)
    if unlabelled := sum(not query.spans for video in videos for query in video.queries):
        log.warning(f"{path}: left out {unlabelled} queries that have no span")
    videos = [replace(video, queries=tuple(query for query in video.queries if query.spans)) for video in videos]
    return [video for video in videos if video.queries]


def _shared(first: list[SpanVideo], second: list[SpanVideo]) -> int:
    return len({video_key(video.name) for video in first} & {video_key(video.name) for video in second})


def preview(videos: Sequence[SpanVideo], path: str | Path, max_videos: int = 6, max_queries: int = 12) -> None:
    """Draw the first videos' spans along their timelines, as they were read."""
    from matplotlib.figure import Figure

    from pr_support.drawing.charts import save

    shown = videos[:max_videos]
    heights = [min(len(video.queries), max_queries) + 3 for video in shown]
    figure = Figure(figsize=(11, 0.25 * sum(heights) + 0.3), layout="constrained")
    for video, axes in zip(shown, figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0]):
        queries = video.queries[:max_queries]
        for row, query in enumerate(queries):
            axes.broken_barh([(start, end - start) for start, end in query.spans], (row - 0.35, 0.7))
        labels = [text if len(text) <= LABEL_WIDTH else f"{text[:LABEL_WIDTH]}…" for text in video.texts[:max_queries]]
        axes.set_yticks(range(len(queries)), labels, parse_math=False)
        axes.set_title(f"{video.name}: {len(queries)} of {len(video.queries)} texts", loc="left", parse_math=False)
        axes.set(xlim=(0, video.duration), ylim=(len(queries) - 0.5, -0.5))
    figure.supxlabel("seconds", fontsize="medium")
    save(figure, path)
