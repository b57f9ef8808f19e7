"""The texts of a split, of a file of annotations, or of a plain file with one on each line."""

from pathlib import Path

from pr_support.datasets.rvos import read_split
from pr_support.datasets.span_formats import SUFFIXES
from pr_support.datasets.splits import texts_of
from pr_support.datasets.tables import read_text
from pr_support.datasets.vtg import read_annotations


def read_texts(path: Path) -> list[str]:
    if path.is_dir():
        return texts_of(read_split(path).videos)
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    is_plain = path.suffix.lower() == ".txt" and not (lines and "##" in lines[0])  # ## marks Charades-STA's lines
    return lines if is_plain or path.suffix.lower() not in SUFFIXES else texts_of(read_annotations(path))
