import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pr_support.datasets import tables
from pr_support.datasets.tables import read_table
from pr_support.errors import InputError


def read(folder, content, **options):
    path = folder / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, ("video", "text"), **options)


@pytest.mark.parametrize(
    "content",
    [
        'video,text\na,"café, left"\n',
        '\ufeffvideo,text\r\na,"café, left"\r\n',
        'video,text\ra,"café, left"',
        "sep=;\nVideo;TEXT\na;café, left\n;\n",
        "My video labels, with text\n\ntext\tnotes\tvideo\ncafé, left\tx\ta\n",
        ' video , text,,\n\n a , "café, left",,\nvideo,text\n',
    ],
)
def test_every_way_of_saving_a_table_gives_the_same_cells(tmp_path, content):
    assert [row.cells for row in read(tmp_path, content)] == [{"video": "a", "text": "café, left"}]


def test_rows_know_the_line_on_which_they_begin(tmp_path):
    rows = read(tmp_path, 'title\nvideo,text\na,"two\nlines"\n\nb,x\n')
    assert [row.where for row in rows] == [f"{tmp_path / 'table.csv'}, line {line}" for line in (3, 6)]


def test_absent_optional_columns_and_short_rows_read_as_empty(tmp_path):
    assert read(tmp_path, "video,text\na\n", optional=("note",))[0].cells == {"video": "a", "text": "", "note": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "expected a header row"),
        ("video,words\na,b\n", "no column 'text'"),
        ("video,text,Text\na,b,c\n", "two columns are named 'text'"),
        ("video,text\na,sits, then runs\n", "line 2: more cells"),
        ("video,text,,\na,sits, then runs,\n", "line 2: more cells"),
        ('video,text\na,b\nc,"open\nd,e\n', "line 3: a quotation mark"),
        ("video,text\na,café\n".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_missing_or_oversized_file_is_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv", ("video",))
    monkeypatch.setattr(tables, "MAX_BYTES", 5)
    with pytest.raises(InputError, match=r"table\.csv: larger than"):
        read(tmp_path, "video,text\n")


@given(st.lists(st.text('ab ,;"\t\n|é', max_size=8).map(str.strip), max_size=4), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("tables") / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("video", "text"), *(("v", text) for text in texts)])
    assert [row["text"] for row in read_table(path, ("video", "text"))] == texts
