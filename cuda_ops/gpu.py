"""The device that runs kernels through CUDA. This is the only module that imports CUDA."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda, extending

from cuda_ops.kernel import SHARED, Kernel

_THREADS_PER_BLOCK = 128


def is_present() -> bool:
    """Return whether a CUDA GPU can be used."""
    return bool(cuda.is_available())


@cache
def _register(function: Callable[..., Any]) -> None:
    function.__annotations__ = {}  # the CUDA compiler would read annotations as a signature
    extending.register_jitable(typing_registry=extending.typing_registry)(function)


def entry_point(kernel: Kernel) -> Callable[..., None]:
    """Return the function that each GPU thread runs for a kernel."""
    for function in SHARED:
        _register(function)
    body = kernel.body

    def launch(count: int, arguments: tuple[Any, ...]) -> None:
        i = cuda.grid(1)
        if i < count:
            body(i, *arguments)

    launch.__annotations__ = {}
    return launch


@cache
def _compiled(kernel: Kernel) -> Any:
    return cuda.jit(entry_point(kernel))


class Gpu:
    """The `Device` that runs kernels on a CUDA GPU, with one thread for each element."""

    def put(self, array: np.ndarray) -> Any:
        """Copy a host array to the GPU."""
        return cuda.to_device(np.ascontiguousarray(array))

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> Any:
        """Return an uninitialised array on the GPU."""
        return cuda.device_array(shape, dtype)

    def get(self, array: Any) -> np.ndarray:
        """Copy an array from the GPU to the host."""
        return array.copy_to_host()

    def run(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        """Launch a kernel on `count` elements."""
        if count:
            blocks = (count + _THREADS_PER_BLOCK - 1) // _THREADS_PER_BLOCK
            _compiled(kernel)[blocks, _THREADS_PER_BLOCK](count, arguments)
