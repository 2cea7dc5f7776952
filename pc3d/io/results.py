"""A result folder read back for people to look at, whichever version wrote it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pandas as pd
import pyproj

from pc3d.errors import Pc3dError
from pc3d.io.crs import units_of, with_local_projection
from pc3d.io.folder import RUN_FILE
from pc3d.io.frame import DEGREE, FOOT, METRE, US_FOOT, Frame
from pc3d.io.inputs import Input
from pc3d.io.rasters import open_raster
from pc3d.io.reading import open_cloud
from pc3d.io.tables import unescape_formula

_LABELS = "species", "health", "plot_id", "layer", "outcome"  # text, even where it looks a number
_UNITS = {one.name: one for one in (METRE, FOOT, US_FOOT, DEGREE)}


@dataclass(frozen=True)
class StoredResult:
    folder: Path
    run: dict[str, Any]
    frame: Frame

    @classmethod
    def read(cls, folder: Path) -> "StoredResult":
        check_folder(folder)
        if not (folder / RUN_FILE).is_file():
            raise Pc3dError(f"{folder}: no finished results here: it has no {RUN_FILE}")
        run = read_json(folder / RUN_FILE, "command", "settings", "detected", "counts")
        if run["command"] != "segment":
            raise Pc3dError(
                f"{folder}: these results are from `pc3d {run['command']}`, and have no trees; "
                "run `pc3d segment` first"
            )
        frame = Frame.from_json(run["frame"]) if "frame" in run else _early_frame(folder, run)
        return cls(folder, run, frame)

    @cached_property
    def points_frame(self) -> Frame:
        """In a comparison, the second survey's points stay in their own system."""
        own = self.run.get("points_frame")
        return Frame.from_json(own) if own else self.frame

    @property
    def clouds(self) -> list[Path]:
        listed = (self.folder / name for name in self.run.get("files", ()))
        return [one for one in listed if one.suffix in (".laz", ".las") and one.is_file()]

    def trees(self) -> pd.DataFrame:
        table, layers = self.folder / "trees.csv", self.folder / "crowns.gpkg"
        if table.is_file():
            return read_result_table(table, "tree_id", "x", "y", "height_m")
        if not layers.is_file():
            raise Pc3dError(
                f"{self.folder}: it has neither trees.csv nor crowns.gpkg; "
                "segment again, with trees among the --outputs"
            )
        names, _, fields = read_crowns(layers, read_geometry=False)
        return pd.DataFrame(dict(zip(names, fields, strict=True)))

    def points(self) -> Iterator[laspy.ScaleAwarePointRecord]:
        """The labelled points, in batches."""
        for path in self.clouds:
            with open_cloud(Input(str(path), path)) as cloud:
                if "treeID" not in cloud.header.point_format.extra_dimension_names:
                    raise Pc3dError(f"{path}: not as `pc3d segment` wrote it: no treeID")
                yield from cloud.batches


def check_folder(folder: Path) -> None:
    if not folder.is_dir():
        cause = "this is a file; give a folder of results" if folder.exists() else "no such folder"
        raise Pc3dError(f"{folder}: {cause}")


def read_json(path: Path, *keys: str) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Pc3dError(f"{path}: it cannot be read, or is damaged") from error
    if missing := [key for key in keys if not isinstance(stored, dict) or key not in stored]:
        raise Pc3dError(f"{path}: not as pc3d wrote it: no {', '.join(missing)}")
    return stored


def read_result_table(path: Path, *numbers: str) -> pd.DataFrame:
    """With labels as the user gave them. It must have the columns of `numbers`."""
    try:
        names = pd.read_csv(path, nrows=0).columns
        labels = [name for name in names if name.endswith(_LABELS)]
        kinds = dict.fromkeys(labels, object) | dict.fromkeys(numbers, float)
        table = pd.read_csv(
            path, dtype=kinds, keep_default_na=False, na_values=[""], low_memory=False
        )
    except OSError as error:
        raise Pc3dError(f"{path}: it is missing, or cannot be read") from error
    except ValueError as error:
        raise Pc3dError(f"{path}: not as pc3d wrote it") from error
    if missing := [name for name in numbers if name not in table]:
        raise Pc3dError(f"{path}: not as pc3d wrote it: no {', '.join(missing)}")
    for name in labels:
        table[name] = table[name].map(
            {one: unescape_formula(one) for one in table[name].dropna().unique()}
        )
    return table


def read_crowns(path: Path, **how: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The fields' names, the polygons as WKB, and the fields."""
    import pyogrio.raw
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        about, _, shapes, fields = pyogrio.raw.read(path, layer="crowns", **how)
    except (DataSourceError, DataLayerError) as error:
        raise Pc3dError(f"{path}: not as pc3d wrote it, or damaged") from error
    return about["fields"], shapes, fields


def _early_frame(folder: Path, run: dict[str, Any]) -> Frame:
    """Version 0.1 kept only the names of the units."""
    detected, crs = run["detected"], None
    if (folder / "chm.tif").is_file():
        with open_raster(folder / "chm.tif") as raster:
            crs = pyproj.CRS(raster.crs) if raster.crs else None
    across = _UNITS.get(detected["xy_unit"]) or units_of(crs)[0] or METRE
    frame = Frame(crs, across, _UNITS.get(detected["z_unit"], METRE))
    return with_local_projection(str(folder), frame, np.array(detected["min"][:2]))
