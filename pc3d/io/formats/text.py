"""Text clouds (XYZ, CSV and PTS) have one point on each line, and are read in batches."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from pc3d.errors import DamagedError, Pc3dError
from pc3d.io import delimited
from pc3d.io.column_names import match_columns
from pc3d.io.point_records import PointColumns, check_column_count

_HEAD_CHARACTERS = 65_536  # how much of the file is decoded to find its dialect
_HEAD_LINES = 200  # how many of those lines are examined
_ID_ROWS = 20  # how many rows are examined for a first column of ids or times
_TIME_STEP_RATIO = 0.01  # times advance less, over those rows, than this share of one step in x
_BATCH_CELLS = 2_000_000
_THOUSANDS = re.compile(r"\d[.,\s'’]\d{3}[.,]\d")  # as in 500,031.85
_OVERFLOW = "\0"  # the name of a spare column, which takes a separator at the end of a line


def read(name: str, path: Path) -> tuple[None, Iterator[PointColumns]]:
    """Return no coordinate system, since text states none, and the batches of points."""
    lines = delimited.read_text(name, path, _HEAD_CHARACTERS).split("\n")[:_HEAD_LINES]
    start, separator = delimited.find_numbers(lines)
    above = [line.lstrip(delimited.COMMENT_MARKS) for line in reversed(lines[:start])]
    rows = [delimited.split_line(line, separator) for line in lines[start:] if line.strip()]
    columns, lines_below_header = _named_columns(above)
    has_thousands = any(_THOUSANDS.search(line) for line in lines[1:])
    if not (columns or rows or has_thousands):
        raise DamagedError(
            f"{name}: the file is not a point cloud, which needs columns x, y and z. "
            f"Its first line is {lines[0].strip()[:80]!r}"
        )
    if not rows and any(re.search(r"\d.*\d", line) for line in lines[1:]):
        raise DamagedError(
            f"{name}: none of the first lines has three numbers; "
            "write the coordinates as plain numbers, without thousands separators"
        )
    if not columns:
        _check_starts_with_xyz(name, delimited.split_line("".join(above[:1]), separator), rows)
        columns = [*"xyz", *(f"column_{index + 1}" for index in range(3, len(rows[0])))]
    check_column_count(name, len(columns))
    last = len(columns)
    if columns[-1] == f"column_{last}" and not any(any(row[last - 1 :]) for row in rows):
        columns.pop()  # every line ends with a separator
    decimal_mark = delimited.find_decimal_mark(lines[start:], separator)
    has_counts = start > 0 and lines[start - 1].strip().isdecimal()  # as PTS has, above each scan
    for index in range(start - lines_below_header, start) if rows else ():
        if delimited.is_faulty_point(lines[index], separator, len(rows[0])):
            start = index  # so that the line is judged like any later row
            break
    return None, _read_batches(name, path, columns, start, separator, decimal_mark, has_counts)


def _named_columns(lines: list[str]) -> tuple[list[str], int]:
    """Return a unique name for each column from the first header in `lines`, and its index."""
    for index, line in enumerate(lines):
        # The header may have another separator than the points have.
        candidates = (
            (separator, enumerate([delimited.split_line(line, separator)]))
            for separator in delimited.SEPARATORS
        )
        if table := delimited.find_header(candidates, [("x", "y", "z"), ("lon", "lat", "z")]):
            return _unique_names(table), index
    return [], len(lines)


def _unique_names(table: delimited.Table) -> list[str]:
    taken = [*table.headings, *"xyz"]
    names = [
        heading if heading and taken.count(heading) == 1 else f"column_{number}"
        for number, heading in enumerate(table.headings, 1)
    ]
    for column, axis in zip(table.required, "xyz", strict=True):
        names[table.matches[column][0]] = axis
    return names


def _check_starts_with_xyz(name: str, line_above: list[str], rows: list[list[str]]) -> None:
    """Refuse a file without a usable header, if its first three columns cannot be x, y and z."""
    if len(line_above) == len(rows[0]) and match_columns(line_above, "xyz"):
        raise Pc3dError(
            f"{name}: a cloud needs columns named x, y and z, but has {', '.join(line_above)}"
        )
    rows = [row for row in rows[:_ID_ROWS] if len(row) > 3 and delimited.NUMBER.fullmatch(row[1])]
    if len(rows) < 4:  # too few to show a pattern
        return
    numeric = [row for row in rows if delimited.NUMBER.fullmatch(row[0])]
    if len(numeric) > len(rows) / 2:  # the others are faulty points, which are named later
        values = [[delimited.parse_number(cell) for cell in row[:2]] for row in numeric]
        steps, next_steps = np.diff(values, axis=0).T
        is_count = (steps == 1).all()
        is_time = (steps >= 0).all() and 0 < steps.sum() < _TIME_STEP_RATIO * abs(next_steps).mean()
        if not (next_steps.any() and (is_count or is_time)):
            return
    raise Pc3dError(
        f"{name}: the first column counts the rows, or holds times or names; "
        "add a first line that names the columns, such as: id x y z"
    )


def _read_batches(
    name: str,
    path: Path,
    columns: list[str],
    skipped_lines: int,
    separator: str,
    decimal_mark: str,
    has_counts: bool,
) -> Iterator[PointColumns]:
    numeric: list[str] = []  # the first batch decides which columns are kept
    try:
        with delimited.open_text(path) as stream:
            for _ in range(skipped_lines):  # pandas would follow a title's quote into the points
                stream.readline()
            tables = pd.read_csv(
                stream,
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal_mark,
                names=[*columns, _OVERFLOW],
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,  # so that an error can name its line
                chunksize=_BATCH_CELLS // len(columns),
                low_memory=False,
            )
            for table in filter(len, tables):
                table.index += skipped_lines + 1
                _check_quotes(name, table, separator)
                xyz = _coordinates(name, table, separator, has_counts)
                numeric = numeric or [*table[columns].select_dtypes("number"), "x"]
                others = table.loc[xyz.index, [column for column in numeric if column not in xyz]]
                points = xyz.join(others.apply(pd.to_numeric, errors="coerce"))
                if len(points):
                    yield {column: points[column].to_numpy(float) for column in points}
    except pd.errors.EmptyDataError:
        return
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        if row := re.search(r"inside string starting at row (\d+)", cause):
            cause = f"line {int(row[1]) + 1}: {delimited.STRAY_QUOTE}"
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + skipped_lines), cause)
        raise DamagedError(f"{name}: {cause}") from error


def _check_quotes(name: str, table: pd.DataFrame, separator: str) -> None:
    """Refuse a batch in which a stray quote has made one cell of several points."""
    for _, cells in table.select_dtypes(exclude="number").items():
        for cell in cells.dropna().unique():
            if delimited.hides_rows(str(cell), separator, table.shape[1] - 1):
                line = (cells == cell).idxmax()
                raise DamagedError(f"{name}, line {line}: {delimited.STRAY_QUOTE}")


def _coordinates(name: str, table: pd.DataFrame, separator: str, has_counts: bool) -> pd.DataFrame:
    """Return x, y and z of the rows that are points, and not remarks, headers or point counts."""
    line = table[_OVERFLOW].first_valid_index()
    if line is not None and re.match(r"[-+]?\d", str(table.loc[line, "x"])):
        raise DamagedError(
            f"{name}, line {line}: there are more values than columns; "
            "if the decimal mark is a comma, separate the columns with semicolons"
        )

    def parse(cells: pd.Series) -> Iterator[float]:
        for line, cell in zip(cells.index, cells.tolist(), strict=True):
            try:
                yield delimited.parse_number(cell, separator)
            except ValueError as error:
                raise DamagedError(f"{name}, line {line}: {cells.name} {cell!r} {error}") from None

    xyz = table[["x", "y", "z"]]
    if len(xyz.select_dtypes("number").columns) < 3:
        xyz = xyz.astype(object).where(xyz.notna(), "").astype(str)
        numbers = xyz.apply(lambda cells: cells.str.match(delimited.NUMBER_START)).sum(axis=1)
        lone = xyz[numbers == 1]
        remarks = [line for line, *cells in lone.itertuples() if delimited.is_remark(cells)]
        xyz = xyz[numbers > 0].drop(remarks)
        xyz = pd.DataFrame({axis: np.fromiter(parse(xyz[axis]), float) for axis in xyz}, xyz.index)
    present = np.isfinite(xyz).sum(axis=1)
    is_point_count = (present == 1) & (xyz["x"] % 1 == 0) & (xyz.index < table.index[-1])
    if (incomplete := present.between(1, 2) & ~(is_point_count & has_counts)).any():
        raise DamagedError(f"{name}, line {incomplete.idxmax()}: a coordinate is missing")
    return xyz[present == 3]
