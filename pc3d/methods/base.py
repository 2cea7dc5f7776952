"""What a method is: its options, and a call that labels points."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.options import Options


@dataclass(frozen=True)
class Labels:
    of_point: np.ndarray  # (n,) int32: a segment from 0, or -1 for no tree
    # For each segment, from a method that has judged them itself; NaN if it gives no figure.
    confidence: np.ndarray | None = None
    fringe: np.ndarray | None = None  # (n,) points of a tree that its outline need not take in
    excludes_roofs: bool = False


@dataclass(frozen=True)
class Method(Options):
    name: ClassVar[str]
    # Seconds that one core spends, on a million points, in kernels that a GPU could run instead.
    kernel_seconds: ClassVar[float] = 0
    bytes_a_m2: ClassVar[float] = 100  # of a tile, that it holds at its peak
    buffer: ClassVar[int] = 24  # metres around a tile that have a say in its trees
    needs_trunks: ClassVar[bool] = False

    def prepare(self) -> None:
        """Load what the method needs, so that a fault shows before the cloud is read."""

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        raise NotImplementedError
