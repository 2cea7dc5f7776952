"""Spatial blocks, so that no tree is scored next to the trees that a choice was based on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pc3d.errors import Pc3dError

MIN_BLOCK_TREES = 10  # the fewest trees that a block may hold


@dataclass(frozen=True)
class Strips:
    """A division of a plot into strips across its longer side."""

    axis: int  # 0 if the cuts are values of x, and 1 if they are values of y
    cuts: np.ndarray

    @classmethod
    def with_shares(cls, name: str, trees: pd.DataFrame, shares: list[float]) -> "Strips":
        """Return strips that hold these shares of the trees. Errors name the file `name`."""
        needed = int(np.ceil(MIN_BLOCK_TREES / min(shares)))
        if len(trees) < needed:
            raise Pc3dError(
                f"{name}: {len(trees)} trees are too few to split into {len(shares)} blocks, "
                f"which an independent score needs; give at least {needed} trees"
            )
        xy = trees[["x", "y"]].to_numpy()
        axis = int(np.ptp(xy, axis=0).argmax())
        return cls(axis, np.quantile(xy[:, axis], np.cumsum(shares)[:-1]))

    def of(self, positions: pd.DataFrame | np.ndarray) -> np.ndarray:
        """Return the index of the strip that holds each position."""
        xy = positions[["x", "y"]].to_numpy() if isinstance(positions, pd.DataFrame) else positions
        return np.searchsorted(self.cuts, xy[:, self.axis])
