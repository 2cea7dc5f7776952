"""Spatial blocks, so that no tree is scored beside the ones that a choice was made on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pc3d.errors import Pc3dError

MIN_BLOCK_TREES = 10  # trees in a block


@dataclass(frozen=True)
class Strips:
    """Strips across the longer side of a plot."""

    axis: int
    cuts: np.ndarray

    @classmethod
    def sharing(cls, name: str, trees: pd.DataFrame, shares: list[float]) -> "Strips":
        """Strips that hold the given shares of the trees."""
        if len(trees) < (needed := int(np.ceil(MIN_BLOCK_TREES / min(shares)))):
            raise Pc3dError(
                f"{name}: {len(trees)} trees are too few to split into {len(shares)} blocks, "
                f"so that some are kept for an honest score; it takes {needed}"
            )
        xy = trees[["x", "y"]].to_numpy()
        axis = int(np.ptp(xy, axis=0).argmax())
        return cls(axis, np.quantile(xy[:, axis], np.cumsum(shares)[:-1]))

    def of(self, places: pd.DataFrame | np.ndarray) -> np.ndarray:
        xy = places[["x", "y"]].to_numpy() if isinstance(places, pd.DataFrame) else places
        return np.searchsorted(self.cuts, xy[:, self.axis])
