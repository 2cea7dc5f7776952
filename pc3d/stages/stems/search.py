"""Finding trunks: upright runs of points in a low slice, with air around them."""

import numpy as np

from pc3d.cylinders import (
    BARK,
    BREAST_HEIGHT,
    LEAN_X,
    LEAN_Y,
    RADIUS,
    Trunks,
    X,
    Y,
    by_ransac,
    offsets,
    refine,
)
from pc3d.grid import Extent, Raster, cell_indices, dilate, raster_shape, smooth
from pc3d.stages.stems.diameters import measure_diameters
from pc3d.stages.stems.sampling import Slice

SLICE_BOTTOM, SLICE_TOP = 0.5, 8.0  # metres: the slice

# The whole slice shows a trunk that has few returns; its foot, one under a low crown.
_TOPS = 2, 3.5, SLICE_TOP
_CELL, _LAYER = 0.25, 0.5  # metres
_NEAR, _AIR = 0.4, 0.4  # metres around a place in which a trunk is sought, and around its bark
_MOST = 160  # points in a sample
_BATCH = 500  # places at a time
_RUN = 3  # layers
_LIKELY, _SURE = 8, 13  # evidence; a layer gives 4 at most


def find_trunks(
    points: np.ndarray, terrain: Raster, chm: Raster, extent: Extent, by_laser: bool
) -> Trunks:
    """`points` are (n, 3) returns with their elevations, not thinned."""
    points = np.c_[points[:, :2], points[:, 2] - terrain.bilinear(points)]
    points = points[(points[:, 2] > SLICE_BOTTOM) & (points[:, 2] < SLICE_TOP)]
    low, fitted = Slice(points, extent), []
    for top in _TOPS:
        places = _find_runs(low.points[low.points[:, 2] < top - BREAST_HEIGHT], extent)
        batches = np.array_split(places, len(places) // _BATCH + 1)
        fitted += [_fit(low, some, top - BREAST_HEIGHT) for some in batches]
    cylinders, evidence = map(np.concatenate, zip(*fitted, strict=True))
    wood = ~_are_crown_sides(cylinders, chm, 0.25 if by_laser else 0)
    cylinders, evidence = cylinders[wood], evidence[wood]
    best = _are_best(cylinders, evidence)
    return Trunks(*measure_diameters(low, cylinders[best]), evidence[best] > _SURE)


def _find_runs(points: np.ndarray, extent: Extent) -> np.ndarray:
    """Upright lines through cells that have more points than those around, in several layers."""
    shape = raster_shape(extent, _CELL)
    cells = cell_indices(points.astype(np.float32), shape, _CELL)
    crowded = smooth(np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).astype("f4"))
    peaks = np.flatnonzero((crowded >= dilate(crowded)) & (crowded > 0.5))
    layers = np.zeros(crowded.size, np.uint32)
    np.bitwise_or.at(layers, cells, np.uint32(1) << _layer_of(points[:, 2]).astype(np.uint32))
    steps = (np.arange(-1, 2)[:, None] * shape[1] + np.arange(-1, 2)).ravel()
    around = np.bitwise_or.reduce(layers.take(peaks[:, None] + steps, mode="clip"), axis=1)
    rows, columns = np.divmod(peaks[np.bitwise_count(around) >= 2], shape[1])
    lines = np.zeros((len(rows), 6))
    lines[:, X], lines[:, Y] = (columns + 0.5) * _CELL, (rows + 0.5) * _CELL
    return lines


def _layer_of(up: np.ndarray) -> np.ndarray:
    return ((up + BREAST_HEIGHT - SLICE_BOTTOM) // _LAYER).clip(0)


def _fit(low: Slice, places: np.ndarray, top: float) -> tuple[np.ndarray, np.ndarray]:
    """The cylinders near these places that are trunks, and the evidence for each."""
    samples, counts = low.around(places, _NEAR, top, _MOST)
    samples, counts = samples[counts > _RUN], counts[counts > _RUN]
    cylinders, reach = by_ransac(samples, counts), np.full(len(counts), 1.6 * BARK)
    cylinders = refine(samples, cylinders, reach, 0.05, 3)[0]
    cylinders = refine(low.around(cylinders, _AIR, top, _MOST)[0], cylinders, reach, 0.05, 3)[0]
    evidence = _evidence(low.around(cylinders, _AIR, SLICE_TOP - BREAST_HEIGHT, 1000)[0], cylinders)
    upright = np.hypot(cylinders[:, LEAN_X], cylinders[:, LEAN_Y]) < 0.4
    kept = upright & (evidence > _LIKELY)
    return cylinders[kept], evidence[kept]


def _evidence(samples: np.ndarray, cylinders: np.ndarray) -> np.ndarray:
    """Summed over layers: how much more crowded the bark is than the air around and the inside."""
    out, radius = offsets(samples, cylinders)[1], cylinders[:, RADIUS, None]
    count = round((SLICE_TOP - SLICE_BOTTOM) / _LAYER) + 1
    slots = np.arange(len(samples))[:, None] * count + _layer_of(np.nan_to_num(samples[:, :, 2]))
    on, inside, beside = (
        np.bincount(slots[some].astype(int), minlength=len(samples) * count).reshape(-1, count)
        for some in (abs(out) <= BARK, out < -1.5 * BARK, out > 1.5 * BARK)
    )
    share = ((radius + BARK) ** 2 - (radius - BARK).clip(0) ** 2) / (radius + _AIR) ** 2
    # The log of the odds of a bare trunk, or of one in foliage, against foliage alone.
    bare, leafy = (
        on * np.log(part / share) + (beside + 3 * inside) * np.log((1 - part) / (1 - share))
        for part in (0.7, np.minimum(4 * share, 0.9))
    )
    odds = np.maximum(bare, leafy / 4).clip(-0.3, 4)
    lowest = (odds > 0).argmax(1) * _LAYER
    return odds.cumsum(1).max(1) * ((odds > 0).sum(1) >= _RUN) - 2 * lowest


def _are_crown_sides(cylinders: np.ndarray, chm: Raster, thinnest: float) -> np.ndarray:
    """Photogrammetry drapes crowns to the ground. Such a wall is wide, and has sky to one side."""
    radius, size = cylinders[:, RADIUS], np.multiply(chm.values.shape[::-1], chm.cell)
    turns = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    ring = (
        cylinders[:, None, :2] + (radius[:, None, None] + 0.6) * np.c_[np.cos(turns), np.sin(turns)]
    )
    places = np.pad(ring.reshape(-1, 2).clip(0, size - 0.01), [(0, 0), (0, 1)]).astype(np.float32)
    heights = chm.nearest(places).reshape(-1, len(turns))
    covered = (heights > 2).mean(1)
    squat = (radius > 0.45) & (heights.max(1) < 20 * radius)
    return squat | ((radius > thinnest) & (covered > 0.1) & (covered < 0.9))


def _are_best(cylinders: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Of cylinders that cut each other, those with the most evidence."""
    from scipy.spatial import KDTree

    order = np.lexsort((cylinders[:, X], cylinders[:, Y], -evidence.round(6)))
    ranked = cylinders[order]
    best, worse = KDTree(ranked[:, [X, Y]]).query_pairs(3, output_type="ndarray").T
    gap = ranked[best] - ranked[worse]
    ups = np.linspace(-0.5, 3, 8)[:, None]
    apart = np.hypot(gap[:, X] + ups * gap[:, LEAN_X], gap[:, Y] + ups * gap[:, LEAN_Y]).min(0)
    return np.delete(order, worse[apart < ranked[best, RADIUS] + ranked[worse, RADIUS] / 2 + 0.1])
