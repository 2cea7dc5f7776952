"""The result that is being scored, from a folder or from memory."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj

from pc3d.assess.reference import BOX, LabelledPoints, labelled_points, read_reference
from pc3d.errors import Pc3dError
from pc3d.io.mosaic import Mosaic
from pc3d.io.rasters import read_raster
from pc3d.io.reading import Source, read_cloud
from pc3d.options import PathLike
from pc3d.result import Segmentation


@dataclass(frozen=True)
class Candidate:
    trees: pd.DataFrame
    crs: pyproj.CRS | None
    chm: Mosaic | None
    # Slow to read, and needed by one kind of reference each:
    crowns: Callable[[], np.ndarray]
    points: Callable[[], LabelledPoints]

    @property
    def bounds(self) -> np.ndarray:
        if self.chm:
            return np.array(self.chm.bounds)
        boxes = self.trees[BOX].to_numpy()
        return np.r_[boxes[:, :2].min(0, initial=np.inf), boxes[:, 2:].max(0, initial=-np.inf)]


def from_memory(result: Segmentation, source: Source | None = None) -> Candidate:
    source = result.run["input"] if source is None else source

    def points() -> LabelledPoints:
        if source is None:
            raise Pc3dError(
                "to score points, segment a file, or write the result and give its folder"
            )
        return LabelledPoints(read_cloud(source).xyz, result.labels, result.heights)

    return Candidate(result.trees, result.crs, result.chm, lambda: result.crowns, points)


def from_folder(folder: PathLike) -> Candidate:
    folder = Path(folder)
    table = folder / "trees.csv"
    if not table.is_file():
        raise Pc3dError(f"{folder}: not a folder with a trees.csv from `pc3d segment`")
    try:
        trees = pd.read_csv(
            table, dtype=dict.fromkeys(["x", "y", "height_m", "crown_diameter_m", *BOX], float)
        )
    except ValueError as error:
        raise Pc3dError(f"{table}: not as `pc3d segment` wrote it") from error
    if missing := [name for name in ("x", "y", "height_m", *BOX) if name not in trees]:
        raise Pc3dError(f"{table}: not as `pc3d segment` wrote it: no {', '.join(missing)}")
    chm, crs = read_raster(folder / "chm.tif") if (folder / "chm.tif").exists() else (None, None)

    def crowns() -> np.ndarray:
        shapes = (
            read_reference(folder / "crowns.gpkg").shapes if len(trees) else np.empty(0, object)
        )
        assert shapes is not None
        return shapes[trees["tree_id"].to_numpy(int) - 1]

    return Candidate(trees, crs, chm, crowns, lambda: labelled_points(folder / "points.laz"))
