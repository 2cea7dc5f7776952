"""The reader of the result folders that `pc3d segment` writes, in any version."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypedDict, cast

import laspy
import numpy as np
import pandas as pd
import pyproj
import shapely

from pc3d.errors import Pc3dError
from pc3d.io import records, schema
from pc3d.io.crs import units_of, with_local_projection
from pc3d.io.frame import DEGREE, FOOT, METRE, US_FOOT, Frame
from pc3d.io.inputs import Input
from pc3d.io.las_reader import open_cloud
from pc3d.io.paths import call_pyogrio
from pc3d.io.rasters import crs_of, open_raster
from pc3d.io.staging import EVALUATION_FILE, RUN_FILE
from pc3d.io.tables import unescape_formula

TREES_FILE = "trees.csv"

# Columns with these endings hold text, even where the text looks like a number.
_TEXT_COLUMNS = "species", "health", "plot_id", "layer", "outcome"
_UNITS = {unit.name: unit for unit in (METRE, FOOT, US_FOOT, DEGREE)}


class _AnyRun(TypedDict):
    command: str


class _TreeCounts(TypedDict):
    points: records.Count
    trees: records.Count


@dataclass(frozen=True)
class StoredResult:
    """A result folder whose `run.json` has been checked. Its other files are read on demand."""

    folder: Path
    run: records.RunRecord
    frame: Frame

    @classmethod
    def read(cls, folder: Path, needs_trees: bool = True) -> Self:
        """Open a result of `segment`, or also one of `ground` if `needs_trees` is false."""
        check_folder(folder)
        path = folder / RUN_FILE
        if not path.is_file():
            raise Pc3dError(f"{folder}: this is not a finished result, since it has no {RUN_FILE}")
        content = schema.read_json(path, _AnyRun)
        command = content["command"]
        if command == "simulate":
            cloud = folder / "forest.laz"
            raise Pc3dError(
                f"{folder}: this is a simulated forest, not a result; its point cloud, which "
                f"`pc3d segment` takes, is {cloud}"
            )
        if command != "segment" and (needs_trees or command != "ground"):
            raise Pc3dError(
                f"{folder}: this result is from `pc3d {command}`, so it has no trees; "
                "run `pc3d segment` first"
            )
        run = schema.validate(content, records.RunRecord, path)
        if command == "segment":
            schema.validate(run["counts"], _TreeCounts, path)
        imagery = run.get("imagery")
        for picture in imagery["pictures"] if imagery else ():
            if picture.get("file", "") is not None:  # None stands for the cloud's own colours
                schema.validate(picture, records.OrthophotoRecord, path)
        frame = _parse_frame(run["frame"], path) if "frame" in run else _frame_of_v01(folder, run)
        return cls(folder, run, frame)

    @classmethod
    def without_record(cls, folder: Path) -> Self:
        """Open a folder that has a tree table but no `run.json`. Its unit is taken to be metres."""
        return cls(folder, cast(records.RunRecord, {}), Frame(_chm_crs(folder)))

    @cached_property
    def points_frame(self) -> Frame:
        """The frame of the points. A comparison leaves the second survey's in their own system."""
        record = self.run.get("points_frame")
        return _parse_frame(record, self.folder / RUN_FILE) if record else self.frame

    @property
    def inputs(self) -> list[records.InputRecord]:
        """The input files, each with the name of its labelled cloud. Version 0.1 took one file."""
        only_file = str(self.run.get("input") or "")
        return self.run.get("inputs") or [{"file": only_file, "output": "points.laz"}]

    @property
    def clouds(self) -> list[Path]:
        """The labelled point clouds that are present in the folder."""
        paths = (self.folder / name for name in self.run["files"])
        return [path for path in paths if path.suffix in (".laz", ".las") and path.is_file()]

    def trees(self, *numeric_columns: str) -> pd.DataFrame:
        """Return the tree table, which must have positions, heights and `numeric_columns`."""
        required = "tree_id", "x", "y", "height_m", *numeric_columns
        csv, geopackage = self.folder / TREES_FILE, self.folder / "crowns.gpkg"
        if csv.is_file():
            return read_result_table(csv, *required)
        if not geopackage.is_file():
            raise Pc3dError(
                f"{self.folder}: the result has neither {TREES_FILE} nor crowns.gpkg; "
                "segment again, with trees among the --outputs"
            )
        names, _, fields = read_crowns(geopackage, read_geometry=False)
        trees = pd.DataFrame(dict(zip(names, fields, strict=True)))
        _check_columns(geopackage, trees, required)
        return trees

    def crowns(self, tree_ids: np.ndarray) -> np.ndarray:
        """Return the crown polygon of each of these trees, in the coordinates of the map."""
        path = self.folder / "crowns.gpkg"
        _, wkb, (stored_ids,) = read_crowns(path, columns=["tree_id"])
        rows = pd.Index(stored_ids).get_indexer(tree_ids)
        if (rows < 0).any():
            raise schema.damaged_error(path, f"it has no crown for tree {tree_ids[rows.argmin()]}")
        return shapely.from_wkb(wkb[rows])

    def points(self) -> Iterator[laspy.ScaleAwarePointRecord]:
        """Yield the labelled points in batches."""
        for path in self.clouds:
            with open_cloud(Input(str(path), path)) as cloud:
                if "treeID" not in cloud.header.point_format.extra_dimension_names:
                    raise schema.damaged_error(path, "it has no treeID field")
                yield from cloud.batches


def check_folder(folder: Path) -> None:
    """Raise an error unless `folder` exists and is a folder."""
    if not folder.exists():
        raise Pc3dError(f"{folder}: there is no such folder")
    if not folder.is_dir():
        raise Pc3dError(f"{folder}: this is a file; give the folder that holds the results")


def read_evaluation_record(folder: Path) -> records.EvaluationRecord:
    """Return the checked content of the `evaluation.json` in a folder."""
    path = folder / EVALUATION_FILE
    evaluation = schema.read_json(path, records.EvaluationRecord)
    for row in evaluation.get("ranking", ()):
        if "refusal" not in row:
            schema.validate(row, records.RankedMethodRecord, path)
    if "frame" in evaluation:
        _parse_frame(evaluation["frame"], path)
    return evaluation


def read_result_table(path: Path, *numeric_columns: str) -> pd.DataFrame:
    """Read a CSV table that pc3d wrote, with its text labels as the user gave them."""
    try:
        text_columns = [
            name for name in pd.read_csv(path.absolute(), nrows=0) if name.endswith(_TEXT_COLUMNS)
        ]
        dtypes = dict.fromkeys(text_columns, object) | dict.fromkeys(numeric_columns, float)
        table = pd.read_csv(
            path.absolute(), dtype=dtypes, keep_default_na=False, na_values=[""], low_memory=False
        )
    except OSError as error:
        raise Pc3dError(f"{path}: the file is missing, or cannot be read") from error
    except ValueError as error:
        raise schema.damaged_error(path, "it is not a table with the expected numbers") from error
    _check_columns(path, table, numeric_columns)
    for name in text_columns:
        originals = {cell: unescape_formula(cell) for cell in table[name].dropna().unique()}
        table[name] = table[name].map(originals)
    return table


def read_crowns(path: Path, **options: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return the field names, WKB polygons and field values of a `crowns.gpkg`."""
    import pyogrio.raw
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        metadata, _, wkb, fields = call_pyogrio(pyogrio.raw.read, path, layer="crowns", **options)
    except (DataSourceError, DataLayerError) as error:
        raise Pc3dError(f"{path}: the file is missing or damaged; segment again") from error
    return metadata["fields"], wkb, fields


def _parse_frame(record: records.FrameRecord, path: Path) -> Frame:
    try:
        return Frame.from_json(record)
    except pyproj.exceptions.CRSError as error:
        raise schema.damaged_error(path, "its coordinate system is not valid") from error


def _check_columns(path: Path, table: pd.DataFrame, required: tuple[str, ...]) -> None:
    if missing := [name for name in required if name not in table]:
        raise schema.damaged_error(path, f"it has no column {', '.join(missing)}")


def _chm_crs(folder: Path) -> pyproj.CRS | None:
    if not (folder / "chm.tif").is_file():
        return None
    with open_raster(folder / "chm.tif") as raster:
        return crs_of(raster)


def _frame_of_v01(folder: Path, run: records.RunRecord) -> Frame:
    """Rebuild the frame of a result from version 0.1, which stored only the names of its units."""
    detected, crs = run["detected"], _chm_crs(folder)
    xy_unit = _UNITS.get(detected["xy_unit"]) or units_of(crs)[0] or METRE
    frame = Frame(crs, xy_unit, _UNITS.get(detected["z_unit"], METRE))
    return with_local_projection(str(folder), frame, np.array(detected["min"][:2]))
