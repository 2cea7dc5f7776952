"""The cloth of the cloth simulation filter (Zhang et al. 2016), seen the right way up.

Gravity lifts the cloth from below until the cloud's lowest points stop it.
"""

import numpy as np

from cuda_ops.kernel import Device, Kernel


@Kernel
def relax_node(
    i: int,
    old: np.ndarray,
    new: np.ndarray,
    ceiling: np.ndarray,
    share: np.ndarray,
    width: int,
    gravity: np.float32,
) -> None:
    """Move one node to the mean of its neighbours, plus gravity, as far as its ceiling allows."""
    # Unsigned indices spare the test for negative ones, which would prevent vectorising.
    node, one, row = np.uint64(i + width), np.uint64(1), np.uint64(width)
    around = (old[node - one] + old[node + one]) + (old[node - row] + old[node + row])
    new[node] = min(ceiling[node], (around + gravity) * share[node])


def settle_cloth(
    device: Device, ceiling: np.ndarray, present: np.ndarray, gravity: float, steps: int
) -> np.ndarray:
    """Let a cloth rise from zero under `ceiling`, which is infinite where nothing stops it.

    The cloth has nodes only where `present`. `gravity` is its sag: the sum of a free node's
    height over its four neighbours. Nodes are updated from the last step's values, never from
    this one's, so threads cannot race.
    """
    rows, columns = ceiling.shape
    inside = np.pad(present, 1).astype(np.float32)
    neighbours = inside[:-2, 1:-1] + inside[2:, 1:-1] + inside[1:-1, :-2] + inside[1:-1, 2:]
    share = device.put(np.pad(present / np.maximum(neighbours, 1), 1).ravel())
    limits = np.pad(np.where(present, ceiling, np.float32(0)), 1).ravel()
    old, new = (device.put(np.minimum(limits, 0)) for _ in range(2))
    stops, width = device.put(limits), columns + 2
    for _ in range(steps):
        device.run(relax_node, rows * width, old, new, stops, share, width, np.float32(gravity))
        old, new = new, old
    return device.get(old).reshape(rows + 2, width)[1:-1, 1:-1]
