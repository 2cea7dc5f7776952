"""Estimates how likely a terrain is to be wrong, and mends its ground points where it is.

One small network judges the terrain against the cloud, whatever the terrain's source.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pc3d.grid import Raster, cell_indices, dilate, lowest_in_cells, take_or
from pc3d.io.models import Model, open_model
from pc3d.profile import Profile
from pc3d.stages.terrain.evidence import COLUMNS_PER_CELL, LEVEL, LowPoints, describe_fit
from pc3d.stages.terrain.surface import Surface, fit_surface

KIND, GRAPH = "terrain", "terrain.onnx"
# For each cell, the network gives the log odds of three things:
WRONG_TERRAIN = 0  # the terrain at a place in the cell is off by more than MAX_ERROR
FALSE_GROUND = 1  # a ground point in the cell is off by more than MAX_GROUND_ERROR
MISSED_GROUND = 2  # the cell's lowest point is ground, and lies MAX_ERROR above the terrain
MAX_ERROR, MAX_GROUND_ERROR = 1.5, 1.0  # metres

# Heights are blank if the terrain is more likely wrong than this. Where last returns show that the
# pulses ended, a terrain that is wrong is seldom wrong by as much as 2 m.
_MAX_RISK, _MAX_LASER_RISK = 0.2, 0.35
# The ground points are changed only at better than even odds, because a blank does less harm.
_LOG_ODDS_TO_DROP, _LOG_ODDS_TO_ADD = 0.7, 1.4
# Doubtful ground that outlived the false ground beside it would look like the floor of a gap.
_DOUBTFUL_LOG_ODDS, _DOUBTFUL_REACH = -1.0, 3  # and the cells within which it is dropped too
# A sparse cloud that is not a raster comes from a laser, which seldom misses the ground. Rugged
# land looks like a canopy in such a cloud, so its ground points are dropped only at high odds.
_SPARSE_DENSITY = 2  # points per m2
_SPARSE_LOG_ODDS_TO_DROP = 4.5
# The ground class of a laser scan is wrong far less often than it was in the network's training.
_TRUST_IN_LASER_CLASS = 1.5  # log odds

Network = Callable[[np.ndarray], np.ndarray]  # from evidence to (rows, columns, 3) log odds


@dataclass(frozen=True)
class Assessment:
    """A surface, the evidence on it, and what the network makes of that evidence."""

    surface: Surface
    evidence: np.ndarray
    log_odds: np.ndarray

    def raster(self, output: int) -> Raster:
        """Return one of the network's outputs."""
        return Raster(self.log_odds[:, :, output].copy(), COLUMNS_PER_CELL * self.surface.z.cell)

    def is_reliable(self, profile: Profile) -> np.ndarray:
        """Return whether each cell of the surface is right enough to measure heights from."""
        risk = _MAX_LASER_RISK if profile.last_returns else _MAX_RISK
        return self._is_wrong_below(np.log(risk / (1 - risk)))

    def may_be_ground(self, profile: Profile) -> np.ndarray:
        """Return whether the points on each cell of the surface may be classed as ground."""
        return self._is_wrong_below(_log_odds_to_drop(profile)[0])

    def _is_wrong_below(self, log_odds: float) -> np.ndarray:
        is_below = self.log_odds[:, :, WRONG_TERRAIN] < log_odds
        return is_below.repeat(COLUMNS_PER_CELL, 0).repeat(COLUMNS_PER_CELL, 1)


def load_network() -> Network:
    """Return the built-in terrain network."""
    return as_network(open_model(KIND, KIND))


def as_network(model: Model) -> Network:
    """Return the function that runs a terrain model's graph."""
    session = model.session(GRAPH)
    return lambda evidence: session.run(None, {"evidence": evidence[None]})[0][0]


def assess(
    network: Network,
    points: LowPoints,
    surface: Surface,
    source: str,
    rejected: np.ndarray | None = None,
) -> Assessment:
    """Judge a surface against the cloud. `rejected` are ground points that were found false."""
    evidence = describe_fit(points, surface, source, rejected)
    log_odds = network(evidence)
    if source == "class" and points.profile.multiple_returns:
        log_odds[:, :, [WRONG_TERRAIN, FALSE_GROUND]] -= _TRUST_IN_LASER_CLASS
    return Assessment(surface, evidence, log_odds)


def mend_ground(
    points: LowPoints, ground: np.ndarray, first: Assessment
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (n, 3) ground points as the network would have them, and the false points.

    Return None if the network would change nothing.
    """
    is_false = _false_ground(ground, first.raster(FALSE_GROUND), points.profile)
    missed = _missed_ground(points, first)
    if not is_false.any() and not len(missed):
        return None
    return np.concatenate([ground.compress(~is_false, axis=0), missed]), ground[is_false]


def _log_odds_to_drop(profile: Profile) -> tuple[float, float]:
    """Return the log odds above which ground is dropped: anywhere, and beside dropped ground."""
    if profile.density < _SPARSE_DENSITY and not profile.lattice:
        return _SPARSE_LOG_ODDS_TO_DROP, _SPARSE_LOG_ODDS_TO_DROP
    return _LOG_ODDS_TO_DROP, _DOUBTFUL_LOG_ODDS


def _false_ground(ground: np.ndarray, odds: Raster, profile: Profile) -> np.ndarray:
    """Return a mask of the ground points that are false, or doubtful and beside false points."""
    false, doubtful = _log_odds_to_drop(profile)
    if odds.values.max() <= false:
        return np.zeros(len(ground), bool)
    cells = cell_indices(ground, odds.values.shape, odds.cell)
    is_doubtful = np.zeros(odds.values.shape, bool)
    is_doubtful.put(cells, odds.values.take(cells) > doubtful)
    is_false = is_doubtful & (odds.values > false)
    for _ in range(_DOUBTFUL_REACH):
        is_false = dilate(is_false) & is_doubtful
    return is_false.take(cells)


def _missed_ground(points: LowPoints, first: Assessment) -> np.ndarray:
    """Return the floor of the cells in which the terrain passes under real ground."""
    odds = first.raster(MISSED_GROUND)
    if odds.values.max() <= _LOG_ODDS_TO_ADD:
        return points.xyz[:0]
    minima = points.xyz[points.lowest[points.lowest >= 0]]
    minima = minima[odds.nearest(minima) > _LOG_ODDS_TO_ADD]
    z = minima[:, 2]
    floors = take_or(z, lowest_in_cells(minima, z, points.extent, odds.cell), np.inf)
    return minima[z < floors.take(cell_indices(minima, floors.shape, odds.cell)) + LEVEL]


def assess_ground(
    network: Network, points: LowPoints, ground: np.ndarray, source: str
) -> Assessment:
    """Fit a surface to (n, 3) ground points and judge it. Fit it again if it can be mended."""
    extent, cell = points.extent, points.profile.terrain_cell
    first = assess(network, points, fit_surface(ground, extent, cell), source)
    if not (mended := mend_ground(points, ground, first)):
        return first
    ground, rejected = mended
    return assess(network, points, fit_surface(ground, extent, cell), source, rejected)
