"""The segmentation that is being scored, from a folder or from memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from pc3d.errors import Pc3dError
from pc3d.evaluation.reference import LabelledPoints, read_labelled_points
from pc3d.io.frame import Frame
from pc3d.io.inputs import Input, Source, list_inputs
from pc3d.io.las_reader import read_clouds
from pc3d.io.layers import BOX_COLUMNS
from pc3d.io.mosaic import Mosaic
from pc3d.io.rasters import read_raster
from pc3d.io.results import TREES_FILE, StoredResult
from pc3d.io.staging import RUN_FILE
from pc3d.result import Segmentation

_MAX_PRELOAD_BYTES = 50_000_000  # a larger LAZ file is not held in memory between runs


@dataclass(frozen=True)
class Prediction:
    """A segmentation in metres. Only the canopy height model is in the coordinates of the map."""

    trees: pd.DataFrame
    frame: Frame
    chm: Mosaic | None
    # Crowns and points are slow to read, and each is needed by only one kind of reference.
    crowns: Callable[[], np.ndarray]
    points: Callable[[], LabelledPoints]

    @property
    def bounds(self) -> np.ndarray:
        """The west, south, east and north sides of the segmented area."""
        if self.chm:
            return np.array(self.frame.shapes_to_metres(shapely.box(*self.chm.bounds)).bounds)
        boxes = self.trees[BOX_COLUMNS].to_numpy()
        return np.r_[boxes[:, :2].min(0, initial=np.inf), boxes[:, 2:].max(0, initial=-np.inf)]


def preload(source: Source) -> Source:
    """Decompress a small LAZ file that will be segmented many times. Return others unchanged."""
    first, *others = list_inputs(source)
    if others or not first.path or first.path.suffix.lower() != ".laz":
        return source
    is_small = first.path.stat().st_size < _MAX_PRELOAD_BYTES
    return Input(first.name, next(read_clouds(first))) if is_small else source


def prediction_from_result(result: Segmentation, source: Source | None = None) -> Prediction:
    """Prepare a result for scoring. `source` supplies the points if they came from memory."""
    frame = Frame.from_json(result.run["frame"])

    def crowns() -> np.ndarray:
        return frame.shapes_to_metres(result.crowns)

    def points() -> LabelledPoints:
        files = [entry["file"] for entry in result.run["inputs"]]
        clouds = files if all(files) else source
        if clouds is None:
            raise Pc3dError(
                "a result that was made from an array cannot be scored against labelled points; "
                "segment a file, or write the result and give its folder"
            )
        xyz = frame.xyz_to_metres(np.concatenate([las.xyz for las in read_clouds(clouds)]))
        return LabelledPoints(xyz, result.labels, result.heights)

    return Prediction(_in_metres(result.trees, frame), frame, result.chm, crowns, points)


def prediction_from_folder(folder: Path) -> Prediction:
    """Prepare a result folder for scoring. The folder may hold only a tree table."""
    is_bare = (folder / TREES_FILE).is_file() and not (folder / RUN_FILE).exists()
    stored = StoredResult.without_record(folder) if is_bare else StoredResult.read(folder)
    check_complete(str(folder), stored.run)
    trees, frame = stored.trees(*BOX_COLUMNS), stored.frame
    chm = read_raster(folder / "chm.tif") if (folder / "chm.tif").exists() else None

    def crowns() -> np.ndarray:
        if not len(trees):
            return np.empty(0, object)
        return frame.shapes_to_metres(stored.crowns(trees["tree_id"].to_numpy(int)))

    def points() -> LabelledPoints:
        clouds = [folder / (entry["output"] or "points.laz") for entry in stored.inputs]
        return read_labelled_points(clouds, frame)

    return Prediction(_in_metres(trees, frame), frame, chm, crowns, points)


def check_complete(name: str, run: Mapping[str, Any]) -> None:
    """Refuse a result with missing parts, whose trees would count as missed."""
    if not run.get("complete", True):
        raise Pc3dError(f"{name}: this result is incomplete; finish it before you evaluate")


def _in_metres(trees: pd.DataFrame, frame: Frame) -> pd.DataFrame:
    if frame.is_metric:
        return trees
    x, y = frame.to_metres(trees["x"].to_numpy(), trees["y"].to_numpy())
    boxes = frame.shapes_to_metres(shapely.box(*trees[BOX_COLUMNS].to_numpy().T))
    trees = trees.assign(x=x, y=y)
    trees[BOX_COLUMNS] = shapely.bounds(boxes)
    return trees
