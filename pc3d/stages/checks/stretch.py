"""Recognising a forest whose Z is in a smaller unit than the one declared.

Height alone cannot tell, because real trees reach 116 m. But real foliage forms flat clumps, and a
crown that is steep throughout is smooth, with few summits. A stretched canopy has many summits on
clumps that stand upright. The measures are taken at a scale that grows with the height, so they
read the same on a real forest of any size. The taller the trees, the less they need to show.
"""

import math
from dataclasses import dataclass

import numpy as np

from pc3d.grid import dilate, group_argmax, take_or
from pc3d.stages.checks.cells import Shape, around, locate, point_spacing
from pc3d.tree_table import MAX_TREE_HEIGHT

_MIN_HEIGHT = 38  # metres; a lower plantation can be as slender as a forest that was stretched
_LOWEST_TOP = 30  # metres
_FEET_HEIGHT = 65  # few forests are taller, so such a canopy is likelier to be in feet

# With these values, real plots that are enlarged to 35 to 90 m score up to 0.9, and so do smooth
# crowns with a radius of 7% of their height. Most real plots in feet score 1.2 to 2.5.
_SUMMITS, _ELONGATION, _TALLNESS_POWER = 445, 1.14, 0.6
_MAX_CLUMPING = 3.5  # a thin, flat layer measures more
_DEEP = 0.55  # of the closest pairs of points, that lie over a clump apart in a canopy with depth
_BEYOND_TREES = 0.4  # the score that is enough above any tree's height, and that wires do not reach

# The most tops on a hectare above a height: 250 above 65 m, 100 above 80 m and 30 above 100 m.
# Old redwood groves have 45 to 74 trees a hectare in their whole upper canopy, of 60 to 100 m.
_MOST_TOPS = 250  # per hectare, above _FEET_HEIGHT
_THINNING = 16.5  # metres of height over which that limit falls by a factor of e
_MIN_TOPS = 3  # fewer tops may be masts or chimneys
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

_SUMMIT_CELL = 0.012  # of the height
_SUMMIT_SPACINGS = 1.85  # point spacings in that cell, at least, or chance makes the summits
_CLUMP = 0.04  # of the height: how far a clump of foliage reaches
_CLUMP_CELLS = 2.5  # the same in cells, at least
_CROWN = 4  # metres over which a crown's surface rises or falls
_FOLIAGE_POINTS = 8000  # are enough to show the clumps
_PARTNERS = 24  # points near it that each point is paired with
_SAME_PULSE = 0.1  # metres across, within which two points may be returns of one pulse


@dataclass(frozen=True)
class TallTrees:
    """The trees of a square that seem to be over 38 m tall."""

    heights: np.ndarray  # from the tallest down
    hectares: float
    xyz: np.ndarray  # (n, 3) points of the square
    is_upper: np.ndarray  # whether each point lies in the upper canopy
    cell: float  # metres
    spacing: float  # metres between points

    @property
    def height(self) -> float:
        """The height of the dominant trees."""
        return float(self.heights[len(self.heights) // 10])

    def is_stretched(self, multiple_returns: bool) -> bool:
        """Whether no real forest is so tall for the width and the shape of its crowns."""
        enough = 1 if self.height < MAX_TREE_HEIGHT else _BEYOND_TREES
        return self.score(multiple_returns) > enough and self._has_crowns()

    @property
    def may_be_feet(self) -> bool:
        """Whether the trees are so tall that x, y and Z may all be in feet."""
        return self.height > _FEET_HEIGHT and self._has_crowns()

    def score(self, multiple_returns: bool) -> float:
        """Return the evidence of a stretch, which is under 1 for a real forest."""
        reach = max(_CLUMP * min(self.height, MAX_TREE_HEIGHT), _CLUMP_CELLS * self.cell)
        closest, close, far = self._count_pairs(reach)
        near = closest + close
        # How much likelier foliage is to lie above other foliage than beside it.
        elongation = (near[2] / near.sum()) / (far[:2].sum() / far.sum())
        # Straight above and below a point, a clump soon ends. A steep, even crown measures 1.
        clumping = min(2 * closest[1] / closest[2], _MAX_CLUMPING)
        clumping /= np.exp(np.sqrt(1 / closest[1] + 1 / closest[2]))  # less one standard error
        if not multiple_returns:  # the bare surface that photographs show seems to form clumps
            clumping *= min(closest[3] / closest.sum() / _DEEP, 1) ** 2
        tallness = min(self.height, 2 * MAX_TREE_HEIGHT) / _FEET_HEIGHT
        weight = clumping * tallness**_TALLNESS_POWER
        narrow = max(weight * self._summits() / _SUMMITS, self._crowding())
        return float(min(narrow, weight * (elongation / _ELONGATION) ** 2))

    def _crowding(self) -> float:
        """Return the number of tops above some height, as a multiple of the real limit."""
        counts = np.arange(1, len(self.heights) + 1)
        surely = (counts - np.sqrt(counts))[_MIN_TOPS - 1 :]  # less one standard error
        above = np.minimum(self.heights, 2 * MAX_TREE_HEIGHT)[_MIN_TOPS - 1 :] - _FEET_HEIGHT
        return float((surely * np.exp(above / _THINNING)).max() / (_MOST_TOPS * self.hectares))

    def _summits(self) -> float:
        """Return the local maxima on a square of canopy that is as wide as the trees are tall."""
        cell = max(self.cell, _SUMMIT_SPACINGS * self.spacing)
        cell = max(cell, _SUMMIT_CELL * min(self.height, MAX_TREE_HEIGHT))
        layers = (self.xyz[:, 2] // (_CLUMP * self.height)).astype(np.int64)
        voxels = layers * 2**32 + locate(self.xyz, 3 * cell)[0]
        _, voxel_of_point, sizes = np.unique(voxels, return_inverse=True, return_counts=True)
        z = np.where(sizes[voxel_of_point] > 1, self.xyz[:, 2], -np.inf)  # without stray points
        highest = _highest(np.c_[self.xyz[:, :2], z], cell)[1]
        surface = take_or(z, highest, -np.inf)
        is_canopy = take_or(self.is_upper, highest, False) & (surface > -np.inf)
        share = (is_canopy & (surface == dilate(surface))).sum() / max(is_canopy.sum(), 1)
        return float(share * (self.height / cell) ** 2)

    def _has_crowns(self) -> bool:
        """On a crown, near points are likelier to be level than far points. In fog they are not."""
        for reach in 2 * self.cell, max(_CROWN, 4 * self.cell):
            counts = self._count_pairs(reach)
            pairs = np.array([counts[:2].sum(0), counts[2]])
            level = pairs[:, :2].sum(1)
            near, far = level / pairs.sum(1)
            if near / far > _MIN_COHERENCE + 2 * np.sqrt((1 / level).sum()):
                return True
        return False

    def _count_pairs(self, reach: float) -> np.ndarray:
        """Count pairs of points by their distance across (rows) and in Z (columns).

        The classes end at a quarter, a half and the whole of the reach. A last column has the rest.
        """
        chosen = np.random.default_rng(0).permutation(np.flatnonzero(self.is_upper))
        xyz = self.xyz.take(chosen[:_FOLIAGE_POINTS], axis=0)
        # Far beyond any real height, the foliage would be too thin to show its clumps.
        xyz[:, 2] *= min(1, MAX_TREE_HEIGHT / self.height)
        columns = xyz[np.argsort(locate(xyz, reach)[0], kind="stable")].T.copy()
        x, y, z = np.hstack([columns[:, k:] - columns[:, :-k] for k in range(1, _PARTNERS + 1)])
        across = np.sqrt(x * x + y * y)
        is_pair = (across > _SAME_PULSE) & (across < reach)
        ring, layer = (
            sum(steps > share * reach for share in (0.25, 0.5, 1))
            for steps in (across.compress(is_pair), abs(z.compress(is_pair)))
        )
        return np.bincount(4 * ring + layer, minlength=12).reshape(3, 4) + 1  # so that none is zero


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
    cells, highest = _highest(xyz, cell)
    shape = highest.shape
    surface, canopy = take_or(z, highest, -np.inf), take_or(heights, highest, 0)
    closed = dilate(surface)
    is_top = (surface == closed) & (canopy > _LOWEST_TOP)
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
    dominant = tops[tops > tops[len(tops) // 10] / 2]  # a stretched slope makes many low tops
    is_upper = heights > _UPPER_CANOPY * np.median(dominant)
    hectares = np.count_nonzero(closed > -np.inf) * cell**2 / 10_000
    trees = TallTrees(tops, hectares, xyz, is_upper, cell, spacing)
    return trees if trees.height > _MIN_HEIGHT else None


def _highest(xyz: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's cell, and a grid with the index of the highest point in each cell."""
    cells, shape = locate(xyz, cell)
    return cells, group_argmax(cells, shape[0] * shape[1], xyz[:, 2]).reshape(shape)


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
