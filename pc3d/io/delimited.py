"""The one place that decodes delimited text and finds its separator, header and decimal mark.

Field tables and text clouds are both read through this module.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from pc3d.errors import DamagedError
from pc3d.io.column_names import match_columns

SEPARATORS = ",;\t| "  # the space is last, because a heading may contain spaces
NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|\.\d+)([eE][-+]?\d+)?")
COMMENT_MARKS = "/#% "

_NUMBER_SEPARATORS = ";\t ,|"  # the comma is late, because it may be a decimal mark
_COMMENT = re.compile(r"\s*([/%]|#(?![A-Z/0]+[!?]|N/A))")  # #DIV/0! is a faulty value instead
_MAX_TITLE_LINES = 30  # how far down the header is looked for
_BLANKS = {"", "na", "n/a", "nan", "null", "none", "-", "#n/a"}

Rows = Iterator[tuple[int, list[str]]]  # the line number and the cells of each row


@dataclass(frozen=True)
class Table:
    """A table whose header has been found."""

    headings: list[str]
    matches: dict[str, tuple[int, float]]  # the index and the unit factor of each known column
    required: Sequence[str]  # the first of the acceptable sets of columns that the header has
    separator: str
    rows: Rows  # the rows below the header


def open_text(path: Path) -> TextIO:
    """Open a text file as UTF-8. Other bytes are replaced, since they may be in unused cells."""
    return path.open(encoding="utf-8-sig", errors="replace")


def read_text(name: str, path: Path, max_characters: int = -1) -> str:
    """Return the start of a text file, or all of it. An empty or binary file is refused."""
    with open_text(path) as stream:
        text = stream.read(max_characters)
    if not text:
        raise DamagedError(f"{name}: the file is empty")
    if "\0" in text:
        raise DamagedError(f"{name}: the file is not text in UTF-8; save it as 'CSV UTF-8'")
    return text


def split_rows(text: str, separator: str) -> Rows:
    """Yield the rows of a text, without the spaces around each cell."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of one line. A space as the separator stands for any white space."""
    if separator == " ":
        line = line.strip().expandtabs()
    return next(split_rows(line, separator), (0, []))[1]


def find_header(
    candidates: Iterable[tuple[str, Rows]],
    column_sets: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
) -> Table | None:
    """Return the first candidate that has a header with every column of one of `column_sets`.

    A candidate is one way to read a file: a separator, and the rows that this separator gives.
    """
    wanted = [*itertools.chain(*column_sets), *optional]
    for separator, rows in candidates:
        for line, cells in rows:
            matches = match_columns(cells, wanted)
            for required in column_sets:
                if matches.keys() >= set(required):
                    return Table(cells, matches, required, separator, rows)
            if line > _MAX_TITLE_LINES:
                break
    return None


def find_numbers(lines: list[str]) -> tuple[int, str]:
    """Return the index and the separator of the first line that has at least three numbers.

    The index is `len(lines)` if there is no such line.
    """
    for (index, line), separator in itertools.product(enumerate(lines), _NUMBER_SEPARATORS):
        numeric = [bool(NUMBER.fullmatch(cell)) for cell in split_line(line, separator)]
        is_data = all(numeric[:3]) or sum(numeric) > len(numeric) / 2
        if sum(numeric) >= 3 and is_data and not _COMMENT.match(line):
            return index, separator
    return len(lines), ","


def find_decimal_mark(lines: list[str], separator: str) -> str:
    """Return the decimal mark that some lines of numbers use."""
    text = "\n".join(lines)
    return "," if separator != "," and "," in text and not re.search(r"\d\.\d", text) else "."


def parse_number(cell: str, separator: str = ";") -> float:
    """Return the number in a cell, whichever decimal and thousands marks it has. A blank is NaN.

    The text of a `ValueError` completes a sentence whose subject is the cell.
    """
    if cell.lower() in _BLANKS:
        return np.nan
    digits = re.sub(r"[\s'’]", "", cell).replace("−", "-")
    if separator == "," and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", digits):
        raise ValueError("has a comma that could mark thousands or decimals; use a decimal point")
    # The last mark is the decimal mark, unless it is repeated.
    marks = re.findall(r"[.,]", digits)
    decimal_mark = marks[-1] if marks and marks.count(marks[-1]) == 1 else None
    for thousands_mark in set(marks) - {decimal_mark}:
        if re.search(re.escape(thousands_mark) + r"(?!\d{3}(\D|$))", digits):
            raise ValueError("is not a number")
        digits = digits.replace(thousands_mark, "")
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None
