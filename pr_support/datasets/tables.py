"""Read text files, and CSV tables as people type them and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pr_support.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv")
SEPARATORS = ",;\t|"
MAX_BYTES = 256 << 20
MAX_HEADER_LINE = 50
FORMULA = r"'*[=+\-@]"  # a spreadsheet would compute a cell that starts so, unless an apostrophe comes first


@dataclass(frozen=True)
class Row:
    """`row[column]` is a cell without its surrounding spaces. `where` names the file and the line, for messages."""

    cells: dict[str, str]
    where: str

    def __getitem__(self, column: str) -> str:
        return self.cells[column]


def read_bytes(path: str | Path) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_text(path: str | Path) -> str:
    """A UTF-8 file's text, without a byte-order mark and with every line ending as a newline."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')") from error


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The place and the text of each line that is not blank."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            yield f"{path}, line {number}", line


def read_table(path: str | Path, columns: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """The rows under the first line that names all `columns`, in any order and letter case.

    That line decides the separator. Empty rows, repeated headers and other columns are passed over. An `optional`
    column that is absent reads as empty cells.
    """
    lines = io.StringIO(read_text(path)).readlines()
    start, separator, header = _find_header(path, lines, columns)
    if twice := [column for column in (*columns, *optional) if header.count(_label(column)) > 1]:
        raise InputError(f"{path}, line {start}: two columns are named '{twice[0]}'")
    width = max(place for place, label in enumerate(header) if label) + 1
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows, where = [], f"{path}, line {start + 1}"
    try:
        for cells in ([re.sub(f"^'(?={FORMULA})", "", cell.strip()) for cell in record] for record in reader):
            if any(cells[width:]):
                raise InputError(f"{where}: more cells than the header has; put quotes around text with {separator!r}")
            by_label = dict(zip(header, cells))
            row = Row({column: by_label.get(_label(column), "") for column in (*columns, *optional)}, where)
            if any(cells) and not all(_label(row[column]) == _label(column) for column in columns):
                rows.append(row)
            where = f"{path}, line {start + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{where}: a quotation mark is unclosed or misplaced ({error})") from error
    return rows


def write_table(path: Path, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """For a spreadsheet, which needs the byte-order mark to read UTF-8, and for `read_table`."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([re.sub(f"^(?={FORMULA})", "'", cell) for cell in row] for row in [columns, *rows])


def _label(cell: str) -> str:
    """A column's name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def _find_header(path: str | Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line number, its separator and its labels."""
    fewest = list(columns)
    for number, line in enumerate(lines[:MAX_HEADER_LINE], start=1):
        for separator in SEPARATORS:
            header = [_label(cell) for cell in next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator))]
            missing = [column for column in columns if _label(column) not in header]
            if not missing:
                return number, separator, header
            fewest = min(fewest, missing, key=len)
    raise InputError(f"{path}: expected a header row with {', '.join(columns)}; found no column '{fewest[0]}'")
