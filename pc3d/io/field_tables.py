"""Reading a table as people save it: any usual separator or spreadsheet, title rows, own names."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pc3d.errors import Pc3dError

TEXT_TABLES, SHEETS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".xls", ".ods")
MOST_COLUMNS, MOST_BYTES = 5000, 200_000_000

_LENGTHS = {"m": 1.0, "metres": 1.0, "meters": 1.0, "dm": 0.1, "cm": 0.01, "mm": 0.001}
_LENGTHS |= {"ft": 0.3048, "feet": 0.3048, "in": 0.0254, "inches": 0.0254}
# What may follow a name, and the factor that it implies.
_METRES = {"": 1.0, **_LENGTHS}
_CENTIMETRES = {"": 1.0, **{unit: 100 * metres for unit, metres in _LENGTHS.items()}}
_ON_MAP = dict.fromkeys(("", "m", "metres", "meters", "ft", "feet", "deg", "dd", "wgs84"), 1.0)
_TEXT = {"": 1.0}
_COLUMNS = {
    "x": (_ON_MAP, "x easting east xcoord coordx utmx utme pointx stemx centrex centerx plotx e"),
    "y": (_ON_MAP, "y northing north ycoord coordy utmy utmn pointy stemy centrey centery ploty n"),
    "z": (_ON_MAP, "z elevation elev zcoord coordz pointz altitude alt height h"),
    "lon": (_ON_MAP, "lon longitude long lng"),
    "lat": (_ON_MAP, "lat latitude"),
    "xmin": (_ON_MAP, "xmin minx left"),
    "ymin": (_ON_MAP, "ymin miny bottom"),
    "xmax": (_ON_MAP, "xmax maxx right"),
    "ymax": (_ON_MAP, "ymax maxy top"),
    "height_m": (_METRES, "height treeheight totalheight ht h"),
    "crown_diameter_m": (_METRES, "crowndiameter crownwidth"),
    "radius_m": (_METRES, "radius plotradius rad r"),
    "bare_radius": ({"": 1.0}, "radius plotradius rad r"),
    "dbh_cm": (_CENTIMETRES, "dbh stemdiameter diameter diam dia d130 d13 bhd d"),
    "biomass_kg": ({"": 1.0, "kg": 1.0, "t": 1000.0}, "biomass agb"),
    "layer": (_TEXT, "layer"),
    "file": (_TEXT, "file filename filepath path image imagepath picture"),
    "mask": (_TEXT, "mask maskfile maskpath masks annotation"),
    "site": (_TEXT, "site siteid block"),
    "species": (_TEXT, "species label taxon taxonid speciescode spp sp class"),
    "health": (_TEXT, "health label status plantstatus damage condition class"),
    "plot_id": (_TEXT, "plotid plot plotname plotno plotnr plotnumber id name standid stand"),
}
_BLANKS = {"", "na", "n/a", "nan", "null", "none", "-", "#n/a"}
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
_TITLE_ROWS = 30

Rows = Iterator[tuple[int, list[str]]]  # each with its line


def recognise(headings: Iterable[str], wanted: Iterable[str]) -> dict[str, tuple[int, float]]:
    """For each `wanted` column that is there: its place, and the factor to its unit.

    One that has no usual names goes by its own, and is text.
    """
    plain = [*map(_plain, headings)]
    found: dict[str, tuple[int, float]] = {}
    for column in wanted:
        units, names = _COLUMNS.get(column, (_TEXT, _plain(column)))
        for name in names.split():
            for unit, factor in units.items():
                if name + unit in plain:
                    found.setdefault(column, (plain.index(name + unit), factor))
    return found


def is_text(column: str) -> bool:
    return column not in _COLUMNS or _COLUMNS[column][0] is _TEXT


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def cell_text(value: object) -> str:
    """A spreadsheet's or a layer's value as it was typed: plot 7 is not plot 7.0."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else np.format_float_positional(value, trim="-")
    return "" if value is None else str(value).strip()


def read_table(
    path: Path, needed: Sequence[Sequence[str]], optional: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """The named columns of a table that has all of one of the `needed` sets."""
    if (size := path.stat().st_size) > MOST_BYTES:
        raise Pc3dError(
            f"{path}: {size // 10**6:,} MB; a table's limit is {MOST_BYTES // 10**6} MB"
        )
    wanted, first = [*dict.fromkeys(name for one in (*needed, optional) for name in one)], ""
    for separator, rows in _sheets(path) if path.suffix.lower() in SHEETS else _readings(path):
        for line, row in rows:
            if len(row) > MOST_COLUMNS:
                raise Pc3dError(f"{path}: {len(row):,} columns; the limit is {MOST_COLUMNS:,}")
            first, places = first or separator.join(row).strip(), recognise(row, wanted)
            if sets := [one for one in needed if places.keys() >= set(one)]:
                others = (one for one in rows if one[1] != row)
                return _columns(path, row, others, places, sets[0], separator)
            if line > _TITLE_ROWS:
                break
    listed = "; or ".join(", ".join(one) for one in needed)
    raise Pc3dError(
        f"{path}: no usable columns: it needs {listed}. Its first line is {first[:80]!r}"
    )


def _readings(path: Path) -> Iterator[tuple[str, Rows]]:
    """The rows that each usual separator would give."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise Pc3dError(f"{path}: not a text table in UTF-8; save it as 'CSV UTF-8'")

    def rows(separator: str) -> Rows:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            yield from ((reader.line_num, cells) for cells in reader)
        except csv.Error as error:
            raise Pc3dError(f"{path}, line {reader.line_num}: {error}") from error

    return ((separator, rows(separator)) for separator in ",;\t| ")


def _sheets(path: Path) -> Iterator[tuple[str, Rows]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                rows = sheet.to_python(skip_empty_area=False)
                yield ";", enumerate(([*map(cell_text, row)] for row in rows), 1)
    except CalamineError as error:
        raise Pc3dError(f"{path}: not a spreadsheet, or a damaged one") from error


def _columns(
    path: Path,
    headings: list[str],
    rows: Rows,
    places: dict[str, tuple[int, float]],
    required: Sequence[str],
    separator: str,
) -> dict[str, np.ndarray]:
    columns: dict[str, list[float | str]] = {name: [] for name in places}
    for line, cells in rows:
        if any(cell.strip() for cell in cells[len(headings) :]):
            raise Pc3dError(f"{path}, line {line}: more values than headings; are decimals commas?")
        cells = [cell.strip() for cell in cells] + [""] * len(headings)
        keys = [name for name in required if not is_text(name)]
        filled = [cell for cell in cells if cell]
        if not filled or _TOTAL.fullmatch(filled[0]):
            continue  # empty, or a total
        # What was not located is no fault in a list of stems, but a plot must not just vanish.
        placed = (
            re.search(r"\d" if keys else ".", cells[places[name][0]])
            for name in keys or required[:1]
        )
        if (
            not keys
            and not cells[places[required[0]][0]]
            and all(cells[places[name][0]] for name in required[1:])
            and required[1:]
        ):
            raise Pc3dError(f"{path}, line {line}: {headings[places[required[0]][0]]} is missing")
        if not any(placed) and not (
            "radius_m" in places and re.match(r"\d", cells[places["radius_m"][0]])
        ):
            continue
        for name, (place, factor) in places.items():
            try:
                value = parse_cell(name, cells[place], factor, separator)
                if name in keys and not np.isfinite(value):
                    raise ValueError("is missing")
            except ValueError as error:
                raise Pc3dError(
                    f"{path}, line {line}: {headings[place]} {cells[place]!r} {error}"
                ) from None
            columns[name].append(value)
    return {
        name: np.array(values, object if is_text(name) else float)
        for name, values in columns.items()
    }


def parse_cell(column: str, cell: str, factor: float, separator: str = ";") -> float | str:
    """A unit that is typed after a number wins over the heading's."""
    if is_text(column):
        if "\ufffd" in cell:
            raise ValueError("is not in UTF-8; save the table as 'CSV UTF-8'")
        return cell
    typed = re.fullmatch(r"(.*\d) *([a-z]+)", cell)
    if typed and typed[2] in (units := _COLUMNS[column][0]):
        cell, factor = typed[1], units[typed[2]]
    return factor * parse_number(cell, separator)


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
