"""What a method is: its options, and a call that labels points."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cuda_ops.kernel import Device
from pc3d.canopy import Canopy
from pc3d.options import Options


@dataclass(frozen=True)
class Method(Options):
    name: ClassVar[str]
    # Seconds that one core spends, on a million points, in kernels that a GPU could run instead.
    kernel_seconds: ClassVar[float] = 0

    def __call__(self, canopy: Canopy, device: Device) -> np.ndarray:
        """An int32 label for each of the canopy's points: 0 or more, or -1 for no tree."""
        raise NotImplementedError
