"""The step from seeds and votes to trees, which assigns the points and drops doubtful segments."""

from collections.abc import Callable

import numpy as np

from cuda_ops.kernel import Device, serial
from cuda_ops.seeds import RADIUS, TOP, X, Y
from pc3d.canopy import Canopy
from pc3d.grid import take_or
from pc3d.methods.base import Labels
from pc3d.methods.learned.evidence import assign_and_measure
from pc3d.methods.learned.outputs import TREE_CHANCE

Evidence = dict[str, np.ndarray]

_MIN_HIDDEN_CONFIDENCE = 0.5  # a hidden tree is listed only if it is more likely real than not
_LONE_DISCOUNT = 0.3  # the share off the limit for a tall segment whose loss would leave a hole
_MIN_LONE_HEIGHT = 7  # metres: a lower segment gets no such discount
_MIN_TREE_CHANCE = 0.35  # a point that is less likely to be part of a tree gets no label
_PLANAR_ODDS = 1 / 40  # the factor on the odds of being part of a tree, for a point in a plane
_MIN_ROOF_HEIGHT = 2  # metres; lower down, the tops of even seedlings can lie in a plane
_MIN_VOTED_HEIGHT = 0.5  # of its seed's height: a point that votes for a lower top gets no label
_OUTLINE_RADII = 1.15  # crown radii from its seed, beyond which undergrowth is not in an outline
_UNDERGROWTH_TOP = 6  # metres: a lower point may be undergrowth
_CROWN_BOTTOM = 10  # metres: a higher point is never undergrowth


def decode(
    canopy: Canopy,
    votes: np.ndarray,
    seeds: np.ndarray,
    planar: np.ndarray,
    confidence_of: Callable[[Evidence], np.ndarray],
    min_confidence: float,
    device: Device,
) -> Labels:
    """Label the canopy's points with the seeds that the confidence model accepts as trees.

    The points are assigned twice: first to all the seeds, so that each seed can be judged, and
    then to the accepted seeds. `planar` marks the points that lie in a plane, as the points of a
    roof do. This function lowers the tree chance of those points in `votes`.
    """
    planar = planar & (canopy.points[:, 2] > _MIN_ROOF_HEIGHT)
    chance = votes[planar, TREE_CHANCE]
    votes[planar, TREE_CHANCE] = chance / (chance + (1 - chance) / _PLANAR_ODDS)
    labels, evidence = assign_and_measure(canopy, votes, seeds, planar, device)
    accepted = confidence_of(evidence) >= _confidence_limits(evidence, min_confidence)

    # A roof that is dropped must not pass to the tree beside it.
    votes[planar & ~take_or(accepted, labels, False), TREE_CHANCE] = 0
    seeds = seeds[accepted]
    labels, evidence = assign_and_measure(canopy, votes, seeds, planar, device)
    # The points of a small tree that was missed would pull down the base of the crown above it.
    is_under = votes[:, TOP] < take_or(_MIN_VOTED_HEIGHT * seeds[:, TOP], labels, 0)
    labels[is_under | (votes[:, TREE_CHANCE] < _MIN_TREE_CHANCE)] = -1
    fringe = np.zeros(len(labels), np.bool_)
    _mark_fringe(canopy.points, seeds, labels, fringe)
    return Labels(labels, confidence_of(evidence), fringe, excludes_roofs=True)


def _confidence_limits(evidence: Evidence, min_confidence: float) -> np.ndarray:
    """Return the confidence that each segment needs to be accepted."""
    is_tall = evidence["height"] > np.log(_MIN_LONE_HEIGHT)
    isolation = np.where(is_tall, np.minimum(2 * evidence["alone"], 1), 0)
    open_limits = min_confidence * (1 - _LONE_DISCOUNT * isolation)
    return np.where(evidence["covered"], max(min_confidence, _MIN_HIDDEN_CONFIDENCE), open_limits)


@serial
def _mark_fringe(
    points: np.ndarray, seeds: np.ndarray, labels: np.ndarray, fringe: np.ndarray
) -> None:
    """Mark the low points beyond a crown's radius. As undergrowth, they would swell its outline."""
    for i in range(len(points)):
        seed = labels[i]
        if seed >= 0 and points[i, 2] < _CROWN_BOTTOM:
            lowness = min((_CROWN_BOTTOM - points[i, 2]) / (_CROWN_BOTTOM - _UNDERGROWTH_TOP), 1)
            dx, dy = points[i, 0] - seeds[seed, X], points[i, 1] - seeds[seed, Y]
            reach = _OUTLINE_RADII * seeds[seed, RADIUS]
            fringe[i] = (dx * dx + dy * dy) * lowness**2 > reach**2
