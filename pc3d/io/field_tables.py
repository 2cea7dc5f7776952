"""Field tables are read as people save them: as text or a spreadsheet, with titles and totals."""

import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pc3d.errors import Pc3dError
from pc3d.io import delimited
from pc3d.io.column_names import Named, is_text, match_columns, unit_factor
from pc3d.io.paths import check_readable

SPREADSHEET_SUFFIXES = ".xlsx", ".xlsm", ".xls", ".ods"

_MAX_COLUMNS = 5000
_MAX_MEGABYTES = 200  # a table is held in memory whole
_MAX_DECIMALS = 6  # that a spreadsheet's total is trusted to
_MAX_LISTED = 10  # names or numbers in one note
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Records:
    """The records of a table or a layer, with each cell as it was typed."""

    headings: list[str]
    rows: list[list[str]]
    places: list[str]  # such as "line 7", for each row
    notes: list[str]  # about the rows that are not records
    separator: str = ""


@dataclass(frozen=True)
class Attributes:
    """The values in the records of a table or a layer."""

    columns: dict[str, np.ndarray]  # by pc3d's names
    others: dict[str, np.ndarray]  # the text of the unused columns that are not empty, by heading
    headings: dict[str, str]  # the heading that served as each of `columns`


def read_table(
    path: Path,
    column_sets: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    named: Named = (),
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the columns of a table that has one of the `column_sets`, and notes on its reading."""
    records, required = read_records(path, column_sets, optional, named)
    attributes = parse_records(path, records, [*required, *optional], named)
    return attributes.columns, describe_columns(path, attributes) + records.notes


def has_columns(path: Path, columns: Sequence[str], named: Named = ()) -> bool:
    """Return whether a table's header has all of these columns. Its rows are not checked."""
    return delimited.find_header(_candidates(path), [columns], (), named) is not None


def read_records(
    path: Path, column_sets: Sequence[Sequence[str]], optional: Sequence[str], named: Named = ()
) -> tuple[Records, Sequence[str]]:
    """Return the records of a table, and the first of the `column_sets` that it has in full."""
    try:
        if table := delimited.find_header(_candidates(path), column_sets, optional, named):
            return _select_records(path, table), table.required
        lines = ((mark or ";").join(cells) for mark, rows in _candidates(path) for _, cells in rows)
        first_line = next((line for line in lines if line.strip(" ;")), "")
    except csv.Error as error:
        raise Pc3dError(f"{path}, {error}") from error
    expected = " or ".join(f"({', '.join(columns)})" for columns in column_sets)
    if any(columns[0] in ("x", "file") for columns in column_sets):
        expected += ", so rename them or name them with --columns"
    raise Pc3dError(
        f"{path}: the table has no usable columns; it needs the columns {expected}. "
        f"Its first line is {first_line[:80]!r}"
    )


def parse_records(
    path: Path, records: Records, wanted: Sequence[str], named: Named = ()
) -> Attributes:
    """Return the values of the `wanted` columns that the records have, and the other columns."""
    headings = records.headings
    cells = np.array(records.rows, object).reshape(len(records.rows), len(headings)).T
    filled = [heading if any(cells[index]) else "" for index, heading in enumerate(headings)]
    # An empty column serves only if no other column can.
    matches = match_columns(headings, wanted, named) | match_columns(filled, wanted, named)
    for column, heading in named:
        if heading and column in wanted and column not in matches:
            raise Pc3dError(
                f"{path}: --columns names {heading!r}, but the file's columns are "
                + (", ".join(headings) or "none")
            )
    columns = {}
    for column, (index, factor) in matches.items():
        if any((cells[twin] != cells[index]).any() for twin in _indexes(filled, headings[index])):
            raise Pc3dError(f"{path}: two columns are named {headings[index]!r}; rename one")
        row = delimited.doubtful_thousands(cells[index], records.separator)
        if row is not None and not is_text(column):
            raise Pc3dError(
                f"{path}, {records.places[row]}: {headings[index]} {cells[index][row]!r} has a "
                "point that could mark thousands or decimals; save the table without marks for "
                "thousands, and with one decimal mark"
            )
        values = [
            _parse_cell(f"{path}, {place}: {headings[index]}", column, cell, factor, records)
            for place, cell in zip(records.places, cells[index], strict=True)
        ]
        columns[column] = np.array(values, object if is_text(column) else float)
    used = {column: headings[index] for column, (index, _) in matches.items()}
    others = {}
    for index, heading in enumerate(filled):
        if heading and heading not in used.values():
            others[f"{heading} ({index + 1})" if heading in others else heading] = cells[index]
    return Attributes(columns, others, used)


def describe_columns(path: Path, attributes: Attributes) -> list[str]:
    """Return a note that says which column served as what, and which columns are not used."""
    used = [
        column if heading == column else f"{heading!r} as {column}"
        for column, heading in attributes.headings.items()
        if column != "bare_radius"
    ]
    text = f"From {path.name}, pc3d reads {', '.join(used) or 'only the shapes'}."
    if unused := [*map(repr, attributes.others)]:
        text += f" It does not use {list_some(unused)}; --columns can name them."
    return [text] if used or unused else []


def list_some(items: Sequence[str]) -> str:
    """Return the first few items as a list in a sentence."""
    more = f" and {len(items) - _MAX_LISTED:,} more" if len(items) > _MAX_LISTED else ""
    return ", ".join(items[:_MAX_LISTED]) + more


def note_left_out(name: str | Path, reason: str, places: Sequence[str]) -> list[str]:
    """Return a note that counts and names the rows that are left out, if there are any."""
    count = "1 row is" if len(places) == 1 else f"{len(places):,} rows are"
    return [f"In {Path(name).name}, {count} left out {reason}: {list_some(places)}."][: len(places)]


def cell_text(value: object) -> str:
    """Return a value of a spreadsheet or a layer as it was typed: plot 7 is not plot 7.0."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else np.format_float_positional(value, trim="-")
    return "" if value is None else str(value).strip()


def _indexes(headings: list[str], heading: str) -> list[int]:
    return [index for index, other in enumerate(headings) if other == heading]


def _parse_cell(where: str, column: str, cell: str, factor: float, records: Records) -> float | str:
    """Return a cell's value. A unit that is typed after a number overrules the heading's unit."""
    if is_text(column):
        if "\ufffd" in cell:
            raise Pc3dError(f"{where} {cell!r} is not in UTF-8; save the table as 'CSV UTF-8'")
        # A pasted label may have a no-break space, which must not make it a class of its own.
        return cell if column in ("file", "mask") else cell.replace("\xa0", " ")
    with_unit, number = re.fullmatch(r"(.*\d) *([a-z]+)", cell), cell
    if with_unit and (typed_factor := unit_factor(column, with_unit[2])):
        number, factor = with_unit[1], typed_factor
    try:
        value = factor * delimited.parse_number(number, records.separator)
    except ValueError as error:
        raise Pc3dError(f"{where} {cell!r} {error}") from None
    if np.isinf(value):
        raise Pc3dError(f"{where} {cell!r} is not a finite number")
    return value


def _candidates(path: Path) -> Iterator[tuple[str, delimited.Rows]]:
    """Yield each sheet of a spreadsheet, or a text file as each usual separator splits it."""
    check_readable(path)
    if (megabytes := path.stat().st_size / 1e6) > _MAX_MEGABYTES:
        raise Pc3dError(
            f"{path}: the table has {megabytes:,.0f} MB, and the limit is {_MAX_MEGABYTES} MB"
        )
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
                yield "", enumerate(([*map(cell_text, row)] for row in rows), 1)
    except CalamineError as error:
        raise Pc3dError(f"{path}: the file is not a spreadsheet, or it is damaged") from error


def _select_records(path: Path, table: delimited.Table) -> Records:
    """Sort the rows of a table into records, and the rest, which the notes account for."""
    # A row needs all of its coordinates. In a table without coordinates, it needs its first key.
    keys = [column for column in table.required if not is_text(column)] or table.required[:1]
    rows = dict(_checked_rows(path, table))
    totals = _find_totals(rows, [table.matches[key][0] for key in keys])
    headings, unplaced = table.headings, []
    records: dict[str, list[str]] = {}
    for place, cells in rows.items():
        row = {column: cells[index] for column, (index, _) in table.matches.items()}
        if place in totals:
            continue
        if _is_record(row, table.required, keys):
            for key in keys:
                if delimited.is_blank(row[key]):
                    raise Pc3dError(
                        f"{path}, {place}: {headings[table.matches[key][0]]} is missing; "
                        "fill in the value, or remove the row"
                    )
            records[place] = cells
        elif not records and (units := _units_in(row)):
            for column, unit in units.items():
                index = table.matches[column][0]
                for record in rows.values():  # as if the unit were typed after each number
                    record[index] += unit.lower() if record[index][-1:].isdigit() else ""
        else:
            unplaced.append(place)
    lacking = f"a {keys[0]}" if is_text(keys[0]) else "coordinates"
    notes = note_left_out(path, f"for lack of {lacking}", unplaced)
    notes += note_left_out(path, "as a total or a mean", totals)
    return Records(headings, [*records.values()], [*records], notes, table.separator)


def _checked_rows(path: Path, table: delimited.Table) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and the cells of each row that is neither blank nor a repeated header."""
    if (width := len(table.headings)) > _MAX_COLUMNS:
        raise Pc3dError(f"{path}: there are {width:,} columns, and the limit is {_MAX_COLUMNS:,}")
    separator = table.separator
    for line, cells in table.rows:
        # Two ditto marks in one line join the cells between them, which shortens the row.
        if separator and any(
            delimited.hides_rows(cell, separator, width)
            or (len(cells) < width and cell.startswith(separator))
            for cell in cells
        ):
            raise Pc3dError(f"{path}, line {line}: {delimited.STRAY_QUOTE}")
        cells = [cell.strip() for cell in cells]
        if any(cells[width:]):
            raise Pc3dError(
                f"{path}, line {line}: there are more values than headings; "
                "if the decimal mark is a comma, separate the columns with semicolons"
            )
        if any(cells) and cells != table.headings:
            yield f"line {line}", (cells + [""] * width)[:width]


def _find_totals(rows: dict[str, list[str]], keys: list[int]) -> list[str]:
    """Return the places of the rows of totals or means. `keys` index the cells that place a row.

    A label is not enough, since a plot may be named Mean. The row must also have no position of its
    own: none at all, or the sum or the mean of the rows of the table or of the group above it.
    """
    positions = {place: [_number(cells[key]) for key in keys] for place, cells in rows.items()}
    labelled = {place for place, row in rows.items() if _TOTAL.fullmatch(next(filter(None, row)))}
    placed = {place: xy for place, xy in positions.items() if np.isfinite(xy).all()}
    table = [xy for place, xy in placed.items() if place not in labelled]
    totals: list[str] = []
    group: list[list[float]] = []
    for place, cells in rows.items():
        if place not in labelled:
            group += [placed[place]] if place in placed else []
            continue
        if place in placed:
            decimals = [len(re.split("[.,]", cells[key] + ".")[1]) for key in keys]
            rounding = 10.0 ** -np.minimum(decimals, _MAX_DECIMALS)
            parts = [part for part in (table, group) if len(part) > 1]
            figures = [reduce(part, axis=0) for part in parts for reduce in (np.sum, np.mean)]
            is_total = any((abs(figure - placed[place]) < rounding).all() for figure in figures)
        else:  # a total has its label or a blank in place of a key, but a list of files has text
            is_total = any(not cells[key] or _TOTAL.fullmatch(cells[key]) for key in keys)
        if is_total:
            totals.append(place)
            group = []
    return totals


def _number(cell: str) -> float:
    with contextlib.suppress(ValueError):
        return delimited.parse_number(cell)
    return np.nan


def _units_in(row: dict[str, str]) -> dict[str, str]:
    """Return the units of the measurements, if the row is a row of units below the header."""
    cells = {column: cell.strip("()[]") for column, cell in row.items() if not is_text(column)}
    units = {column: cell for column, cell in cells.items() if cell.isalpha()}
    return {
        column: unit
        for column, unit in units.items()
        if column.endswith(("_m", "_cm", "_kg")) and unit_factor(column, unit)
    }


def _is_record(row: dict[str, str], required: Sequence[str], keys: Sequence[str]) -> bool:
    """Return whether a row is meant as data, and is not a remark or a row of units."""
    if is_text(keys[0]):
        others = [row[column] for column in required[1:]]
        return bool(row[keys[0]] or (others and all(others)))
    # A stem that was never located is no fault, but a plot with a radius must not vanish.
    has_radius = re.match(r"\d", row.get("radius_m", ""))
    return bool(has_radius) or any(re.search(r"\d", row[key]) for key in keys)
