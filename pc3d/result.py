"""The objects that `pc3d.ground` and `pc3d.segment` return."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyproj

from pc3d.io.mosaic import Mosaic

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Ground:
    """The result of `pc3d.ground`. Each array has one value for each input point, in input order.

    Attributes:
        heights: Each point's height above ground in metres, or NaN where the terrain is a guess.
        classes: Each point's LAS class, as in `points.laz`.
        dtm: The terrain model.
        crs: The coordinate system, if one is known.
        run: The content of `run.json`.
        folder: The output folder, if the job wrote one.
    """

    heights: np.ndarray = field(repr=False)
    classes: np.ndarray = field(repr=False)
    dtm: Mosaic
    crs: pyproj.CRS | None = field(repr=False)
    run: dict[str, Any] = field(repr=False)
    folder: Path | None


@dataclass(frozen=True)
class Segmentation(Ground):
    """The result of `pc3d.segment`, which also has every attribute of `Ground`.

    Attributes:
        trees: The table of trees, as in `trees.csv`.
        labels: Each point's `tree_id`, or 0 for a point that is in no tree.
        chm: The canopy height model.
        plots: The table of plots, as in `plots.csv`, if the job was given plots.
    """

    trees: "pd.DataFrame" = field(repr=False)
    labels: np.ndarray = field(repr=False)
    chm: Mosaic
    plots: "pd.DataFrame | None" = field(repr=False)
    _make_crowns: Callable[[], np.ndarray] = field(repr=False)

    @cached_property
    def crowns(self) -> np.ndarray:
        """A shapely polygon for each row of `trees`."""
        return self._make_crowns()
