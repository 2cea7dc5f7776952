"""The result that is being scored, from a folder or from memory."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from pc3d.errors import Pc3dError
from pc3d.evaluation.reference import LabelledPoints, labelled_points, read_reference
from pc3d.io.folder import RUN_FILE
from pc3d.io.frame import Frame
from pc3d.io.inputs import Source, list_inputs
from pc3d.io.layers import BOX_COLUMNS
from pc3d.io.mosaic import Mosaic
from pc3d.io.rasters import read_raster
from pc3d.io.reading import read_clouds
from pc3d.options import PathLike
from pc3d.result import Segmentation

_HELD = 50_000_000  # bytes of LAZ


@dataclass(frozen=True)
class Prediction:
    """In metres, but for the canopy model."""

    trees: pd.DataFrame
    frame: Frame
    chm: Mosaic | None
    # Slow to read, and needed by one kind of reference each:
    crowns: Callable[[], np.ndarray]
    points: Callable[[], LabelledPoints]

    @property
    def bounds(self) -> np.ndarray:
        if self.chm:
            return np.array(self.frame.shapes_to_metres(shapely.box(*self.chm.bounds)).bounds)
        boxes = self.trees[BOX_COLUMNS].to_numpy()
        return np.r_[boxes[:, :2].min(0, initial=np.inf), boxes[:, 2:].max(0, initial=-np.inf)]


def preload(source: Source) -> Source:
    """A plot that will be segmented again and again, decompressed only once."""
    first, *others = list_inputs(source)
    if others or not first.path or first.path.suffix.lower() != ".laz":
        return source
    return next(read_clouds(source)) if first.path.stat().st_size < _HELD else source


def prediction_from_result(result: Segmentation, source: Source | None = None) -> Prediction:
    frame = Frame.from_json(result.run["frame"])

    def points() -> LabelledPoints:
        files = [one["file"] for one in result.run["inputs"]]
        if source is None and not all(files):
            raise Pc3dError(
                "to score points, segment a file, or write the result and give its folder"
            )
        clouds = read_clouds(files if source is None or all(files) else source)
        xyz = frame.xyz_to_metres(np.concatenate([las.xyz for las in clouds]))
        return LabelledPoints(xyz, result.labels, result.heights)

    trees = _in_metres(result.trees, frame)
    return Prediction(
        trees, frame, result.chm, lambda: frame.shapes_to_metres(result.crowns), points
    )


def prediction_from_folder(folder: PathLike) -> Prediction:
    folder = Path(folder)
    table = folder / "trees.csv"
    if not table.is_file():
        raise Pc3dError(f"{folder}: not a folder with a trees.csv from `pc3d segment`")
    try:
        trees = pd.read_csv(
            table,
            dtype=dict.fromkeys(["x", "y", "height_m", "crown_diameter_m", *BOX_COLUMNS], float),
        )
    except ValueError as error:
        raise Pc3dError(f"{table}: not as `pc3d segment` wrote it") from error
    if missing := [name for name in ("x", "y", "height_m", *BOX_COLUMNS) if name not in trees]:
        raise Pc3dError(f"{table}: not as `pc3d segment` wrote it: no {', '.join(missing)}")
    chm, crs = read_raster(folder / "chm.tif") if (folder / "chm.tif").exists() else (None, None)
    try:
        run = json.loads((folder / RUN_FILE).read_bytes())
    except (OSError, ValueError):
        run = {}
    # Without these two keys, a result is of one file, in metres.
    frame = Frame.from_json(run["frame"]) if "frame" in run else Frame(crs)
    clouds = [
        folder / (one["output"] or "points.laz") for one in run.get("inputs", [{"output": None}])
    ]

    def crowns() -> np.ndarray:
        if not len(trees):
            return np.empty(0, object)
        shapes = read_reference(folder / "crowns.gpkg", frame=frame).shapes
        assert shapes is not None
        return shapes[trees["tree_id"].to_numpy(int) - 1]

    points = partial(labelled_points, clouds, frame)
    return Prediction(_in_metres(trees, frame), frame, chm, crowns, points)


def _in_metres(trees: pd.DataFrame, frame: Frame) -> pd.DataFrame:
    if frame.is_metric:
        return trees
    boxes = frame.shapes_to_metres(shapely.box(*trees[BOX_COLUMNS].to_numpy().T))
    places = (
        *frame.to_metres(trees["x"].to_numpy(), trees["y"].to_numpy()),
        *shapely.bounds(boxes).T,
    )
    return trees.assign(**dict(zip(("x", "y", *BOX_COLUMNS), places, strict=True)))
