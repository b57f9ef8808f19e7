import json

import pytest

from pr_support.datasets.span_formats import read_entries, seconds
from pr_support.errors import InputError

CAPTIONS = {"timestamps": [[1, 2.5]], "sentences": ["a dog runs"], "duration": 10}
LINE = {"qid": 7, "vid": "a", "query": "a dog runs", "duration": 10, "relevant_windows": [[1, 2.5]]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "tacos.json",
            json.dumps({"a": {"timestamps": [[2, 5]], "sentences": ["a dog runs"], "fps": 2, "num_frames": 20}}),
        ),
        ("activitynet.JSON", json.dumps({"a": CAPTIONS})),
        ("highlights.jsonl", f"\n{json.dumps(LINE)}\n\n"),
        ("charades.txt", "a 1.0 2.5##a dog runs\n\n"),
        ("own.csv", "video;start;end;text;duration\na;0:01;2,5;a dog runs;10\n"),
    ],
)
def test_every_format_gives_the_same_entry_with_a_byte_order_mark_and_crlf(tmp_path, name, content):
    (tmp_path / "Charades_v1_test.csv").write_text('id,script,length\na,"Runs, sits.",10\n')
    (tmp_path / name).write_text(content, encoding="utf-8-sig", newline="\r\n")
    assert [entry[1:5] for entry in read_entries(tmp_path / name)] == [("a", "a dog runs", [[1, 2.5]], 10)]


def test_a_repeated_text_in_a_table_is_one_query_with_several_spans(tmp_path):
    (tmp_path / "own.csv").write_text("video,start,end,text\ncars.mp4,1,2,stops\nCars,5,6,stops\ncars,,,turns\n")
    entries = [entry[1:4] for entry in read_entries(tmp_path / "own.csv")]
    assert entries == [("cars.mp4", "stops", [[1, 2], [5, 6]]), ("cars.mp4", "turns", [])]


@pytest.mark.parametrize("time", ["3675.5", "3675,5", "3675.5 s", "3.6755E+03", "61:15.5", "1:01:15.5", "01:01:15,500"])
def test_a_time_reads_the_same_in_every_notation(time):
    assert seconds("here", time) == 3675.5


@pytest.mark.parametrize("time", ["", "nan", "-1", "1,234", "1:75", "1:75:00", "1:30:00 AM", "1:2:3:4", "soon"])
def test_an_unclear_time_is_refused(time):
    with pytest.raises(InputError, match=f"here: .*'{time}'"):
        seconds("here", time)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "{", "not valid JSON"),
        ("a.json", "[]", "expected a JSON object"),
        ("a.json", json.dumps({"a": CAPTIONS | {"sentences": []}}), "video 'a': expected a list of 1 sentences"),
        ("a.json", json.dumps({"a": CAPTIONS | {"duration": 0}}), "'duration' must be a positive"),
        ("a.json", json.dumps({"a": CAPTIONS | {"num_frames": 9}}), "has no key 'fps'"),
        ("a.jsonl", json.dumps(LINE | {"relevant_windows": [1, 2]}), "line 1: expected a list of"),
        ("a.jsonl", json.dumps(LINE | {"relevant_windows": [[1, float("nan")]]}), "finite"),
        ("a.jsonl", '\n{"qid": 1, "vid": "a"}', "line 2 has no key 'query'"),
        ("a.txt", "a 1 2 runs", "line 1: expected Charades-STA's"),
        ("a.xlsx", "", "ends in .json"),
    ],
)
def test_a_malformed_file_is_refused_with_its_place(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        list(read_entries(tmp_path / name))
