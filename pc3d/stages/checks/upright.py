"""Recognising a cloud that lies on its side or upside down.

Seen from below, a forest shows a floor: a thin, smooth sheet of points with trees standing on it.
Where a closed canopy hides the floor, an airborne survey is still even when seen from above, and
uneven when seen from any side.
"""

import numpy as np

from pc3d.io.axes import UP_AXES
from pc3d.stages.checks.cells import covered_area, fit_floor, locate

UPRIGHT = ["z"]

_MIN_POINTS, _MAX_POINTS = 1000, 25_000
_MIN_WIDTH = 8  # metres; the side of a single tree is no floor
_CELLS_ACROSS = 6
_MAX_CELL = 8  # metres
_CELL_POINTS = 10  # fewer points do not show what a cell holds
_SHEET, _OVER_SHEET, _TREE = 0.3, (0.5, 1.7), 2.5  # metres above a cell's plane
_SHEET_POINTS = 4
_SHEET_SHARE = 0.6  # of the points just over it, that a sheet holds; a plot's cut side holds 0.25
_SMALL_CELL = 4  # metres; foliage can be as flat as a smaller cell, whose sheet must be denser
_MIN_SUPPORT = 3  # neighbours that lie on a cell's plane
_TREE_SHARE = 0.1  # of a cell's points, if a tree stands in the cell

_FLOOR = 0.23  # of the cells: so many have a sheet and a tree, where the floor is plain to see
_HIDDEN_FLOOR = 0.12  # the same under a dense canopy; it counts only beside an even view
_OPEN_GROUND = 0.6  # of the cells have a sheet in open woodland
_FEW_TREES = 0.05  # of the cells have a tree as well
_WOODED = 0.15  # of the cells, that hold a tree; a wall or a cliff has fewer
_LEAD = 2.2  # times what the rival view shows, that a view must show

_EVEN_POINTS = 30  # in each cell in which evenness is measured
_MIN_EVEN_POINTS = 2500  # in a cloud; a few scattered crowns may look even from any side
_MAX_CELLS_ACROSS = 20
_EVEN = 3.5  # a full cell has at most so many times the points of a thin cell, seen from above
_PLAINLY_EVEN = 1.8  # no view from the side is so even
_EVEN_LEAD = 1.5  # times as uneven, that the view along Z must be
_LAYERS = 8  # in which points are counted along an axis
_MIN_PLOT = 20  # metres across; a smaller cloud may be one crown, which is even from any side


def find_up(xyz: np.ndarray) -> list[str]:
    """Return the axis that is up: one sign, both if they look alike, or none if nothing shows."""
    cube = xyz[:: len(xyz) // _MAX_POINTS + 1]
    if len(cube) < _MIN_POINTS:
        return []
    if _LEAD * (upright := _View(cube, "z")).floor > 1:  # no other view can show so much more
        return UPRIGHT
    along_z = _unevenness(upright.xy)
    if along_z > _PLAINLY_EVEN and _LEAD * upright.sheet < 1:
        views = {up: _View(cube, up) for up in ("y", "-y", "x", "-x")}
        axis = min("xy", key=lambda up: _unevenness(views[up].xy))
        view = views[axis]
        is_even = _unevenness(view.xy) < min(_EVEN, along_z / _EVEN_LEAD)
        if is_even and view.width > _MIN_PLOT and view.wooded > _WOODED:
            worse, better = sorted([axis, f"-{axis}"], key=lambda up: views[up].floor)
            if views[better].floor > max(_HIDDEN_FLOOR, _LEAD * views[worse].floor):
                return [better]
            # Crowns without their ground are uneven from above too, but they form a layer in Z.
            is_layered = _layering(cube[:, "xy".index(axis)]) > _LEAD * _layering(cube[:, 2])
            if is_layered and len(cube) > _MIN_EVEN_POINTS:
                return [axis, f"-{axis}"]
        best = max(views, key=lambda up: views[up].floor)
        view, rival = views[best], _LEAD * upright.sheet
        is_woodland = view.sheet > max(_OPEN_GROUND, rival) and view.floor > _FEW_TREES
        # A row of stems looks the same from both sides, and a floor does not.
        opposite = views[best[1:] if best.startswith("-") else f"-{best}"]
        has_floor = is_woodland or view.floor > max(_FLOOR, rival, _LEAD * opposite.floor)
        if has_floor and _unevenness(view.xy) < _LEAD * along_z:
            return [best]
    if _View(cube, "-z").floor > max(_FLOOR, _LEAD * upright.floor):
        return ["-z"]
    return UPRIGHT if upright.sheet > _FLOOR or along_z < _PLAINLY_EVEN else []


def has_floor(xyz: np.ndarray) -> bool:
    """Return whether the points plainly stand on a floor, with Z up."""
    return bool(_View(xyz[:: len(xyz) // _MAX_POINTS + 1], "z").floor > _OPEN_GROUND)


class _View:
    """What the points show if one axis is taken to be up. The figures are shares of the cells."""

    def __init__(self, xyz: np.ndarray, up: str) -> None:
        order, signs = UP_AXES[up]
        turned = np.ascontiguousarray(xyz.T)[order] * np.array(signs, np.float32)[:, None]
        xyz = (turned - turned.min(1, keepdims=True)).T
        self.xy, self.width = xyz[:, :2], float(np.ptp(turned[:2], axis=1).min())
        cell = min(covered_area(xyz) ** 0.5 / _CELLS_ACROSS, _MAX_CELL)
        floor = fit_floor(xyz, cell)
        layers = np.searchsorted([_SHEET, *_OVER_SHEET, _TREE], floor.heights)
        counts = np.bincount(floor.cells * 5 + layers, minlength=5 * floor.support.size)
        in_sheet, _, over_sheet, _, in_trees = counts = counts.reshape(-1, 5).T
        is_filled = (counts.sum(0) >= _CELL_POINTS) & (self.width > _MIN_WIDTH)
        share = _SHEET_SHARE * max(_SMALL_CELL / cell, 1) ** 2
        has_sheet = is_filled & (floor.support.ravel() >= _MIN_SUPPORT)
        has_sheet &= in_sheet >= np.maximum(share * over_sheet + 1, _SHEET_POINTS)
        has_sheet &= _quarters(xyz[layers == 0], floor.cells[layers == 0], cell, len(in_sheet)) > 2
        has_tree = is_filled & (in_trees > _TREE_SHARE * counts.sum(0))
        cells = max(int(is_filled.sum()), _CELLS_ACROSS**2)
        self.sheet, self.wooded = has_sheet.sum() / cells, has_tree.sum() / cells
        self.floor = (has_sheet & has_tree).sum() / cells


def _quarters(xyz: np.ndarray, cells: np.ndarray, cell: float, count: int) -> np.ndarray:
    """Return how many quarters of each cell hold points. A lying stem fills no more than two."""
    quarters = (2 * xyz[:, :2] / cell).astype(np.int32) % 2 @ [1, 2]
    return (np.bincount(4 * cells + quarters, minlength=4 * count).reshape(-1, 4) > 0).sum(1)


def _layering(values: np.ndarray) -> float:
    """Return how unevenly the points are spread along one axis."""
    counts = np.histogram(values, _LAYERS, tuple(np.percentile(values, [0.2, 99.8])))[0]
    return float(counts.std() / counts.mean())


def _unevenness(xy: np.ndarray) -> float:
    """Return how many times more points a full cell holds than a thin cell."""
    low, high = np.percentile(xy[::10], [1, 99], axis=0)
    side = max(float(np.prod(high - low)) ** 0.5, 1)
    cell = side * max((_EVEN_POINTS / len(xy)) ** 0.5, 1 / _MAX_CELLS_ACROSS)
    counts = np.bincount(locate(xy, cell)[0])
    thin, full = np.percentile(counts[counts > 0], [30, 90])
    return float(full / thin)
