"""The split of labelled data into what trains a model and what tests it.

Neighbouring trees are alike, so every split keeps whole sites on one side. Only where there is
one site is that site cut into blocks. The split is made before any augmentation.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from pc3d import progress
from pc3d.evaluation.blocks import MIN_BLOCK_TREES, Strips
from pc3d.evaluation.matching import MatchOptions, match_trees
from pc3d.evaluation.prediction import prediction_from_result
from pc3d.evaluation.scores import Score, score_matching
from pc3d.io.options import InputOptions
from pc3d.jobs.segment import segment
from pc3d.training.plots import Site
from pc3d.training.segmenter.samples import TrainingPlot, local_plot
from pc3d.training.segmenter.targets import UNLABELLED

BY_SITE = "by site"
BY_BLOCK = "by spatial block"
FOLDS = 4
TEST_SHARE = 1 / FOLDS

_MIN_TEST_SHARE = 0.02  # a smaller test says too little
_MAX_TEST_SHARE = 0.6  # a larger test leaves too little to train on
_SAME_SITE_DISTANCE = 10  # metres; plots that are nearer than this could share a tree
_MIN_SITE_WIDTH = 30  # metres; trees that lie closer together are not divided into blocks
_MAX_BLOCKS = 16  # that a single site is cut into for cross-validation
_MIN_TREES_TO_HALVE = 16  # a block with fewer trees is not cut again


def group_neighbours(footprints: ArrayLike, distance: float = _SAME_SITE_DISTANCE) -> np.ndarray:
    """Return a site number for each polygon. Polygons within `distance` get the same number."""
    polygons = np.asarray(footprints)
    return connected_components(shapely.dwithin(polygons[:, None], polygons, distance))[1]


def choose_test_groups(
    groups: ArrayLike, sizes: ArrayLike, seed: int, min_size: float = 0, consecutive: bool = False
) -> list[Any]:
    """Return the groups to test on, which together hold about a quarter of the labelled data.

    Each item has a group, such as its site's name, and a size, such as its number of trees. Both
    sides get at least `min_size`. With `consecutive`, the groups are a run in the items' order,
    which suits photos that were taken one after another. The list is empty if no choice fits.

    scikit-learn's GroupShuffleSplit counts groups and not their sizes, so it cannot do this.
    """
    totals = pd.Series(np.asarray(sizes)).groupby(np.asarray(groups), sort=False).sum()
    order = np.random.default_rng(seed).permutation(np.sort(totals.index))
    if consecutive:
        order = np.roll(totals.index, -totals.index.get_loc(order[0]))
    total = totals.sum()
    # A group with most of the data goes last, or no choice would fit when it came first.
    order = order[np.argsort(totals[order].to_numpy() > total / 2, kind="stable")]
    test_sizes = totals[order].to_numpy().cumsum()
    fits = (test_sizes >= min_size) & (test_sizes <= total - min_size)
    fits &= (test_sizes > _MIN_TEST_SHARE * total) & (test_sizes <= _MAX_TEST_SHARE * total)
    if not fits.any():
        return []
    last = np.argmin(np.where(fits, abs(test_sizes - TEST_SHARE * total), np.inf))
    return order[: last + 1].tolist()


def find_test_boundary(positions: np.ndarray, sizes: np.ndarray) -> float:
    """Return the position across a single site beyond which a quarter of the data lies."""
    return float(np.quantile(positions, 1 - TEST_SHARE, weights=sizes, method="inverted_cdf"))


def split_into_folds(
    labels: np.ndarray, sites: np.ndarray, places: np.ndarray, files: np.ndarray, seed: int
) -> tuple[str, np.ndarray]:
    """Return how the trees were grouped for cross-validation, and the fold of each tree.

    Trees are grouped by site, or else by their (n, 2) places, or else by the file they come from.
    """
    from sklearn.model_selection import StratifiedGroupKFold

    if len({*sites} - {""}) > 1:
        how, groups = BY_SITE, sites
    elif np.isfinite(places).all() and np.ptp(places, axis=0).max() > _MIN_SITE_WIDTH:
        how, groups = BY_BLOCK, _divide_into_blocks(places)
    else:
        how, groups = "by file", files
    if len({*groups}) == 1:
        how, groups = "by tree", np.arange(len(labels))
    splitter = StratifiedGroupKFold(min(FOLDS, len({*groups})), shuffle=True, random_state=seed)
    folds = np.zeros(len(labels), int)
    for fold, (_, rows) in enumerate(splitter.split(folds, labels.astype(str), groups)):
        folds[rows] = fold
    # A fold can come out empty, so the folds are numbered again.
    return how, np.unique(folds, return_inverse=True)[1]


def _divide_into_blocks(places: np.ndarray) -> np.ndarray:
    """Return each tree's block. Blocks are halved across their longer side, again and again."""
    blocks = [np.arange(len(places))]
    while len(blocks) < _MAX_BLOCKS and min(map(len, blocks)) >= _MIN_TREES_TO_HALVE:
        halves = []
        for rows in blocks:
            longer_axis = np.ptp(places[rows], axis=0).argmax()
            halves += np.array_split(rows[np.argsort(places[rows, longer_axis])], 2)
        blocks = halves
    block_of = np.empty(len(places), int)
    for number, rows in enumerate(blocks):
        block_of[rows] = number
    return block_of


@dataclass(frozen=True)
class SitePart:
    """A whole site, or the strip of a site that has the given `number`."""

    site: Site
    strips: Strips | None = None
    number: int = 0

    def holds(self, places: pd.DataFrame | np.ndarray) -> np.ndarray:
        """Return whether each place lies in this part."""
        return self.strips.of(places) == self.number if self.strips else np.ones(len(places), bool)

    @property
    def trees(self) -> int:
        """The number of reference trees in this part."""
        return int(self.holds(self.site.reference.trees).sum())

    def plot(self) -> TrainingPlot:
        """Return the part's points. A tree that crosses into another strip is left unlabelled."""
        points, labels = self.site.points, self.site.labels
        inside = self.holds(points)
        crossing = np.isin(labels, labels[~inside]) & (labels > 0)
        labels = np.where(crossing, UNLABELLED, labels)
        return local_plot(self.site.path.stem, points[inside], labels[inside])


def split_sites(sites: list[Site], seed: int) -> tuple[str, list[SitePart], list[SitePart]]:
    """Return how labelled plots were split, the parts to train on, and the parts to test on."""
    groups = group_neighbours([site.footprint for site in sites])
    sizes = [len(site.reference.trees) for site in sites]
    is_test = np.isin(groups, choose_test_groups(groups, sizes, seed, MIN_BLOCK_TREES))
    if is_test.any():
        train = [SitePart(sites[index]) for index in np.flatnonzero(~is_test)]
        return BY_SITE, train, [SitePart(sites[index]) for index in np.flatnonzero(is_test)]
    names = ", ".join(site.reference.name for site in sites)
    trees = pd.concat([site.reference.trees for site in sites])
    strips = Strips.with_shares(names, trees, [1 - TEST_SHARE, TEST_SHARE])
    train = [SitePart(site, strips, 0) for site in sites]
    test = [SitePart(site, strips, 1) for site in sites]
    return BY_BLOCK, [part for part in train if part.trees], [part for part in test if part.trees]


def describe_split(how: str, train: list[SitePart], test: list[SitePart]) -> dict[str, Any]:
    """Return the `split` entry of a model's card."""

    def describe(parts: list[SitePart]) -> list[dict[str, Any]]:
        return [{"file": part.site.path.name, "trees": part.trees} for part in parts]

    return {"how": how, "train": describe(train), "test": describe(test)}


def score_parts(
    parts: Iterable[SitePart], options: InputOptions, settings: Callable[[Path], dict[str, Any]]
) -> dict[str, Score]:
    """Segment the parts, and return their pooled score for each kind of reference.

    `settings` gives the keywords of `segment` for a cloud. The rules are those of `pc3d evaluate`.
    """
    scores: dict[str, Score] = {}
    for part in parts:
        cloud, reference = part.site.cloud, part.site.reference
        with progress.muted():
            result = segment(cloud, **settings(part.site.path), **options.subset(InputOptions))
        prediction = prediction_from_result(result, cloud)
        matching = match_trees(prediction, reference, MatchOptions())
        score = score_matching(matching, part.holds(reference.trees), part.holds(prediction.trees))
        scores[reference.kind] = scores.get(reference.kind, Score()) + score
    return scores
