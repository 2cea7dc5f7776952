"""Disjoint sets, stored as each element's parent. The root of a set is its own parent."""

import numpy as np

from cuda_ops.kernel import serial


@serial
def find_root(parents: np.ndarray, element: int) -> int:
    """Return the root of an element's set."""
    while parents[element] != element:
        element = parents[element]
    return element


@serial
def compress_paths(parents: np.ndarray) -> None:
    """Replace each element's parent with its root."""
    for i in range(len(parents)):
        parents[i] = find_root(parents, parents[i])


def label_sets(parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's set, numbered from 0, and each set's root. This changes `parents`."""
    is_root = parents == np.arange(len(parents), dtype=np.int32)
    compress_paths(parents)
    return (np.cumsum(is_root, dtype=np.int32) - 1).take(parents), np.flatnonzero(is_root)
