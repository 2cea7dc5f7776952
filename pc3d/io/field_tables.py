"""Field tables are read as people save them: as text or a spreadsheet, with titles and totals."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pc3d.errors import Pc3dError
from pc3d.io import delimited
from pc3d.io.column_names import is_text, unit_factor

SPREADSHEET_SUFFIXES = ".xlsx", ".xlsm", ".xls", ".ods"

_MAX_COLUMNS = 5000
_MAX_MEGABYTES = 200  # a table is held in memory whole
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


def read_table(
    path: Path, column_sets: Sequence[Sequence[str]], optional: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Return the named columns of a table, which must have one of the `column_sets` in full."""
    if (megabytes := path.stat().st_size / 1e6) > _MAX_MEGABYTES:
        raise Pc3dError(
            f"{path}: the table has {megabytes:,.0f} MB, and the limit is {_MAX_MEGABYTES} MB"
        )
    try:
        if table := delimited.find_header(_candidates(path), column_sets, optional):
            return _read_columns(path, table)
    except csv.Error as error:
        raise Pc3dError(f"{path}: {error}; look for a quotation mark that is not closed") from error
    lines = (mark.join(cells) for mark, rows in _candidates(path) for _, cells in rows)
    expected = " or ".join(f"({', '.join(columns)})" for columns in column_sets)
    raise Pc3dError(
        f"{path}: the table has no usable columns; it needs the columns {expected}. "
        f"Its first line is {next(filter(None, lines), '')[:80]!r}"
    )


def cell_text(value: object) -> str:
    """Return a value of a spreadsheet or a layer as it was typed: plot 7 is not plot 7.0."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else np.format_float_positional(value, trim="-")
    return "" if value is None else str(value).strip()


def parse_cell(column: str, cell: str, factor: float, separator: str = ";") -> float | str:
    """Return a cell's value. A unit that is typed after a number overrules the heading's unit."""
    if is_text(column):
        if "\ufffd" in cell:
            raise ValueError("is not in UTF-8; save the table as 'CSV UTF-8'")
        return cell
    with_unit = re.fullmatch(r"(.*\d) *([a-z]+)", cell)
    if with_unit and (typed_factor := unit_factor(column, with_unit[2])):
        cell, factor = with_unit[1], typed_factor
    return factor * delimited.parse_number(cell, separator)


def _candidates(path: Path) -> Iterator[tuple[str, delimited.Rows]]:
    """Yield each sheet of a spreadsheet, or a text file as each usual separator splits it."""
    if path.suffix.lower() not in SPREADSHEET_SUFFIXES:
        text = delimited.read_text(str(path), path)
        yield from ((mark, delimited.split_rows(text, mark)) for mark in delimited.SEPARATORS)
        return
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                rows = sheet.to_python(skip_empty_area=False)
                yield ";", enumerate(([*map(cell_text, row)] for row in rows), 1)
    except CalamineError as error:
        raise Pc3dError(f"{path}: the file is not a spreadsheet, or it is damaged") from error


def _read_columns(path: Path, table: delimited.Table) -> dict[str, np.ndarray]:
    if (width := len(table.headings)) > _MAX_COLUMNS:
        raise Pc3dError(f"{path}: there are {width:,} columns, and the limit is {_MAX_COLUMNS:,}")
    # A row needs all of its coordinates. In a table without coordinates, it needs its first key.
    keys = [column for column in table.required if not is_text(column)] or table.required[:1]
    columns: dict[str, list[float | str]] = {column: [] for column in table.matches}
    for line, cells in table.rows:
        if any(cells[width:]):
            raise Pc3dError(
                f"{path}, line {line}: there are more values than headings; "
                "if the decimal mark is a comma, separate the columns with semicolons"
            )
        if cells == table.headings or _TOTAL.fullmatch(next(filter(None, cells), "")):
            continue
        cells += [""] * width
        row = {column: cells[index] for column, (index, _) in table.matches.items()}
        if not _is_record(row, table.required, keys):
            continue
        for column, (index, factor) in table.matches.items():
            try:
                value = parse_cell(column, row[column], factor, table.separator)
                if column in keys and not (value if is_text(column) else np.isfinite(value)):
                    raise ValueError("is missing; fill in the value, or remove the row")
            except ValueError as error:
                cell = table.headings[index] + (f" {row[column]!r}" if row[column] else "")
                raise Pc3dError(f"{path}, line {line}: {cell} {error}") from None
            columns[column].append(value)
    return {
        column: np.array(values, object if is_text(column) else float)
        for column, values in columns.items()
    }


def _is_record(row: dict[str, str], required: Sequence[str], keys: Sequence[str]) -> bool:
    """Return whether a row is meant as data, and is not blank, a remark or a row of units."""
    if is_text(keys[0]):
        others = [row[column] for column in required[1:]]
        return bool(row[keys[0]] or (others and all(others)))
    # A stem that was never located is no fault, but a plot with a radius must not vanish.
    has_radius = re.match(r"\d", row.get("radius_m", ""))
    return bool(has_radius) or any(re.search(r"\d", row[key]) for key in keys)
