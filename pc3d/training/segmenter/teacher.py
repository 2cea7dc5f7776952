"""Labels for points that have none, from a model's answers averaged over many turned views.

The average is steadier and more often right than any single view, so a model can learn from it.
Field stems, where there are any, correct the average.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import Delaunay, KDTree, QhullError

from cuda_ops.kernel import Cpu
from cuda_ops.seeds import RADIUS, TOP, assign_to_seeds
from pc3d.canopy import Canopy, model_canopy
from pc3d.evaluation.field_stems import TOLERANCE, TOLERANCE_SLOPE, pair_stems
from pc3d.methods.learned import HeatMapSegmenter, Learned, features, outputs
from pc3d.methods.learned.decoder import decode
from pc3d.methods.learned.network import STRIDE, Network, NetworkOutput
from pc3d.methods.learned.outputs import HEAT, LOWEST_CANOPY, SEED_LOG_HEIGHT, SEED_LOG_RADIUS
from pc3d.methods.learned.seeds import find_seeds
from pc3d.methods.roofs import find_planar
from pc3d.training.segmenter.samples import Plot, rotation, voxel_tops
from pc3d.training.segmenter.targets import NO_CENTRE, UNLABELLED

_VIEWS = 6
_MAGNIFICATION = 1.1  # across. A model tends to join small crowns, and this makes up for it.
_MARGIN = 8  # metres of empty ground around a plot
_FARTHEST_SHIFT, _SHIFT_STEP = 3, 0.5  # metres, in the search for a stem map's offset
_TOP_REACH = 1.5  # metres from a stem's top within which a point must show the tree
_HULL_MARGIN = 2  # metres inside the outermost stems, beyond which a crown's stem may be unmapped


@dataclass(frozen=True)
class Teacher:
    segmenter: HeatMapSegmenter

    def label(self, plot: Plot) -> Plot:
        """Return the plot with the model's own trees as its labels."""
        canopy = _canopy_of(plot)
        prediction = average_views(self.segmenter.network, canopy)
        seeds = find_seeds(prediction, Learned.bandwidth, Cpu())
        confidence, least = self.segmenter.confidence, self.segmenter.min_confidence
        planar = find_planar(canopy.points, canopy.extent, canopy.spacing)
        labels = decode(canopy, prediction.votes, seeds, planar, confidence, least, Cpu()).of_point
        labelled = _as_plot(plot.site, canopy, np.where(labels < 0, NO_CENTRE, labels + 1))
        return replace(labelled, shows_understory=True)

    def label_from_stems(self, plot: Plot, stems: np.ndarray, is_complete: bool) -> Plot:
        """Return the plot with a tree for each of the (m, 3) stems that the cloud shows.

        A stem takes a seed near its top, or else becomes a seed itself. If the map `is_complete`,
        seeds without a stem are dropped inside it. Any other seed's points stay unlabelled.
        """
        canopy = _canopy_of(plot)
        prediction = average_views(self.segmenter.network, canopy)
        seeds = find_seeds(prediction, Learned.bandwidth, Cpu())
        stems = _aligned(stems + np.array([_MARGIN, _MARGIN, 0]), seeds)
        partners = pair_stems(stems, seeds[:, :3], sizes=np.ones(len(stems)))
        paired = seeds[partners[partners >= 0]]
        added = _seeds_at(stems[partners < 0], canopy.points, prediction.votes)
        others = np.delete(seeds, partners[partners >= 0], axis=0)
        others = others[others[:, outputs.STOREY] == outputs.OPEN]
        if is_complete:
            lowest = np.nanmin(np.r_[stems[:, 2], paired[:, TOP], np.inf])
            others = others[~_well_inside(others[:, :2], stems[:, :2]) | (others[:, TOP] < lowest)]
        seeds = np.concatenate([paired, added, others])
        labels = assign_to_seeds(Cpu(), canopy.points, prediction.votes, seeds, canopy.extent)[0]
        labels = np.where(labels < len(paired) + len(added), labels + 1, UNLABELLED)
        return _as_plot(plot.site, canopy, labels)


def average_views(network: Network, canopy: Canopy) -> NetworkOutput:
    """Return the mean of the network's predictions for turned and mirrored copies of a canopy."""
    near = features.describe_canopy(canopy.points, canopy.extent).near
    centres = (np.indices(near.shape)[::-1].reshape(2, -1).T + 0.5) * features.CELL
    maps = np.zeros((outputs.CELL_OUTPUTS * outputs.STOREYS, near.size))
    votes = np.zeros((len(canopy.points), outputs.FIELDS), np.float32)
    for view in range(_VIEWS):
        # An odd angle keeps any two views from sharing a grid.
        turn = rotation(view * (2 * np.pi / _VIEWS + 0.2)) * [(-1) ** view, 1] * _MAGNIFICATION
        points = canopy.points.copy()
        points[:, :2] = points[:, :2] @ turn.T
        shift = _MARGIN - points[:, :2].min(0)
        points[:, :2] += shift
        seen = network.predict(points, _extent_of(points))
        places = ((centres @ turn.T + shift) / features.CELL - 0.5).T[::-1]
        maps += [ndimage.map_coordinates(layer, places, order=1) for layer in _weighted_maps(seen)]
        seen.votes[:, :2] = (seen.votes[:, :2] - shift) @ np.linalg.inv(turn).T
        seen.votes[:, RADIUS] /= _MAGNIFICATION
        votes += seen.votes / _VIEWS
    votes[:, :2] = votes[:, :2].clip(0, np.array(canopy.extent[::-1]) - 0.01)
    heat, log_radius, log_height = maps.reshape(-1, outputs.STOREYS, *near.shape) / _VIEWS
    heat = heat.clip(1e-9, 1 - 1e-6)
    layers = np.empty((outputs.CELL_OUTPUTS, *heat.shape), np.float32)
    layers[HEAT] = np.log(heat / (1 - heat))
    layers[SEED_LOG_RADIUS] = log_radius / heat - np.log(_MAGNIFICATION)
    layers[SEED_LOG_HEIGHT] = log_height / heat - np.log(near + LOWEST_CANOPY)
    return NetworkOutput(pack_maps(layers), votes, near)


def pack_maps(layers: np.ndarray) -> np.ndarray:
    """Turn (CELL_OUTPUTS, STOREYS, rows, columns) of 0.5 m into the network's cells of 1 m."""
    rows, columns = layers.shape[2] // 2, layers.shape[3] // 2
    quarters = layers.reshape(-1, rows, 2, columns, 2).transpose(1, 3, 0, 2, 4)
    return np.ascontiguousarray(quarters).reshape(rows, columns, -1)


def _weighted_maps(prediction: NetworkOutput) -> np.ndarray:
    """Heat, and sizes times heat, in 0.5 m cells. Sizes mean nothing where there is no heat."""
    quarters = prediction.maps.reshape(*prediction.maps.shape[:2], -1, 2, 2)
    layers = quarters.transpose(2, 0, 3, 1, 4).reshape(-1, outputs.STOREYS, *prediction.near.shape)
    layers[HEAT] = 1 / (1 + np.exp(-layers[HEAT].clip(-30)))
    layers[SEED_LOG_HEIGHT] += np.log(prediction.near + LOWEST_CANOPY)
    layers[[SEED_LOG_RADIUS, SEED_LOG_HEIGHT]] *= layers[HEAT]
    return layers.reshape(-1, *prediction.near.shape)


def _extent_of(points: np.ndarray) -> tuple[int, int]:
    east, north = ((points[:, :2].max(0) + _MARGIN) // STRIDE + 1).astype(int) * STRIDE
    return int(north), int(east)


def _canopy_of(plot: Plot) -> Canopy:
    points = plot.points + np.array([_MARGIN, _MARGIN, 0], np.float32)
    points = points[voxel_tops(points)]
    covered_m2 = len(np.unique(points[:, :2].astype(int), axis=0))
    spacing, weights = (covered_m2 / len(points)) ** 0.5, np.ones(len(points), np.float32)
    return model_canopy(points, weights, _extent_of(points), features.CELL, spacing)


def _as_plot(site: str, canopy: Canopy, labels: np.ndarray) -> Plot:
    points = canopy.points - np.array([_MARGIN, _MARGIN, 0], np.float32)
    return Plot(site, points, labels.astype(np.int32))


def _aligned(stems: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Shift a stem map to where its tall stems best meet hot seeds, as GPS under trees is poor."""
    steps = np.arange(-_FARTHEST_SHIFT, _FARTHEST_SHIFT + _SHIFT_STEP, _SHIFT_STEP)
    shifts = np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    pairs = KDTree(stems[:, :2]).sparse_distance_matrix(
        KDTree(seeds[:, :2]), 2 * _FARTHEST_SHIFT, output_type="ndarray"
    )
    stem, seed = stems[pairs["i"]], seeds[pairs["j"]]
    misfit = np.nan_to_num(stem[:, 2] - seed[:, TOP]) / (TOLERANCE + TOLERANCE_SLOPE * seed[:, TOP])
    weights = seed[:, outputs.HEAT_OF_SEED] * np.exp(-(misfit**2))
    apart = seed[:, :2] - stem[:, :2]
    fits = np.array([weights @ np.exp(-((apart - shift) ** 2).sum(1) / 2) for shift in shifts])
    # A few stems fit many places by chance, so a shift must earn its length.
    best = shifts[np.argmax(fits - 0.3 * np.hypot(*shifts.T))]
    return stems + np.append(best, 0)


def _seeds_at(stems: np.ndarray, points: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Seeds for the stems that have a height, and a point near their top."""
    stems = stems[~np.isnan(stems[:, 2])]
    apart, nearest = KDTree(points).query(stems)
    shown = apart < _TOP_REACH
    seeds = np.zeros((shown.sum(), outputs.FIELDS), np.float32)
    seeds[:, :3] = (stems[shown] + points[nearest[shown]]) / 2
    # The votes there may be for a wider neighbour that the model took the tree to be part of.
    seeds[:, RADIUS] = 0.7 * votes[nearest[shown], RADIUS]
    return seeds


def _well_inside(places: np.ndarray, stems: np.ndarray) -> np.ndarray:
    try:
        hull = Delaunay(stems)
    except QhullError:  # the stems are too few, or in one line
        return np.zeros(len(places), bool)
    around = places[:, None] + _HULL_MARGIN * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    return (hull.find_simplex(around) >= 0).all(1)
