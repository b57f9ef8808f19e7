import pytest

from pr_support.datasets.texts import read_texts


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", " a dog runs\n\n"),
        ("charades.txt", "a 1 2##a dog runs\n"),
        ("own.csv", "video,start,end,text\na,1,2,a dog runs\n"),
        ("own.tsv", "video\tstart\tend\ttext\na\t1\t2\ta dog runs\n"),
    ],
)
def test_every_kind_of_file_gives_its_texts_and_nothing_else(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_texts(tmp_path / name) == ["a dog runs"]
