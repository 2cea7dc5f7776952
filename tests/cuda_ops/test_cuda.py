import importlib
import os
import pkgutil
import sys
from itertools import pairwise

import numpy as np
import pytest

import cuda_ops
import pc3d
from cuda_ops import cloth, facets, sampling
from cuda_ops.kernel import Cpu, Kernel
from pc3d.engine import devices
from pc3d.methods import METHODS
from tests.helpers import BY_CROWNS, cones_with_trunks, share_found

if not (os.environ.get("CI") and sys.platform == "linux"):
    pytest.importorskip("numba_cuda_mlir")

import numba_cuda_mlir.tools
from numba_cuda_mlir import cuda
from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

from cuda_ops import gpu

KERNELS = {
    name: kernel
    for module in pkgutil.iter_modules(cuda_ops.__path__)
    for name, kernel in vars(importlib.import_module(f"cuda_ops.{module.name}")).items()
    if isinstance(kernel, Kernel)
}
needs_gpu = pytest.mark.skipif(not gpu.is_present(), reason="no CUDA GPU")


class DeviceArray:
    """A wrapper that keeps the host from using an array directly."""

    def __init__(self, array):
        self._array = array


class StandInDevice:
    """A device with its own memory, which runs kernels on the CPU and records their signatures."""

    def __init__(self):
        self.signatures = {}

    def put(self, array):
        return DeviceArray(np.array(array, order="C"))

    def empty(self, shape, dtype):
        return DeviceArray(np.full(shape, 77, dtype))

    def get(self, array):
        return array._array.copy()

    def run(self, kernel, count, *arguments):
        assert not any(isinstance(value, np.ndarray) for value in arguments)
        arguments = tuple(getattr(value, "_array", value) for value in arguments)
        self.signatures.setdefault(kernel, set()).add(typeof(arguments))
        # The elements run backwards, since a GPU keeps to no order.
        cuts = np.linspace(count, 0, 8).astype(int).tolist()
        for stop, start in pairwise(cuts):
            kernel.loop(start, stop, arguments)


@pytest.fixture(scope="module")
def stand_in():
    """Return the stand-in device after every kernel has run on it, and each method's labels."""
    device, xyz = StandInDevice(), cones_with_trunks()
    sampling.sample_and_group(device, np.random.default_rng(0).random((3, 50, 3)), 8, 0.3, 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "choose", lambda *_: ("cuda", device))
        pc3d.ground(xyz, ground="ptd")
        assert facets.measure_facet in device.signatures, "the job did not use the stand-in device"
        return device, {name: pc3d.segment(xyz, method=name).labels for name in METHODS}


@pytest.mark.parametrize("method", METHODS)
def test_methods_work_on_a_device_with_its_own_memory(stand_in, method):
    assert (stand_in[1][method] == pc3d.segment(cones_with_trunks(), method=method).labels).all()


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_compiles_to_ptx_with_one_signature(stand_in, name, monkeypatch):
    def capability(as_type=str):
        return (9, 0) if as_type is tuple else "sm_90"

    monkeypatch.setattr(numba_cuda_mlir.tools, "get_gpu_compute_capability", capability)
    (signature,) = stand_in[0].signatures[KERNELS[name]]
    ptx, _ = cuda.compile_ptx(gpu.entry_point(KERNELS[name]), (typeof(1), signature), cc=(9, 0))
    assert ".entry" in ptx and "st.global" in ptx


@needs_gpu
def test_cloth_agrees_on_the_gpu():
    ceiling = np.random.default_rng(0).normal(1, 1, (200, 300)).astype(np.float32)
    cpu, cuda = (
        cloth.settle_cloth(device, ceiling, ceiling < 3, 0.1, 40) for device in (Cpu(), gpu.Gpu())
    )
    np.testing.assert_allclose(cuda, cpu, atol=1e-4)


@needs_gpu
def test_sampling_agrees_on_the_gpu():
    clouds = np.random.default_rng(0).integers(0, 99, (40, 500, 3))  # whole, so no rounding
    cpu, cuda = (
        sampling.sample_and_group(device, clouds, 64, 15, 12) for device in (Cpu(), gpu.Gpu())
    )
    assert (cpu[0] == cuda[0]).all() and (cpu[1] == cuda[1]).all()


@needs_gpu
@pytest.mark.parametrize(
    "options", [{"ground": "ptd"}, *({"method": name} for name in BY_CROWNS)], ids=str
)
def test_trees_agree_on_the_gpu(forest, options):
    cpu, cuda = (pc3d.segment(forest.cloud, device=name, **options) for name in ("cpu", "cuda"))
    assert cuda.run["settings"]["device"] == "cuda"
    assert min(share_found(cpu.trees, cuda.trees), share_found(cuda.trees, cpu.trees)) >= 0.98
