"""Choosing where kernels run."""

import importlib.util

from cuda_ops.kernel import Cpu, Device
from pc3d.errors import Pc3dError

# Starting CUDA and compiling for it takes seconds, so a GPU must spare the CPU more than this.
_WORTH_A_GPU = 15


def why_no_gpu() -> str | None:
    if not importlib.util.find_spec("numba_cuda_mlir"):
        return "CUDA support is not installed; in pc3d's source folder, run: pip install '.[cuda]'"
    from cuda_ops import gpu

    return None if gpu.is_present() else "no CUDA GPU was found; use --device cpu or auto"


def require(device: str) -> None:
    if device == "cuda" and (reason := why_no_gpu()):
        raise Pc3dError(f"--device cuda: {reason}")


def choose(device: str, cpu_seconds: float, threads: int) -> tuple[str, Device]:
    """`cpu_seconds` is how long the job would wait for the CPU to run its kernels."""
    require(device)
    if device == "cuda" or (device == "auto" and cpu_seconds > _WORTH_A_GPU and not why_no_gpu()):
        from cuda_ops.gpu import Gpu

        return "cuda", Gpu()
    return "cpu", Cpu(threads)
