"""The interface of a segmentation method: its options, and a call that labels points."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.options import Options


@dataclass(frozen=True)
class Labels:
    """The segments that a method finds in a canopy, before the clean-up that all methods share.

    Attributes:
        of_point: Each point's segment as an int32 from 0, or -1 for a point that is in no tree.
        confidence: Each segment's confidence, from a method that has judged its segments itself.
            It is NaN if that method gives no figure.
        fringe: Whether each point may be left out of its tree's outline.
        excludes_roofs: Whether the method has already dropped roofs.
    """

    of_point: np.ndarray
    confidence: np.ndarray | None = None
    fringe: np.ndarray | None = None
    excludes_roofs: bool = False


@dataclass(frozen=True)
class Method(Options):
    """The base class of the segmentation methods. The fields of a subclass are its options.

    Attributes:
        name: The value of `--method` that selects the method.
        kernel_seconds: The seconds that one core spends, for each million points, in kernels that
            a GPU could run instead.
        bytes_per_m2: The method's peak memory for each square metre of a tile.
        buffer: The metres around a tile that can affect the tile's trees.
        needs_trunks: Whether the job must find `Canopy.trunks` before it calls the method.
    """

    name: ClassVar[str]
    kernel_seconds: ClassVar[float] = 0
    bytes_per_m2: ClassVar[float] = 100
    buffer: ClassVar[int] = 24
    needs_trunks: ClassVar[bool] = False

    def prepare(self) -> None:
        """Load what the method needs, so that an error shows before the cloud is read."""

    def __call__(self, canopy: Canopy, device: Device) -> Labels:
        """Return the segment of each point of a canopy. Kernels run on `device`."""
        raise NotImplementedError
