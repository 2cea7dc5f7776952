"""Recognising a forest whose Z is in a smaller unit than the one declared.

Height alone cannot tell, because real trees reach 116 m. But tall trees stand far apart, and real
foliage forms clumps that are wider than they are deep. A stretched forest breaks both rules.
"""

import math
from dataclasses import dataclass

import numpy as np

from pc3d.grid import dilate, group_argmax, take_or
from pc3d.stages.checks.cells import Shape, around, locate, point_spacing
from pc3d.tree_table import MAX_TREE_HEIGHT

_MIN_HEIGHT = 40  # metres; a lower plantation can be as crowded as any forest that was stretched
_FEET_HEIGHT = 65  # where no unit is stated, such a canopy is likelier to be in feet than in metres

# The most tops on a hectare above a height: 700 above 40 m, 210 above 60 m and 60 above 80 m. Old
# redwood groves have 45 to 74 trees a hectare in the whole of their upper canopy, of 60 to 100 m.
_MOST_TOPS = 700  # per hectare, above _MIN_HEIGHT
_THINNING = 16.5  # metres of height over which that limit falls by a factor of e
_MIN_TOPS = 3  # fewer tops may be masts or chimneys
_MIN_ELONGATION = 0.8  # real crowns measure 0.1 to 0.6, and about 1.2 when Z is in feet
_WIRE_ELONGATION = 0.4  # the same beyond any tree's height, where only wires need to be told apart
_MIN_COHERENCE = 1.1  # beyond two standard errors; fog and stray points measure 1

_DENSITY = 12  # points per m2, which are enough to show the tops
_MIN_CELL = 0.6  # metres; a top is the highest point in three by three cells
_CELL_SPACINGS = 1.6  # point spacings in a cell, so that such a window holds about 20 points
_PROMINENCE = 0.03  # of its height, by which a top stands above half of the cells around it
_TIP = 0.15  # of a tree's height
_TIP_SHARE = 0.15  # of the points in a top's window, that lie in the tip of a real crown
_MIN_POINTS = 3  # in the tip of a crown; the ground of a cell has one more
_REAL_TOPS = 0.25  # of the local maxima; if fewer have a tip, then those few have it by chance
_GROUND_CELL = 6  # metres, at least
_GROUND_SPACINGS = 16  # point spacings in such a cell, so that some pulses reach its ground
_LAYER = 0.02  # of a cell's range in Z: the thickness of the ground
_LAYER_SHARE = 0.015  # of a cell's points; stray points never fill a layer so well
_UPPER_CANOPY = 0.6  # of the height of the tops; stems and the ground lie lower

_CLUMP = 1.25  # cells across a clump of foliage
_CROWN = 4  # metres over which a crown's surface rises or falls
_PARTNERS = 16  # points near it that each point is paired with
_SAME_PULSE = 0.1  # metres across, within which two points may be returns of one pulse


@dataclass(frozen=True)
class TallTrees:
    """The trees of a square that seem to be over 40 m tall."""

    heights: np.ndarray  # from the tallest down
    hectares: float
    foliage: np.ndarray  # (n, 3) points of the upper canopy
    cell: float  # metres

    @property
    def height(self) -> float:
        """The height of the dominant trees."""
        return float(self.heights[len(self.heights) // 10])

    @property
    def is_stretched(self) -> bool:
        """Whether no real forest is so tall for the spacing and the shape of its crowns."""
        least = _MIN_ELONGATION if self.height < MAX_TREE_HEIGHT else _WIRE_ELONGATION
        return self.crowding() > 1 and self.elongation() > least and self._has_crowns()

    @property
    def may_be_feet(self) -> bool:
        """Whether the trees are so tall that x, y and Z may all be in feet."""
        return self.height > _FEET_HEIGHT and self._has_crowns()

    def crowding(self) -> float:
        """Return the number of tops above some height, as a multiple of the real limit."""
        counts = np.arange(1, len(self.heights) + 1)
        surely = (counts - np.sqrt(counts))[_MIN_TOPS - 1 :]  # less one standard error
        above = np.minimum(self.heights, 2 * MAX_TREE_HEIGHT)[_MIN_TOPS - 1 :] - _MIN_HEIGHT
        return float((surely * np.exp(above / _THINNING)).max() / (_MOST_TOPS * self.hectares))

    def elongation(self) -> float:
        """Return how much likelier foliage is to lie above other foliage than beside it."""
        counts = self._count_pairs(_CLUMP * self.cell)
        shares = counts / counts.sum(1, keepdims=True)
        return float(shares[0, 1] / shares[1, 0])

    def _has_crowns(self) -> bool:
        """On a crown, near points are likelier to be level than far points. In fog they are not."""
        for reach in 2 * self.cell, max(_CROWN, 4 * self.cell):
            counts = self._count_pairs(reach)
            near, far = counts[:, 0] / counts.sum(1)
            if near / far > _MIN_COHERENCE + 2 * np.sqrt((1 / counts[:, 0]).sum()):
                return True
        return False

    def _count_pairs(self, reach: float) -> np.ndarray:
        """Count the pairs that are near or far across, and near, far or out of reach in Z."""
        # Far beyond any real height, the foliage would be too thin to show its clumps.
        xyz = self.foliage * np.array([1, 1, min(1, MAX_TREE_HEIGHT / self.height)], np.float32)
        xyz = xyz[np.random.default_rng(0).permutation(len(xyz))]
        xyz = xyz[np.argsort(locate(xyz, 1.5 * reach)[0], kind="stable")]
        steps = np.concatenate([xyz[k:] - xyz[:-k] for k in range(1, _PARTNERS + 1)])
        across = np.hypot(steps[:, 0], steps[:, 1])
        is_pair = (across > _SAME_PULSE) & (across < reach)
        ring = (across[is_pair] > reach / 2).astype(int)
        layer = np.minimum(2 * abs(steps[is_pair, 2]) / reach, 2).astype(int)
        return np.bincount(3 * ring + layer, minlength=6).reshape(2, 3) + 1  # so that none is zero


def find_tall_trees(xyz: np.ndarray) -> TallTrees | None:
    """Return the tall trees among a square's (n, 3) points, or None if there are hardly any."""
    if np.ptp(xyz[:, 2]) < _MIN_HEIGHT:
        return None
    stride = math.ceil(point_spacing(xyz) ** -2 / _DENSITY)
    xyz = xyz[::stride]
    z, spacing = xyz[:, 2], point_spacing(xyz)
    heights = z - _ground_under(xyz, max(_GROUND_CELL, _GROUND_SPACINGS * spacing))
    if heights.max() < _MIN_HEIGHT:
        return None
    cell = max(_MIN_CELL, _CELL_SPACINGS * spacing)
    cells, shape = locate(xyz, cell)
    highest = group_argmax(cells, shape[0] * shape[1], z).reshape(shape)
    surface, canopy = take_or(z, highest, -np.inf), take_or(heights, highest, 0)
    closed = dilate(surface)
    is_top = (surface == closed) & (canopy > _MIN_HEIGHT)
    is_top &= -dilate(-closed, 2) > -np.inf  # a crown that the edge cuts rises towards the edge
    is_top[[0, -1]] = is_top[:, [0, -1]] = False
    beside = np.sort(around(surface)[:, is_top], axis=0)[4]
    is_top[is_top] = surface[is_top] - beside > _PROMINENCE * canopy[is_top]

    tip_bases = dilate(np.where(is_top, surface - _TIP * canopy, -np.inf))
    in_tip = _window_sums(cells[z > tip_bases.take(cells)], shape)[is_top]
    has_tip = in_tip >= np.maximum(_TIP_SHARE * _window_sums(cells, shape)[is_top], _MIN_POINTS)
    if has_tip.sum() < max(_MIN_TOPS, _REAL_TOPS * len(has_tip)):
        return None
    tops = np.sort(canopy[is_top][has_tip])[::-1]
    is_foliage = (heights > _UPPER_CANOPY * np.median(tops)) & (heights <= tops[0])
    hectares = np.count_nonzero(closed > -np.inf) * cell**2 / 10_000
    return TallTrees(tops, hectares, xyz[is_foliage], cell)


def _ground_under(xyz: np.ndarray, cell: float) -> np.ndarray:
    """Return a level for the ground under each point. It errs on the high side, if at all."""
    cells, shape = locate(xyz, cell)
    base, span = float(xyz[:, 2].min()), float(np.ptp(xyz[:, 2])) + 1
    sizes = np.bincount(cells, minlength=shape[0] * shape[1])
    in_order, last = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - 1
    z = np.sort(cells * span + (xyz[:, 2] - base)) - in_order * span + base  # by cell, then by Z

    # The ground is the lowest thin layer that holds several points.
    layers = _LAYER * (z[last] - z.take(last - sizes + 1, mode="clip"))
    needed = np.maximum(_LAYER_SHARE * sizes, _MIN_POINTS).astype(int)
    partners = np.arange(len(z)) + needed[in_order]
    is_layer = (partners <= last[in_order]) & (
        z.take(partners, mode="clip") - z <= layers[in_order]
    )
    lowest = np.full(len(sizes), np.nan)
    lowest[in_order[is_layer][::-1]] = z[is_layer][::-1]

    # At the top of a cliff or a wall, a third of the cells around lie high.
    nearby = np.sort(np.r_[around(lowest.reshape(shape)).reshape(8, -1), [lowest]], axis=0)
    ground = nearby[np.isfinite(nearby).sum(0) * 3 // 4, np.arange(len(sizes))]
    return np.nan_to_num(ground, nan=base + span).astype(np.float32).take(cells)


def _window_sums(cells: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the number of points in the three by three cells around each cell."""
    counts = np.pad(np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape), 1)
    rows = counts[:-2] + counts[1:-1] + counts[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
