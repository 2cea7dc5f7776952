"""Single trees, and what a classifier is shown of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cuda_ops.kernel import Device
from cuda_ops.sampling import sample_and_group
from pc3d.stages.classification import point_features
from pc3d.stages.classification.image_features import (
    describe_colours,
    describe_photos,
    sample_photo,
    sample_picture,
)

SHAPE, INTENSITY = "points", "intensity"  # a classifier's inputs, with "picture1" and so on
FEWEST_POINTS = 12
LEVELS = 33  # quantiles of a survey's intensities
STAGES = (96, 0.3, 12), (24, 0.8, 12)  # of PointNet++: centres, radius and neighbours

_SCATTERED = np.random.default_rng(0).permutation(point_features.POINTS)[:768]
_SCATTERED[0] = 0  # sampling starts from the top

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class TreeSample:
    points: np.ndarray | None = None  # (n, 4): x, y and z in metres, and intensity
    height: float = np.nan  # above ground; if unknown, the points' own range stands in
    pictures: Sequence[np.ndarray | None] = ()  # RGBA, north at the top; one for each orthophoto

    def has(self, name: str) -> bool:
        if name not in (SHAPE, INTENSITY):
            return len(self.pictures) > slot_of(name) and self.pictures[slot_of(name)] is not None
        if self.points is None or len(self.points) < FEWEST_POINTS:
            return False
        return name == SHAPE or bool(np.ptp(self.points[:, 3]) > 0)


@dataclass(frozen=True)
class Viewer:
    levels: Sequence[float] | None  # the quantiles that intensities are ranked by
    masked: bool
    whole: bool = False  # whether the pictures are whole photos, and not crowns

    def points(
        self, specimens: Sequence[TreeSample], rng: np.random.Generator | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Samples, with their intensities ranked, and heights."""
        samples, heights = [], []
        for one in specimens:
            assert one.points is not None
            heights.append(
                max(np.ptp(one.points[:, 2]) if np.isnan(one.height) else one.height, 0.5)
            )
            samples.append(point_features.sample_tree(one.points, heights[-1], rng))
        stacked = np.stack(samples)
        stacked[..., 3] = rank(stacked[..., 3], self.levels) if self.levels else 0
        return stacked, np.array(heights, np.float32)

    def pictures(
        self, specimens: Sequence[TreeSample], name: str, rng: np.random.Generator | None = None
    ) -> np.ndarray:
        present = (one.pictures[slot_of(name)] for one in specimens)
        sample = sample_photo if self.whole else partial(sample_picture, masked=self.masked)
        return np.stack([sample(one, rng=rng) for one in present if one is not None])

    def show(
        self,
        specimens: Sequence[TreeSample],
        names: Sequence[str],
        rng: np.random.Generator | None = None,
    ) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each input that some have: which those are, their measures, and their samples."""
        shown = {}
        for name in names:
            if not len(rows := np.flatnonzero([one.has(name) for one in specimens])):
                continue
            if name == SHAPE:
                samples, heights = self.points([specimens[at] for at in rows.tolist()], rng)
                of_shape, of_intensity = point_features.describe(samples, heights)
                shown[name] = rows, of_shape, samples
                lit = np.array([specimens[at].has(INTENSITY) for at in rows.tolist()])
                if INTENSITY in names and self.levels and lit.any():
                    shown[INTENSITY] = rows[lit], of_intensity[lit], samples[lit]
            elif name != INTENSITY:
                pictures = self.pictures([specimens[at] for at in rows.tolist()], name, rng)
                describe = describe_photos if self.whole else describe_colours
                shown[name] = rows, describe(pictures), pictures
        return shown


def slot_of(name: str) -> int:
    return int(name.removeprefix("picture")) - 1


def intensity_quantiles(intensities: np.ndarray) -> tuple[float, ...] | None:
    if not len(intensities) or not np.ptp(intensities):
        return None
    return tuple(np.quantile(intensities, np.linspace(0, 1, LEVELS)).round(3).tolist())


def pooled_levels(specimens: Sequence[TreeSample]) -> tuple[float, ...] | None:
    """Each tree counts alike."""
    lit = [one.points[:, 3] for one in specimens if one.points is not None and one.has(INTENSITY)]
    middles = (np.arange(100) + 0.5) / 100
    return intensity_quantiles(
        np.ravel([np.sort(one)[(middles * len(one)).astype(int)] for one in lit])
    )


def rank(intensities: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """From 0 to 1. Scanners with few steps have equal quantiles, which share their ranks."""
    values, value_of = np.unique(levels, return_inverse=True)
    ranks = np.bincount(value_of, np.linspace(0, 1, len(levels))) / np.bincount(value_of)
    return np.interp(intensities, values, ranks)


def network_inputs(name: str, samples: np.ndarray, device: Device) -> Arrays:
    if name != SHAPE:
        return {"pictures": np.ascontiguousarray(samples)}
    xyz = samples[:, _SCATTERED, :3]
    size = np.sqrt(xyz.var(1).sum(1))[:, None, None] + np.float32(0.1)
    xyz = xyz / size
    inputs = {"places": np.concatenate([xyz, np.hypot(xyz[..., :1], xyz[..., 1:2])], 2)}
    inputs["sizes"] = np.log(size[:, 0])
    for number, (count, radius, neighbours) in enumerate(STAGES):
        centres, found = sample_and_group(device, xyz, count, radius, neighbours)
        inputs |= {f"centres{number}": centres, f"neighbours{number}": found}
        xyz = np.take_along_axis(xyz, centres[..., None], 1)
    return inputs
