"""The launcher that runs kernels through CUDA. No other module imports it."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda, extending

from cuda_ops.kernel import SHARED, Kernel

_THREADS_PER_BLOCK = 128


def is_present() -> bool:
    return bool(cuda.is_available())


@cache
def _register(function: Callable[..., Any]) -> None:
    function.__annotations__ = {}  # this compiler would take them for a kernel's signature
    extending.register_jitable(typing_registry=extending.typing_registry)(function)


def entry_point(kernel: Kernel) -> Callable[..., None]:
    """The function that each GPU thread runs."""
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
    def put(self, array: np.ndarray) -> Any:
        return cuda.to_device(np.ascontiguousarray(array))

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> Any:
        return cuda.device_array(shape, dtype)

    def get(self, array: Any) -> np.ndarray:
        return array.copy_to_host()

    def run(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        if count:
            blocks = -(-count // _THREADS_PER_BLOCK)
            _compiled(kernel)[blocks, _THREADS_PER_BLOCK](count, arguments)
