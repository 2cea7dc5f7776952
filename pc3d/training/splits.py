"""Dividing labelled sites into what trains a model and what tests it, before any augmentation."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy.sparse.csgraph import connected_components

from pc3d import progress
from pc3d.evaluation.blocks import MIN_BLOCK_TREES, Strips
from pc3d.evaluation.matching import MatchOptions, matcher_for
from pc3d.evaluation.prediction import prediction_from_result
from pc3d.evaluation.scores import Score, score
from pc3d.io.options import InputOptions
from pc3d.jobs.segment import segment
from pc3d.training.plots import Site, local_plot
from pc3d.training.segmenter.samples import Plot
from pc3d.training.segmenter.targets import UNLABELLED

_TEST_SHARE = 0.25
_NEIGHBOURS = 10  # metres; plots nearer than this could share a tree, and are one site


@dataclass(frozen=True)
class SitePart:
    """A site, or one of its strips."""

    site: Site
    strips: Strips | None = None
    number: int = 0

    def holds(self, places: pd.DataFrame | np.ndarray) -> np.ndarray:
        return self.strips.of(places) == self.number if self.strips else np.ones(len(places), bool)

    @property
    def trees(self) -> int:
        return int(self.holds(self.site.reference.trees).sum())

    def as_json(self) -> dict[str, str | int]:
        return {"file": self.site.path.name, "trees": self.trees}

    def plot(self) -> Plot:
        """Its points. A tree that crosses into another strip is left unlabelled."""
        points, labels = self.site.points, self.site.labels
        inside = self.holds(points)
        crossing = np.isin(labels, labels[~inside]) & (labels > 0)
        points, labels = points[inside], np.where(crossing, UNLABELLED, labels)[inside]
        return local_plot(self.site.path.stem, points, labels)


def split(sites: list[Site], seed: int) -> tuple[str, list[SitePart], list[SitePart]]:
    """How the split was made, the parts to train on and the parts to test on."""
    boxes = np.array(
        [shapely.box(*one.points[:, :2].min(0), *one.points[:, :2].max(0)) for one in sites]
    )
    count, group = connected_components(shapely.dwithin(boxes[:, None], boxes, _NEIGHBOURS))
    sizes = np.bincount(group, [len(one.reference.trees) for one in sites])
    order = np.random.default_rng(seed).permutation(count)
    order = order[
        np.argsort(sizes[order] > 0.6 * sizes.sum(), kind="stable")
    ]  # never a giant first
    held = np.cumsum(sizes[order])
    allowed = (
        (held >= MIN_BLOCK_TREES) & (held <= held[-1] - MIN_BLOCK_TREES) & (held <= 0.6 * held[-1])
    )
    if allowed.any():
        last = np.argmin(np.where(allowed, abs(held - _TEST_SHARE * held[-1]), np.inf))
        tested = np.isin(group, order[: last + 1])
        train, test = (
            [SitePart(one) for one, t in zip(sites, tested, strict=True) if t == side]
            for side in (False, True)
        )
        return "by site", train, test
    name = ", ".join(one.reference.name for one in sites)
    trees = pd.concat([one.reference.trees for one in sites])
    strips = Strips.sharing(name, trees, [1 - _TEST_SHARE, _TEST_SHARE])
    train, test = (
        [part for one in sites if (part := SitePart(one, strips, side)).trees] for side in (0, 1)
    )
    return "by spatial block", train, test


def describe_split(how: str, taught: list[SitePart], tested: list[SitePart]) -> dict[str, Any]:
    return {
        "how": how,
        "train": [one.as_json() for one in taught],
        "test": [one.as_json() for one in tested],
    }


def score_parts(
    parts: Iterable[SitePart], options: InputOptions, settings: Callable[[Path], dict[str, Any]]
) -> dict[str, Score]:
    """By the rules of `pc3d evaluate`, pooled for each kind of reference.

    `settings` gives the keywords of `segment` for a cloud.
    """
    scores: dict[str, Score] = {}
    for part in parts:
        cloud, truth = part.site.cloud, part.site.reference
        with progress.muted():
            result = segment(cloud, **settings(part.site.path), **options.of(InputOptions))
        found = prediction_from_result(result, cloud)
        matching = matcher_for(found, truth, MatchOptions())(None)
        own = score(matching, part.holds(truth.trees), part.holds(found.trees))
        scores[truth.kind] = scores.get(truth.kind, Score()) + own
    return scores
