"""Time AMS3D's mode search alone, on the CPU and on a GPU if there is one, and compare the trees.

    python tools/mode_search.py [POINTS]

It needs only NumPy, SciPy, Numba and, for the GPU, numba-cuda-mlir. Transfers are not timed.
"""

import sys
import time
from typing import Any

import numpy as np

from cuda_ops import mean_shift
from cuda_ops.kernel import Cpu, Device, Kernel
from pc3d.engine.devices import why_no_gpu
from pc3d.parallel import count_cores
from pc3d.simulation.scene import Scene
from pc3d.simulation.sensors import airborne
from pc3d.simulation.stands import STANDS

_SIDE = 96


class Timed:
    def __init__(self, device: Device) -> None:
        self.put, self.empty, self.get = device.put, device.empty, device.get
        self._run, self.seconds = device.run, 0.0

    def run(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        marker, began = self.empty(1, np.int32), time.perf_counter()
        self._run(kernel, count, *arguments)
        self.get(marker)  # waits for the kernel
        if kernel is mean_shift.climb:
            self.seconds = time.perf_counter() - began


def main(wanted: float = 1e7) -> None:
    rng = np.random.default_rng(4)
    scene = Scene(STANDS["conifer"](rng), _SIDE, 0, False, rng)
    xyz = airborne(scene, 5, rng)["xyz"]
    xyz[:, 2] -= scene.terrain.z(xyz[:, 0], xyz[:, 1])
    plot = xyz[xyz[:, 2] > 1]
    across = round((wanted / len(plot)) ** 0.5)
    shifts = np.mgrid[:across, :across, :1].reshape(3, -1, 1).T * _SIDE
    points = (np.floor((plot[:, None] + shifts) * 1024) / 1024).reshape(-1, 3).astype(np.float32)
    cylinder = mean_shift.Cylinder(np.full(len(points), 0.15), 0.135, 0.9)
    given = points, np.ones(len(points), np.float32), (across * _SIDE, across * _SIDE), cylinder

    devices: dict[str, Any] = {f"{count_cores()} cores": Timed(Cpu(count_cores()))}
    if not why_no_gpu():
        from cuda_ops.gpu import Gpu

        devices["GPU"] = Timed(Gpu())
    first = None
    for name, device in devices.items():
        for _ in range(2):  # the first time compiles
            labels = mean_shift.cluster(device, *given, 0.55)
        # A tree is known by its first point.
        names = np.unique(labels, return_index=True)[1][labels]
        first = names if first is None else first
        print(
            f"{name}: {len(points):,} points in {device.seconds:.3f} s, {labels.max() + 1:,} "
            f"modes, {np.mean(names == first):.2%} of points in the same tree as on the CPU"
        )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
