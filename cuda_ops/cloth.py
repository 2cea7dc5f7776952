"""The cloth of the cloth simulation filter (Zhang et al. 2016).

The paper turns the cloud upside down. Here the cloud stays upright, and gravity lifts the cloth
from below until the lowest points stop it.
"""

import numpy as np

from cuda_ops.kernel import Device, Kernel


@Kernel
def relax_node(
    i: int,
    old: np.ndarray,
    new: np.ndarray,
    ceiling: np.ndarray,
    weights: np.ndarray,
    width: int,
    gravity: np.float32,
) -> None:
    """Move one node to the mean of its neighbours, plus gravity, as far as its ceiling allows."""
    # Unsigned indices avoid the test for a negative index, which would prevent vectorising.
    node, step, row = np.uint64(i + width), np.uint64(1), np.uint64(width)
    total = (old[node - step] + old[node + step]) + (old[node - row] + old[node + row])
    new[node] = min(ceiling[node], (total + gravity) * weights[node])


def settle_cloth(
    device: Device, ceiling: np.ndarray, present: np.ndarray, gravity: float, steps: int
) -> np.ndarray:
    """Return the heights of a cloth that has risen from zero under a raster, `ceiling`.

    The ceiling is infinite where nothing stops the cloth. The cloth has nodes only where `present`
    is true. `gravity` is the sag: the sum of a free node's heights over its four neighbours. Each
    step reads only the heights of the step before, so threads cannot race.
    """
    rows, width = len(ceiling), ceiling.shape[1] + 2
    nodes = np.pad(present, 1).astype(np.float32)
    neighbours = nodes[:-2, 1:-1] + nodes[2:, 1:-1] + nodes[1:-1, :-2] + nodes[1:-1, 2:]
    weights = device.put(np.pad(present / np.maximum(neighbours, 1), 1).ravel())
    limits = np.pad(np.where(present, ceiling, np.float32(0)), 1).ravel()
    old, new = device.put(np.minimum(limits, 0)), device.put(np.minimum(limits, 0))
    limits = device.put(limits)
    for _ in range(steps):
        device.run(relax_node, rows * width, old, new, limits, weights, width, np.float32(gravity))
        old, new = new, old
    return device.get(old).reshape(rows + 2, width)[1:-1, 1:-1]
