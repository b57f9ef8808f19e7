import json

import numpy as np
import pytest
from PIL import Image

from pr_support.datasets.vtg import Query, SpanVideo, preview, read_annotations, read_splits, score
from pr_support.errors import InputError
from pr_support.features import Features


def captions(path, names, spans=((1, 2),)):
    record = {"duration": 10, "timestamps": spans, "sentences": ["it moves"] * len(spans)}
    path.write_text(json.dumps(dict.fromkeys(names, record)))
    return path


def table(folder, *rows):
    (folder / "labels.csv").write_text("\n".join(["video,start,end,text", *rows]))
    return folder / "labels.csv"


def names(splits):
    return ["".join(video.name for video in videos) for videos in splits]


@pytest.fixture
def features(tmp_path):
    np.savez(tmp_path / "cars.npz", features=np.ones((2, 2)), metadata_json='{"duration": 30}')
    np.save(tmp_path / "untimed.npy", np.ones((2, 2)))
    return Features(tmp_path)


def test_late_spans_are_clipped_and_empty_ones_left_out_and_both_are_counted(tmp_path, caplog):
    (video,) = read_annotations(captions(tmp_path / "a.json", "a", [(1, 2), (5, 4), (8, 12), (11, 12)]))
    assert video.queries == (Query("a-0", "it moves", ((1, 2),)), Query("a-2", "it moves", ((8, 10),)))
    assert "clipped 1 spans to their videos, by up to 2 s" in caplog.text
    assert "left out 2 empty spans" in caplog.text


def test_features_give_a_table_its_durations_and_leave_its_ids_alone(tmp_path, features):
    path = table(tmp_path, "cars.mp4,0:02,0:05,a car stops")
    queries = (Query("cars-0", "a car stops", ((2, 5),)),)
    assert read_annotations(path, features) == [SpanVideo("cars.mp4", 30, queries)]
    assert read_annotations(path) == [SpanVideo("cars.mp4", 5, queries)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("boats,1,2,sails", "line 2: no features for the video 'boats'"),
        ("untimed,1,2,sails", "duration of 'untimed'"),
        ("cars,5,2,stops", "line 2: 5 s to 2 s is no part"),
        ("cars,1:00,1:05,stops", "60 s to 65 s is no part of a video of 30 s"),
        ("cars,1,2,...", "a word in it"),
        ("cars,1,,stops", "expected a time"),
        ("", "holds no queries"),
    ],
)
def test_a_mistake_in_a_table_is_named(tmp_path, features, row, message):
    with pytest.raises(InputError, match=message):
        read_annotations(table(tmp_path, row), features)


@pytest.mark.parametrize(("second", "message"), [({}, "2 queries have the id 1"), ({"duration": 9}, "5 s and as 9 s")])
def test_lines_that_contradict_each_other_are_refused(tmp_path, second, message):
    first = {"qid": 1, "vid": "a", "query": "runs", "duration": 5}
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps(first | second)}")
    with pytest.raises(InputError, match=message):
        read_annotations(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("row", "message"),
    [("cars,0,12,stops,12", "lasts 12 s here, but 30 s in its features"), ("untimed,4,12,stops,8", "span's length")],
)
def test_a_duration_that_is_not_the_videos_is_refused(tmp_path, features, row, message):
    (tmp_path / "a.csv").write_text(f"video,start,end,text,duration\n{row}")
    with pytest.raises(InputError, match=message):
        read_annotations(tmp_path / "a.csv", features)


def test_a_rounded_duration_is_kept(tmp_path, features):
    (tmp_path / "a.csv").write_text("video,start,end,text,duration\ncars,0,12,stops,29")
    assert read_annotations(tmp_path / "a.csv", features)[0].duration == 29


def test_qvhighlights_folder_loads_with_its_own_rules(tmp_path):
    files = ["highlight_train_release", "highlight_val_release", "highlight_test_with_gt", "subs_train"]
    for name, file in zip("abcde", [*files, "highlight_test_release"]):
        spans = {"relevant_windows": [[0, 2]]} if file in files else {}
        (tmp_path / f"{file}.jsonl").write_text(json.dumps({"qid": 1, "vid": name, "query": "runs", **spans}))
    splits = read_splits(tmp_path, None)
    assert names(splits) == ["a", "b", "c"]
    assert splits.test[0].windows == 10 and score(splits.test, {1: [(0, 1, 0.9)]})["R1@0.5"] == 100


def test_named_splits_are_used_as_they_are_and_the_downloads_other_files_are_not(tmp_path):
    for file, videos in {"My_Train.json": "ab", "validation.json": "c", "test.json": "d", "latest.json": "e"}.items():
        captions(tmp_path / file, videos)
    for other in ("train_ids.json", "valid_videos.txt", "Charades_v1_train.csv", "._train.json", "~$train.csv"):
        (tmp_path / other).write_text("[]")
    assert names(read_splits(tmp_path, None)) == ["ab", "c", "d"]


def test_missing_splits_are_held_out_by_video_and_by_seed(tmp_path):
    everything = "abcdefghijklmnopqrst"
    path = captions(tmp_path / "labels.json", everything)
    splits = names(read_splits(path, None))
    assert [len(split) for split in splits] == [16, 2, 2]
    assert sorted("".join(splits)) == list(everything)
    assert splits == names(read_splits(tmp_path, None)) != names(read_splits(path, None, seed=1))


@pytest.mark.parametrize(
    ("videos", "sizes", "absent"), [("a", [1, 0, 0], 2), ("ab", [1, 0, 1], 1), ("abc", [1, 1, 1], 0)]
)
def test_few_videos_still_train_and_what_is_not_held_out_is_said(tmp_path, caplog, videos, sizes, absent):
    assert [len(split) for split in read_splits(captions(tmp_path / "a.json", videos), None)] == sizes
    assert caplog.text.count("too few videos") == absent


def test_validation_never_uses_the_test_videos(tmp_path):
    for file, videos in {"train.json": "ab", "val_1.json": "cd", "val_2.json": "c"}.items():
        captions(tmp_path / file, videos)
    train, validation, test = names(read_splits(tmp_path, None))
    assert (sorted(train + validation), len(validation), test) == (["a", "b"], 1, "c")


def test_training_on_a_test_video_is_pointed_out(tmp_path, caplog):
    captions(tmp_path / "train.json", "ab")
    captions(tmp_path / "test.json", "a")
    read_splits(tmp_path, None)
    assert "1 training videos are also" in caplog.text


def test_an_unlabelled_test_file_counts_as_missing(tmp_path):
    captions(tmp_path / "train.json", "abc")
    (tmp_path / "test.jsonl").write_text('{"qid": 1, "vid": "z", "query": "runs", "duration": 5}')
    assert read_annotations(tmp_path / "test.jsonl")[0].queries == (Query(1, "runs", ()),)
    assert sorted(names(read_splits(tmp_path, None))) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("files", "message"), [(["test.json"], "named for train"), (["train.json", "old_train.json"], "keep one")]
)
def test_a_folder_without_one_training_file_is_refused(tmp_path, files, message):
    for file in files:
        captions(tmp_path / file, "a")
    with pytest.raises(InputError, match=message):
        read_splits(tmp_path, None)


def test_the_preview_draws_spans_to_scale_whatever_the_text(tmp_path):
    def bar_width(end):
        preview([SpanVideo("$\\a$", 10, (Query(0, "costs $\\5 or $6", ((1, end),)),))], tmp_path / "labels.png")
        pixels = np.array(Image.open(tmp_path / "labels.png"), int)
        return (pixels[..., 2] > pixels[..., 0] + 50).any(axis=0).sum()

    assert bar_width(9) == pytest.approx(4 * bar_width(3), rel=0.02) != 0


def test_all_of_tacos_loads(reference_data):
    splits = read_splits(reference_data / "tacos", None)
    assert [sum(len(video.queries) for video in videos) for videos in splits] == [9790, 4436, 4001]
    assert splits.test[0].queries[0].spans == ((141 / 29.4, 354 / 29.4),)
