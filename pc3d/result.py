"""What the jobs return."""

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
    """The result of `pc3d.ground`. Arrays have one value for each input point, in its order."""

    heights: np.ndarray = field(repr=False)  # above ground; NaN where the terrain is a guess
    classes: np.ndarray = field(repr=False)  # as in points.laz
    dtm: Mosaic
    crs: pyproj.CRS | None = field(repr=False)
    run: dict[str, Any] = field(repr=False)  # as in run.json
    folder: Path | None


@dataclass(frozen=True)
class Segmentation(Ground):
    """The result of `pc3d.segment`."""

    trees: "pd.DataFrame" = field(repr=False)  # as in trees.csv
    labels: np.ndarray = field(repr=False)  # each point's tree_id, or 0
    chm: Mosaic
    plots: "pd.DataFrame | None" = field(repr=False)  # as in plots.csv
    _make_crowns: Callable[[], np.ndarray] = field(repr=False)

    @cached_property
    def crowns(self) -> np.ndarray:
        """A shapely polygon for each row of `trees`."""
        return self._make_crowns()
