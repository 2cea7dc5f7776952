"""Pseudo-labels for points, from a model's predictions averaged over several turned views.

The average is steadier and more often right than any single view, so a model can learn from it.
Field stems, where there are any, correct the average.
"""

from dataclasses import replace

import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial import KDTree

from cuda_ops.kernel import Cpu
from cuda_ops.seeds import RADIUS, TOP, assign_to_seeds
from pc3d.canopy import Canopy, model_canopy
from pc3d.evaluation.field_stems import STEM_TOLERANCE, STEM_TOLERANCE_SLOPE, pair_stems
from pc3d.methods.learned import HeatMapSegmenter, Learned, features, outputs
from pc3d.methods.learned.decoder import decode
from pc3d.methods.learned.network import STRIDE, NetworkOutput, StoredSegmenter
from pc3d.methods.learned.outputs import HEAT, LOWEST_CANOPY, SEED_LOG_HEIGHT, SEED_LOG_RADIUS
from pc3d.methods.learned.seeds import find_seeds
from pc3d.methods.roofs import find_planar
from pc3d.training.plots import Site
from pc3d.training.segmenter.samples import TrainingPlot, corner_of, rotation, voxel_tops
from pc3d.training.segmenter.targets import NO_CENTRE, UNLABELLED

_VIEWS = 6  # whose predictions are averaged
_EXTRA_TURN = 0.2  # radians added between views, so that no two views share a grid
_MAGNIFICATION = 1.1  # in x and y, which makes up for a model's tendency to join small crowns
_MARGIN = 8  # metres of empty ground around a plot
_PADDING = np.array([_MARGIN, _MARGIN, 0], np.float32)
_STEM_MARGIN = 12  # metres around the field stems, in which points are kept for context
_MAX_SHIFT = 3  # metres by which a stem map may be moved
_SHIFT_STEP = 0.5  # metres between the shifts that are tried
_SHIFT_COST = 0.3  # for each metre of a shift, because a few stems fit many places by chance
_RADIUS_SHRINK = 0.7  # for a missed tree, whose votes may be for the wider crown of a neighbour
_TOP_REACH = 1.5  # metres from a stem's top within which a point must show the tree
_HULL_MARGIN = 2  # metres inside the outermost stems, beyond which a crown's stem may be unmapped


class Teacher(HeatMapSegmenter):
    """A segmenter that labels plots for another round of training."""

    def label(self, plot: TrainingPlot) -> TrainingPlot:
        """Return the plot with the model's own trees as its labels."""
        canopy, votes, seeds = self._predict(plot.points)
        planar = find_planar(canopy.points, canopy.extent, canopy.spacing)
        trees = decode(canopy, votes, seeds, planar, self.confidence, self.min_confidence, Cpu())
        labels = np.where(trees.of_point < 0, NO_CENTRE, trees.of_point + 1).astype(np.int32)
        return TrainingPlot(plot.site, canopy.points - _PADDING, labels, shows_understory=True)

    def label_by_stems(self, site: Site, is_complete: bool = True) -> Site:
        """Return the site's points around its field stems, labelled with the trees of those stems.

        A stem takes a seed near its top, or else becomes a seed itself. If the map `is_complete`,
        seeds without a stem are dropped inside it. Any other seed's points stay unlabelled.
        """
        stems, places = site.stems(), site.points[:, :2]
        distances, _ = KDTree(stems[:, :2]).query(places, distance_upper_bound=_STEM_MARGIN)
        points = site.points[distances < _STEM_MARGIN]
        corner = corner_of(points)
        canopy, votes, seeds = self._predict((points - corner).astype(np.float32))
        stems = _align_stems(stems - corner + _PADDING, seeds)
        partners = pair_stems(stems, seeds[:, :3], sizes=np.ones(len(stems)))
        paired = seeds[partners[partners >= 0]]
        added = _seeds_at(stems[partners < 0], canopy.points, votes)
        unpaired = np.delete(seeds, partners[partners >= 0], axis=0)
        unpaired = unpaired[unpaired[:, outputs.STOREY] == outputs.OPEN]
        if is_complete:
            lowest = np.nanmin(np.r_[stems[:, 2], paired[:, TOP], np.inf])
            is_mapped = _well_inside(unpaired[:, :2], stems[:, :2])
            unpaired = unpaired[~is_mapped | (unpaired[:, TOP] < lowest)]
        seeds = np.concatenate([paired, added, unpaired])
        labels = assign_to_seeds(Cpu(), canopy.points, votes, seeds, canopy.extent)[0]
        labels = np.where(labels < len(paired) + len(added), labels + 1, UNLABELLED)
        return replace(site, points=canopy.points - _PADDING + corner, labels=labels)

    def _predict(self, points: np.ndarray) -> tuple[Canopy, np.ndarray, np.ndarray]:
        """Return the points' canopy with a margin around it, and the averaged votes and seeds."""
        points = points + _PADDING
        points = points[voxel_tops(points)]
        covered_m2 = len(np.unique(points[:, :2].astype(int), axis=0))
        spacing, weights = (covered_m2 / len(points)) ** 0.5, np.ones(len(points), np.float32)
        canopy = model_canopy(points, weights, _extent_of(points), features.CELL, spacing)
        prediction = average_views(self.network, canopy)
        return canopy, prediction.votes, find_seeds(prediction, Learned.bandwidth, Cpu())


def average_views(network: StoredSegmenter, canopy: Canopy) -> NetworkOutput:
    """Return the mean of the network's predictions for turned and mirrored copies of a canopy."""
    near = features.describe_canopy(canopy.points, canopy.extent).near
    centres = (np.indices(near.shape)[::-1].reshape(2, -1).T + 0.5) * features.CELL
    maps = np.zeros((outputs.CELL_OUTPUTS * outputs.STOREYS, near.size))
    votes = np.zeros((len(canopy.points), outputs.FIELDS), np.float32)
    for view in range(_VIEWS):
        angle, mirror = view * (2 * np.pi / _VIEWS + _EXTRA_TURN), [(-1) ** view, 1]
        turn = rotation(angle) * mirror * _MAGNIFICATION
        points = canopy.points.copy()
        points[:, :2] = points[:, :2] @ turn.T
        shift = _MARGIN - points[:, :2].min(0)
        points[:, :2] += shift
        prediction = network.predict(points, _extent_of(points))
        places = ((centres @ turn.T + shift) / features.CELL - 0.5).T[::-1]
        layers = _weighted_maps(prediction)
        maps += [ndimage.map_coordinates(layer, places, order=1) for layer in layers]
        prediction.votes[:, :2] = (prediction.votes[:, :2] - shift) @ np.linalg.inv(turn).T
        prediction.votes[:, RADIUS] /= _MAGNIFICATION
        votes += prediction.votes / _VIEWS
    votes[:, :2] = votes[:, :2].clip(0, np.array(canopy.extent[::-1]) - 0.01)
    heat, log_radius, log_height = maps.reshape(-1, outputs.STOREYS, *near.shape) / _VIEWS
    heat = heat.clip(1e-9, 1 - 1e-6)
    layers = np.empty((outputs.CELL_OUTPUTS, *heat.shape), np.float32)
    layers[HEAT] = np.log(heat / (1 - heat))
    layers[SEED_LOG_RADIUS] = log_radius / heat - np.log(_MAGNIFICATION)
    layers[SEED_LOG_HEIGHT] = log_height / heat - np.log(near + LOWEST_CANOPY)
    return NetworkOutput(_pack_maps(layers), votes, near)


def _pack_maps(layers: np.ndarray) -> np.ndarray:
    """Turn (CELL_OUTPUTS, STOREYS, rows, columns) of 0.5 m into the network's cells of 1 m."""
    rows, columns = layers.shape[2] // 2, layers.shape[3] // 2
    quarters = layers.reshape(-1, rows, 2, columns, 2).transpose(1, 3, 0, 2, 4)
    return np.ascontiguousarray(quarters).reshape(rows, columns, -1)


def _weighted_maps(prediction: NetworkOutput) -> np.ndarray:
    """Return the heat, and the sizes times the heat, since a size without heat means nothing."""
    quarters = prediction.maps.reshape(*prediction.maps.shape[:2], -1, 2, 2)
    layers = quarters.transpose(2, 0, 3, 1, 4).reshape(-1, outputs.STOREYS, *prediction.near.shape)
    layers[HEAT] = 1 / (1 + np.exp(-layers[HEAT].clip(-30)))
    layers[SEED_LOG_HEIGHT] += np.log(prediction.near + LOWEST_CANOPY)
    layers[[SEED_LOG_RADIUS, SEED_LOG_HEIGHT]] *= layers[HEAT]
    return layers.reshape(-1, *prediction.near.shape)


def _extent_of(points: np.ndarray) -> tuple[int, int]:
    east, north = ((points[:, :2].max(0) + _MARGIN) // STRIDE + 1).astype(int) * STRIDE
    return int(north), int(east)


def _align_stems(stems: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Shift a stem map to where its tall stems best meet hot seeds, as GPS under trees is poor."""
    steps = np.arange(-_MAX_SHIFT, _MAX_SHIFT + _SHIFT_STEP, _SHIFT_STEP)
    shifts = np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    pairs = KDTree(stems[:, :2]).sparse_distance_matrix(
        KDTree(seeds[:, :2]), 2 * _MAX_SHIFT, output_type="ndarray"
    )
    stem, seed = stems[pairs["i"]], seeds[pairs["j"]]
    tolerance = STEM_TOLERANCE + STEM_TOLERANCE_SLOPE * seed[:, TOP]
    misfit = np.nan_to_num(stem[:, 2] - seed[:, TOP]) / tolerance
    weights = seed[:, outputs.SEED_HEAT] * np.exp(-(misfit**2))
    offsets = seed[:, :2] - stem[:, :2]
    fits = np.array([weights @ np.exp(-((offsets - shift) ** 2).sum(1) / 2) for shift in shifts])
    best = shifts[np.argmax(fits - _SHIFT_COST * np.linalg.norm(shifts, axis=1))]
    return stems + np.append(best, 0)


def _seeds_at(stems: np.ndarray, points: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Return seeds for the stems that have a height and a point near their top."""
    stems = stems[~np.isnan(stems[:, 2])]
    distances, nearest = KDTree(points).query(stems)
    visible = distances < _TOP_REACH
    seeds = np.zeros((visible.sum(), outputs.FIELDS), np.float32)
    seeds[:, :3] = (stems[visible] + points[nearest[visible]]) / 2
    seeds[:, RADIUS] = _RADIUS_SHRINK * votes[nearest[visible], RADIUS]
    return seeds


def _well_inside(places: np.ndarray, stems: np.ndarray) -> np.ndarray:
    around = places[:, None] + _HULL_MARGIN * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    return shapely.intersects(shapely.MultiPoint(stems).convex_hull, shapely.points(around)).all(1)
