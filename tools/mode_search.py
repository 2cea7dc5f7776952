"""Time AMS3D's mode search alone, on the CPU and on a GPU if there is one.

    python tools/mode_search.py [POINTS]

The script needs only NumPy, SciPy, Numba and, for the GPU, numba-cuda-mlir. Transfers between the
host and the GPU are not timed.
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

_PLOT_SIDE = 96  # metres: one simulated plot is repeated until the cloud is large enough


class TimedDevice:
    """A wrapper of a device that records how long the mode search last took."""

    def __init__(self, device: Device) -> None:
        self.put, self.empty, self.get = device.put, device.empty, device.get
        self._run, self.seconds = device.run, 0.0

    def run(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        """Run a kernel, and wait until it has finished."""
        marker, began = self.empty(1, np.int32), time.perf_counter()
        self._run(kernel, count, *arguments)
        self.get(marker)  # waits for the kernel
        if kernel is mean_shift.seek_mode:
            self.seconds = time.perf_counter() - began


def main(point_count: float = 1e7) -> None:
    """Cluster a simulated forest of about `point_count` points on each device, and print times."""
    rng = np.random.default_rng(4)
    scene = Scene(STANDS["conifer"](rng), _PLOT_SIDE, 0, False, rng)
    xyz = airborne(scene, 5, rng)["xyz"]
    xyz[:, 2] -= scene.terrain.z(xyz[:, 0], xyz[:, 1])
    plot = xyz[xyz[:, 2] > 1]
    repeats = round((point_count / len(plot)) ** 0.5)
    shifts = np.mgrid[:repeats, :repeats, :1].reshape(3, -1, 1).T * _PLOT_SIDE
    points = (np.floor((plot[:, None] + shifts) * 1024) / 1024).reshape(-1, 3).astype(np.float32)
    weights, side = np.ones(len(points), np.float32), repeats * _PLOT_SIDE
    cylinder = mean_shift.Cylinder(np.full(len(points), 0.15), below=0.135, above=0.9)

    devices: dict[str, Any] = {f"{count_cores()} cores": TimedDevice(Cpu(count_cores()))}
    if not why_no_gpu():
        from cuda_ops.gpu import Gpu

        devices["GPU"] = TimedDevice(Gpu())
    for name, device in devices.items():
        for _ in range(2):  # the first run compiles the kernels
            labels = mean_shift.cluster(device, points, weights, (side, side), cylinder, join=0.55)
        print(f"{name}: {len(points):,} points, {labels.max() + 1:,} modes, {device.seconds:.3f} s")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
