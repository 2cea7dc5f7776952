"""Choosing whether kernels run on the CPU or on a GPU."""

import importlib.util

from cuda_ops.kernel import Cpu, Device
from pc3d.errors import Pc3dError, missing_extra

# Starting CUDA and compiling for it takes seconds, so a shorter job gains nothing.
_MIN_SECONDS_FOR_GPU = 15


def why_no_gpu() -> str | None:
    """Return the reason why no GPU can be used, or None if one can."""
    if not importlib.util.find_spec("numba_cuda_mlir"):
        return str(missing_extra("CUDA support", "cuda"))
    from cuda_ops import gpu

    return None if gpu.is_present() else "no CUDA GPU was found; use --device cpu or auto"


def require(device: str) -> None:
    """Raise an error if the user asks for a GPU and none can be used."""
    if device == "cuda" and (reason := why_no_gpu()):
        raise Pc3dError(f"--device cuda: {reason}")


def choose(device: str, cpu_seconds: float, threads: int) -> tuple[str, Device]:
    """Return a device and its name, for kernels that take `cpu_seconds` on the CPU."""
    require(device)
    is_long = cpu_seconds > _MIN_SECONDS_FOR_GPU
    if device == "cuda" or (device == "auto" and is_long and not why_no_gpu()):
        from cuda_ops.gpu import Gpu

        return "cuda", Gpu()
    return "cpu", Cpu(threads)
