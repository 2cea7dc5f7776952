"""Clouds as text, a point to a line: XYZ, CSV and PTS."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from pc3d.errors import DamagedError, Pc3dError
from pc3d.io.columns import MOST_COLUMNS, PointColumns
from pc3d.io.field_tables import parse_number, recognise

_SEPARATORS = ";", "\t", " ", ",", "|"  # commas late, since they may be decimal marks
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|\.\d+)([eE][-+]?\d+)?")
_CELLS = 2_000_000  # in a batch


@dataclass(frozen=True)
class _Form:
    skipped: int  # lines before the points
    separator: str
    names: list[str]
    decimal: str


def read(name: str, path: Path) -> tuple[None, Iterator[PointColumns]]:
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        start = stream.read(1 << 16)
    if "\0" in start:
        raise DamagedError(f"{name}: not text in UTF-8; save it as 'CSV UTF-8'")
    return None, _batches(name, path, _form_of(name, start.split("\n")[:200]))


def _form_of(name: str, lines: list[str]) -> _Form:
    """By the first line with three numbers, and the headings above it, if there are any."""
    found = (
        (number, separator)
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
        if line.lstrip()[:1] not in "/#%" and _is_point(_split(line, separator))
    )
    first, separator = next(found, (len(lines), ","))
    rows = [_split(line, separator) for line in lines[first:] if line.strip()]
    names = next(filter(None, map(_headings, lines[:first][::-1])), None)
    if not names and not rows:
        raise DamagedError(
            f"{name}: not a point cloud: it needs columns x, y and z. "
            f"Its first line is {lines[0].strip()[:80]!r}"
        )
    if not names:
        _refuse_unnamed(
            name, _split(lines[first - 1].lstrip("/#% "), separator) if first else [], rows[:20]
        )
        names = [*"xyz", *(f"column_{at + 1}" for at in range(3, len(rows[0])))]
    if len(names) > MOST_COLUMNS:
        raise Pc3dError(f"{name}: {len(names):,} columns; the limit is {MOST_COLUMNS}")
    if not rows and any(re.search(r"\d.*\d", line) for line in lines[1:]):
        raise DamagedError(f"{name}: none of its first lines has three numbers")
    commas = separator != "," and any("," in one for one in lines[first:])
    dots = any(re.search(r"\d\.\d", one) for one in lines[first:])
    return _Form(first, separator, names, "," if commas and not dots else ".")


def _headings(line: str) -> list[str] | None:
    for separator in sorted(_SEPARATORS, key=" ".__eq__):
        cells = _split(line.lstrip("/#% "), separator)
        places = recognise(cells, ("x", "y", "z", "lon", "lat"))
        for axes in ("x", "y", "z"), ("lon", "lat", "z"):
            if places.keys() >= {*axes}:
                named = {places[old][0]: new for old, new in zip(axes, "xyz", strict=True)}
                once = (cell and [*cells, *"xyz"].count(cell) == 1 and cell for cell in cells)
                return [named.get(at) or cell or f"column_{at + 1}" for at, cell in enumerate(once)]
    return None


def _split(line: str, separator: str) -> list[str]:
    line = line.strip().expandtabs() if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_point(cells: list[str]) -> bool:
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    return sum(numbers) >= 3 and (all(numbers[:3]) or sum(numbers) > len(cells) / 2)


def _refuse_unnamed(name: str, above: list[str], rows: list[list[str]]) -> None:
    """Without headings the first three columns are x, y and z, unless something says otherwise."""
    if len(above) == len(rows[0]) and recognise(above, ("x", "y", "z")):
        raise Pc3dError(f"{name}: it needs columns named x, y and z; it has {', '.join(above)}")
    rows = [row for row in rows if len(row) > 3 and _NUMBER.fullmatch(row[1])]
    if len(rows) < 4:
        return
    numeric = all(_NUMBER.fullmatch(row[0]) for row in rows)
    if numeric:
        steps = np.diff(
            [[float(cell.replace(",", ".")) for cell in row[:2]] for row in rows], axis=0
        )
        counts, ticks = (
            (steps[:, 0] == 1).all(),
            0 < steps[:, 0].sum() < 0.01 * abs(steps[:, 1]).mean(),
        )
    if not numeric or (steps[:, 1].any() and (counts or (ticks and (steps[:, 0] >= 0).all()))):
        raise Pc3dError(
            f"{name}: its first column counts the rows, or times or names them; add a first line "
            "that names the columns, such as: id x y z"
        )


def _batches(name: str, path: Path, form: _Form) -> Iterator[PointColumns]:
    numeric: list[str] = []
    try:
        with pd.read_csv(
            path,
            sep=r"\s+" if form.separator == " " else form.separator,
            decimal=form.decimal,
            names=[*form.names, "\0"],  # one more, for separators at the ends of lines
            skiprows=form.skipped,
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,  # so that rows can be traced to lines
            encoding_errors="replace",
            chunksize=_CELLS // len(form.names),
            low_memory=False,
        ) as tables:
            for table in filter(len, tables):
                table.index += form.skipped + 1
                xyz = _coordinates(name, table, form)
                numeric = numeric or [*table[form.names].select_dtypes("number"), "x"]
                others = table.loc[xyz.index, [one for one in numeric if one not in xyz]]
                both = xyz.join(others.apply(pd.to_numeric, errors="coerce"))
                if len(both):
                    yield {column: both[column].to_numpy(float) for column in both}
    except pd.errors.EmptyDataError:
        return
    except pd.errors.ParserError as error:
        raise DamagedError(f"{name}: {str(error).rpartition('error: ')[2].strip()}") from error


def _coordinates(name: str, table: pd.DataFrame, form: _Form) -> pd.DataFrame:
    """Of the rows that are points. Remarks, repeated headings and counts are not."""
    if table["\0"].notna().any():
        line = table["\0"].first_valid_index()
        if re.match(r"[-+]?\d", str(table.loc[line, "x"])):
            raise DamagedError(
                f"{name}, line {line}: more values than columns; are decimals commas?"
            )
    xyz = table[["x", "y", "z"]]
    if len(xyz.select_dtypes("number").columns) < 3:
        xyz = xyz.astype(object).where(xyz.notna(), "").astype(str)
        xyz = xyz[xyz.apply(lambda cells: cells.str.match(r"\s*[-+−]?[.,]?\d")).sum(axis=1) > 1]
        try:
            xyz = xyz.map(lambda cell: parse_number(cell, form.separator)).astype(float)
        except ValueError:
            for line, cell in xyz.stack().items():
                try:
                    parse_number(cell, form.separator)
                except ValueError as error:
                    raise DamagedError(
                        f"{name}, line {line[0]}: {line[1]} {cell!r} {error}"
                    ) from None
    known = np.isfinite(xyz).sum(axis=1)
    count = (known == 1) & (xyz.iloc[:, 0] % 1 == 0) & (xyz.index < table.index[-1])
    if (broken := known.between(1, 2) & ~count).any():
        raise DamagedError(f"{name}, line {broken.idxmax()}: a coordinate is missing")
    return xyz[known == 3]
