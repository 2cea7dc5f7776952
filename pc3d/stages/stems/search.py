"""Finds trunks: upright runs of points in a low slice of the cloud, with air around them."""

import numpy as np

from pc3d.cylinders import BARK, BREAST_HEIGHT, RADIUS, Trunks, X, Y, radial_offsets, ransac, refine
from pc3d.grid import Extent, Raster, cell_indices, dilate, raster_shape, smooth
from pc3d.stages.stems.diameters import measure_diameters
from pc3d.stages.stems.sampling import StemSlice

SLICE_BOTTOM = 0.5  # metres above the ground
SLICE_TOP = 8.0  # metres above the ground

# The whole slice shows a trunk that has few returns. Its foot shows a trunk under a low crown.
_SEARCH_TOPS = 2, 3.5, SLICE_TOP  # metres above the ground
_CELL = 0.25  # metres, of the grid in which seeds are sought
_MIN_SEED_DENSITY = 0.5  # points a cell, after smoothing
_LAYER = 0.5  # metres; evidence for a trunk is gathered layer by layer
_MIN_LAYERS = 3  # that must speak for a trunk
_MARGIN = 0.4  # metres around a seed in which a trunk is sought, and of air around its bark
_BATCH_SIZE = 500  # seeds fitted at a time, which bounds the memory
_FIT_SAMPLE_SIZE = 160  # points
_FIT_CUTOFF = 1.6 * BARK  # metres from the surface within which points count in a fit
_LEAN_SPREAD = 0.05  # metres across for each metre up, by which a fit may change the lean
_MAX_LEAN = 0.4  # metres across for each metre up

# Evidence is the log of the odds of a trunk against foliage alone.
_EVIDENCE_SAMPLE_SIZE = 1000  # points
_OFF_BARK = 1.5 * BARK  # metres from the surface, beyond which a point speaks against a trunk
_INSIDE_WEIGHT = 3  # a point inside the wood counts as this many points around the trunk
_BARE_SHARE = 0.7  # of the points near a bare trunk, that are on its bark
_LEAFY_CONTRAST = 4  # the bark of a trunk in foliage has this many times its even share of points
_MAX_LEAFY_SHARE = 0.9  # but no more than this share
_LEAFY_WEIGHT = 0.25  # of the evidence for a trunk in foliage, against that for a bare trunk
_LAYER_EVIDENCE_LIMITS = -0.3, 4  # so that no single layer decides
_HOVER_PENALTY = 2  # evidence lost for each metre of the slice under the trunk's lowest layer
_MIN_EVIDENCE = 8  # for a trunk
_CERTAIN_EVIDENCE = 13  # for a trunk that is beyond doubt

_RING_GAP = 0.6  # metres outside the bark, where the canopy is probed for open sky
_RING_PROBES = 12
_MIN_CANOPY_HEIGHT = 2  # metres; a lower probe is under open sky
_WALL_COVER = 0.1, 0.9  # a crown's side has a share of its probes between these under canopy
_MIN_LASER_WALL_RADIUS = 0.25  # metres; in a laser scan, a thinner cylinder is no crown's side
_SQUAT_RADIUS = 0.45  # metres; a thicker trunk must have a tall canopy beside it
_SQUAT_HEIGHT = 20  # radii that this canopy must reach

_MAX_OVERLAP_DISTANCE = 3  # metres between two cylinders that are tested for overlap
_OVERLAP_HEIGHTS = np.linspace(-0.5, 3, 8)  # metres above breast height at which they are tested
_OVERLAP_MARGIN = 0.1  # metres; cylinders that come this close to overlapping are one trunk


def find_trunks(
    points: np.ndarray, terrain: Raster, chm: Raster, extent: Extent, by_laser: bool
) -> Trunks:
    """Find and measure the trunks among (n, 3) points, which have elevations and are not thinned.

    `by_laser` is False for a cloud from photogrammetry.
    """
    points = np.c_[points[:, :2], points[:, 2] - terrain.bilinear(points)]
    cloud = StemSlice(points[(points[:, 2] > SLICE_BOTTOM) & (points[:, 2] < SLICE_TOP)], extent)
    fits = []
    for top in _SEARCH_TOPS:
        seeds = _find_seeds(cloud.points[cloud.points[:, 2] < top - BREAST_HEIGHT], extent)
        batches = np.array_split(seeds, len(seeds) // _BATCH_SIZE + 1)
        fits += [_fit_trunks(cloud, batch, top - BREAST_HEIGHT) for batch in batches]
    cylinders, evidence = map(np.concatenate, zip(*fits, strict=True))
    is_trunk = ~_are_crown_sides(cylinders, chm, _MIN_LASER_WALL_RADIUS if by_laser else 0)
    cylinders, evidence = cylinders[is_trunk], evidence[is_trunk]
    best = _suppress_overlaps(cylinders, evidence)
    cylinders, diameters = measure_diameters(cloud, cylinders[best])
    return Trunks(cylinders, diameters, evidence[best] > _CERTAIN_EVIDENCE)


def _find_seeds(points: np.ndarray, extent: Extent) -> np.ndarray:
    """Return upright lines through the peaks of point density that span two layers or more."""
    shape = raster_shape(extent, _CELL)
    cells = cell_indices(points.astype(np.float32), shape, _CELL)
    density = smooth(np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).astype("f4"))
    peaks = np.flatnonzero((density >= dilate(density)) & (density > _MIN_SEED_DENSITY))
    layer_bits = np.zeros(density.size, np.uint32)
    np.bitwise_or.at(layer_bits, cells, np.uint32(1) << _layer_of(points[:, 2]).astype(np.uint32))
    neighbours = peaks[:, None] + (np.arange(-1, 2)[:, None] * shape[1] + np.arange(-1, 2)).ravel()
    nearby_bits = np.bitwise_or.reduce(layer_bits.take(neighbours, mode="clip"), axis=1)
    rows, columns = np.divmod(peaks[np.bitwise_count(nearby_bits) >= 2], shape[1])
    lines = np.zeros((len(rows), 6))
    lines[:, X], lines[:, Y] = (columns + 0.5) * _CELL, (rows + 0.5) * _CELL
    return lines


def _layer_of(above_breast_height: np.ndarray) -> np.ndarray:
    return ((above_breast_height + BREAST_HEIGHT - SLICE_BOTTOM) // _LAYER).clip(0)


def _fit_trunks(cloud: StemSlice, seeds: np.ndarray, top: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the trunks near the seeds, fitted up to `top`, and the evidence for each."""
    samples, counts = cloud.sample(seeds, _MARGIN, top, _FIT_SAMPLE_SIZE)
    samples, counts = samples[counts > _MIN_LAYERS], counts[counts > _MIN_LAYERS]
    cutoff = np.full(len(counts), _FIT_CUTOFF)
    cylinders = refine(samples, ransac(samples, counts), cutoff, _LEAN_SPREAD, steps=3)[0]
    samples = cloud.sample(cylinders, _MARGIN, top, _FIT_SAMPLE_SIZE)[0]
    cylinders = refine(samples, cylinders, cutoff, _LEAN_SPREAD, steps=3)[0]
    samples = cloud.sample(cylinders, _MARGIN, SLICE_TOP - BREAST_HEIGHT, _EVIDENCE_SAMPLE_SIZE)[0]
    evidence = _weigh_evidence(samples, cylinders)
    _, _, _, lean_x, lean_y, _ = cylinders.T
    is_trunk = (np.hypot(lean_x, lean_y) < _MAX_LEAN) & (evidence > _MIN_EVIDENCE)
    return cylinders[is_trunk], evidence[is_trunk]


def _weigh_evidence(samples: np.ndarray, cylinders: np.ndarray) -> np.ndarray:
    """Sum over the layers how much more crowded the bark is than the air and the inside."""
    residuals, radius = radial_offsets(samples, cylinders)[1], cylinders[:, RADIUS, None]
    layers = round((SLICE_TOP - SLICE_BOTTOM) / _LAYER) + 1
    bins = np.arange(len(samples))[:, None] * layers + _layer_of(np.nan_to_num(samples[:, :, 2]))
    on_bark, inside, outside = (
        np.bincount(bins[zone].astype(int), minlength=len(samples) * layers).reshape(-1, layers)
        for zone in (abs(residuals) <= BARK, residuals < -_OFF_BARK, residuals > _OFF_BARK)
    )
    off_bark = outside + _INSIDE_WEIGHT * inside
    even_share = ((radius + BARK) ** 2 - (radius - BARK).clip(0) ** 2) / (radius + _MARGIN) ** 2
    bare, leafy = (
        on_bark * np.log(share / even_share) + off_bark * np.log((1 - share) / (1 - even_share))
        for share in (_BARE_SHARE, np.minimum(_LEAFY_CONTRAST * even_share, _MAX_LEAFY_SHARE))
    )
    by_layer = np.maximum(bare, _LEAFY_WEIGHT * leafy).clip(*_LAYER_EVIDENCE_LIMITS)
    evidence = np.where((by_layer > 0).sum(1) >= _MIN_LAYERS, by_layer.cumsum(1).max(1), 0)
    return evidence - _HOVER_PENALTY * _LAYER * (by_layer > 0).argmax(1)


def _are_crown_sides(cylinders: np.ndarray, chm: Raster, min_radius: float) -> np.ndarray:
    """Return a mask of the cylinders that are the sides of crowns.

    Photogrammetry drapes crowns to the ground. Such a wall is wide, and has open sky to one side.
    """
    radius, tile_size = cylinders[:, RADIUS], np.multiply(chm.values.shape[::-1], chm.cell)
    angles = np.linspace(0, 2 * np.pi, _RING_PROBES, endpoint=False)
    ring = (radius[:, None, None] + _RING_GAP) * np.c_[np.cos(angles), np.sin(angles)]
    probes = (cylinders[:, None, :2] + ring).reshape(-1, 2).clip(0, tile_size - 0.01)
    heights = chm.nearest(np.pad(probes, [(0, 0), (0, 1)]).astype("f4")).reshape(-1, _RING_PROBES)
    cover = (heights > _MIN_CANOPY_HEIGHT).mean(1)
    is_squat = (radius > _SQUAT_RADIUS) & (heights.max(1) < _SQUAT_HEIGHT * radius)
    return is_squat | ((radius > min_radius) & (cover > _WALL_COVER[0]) & (cover < _WALL_COVER[1]))


def _suppress_overlaps(cylinders: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Return the indices of the cylinders that no cylinder with more evidence cuts."""
    from scipy.spatial import KDTree

    order = np.lexsort((cylinders[:, X], cylinders[:, Y], -evidence.round(6)))
    ranked = cylinders[order]
    pairs = KDTree(ranked[:, [X, Y]]).query_pairs(_MAX_OVERLAP_DISTANCE, output_type="ndarray")
    better, worse = pairs.T
    dx, dy, _, lean_x, lean_y, _ = (ranked[better] - ranked[worse]).T
    up = _OVERLAP_HEIGHTS[:, None]
    distance = np.hypot(dx + up * lean_x, dy + up * lean_y).min(0)
    overlaps = distance < ranked[better, RADIUS] + ranked[worse, RADIUS] / 2 + _OVERLAP_MARGIN
    return np.delete(order, worse[overlaps])
