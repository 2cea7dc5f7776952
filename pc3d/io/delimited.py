"""The one place that decodes delimited text and finds its separator, header and decimal mark.

Field tables and text clouds are both read through this module.
"""

import contextlib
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
from pc3d.io.column_names import Matches, Named, match_columns

SEPARATORS = ",;\t| "  # the space is last, because a heading may contain spaces
NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|\.\d+)([eE][-+]?\d+)?")
NUMBER_START = re.compile(r"\s*[-+−]?[.,]?\d")  # of a cell that is meant as a number
COMMENT_MARKS = "/#% "
STRAY_QUOTE = 'a quotation mark (") is not closed in its own cell; remove the mark, or close it'

_NUMBER_SEPARATORS = ";\t ,|"  # the comma is late, because it may be a decimal mark
_COMMENT = re.compile(r"\s*([/%]|#(?![A-Z/0]+[!?]|N/A))")  # #DIV/0! is a faulty value instead
_MAX_TITLE_LINES = 30  # how far down the header is looked for
_BLANKS = {"", "na", "n/a", "nan", "null", "none", "-", "#n/a"}

Rows = Iterator[tuple[int, list[str]]]  # the first line and the unstripped cells of each row


@dataclass(frozen=True)
class Table:
    """A table whose header has been found."""

    headings: list[str]
    matches: Matches
    required: Sequence[str]  # the first of the acceptable sets of columns that the header has
    separator: str  # empty for a spreadsheet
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
    """Yield the rows of a text. A `csv.Error` carries the line of a quote that never closes."""
    lines = io.StringIO(text).readlines()
    # Only an open quote can join the added blank line to a row.
    reader, line = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True), 1
    with contextlib.suppress(csv.Error):  # the quoted cell has outgrown the csv module's limit
        for cells in reader:
            if reader.line_num > len(lines):
                break
            yield line, cells
            line = reader.line_num + 1
    if line <= len(lines):
        raise csv.Error(f"line {line}: {STRAY_QUOTE}")


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of one line. A space as the separator stands for any white space."""
    if separator == " ":
        line = line.strip().expandtabs()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def hides_rows(cell: str, separator: str, width: int) -> bool:
    """Return whether a quoted cell holds rows of a table `width` columns wide.

    That happens between two stray quotes, such as ditto marks. A remark on several lines is valid.
    """
    if "\n" not in cell:
        return False
    parts = re.split(f"[\n{separator}]", cell)
    number_count = sum(bool(NUMBER.fullmatch(part.strip())) for part in parts)
    return cell.count(separator) >= width - 1 or (separator in cell and number_count > 1)


def find_header(
    candidates: Iterable[tuple[str, Rows]],
    column_sets: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    named: Named = (),
) -> Table | None:
    """Return the first candidate that has a header with every column of one of `column_sets`.

    A candidate is one way to read a file: a separator, and the rows that this separator gives.
    """
    wanted = [*itertools.chain(*column_sets), *optional]
    for separator, rows in candidates:
        with contextlib.suppress(csv.Error):  # the wrong separator can leave a quote open
            for line, cells in rows:
                headings = [cell.strip() for cell in cells]
                matches = match_columns(headings, wanted, named)
                for required in column_sets:
                    if matches.keys() >= set(required):
                        return Table(headings, matches, required, separator, rows)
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


def is_faulty_point(line: str, separator: str, width: int) -> bool:
    """Return whether a line without three numbers is still meant as a point, and not as a title."""
    cells = split_line(line, separator)
    numeric = [bool(NUMBER_START.match(cell)) for cell in cells]
    if sum(numeric) == 1:
        return len(cells) == width and not is_remark(cells)
    has_shape = len(cells) == width or all(map(NUMBER.fullmatch, cells))
    return sum(numeric) > 1 and has_shape and not _COMMENT.match(line)


def is_remark(cells: Sequence[str]) -> bool:
    """Return whether cells with at most one number are a remark, and not what is left of a point.

    A remark has no number, is marked as a comment, or names a whole number, as `Strip 2` does.
    """
    first, numbers = cells[0], [cell for cell in cells if NUMBER.fullmatch(cell)]
    if not numbers or _COMMENT.match(first):
        return True
    return first[:1].isalpha() and not is_blank(first) and parse_number(numbers[0]) % 1 == 0


def find_decimal_mark(lines: list[str], separator: str) -> str:
    """Return the decimal mark that some lines of numbers use."""
    text = "\n".join(lines)
    return "," if separator != "," and "," in text and not re.search(r"\d\.\d", text) else "."


def doubtful_thousands(cells: Sequence[str], separator: str) -> int | None:
    """Return the index of a cell such as 1.250, if the column suggests that it may mean 1250.

    That is so where no cell has a certain decimal point, and others read 830 or 830,5.
    """
    pointed = [index for index, cell in enumerate(cells) if re.fullmatch(r"-?\d*\.\d+", cell)]
    are_grouped = all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cells[index]) for index in pointed)
    has_others = any(re.fullmatch(r"-?(\d{3}|[\d.]+,\d+)", cell) for cell in cells)
    may_have_commas = separator not in ("", ",")
    return pointed[0] if pointed and are_grouped and has_others and may_have_commas else None


def is_blank(cell: str) -> bool:
    """Return whether a cell is empty, or says that its value is missing."""
    return cell.lower() in _BLANKS


def parse_number(cell: str, separator: str = ";") -> float:
    """Return the number in a cell, whichever decimal and thousands marks it has. A blank is NaN.

    The text of a `ValueError` completes a sentence whose subject is the cell.
    """
    if is_blank(cell):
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
