"""Reading numbers from a table as people save it: any usual separator, title rows, own names."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from pc3d.errors import Pc3dError

_NAMES = {
    "x": ("x", "easting", "east", "xcoord", "coordx", "utmx", "utme", "pointx", "stemx"),
    "y": ("y", "northing", "north", "ycoord", "coordy", "utmy", "utmn", "pointy", "stemy"),
    "height_m": ("height", "treeheight", "totalheight", "ht", "h"),
    "crown_diameter_m": ("crowndiameter", "crownwidth"),
    "xmin": ("xmin", "minx", "left"),
    "ymin": ("ymin", "miny", "bottom"),
    "xmax": ("xmax", "maxx", "right"),
    "ymax": ("ymax", "maxy", "top"),
    "layer": ("layer",),
}
_METRES = {
    "": 1.0,
    "m": 1.0,
    "metres": 1.0,
    "meters": 1.0,
    "dm": 0.1,
    "cm": 0.01,
    "ft": 0.3048,
    "feet": 0.3048,
}
_BLANKS = {"", "na", "n/a", "nan", "null", "none", "-", "#n/a"}
_TITLE_ROWS = 30


def recognise(headings: Iterable[str]) -> dict[str, tuple[int, float]]:
    """For each known column that is there: its place, and the metres in its unit."""
    plain = [re.sub(r"[^a-z0-9]", "", heading.lower()) for heading in headings]
    found: dict[str, tuple[int, float]] = {}
    for column, names in _NAMES.items():
        for name in names:
            for unit, metres in _METRES.items():
                if name + unit in plain:
                    found.setdefault(column, (plain.index(name + unit), metres))
    return found


def read_table(path: Path, needed: Sequence[Sequence[str]]) -> dict[str, np.ndarray]:
    """The known columns of a table that has all of one of the `needed` sets."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise Pc3dError(f"{path}: not a text table in UTF-8; save it as 'CSV UTF-8'")
    for separator in ",;\t| ":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for row in reader:
                places = recognise(row)
                if sets := [one for one in needed if places.keys() >= set(one)]:
                    rows = [(reader.line_num, cells) for cells in reader if cells != row]
                    return _columns(path, row, rows, places, sets[0], separator)
                if reader.line_num > _TITLE_ROWS:
                    break
        except csv.Error as error:
            raise Pc3dError(f"{path}, line {reader.line_num}: {error}") from error
    wanted = "; or ".join(", ".join(one) for one in needed)
    first = text.strip().partition("\n")[0][:80]
    raise Pc3dError(f"{path}: no usable columns: it needs {wanted}. Its first line is {first!r}")


def _columns(
    path: Path,
    headings: list[str],
    rows: list[tuple[int, list[str]]],
    places: dict[str, tuple[int, float]],
    required: Sequence[str],
    separator: str,
) -> dict[str, np.ndarray]:
    columns: dict[str, list[float | str]] = {name: [] for name in places}
    for line, cells in rows:
        if any(cell.strip() for cell in cells[len(headings) :]):
            raise Pc3dError(f"{path}, line {line}: more values than headings; are decimals commas?")
        cells = [cell.strip() for cell in cells] + [""] * len(headings)
        # Empty rows, totals and remarks place nothing.
        if not any(re.match(r"[-+−]?[.,]?\d", cells[places[name][0]]) for name in required):
            continue
        for name, (place, metres) in places.items():
            cell = (
                cells[place].removesuffix("m") if metres == 1 and name != "layer" else cells[place]
            )
            try:
                value = cell.lower() if name == "layer" else metres * parse_number(cell, separator)
                if name in required and not np.isfinite(value):
                    raise ValueError("is missing")
            except ValueError as error:
                raise Pc3dError(
                    f"{path}, line {line}: {headings[place]} {cells[place]!r} {error}"
                ) from None
            columns[name].append(value)
    return {
        name: np.array(values, object if name == "layer" else float)
        for name, values in columns.items()
    }


def parse_number(cell: str, separator: str = ";") -> float:
    if cell.lower() in _BLANKS:
        return np.nan
    digits = re.sub(r"[\s'’]", "", cell).replace("−", "-")
    if separator == "," and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", digits):
        raise ValueError("could be thousands or decimals; use a decimal point")
    # The last mark is the decimal one, unless it is repeated.
    marks = re.findall(r"[.,]", digits)
    decimal = marks[-1] if marks and marks.count(marks[-1]) == 1 else None
    for mark in {*marks} - {decimal}:
        if re.search(re.escape(mark) + r"(?!\d{3}(\D|$))", digits):
            raise ValueError("is not a number")
        digits = digits.replace(mark, "")
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        raise ValueError("is not a number") from None
