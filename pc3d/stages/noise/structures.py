"""The stage that drops buildings, walls and wires from the trees of a photogrammetric cloud.

Image matching roughens a roof, and drapes its surface over walls and wires like a curtain. Such
things then lack the thin planes and lines by which they are known in a laser scan. But they still
run straight on in one direction, as no crown does.
"""

from dataclasses import dataclass

import numpy as np

from pc3d.canopy import Canopy
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.tile import Tile
from pc3d.grid import dilate, label_counts, locate_tops, smooth, take_or
from pc3d.methods.cleanup import Segments

_MIN_DENSITY = 8  # points per m2; in a sparser cloud, many cells are empty
_CELL = 0.5  # metres
_HEADINGS = np.exp(1j * np.radians(np.arange(0, 180, 2)))  # the directions tried, as x + iy

_MIN_ROOF_HEIGHT = 4.5  # metres; hedges and rows of fruit trees are level too, but lower
_ROOF_ZONE = 0.65  # of a segment's height; its lower cells may be walls
_MIN_ROOF_AREA = 8  # m2
_LEVEL_STEP = 1.5  # metres between three places that are level along a roof
_LEVEL_TOLERANCE = 0.25  # metres
_MIN_LEVEL_SHARE = 0.55  # of a roof's cells

_MIN_CURTAIN_HEIGHT = 3  # metres
_MIN_RIDGE_HEIGHT = 1.5  # metres that a ridge, under three cells wide, stands over its sides
_MIN_RIDGE_SHARE = 0.4  # of a curtain's cells
_RIDGE_STEPS = np.r_[-16:-2, 3:17]  # metres from a cell, at which its ridge is sought again
_ROW_DISTANCES = np.r_[-9:-4:0.5, 4.5:9.5:0.5]  # metres to the side, beyond a bundle of wires
_MAX_BESIDE = 0.55  # times the share of the ridge that is found on the line itself
_MIN_STRAIGHTNESS = 0.2  # the share of the ridge that one direction finds more than is usual


@dataclass
class DropStructures(TileStage):
    """Puts the `Segments` again, without those that are buildings or curtains."""

    timer = "segment"

    def prepare(self, job: Job) -> None:
        profile = job.survey.profile
        self.skipped = profile.multiple_returns or profile.density < _MIN_DENSITY

    def process_tile(self, tile: Tile) -> None:
        canopy, segments = tile.get(Canopy), tile.get(Segments)
        if not len(segments.tops):
            return
        cells, tops = locate_tops(canopy.points, canopy.extent, _CELL)
        surface, labels = take_or(canopy.points[:, 2], tops, 0), take_or(segments.labels, tops, -1)
        heights = canopy.points[segments.tops, 2]
        upper = np.where(surface > _ROOF_ZONE * take_or(heights, labels, np.inf), labels, -1)
        is_roof = _are_roofs(_mean_elevations(canopy, cells, tops.shape), upper, len(heights))
        is_roof &= heights > _MIN_ROOF_HEIGHT
        is_curtain = _are_curtains(surface, labels, len(heights)) & (heights > _MIN_CURTAIN_HEIGHT)
        tile.put(segments.select(~(is_roof | is_curtain)))


def _mean_elevations(canopy: Canopy, cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a raster in which the errors of matching are evened out."""
    sums, weights = (
        smooth(np.bincount(cells, values, shape[0] * shape[1]).reshape(shape))
        for values in (canopy.weights * canopy.elevations, canopy.weights)
    )
    return sums / np.where(weights, weights, np.nan)


def _are_roofs(elevations: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Find the segments that are mostly level in one direction, as a roof is along its ridge."""
    cells = np.flatnonzero(labels >= 0)
    owners, own, most = labels.take(cells), elevations.take(cells), np.zeros(count)
    for heading in _HEADINGS:
        others = _take(elevations, cells, _LEVEL_STEP * heading * np.c_[[-2, -1, 1, 2]])
        is_level = abs(others - own) < _LEVEL_TOLERANCE
        most = np.maximum(most, np.bincount(owners, (is_level[1:] & is_level[:-1]).any(0), count))
    sizes = label_counts(owners, count)
    return (most > _MIN_LEVEL_SHARE * sizes) & (sizes * _CELL**2 > _MIN_ROOF_AREA)


def _are_curtains(surface: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Find the segments that are largely narrow ridges, which go on in one direction."""
    is_ridge = surface > dilate(-dilate(-surface)) + _MIN_RIDGE_HEIGHT
    cells = np.flatnonzero(is_ridge & (labels >= 0))
    owners = labels.take(cells)
    sizes = label_counts(owners, count)

    def share(offsets: np.ndarray) -> np.ndarray:
        return np.bincount(owners, _take(is_ridge, cells, offsets).mean(0), count) / sizes.clip(1)

    shares = np.array([share(_RIDGE_STEPS[:, None] * heading) for heading in _HEADINGS])
    best = _HEADINGS[shares.argmax(0)][owners]
    # The rows of a plantation are straight too, but have more rows beside them.
    beside = [share((_RIDGE_STEPS[:, None] + 1j * aside) * best) for aside in _ROW_DISTANCES]
    is_straight = shares.max(0) - np.median(shares, 0) > _MIN_STRAIGHTNESS
    is_straight &= np.max(beside, 0) < _MAX_BESIDE * shares.max(0)
    return is_straight & (sizes > _MIN_RIDGE_SHARE * label_counts(labels.ravel(), count))


def _take(values: np.ndarray, cells: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return a raster's values at `offsets` from the flat `cells`, in metres as x + iy."""
    steps = np.rint(offsets / _CELL)
    return values.take(cells + (steps.imag * values.shape[1] + steps.real).astype(int), mode="clip")
