"""Single trees, and their preparation as the inputs of a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cuda_ops.kernel import Device
from cuda_ops.sampling import sample_and_group
from pc3d.stages.classification import image_features, point_features
from pc3d.stages.classification.image_features import describe_crowns, describe_photos

# The names of a classifier's inputs. There is a picture for each orthophoto that a job may have.
SHAPE = "points"
INTENSITY = "intensity"
PICTURES = tuple(f"picture{number}" for number in range(1, 7))

# The set abstraction layers of PointNet++: centres, radius in tree sizes, and neighbours.
ABSTRACTIONS = (96, 0.3, 12), (24, 0.8, 12)

_MIN_POINTS = 12  # fewer points do not show a tree's shape
_MIN_HEIGHT = 0.5  # metres; features divide by the height
_LEVELS = 33  # quantiles that describe a survey's intensities
_LEVELS_PER_TREE = 100  # quantiles that each tree adds to the pool
_SIZE_OFFSET = np.float32(0.1)  # metres added to a tree's size, by which its points are divided
_NETWORK_POINTS = np.random.default_rng(0).permutation(point_features.POINTS)[:768]
_NETWORK_POINTS[0] = 0  # farthest point sampling starts from the top

Arrays = dict[str, np.ndarray]
Levels = Sequence[float] | None  # the quantiles by which intensities are ranked


@dataclass(frozen=True)
class TreeSample:
    """One tree's points and pictures. Either may be missing."""

    points: np.ndarray | None = None  # (n, 4): x, y and z in metres, and intensity
    height: float = np.nan  # metres above ground; if unknown, the points' range of z is used
    pictures: Sequence[np.ndarray | None] = ()  # RGBA, north at the top; one for each orthophoto

    def has(self, name: str) -> bool:
        """Return whether the tree has the input with this name."""
        if name in PICTURES:
            slot = PICTURES.index(name)
            return slot < len(self.pictures) and self.pictures[slot] is not None
        if self.points is None or len(self.points) < _MIN_POINTS:
            return False
        return name == SHAPE or bool(np.ptp(self.points[:, 3]) > 0)


class InputBatch(NamedTuple):
    """One input of several trees."""

    rows: np.ndarray  # the trees that have the input
    features: np.ndarray  # for the linear model
    samples: np.ndarray  # for the network


@dataclass(frozen=True)
class Preprocessor:
    """Turns trees into samples of a fixed size. Its methods augment if they are given an `rng`."""

    levels: Levels
    masked: bool  # whether what is not the crown fades out of a picture
    whole_photos: bool  # whether the pictures are whole photos, and not crowns

    def sample_points(
        self, trees: Sequence[TreeSample], rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a sample of each tree's points, with ranked intensities, and each height."""
        samples, heights = [], []
        for tree in trees:
            assert tree.points is not None
            height = np.ptp(tree.points[:, 2]) if np.isnan(tree.height) else tree.height
            heights.append(max(height, _MIN_HEIGHT))
            samples.append(point_features.sample_tree(tree.points, heights[-1], rng))
        stacked = np.stack(samples)
        stacked[..., 3] = rank(stacked[..., 3], self.levels) if self.levels else 0
        return stacked, np.array(heights, np.float32)

    def sample_picture(
        self, tree: TreeSample, name: str, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        """Return the tree's picture with this name, at the size that the networks take."""
        rgba = tree.pictures[PICTURES.index(name)]
        assert rgba is not None
        if self.whole_photos:
            return image_features.sample_photo(rgba, rng)
        return image_features.sample_crown(rgba, self.masked, rng)

    def prepare(
        self, trees: Sequence[TreeSample], names: list[str], rng: np.random.Generator | None = None
    ) -> dict[str, InputBatch]:
        """Return a batch for each of the named inputs that at least one tree has."""
        batches = {}
        for name in names:
            rows = np.flatnonzero([tree.has(name) for tree in trees])
            members = [trees[row] for row in rows.tolist()]
            if members and name == SHAPE:
                samples, heights = self.sample_points(members, rng)
                of_shape, of_intensity = point_features.describe_trees(samples, heights)
                batches[SHAPE] = InputBatch(rows, of_shape, samples)
                lit = np.array([tree.has(INTENSITY) for tree in members])
                if INTENSITY in names and self.levels and lit.any():
                    batches[INTENSITY] = InputBatch(rows[lit], of_intensity[lit], samples[lit])
            elif members and name in PICTURES:
                samples = np.stack([self.sample_picture(tree, name, rng) for tree in members])
                describe = describe_photos if self.whole_photos else describe_crowns
                batches[name] = InputBatch(rows, describe(samples), samples)
        return batches


def intensity_quantiles(intensities: np.ndarray) -> tuple[float, ...] | None:
    """Return the quantiles by which to rank these intensities, or None if they do not vary."""
    if not len(intensities) or not np.ptp(intensities):
        return None
    return tuple(np.quantile(intensities, np.linspace(0, 1, _LEVELS)).round(3).tolist())


def pooled_levels(trees: Sequence[TreeSample]) -> Levels:
    """Return the quantiles of the trees' intensities, in which every tree counts equally."""
    shares, pool = (np.arange(_LEVELS_PER_TREE) + 0.5) / _LEVELS_PER_TREE, []
    for tree in trees:
        if tree.points is not None and tree.has(INTENSITY):
            pool.append(np.sort(tree.points[:, 3])[(shares * len(tree.points)).astype(int)])
    return intensity_quantiles(np.ravel(pool))


def rank(intensities: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Return each intensity's rank among the quantiles, from 0 to 1."""
    # A scanner with few intensity steps has equal quantiles, which share the mean of their ranks.
    values, value_of = np.unique(levels, return_inverse=True)
    ranks = np.bincount(value_of, np.linspace(0, 1, len(levels))) / np.bincount(value_of)
    return np.interp(intensities, values, ranks)


def network_inputs(name: str, samples: np.ndarray, device: Device) -> Arrays:
    """Return the arrays that the network of the named input takes, by their names in its graph."""
    if name != SHAPE:
        return {"pictures": np.ascontiguousarray(samples)}
    xyz = samples[:, _NETWORK_POINTS, :3]
    size = np.sqrt(xyz.var(1).sum(1))[:, None, None] + _SIZE_OFFSET
    xyz = xyz / size
    radius = np.hypot(xyz[..., :1], xyz[..., 1:2])
    inputs = {"places": np.concatenate([xyz, radius], 2), "sizes": np.log(size[:, 0])}
    for layer, (centre_count, reach, neighbour_count) in enumerate(ABSTRACTIONS):
        centres, neighbours = sample_and_group(device, xyz, centre_count, reach, neighbour_count)
        inputs |= {f"centres{layer}": centres, f"neighbours{layer}": neighbours}
        xyz = np.take_along_axis(xyz, centres[..., None], 1)
    return inputs
