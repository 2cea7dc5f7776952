"""From seeds and votes to trees: share out the points, and drop the doubtful segments."""

from collections.abc import Callable

import numpy as np

from cuda_ops.kernel import Device, serial
from cuda_ops.seeds import RADIUS, TOP, X, Y, assign_to_seeds
from pc3d.canopy import Canopy
from pc3d.grid import take_or
from pc3d.methods.base import Labels
from pc3d.methods.learned.evidence import measure_evidence
from pc3d.methods.learned.outputs import TREE_CHANCE

Evidence = dict[str, np.ndarray]

_LEAST_UNDERSTORY = 0.5  # a hidden tree is listed only if it is more likely real than not
_LONE_DISCOUNT = 0.3  # off the least confidence, for a tall segment that would leave a hole
_TALL = 7  # metres
_NOT_TREE = 0.35  # the chance of being part of a tree under which a point gets no label
_PLANAR_ODDS = 1 / 40  # the factor on the odds of being part of a tree, for a point in a plane
_LOWEST_ROOF = 2  # metres; lower down, the tops of even seedlings can lie in a plane
_OWN_STOREY = 0.5  # a point that votes for a top under this share of its seed's gets no label
_OUTLINE_REACH = 1.15  # crown radii
_UNDERGROWTH, _CROWN = 6, 10  # metres: what is lower may be undergrowth, and what is higher not


def decode(
    canopy: Canopy,
    votes: np.ndarray,
    seeds: np.ndarray,
    planar: np.ndarray,
    confidence_of: Callable[[Evidence], np.ndarray],
    min_confidence: float,
    device: Device,
) -> Labels:
    """Label the canopy's points with the seeds that the confidence model takes for trees.

    `planar` marks the points that lie in a plane, as those of a roof do. It changes `votes`.
    """
    planar = planar & (canopy.points[:, 2] > _LOWEST_ROOF)
    chance = votes[planar, TREE_CHANCE]
    votes[planar, TREE_CHANCE] = chance / (chance + (1 - chance) / _PLANAR_ODDS)
    labels, costs = assign_to_seeds(device, canopy.points, votes, seeds, canopy.extent)
    evidence = measure_evidence(canopy, votes, seeds, labels, costs, planar)
    kept = confidence_of(evidence) >= _least(evidence, min_confidence)
    # A roof that is dropped must not pass to the tree beside it.
    votes[planar & ~take_or(kept, labels, False), TREE_CHANCE] = 0
    seeds = seeds[kept]
    labels, costs = assign_to_seeds(device, canopy.points, votes, seeds, canopy.extent)
    evidence = measure_evidence(canopy, votes, seeds, labels, costs, planar)
    # The points of a small tree that was missed would pull down the base of the crown above it.
    is_under = votes[:, TOP] < take_or(_OWN_STOREY * seeds[:, TOP], labels, 0)
    labels[is_under | (votes[:, TREE_CHANCE] < _NOT_TREE)] = -1
    fringe = np.zeros(len(labels), np.bool_)
    _mark_fringe(canopy.points, seeds, labels, fringe)
    return Labels(labels, confidence_of(evidence), fringe, excludes_roofs=True)


def _least(evidence: Evidence, min_confidence: float) -> np.ndarray:
    """The confidence that each segment needs to be kept."""
    loneness = np.minimum(2 * evidence["alone"], 1) * (evidence["height"] > np.log(_TALL))
    in_the_open = min_confidence * (1 - _LONE_DISCOUNT * loneness)
    return np.where(evidence["covered"], max(min_confidence, _LEAST_UNDERSTORY), in_the_open)


@serial
def _mark_fringe(
    points: np.ndarray,
    seeds: np.ndarray,
    labels: np.ndarray,
    fringe: np.ndarray,
) -> None:
    """Low points beyond a crown's radius are often undergrowth, which would swell its outline."""
    for i in range(len(points)):
        seed = labels[i]
        if seed >= 0 and points[i, 2] < _CROWN:
            lowness = min((_CROWN - points[i, 2]) / (_CROWN - _UNDERGROWTH), 1)
            dx, dy = points[i, 0] - seeds[seed, X], points[i, 1] - seeds[seed, Y]
            fringe[i] = (dx * dx + dy * dy) * lowness**2 > (
                _OUTLINE_REACH * seeds[seed, RADIUS]
            ) ** 2
