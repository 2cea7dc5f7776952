"""How kernels are declared, and the launcher that runs them on the CPU.

A kernel is the work for one element, `body(i, *arguments)`. It allocates nothing and writes only
what element `i` owns, so any order of elements gives the same result on any device.
"""

import contextlib
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# No reference counts: they cost more than a small body does, and double the time to compile.
_LEAN = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_SIMD = {"reassoc", "nsz", "contract"}  # lets sums be vectorised; NaN and infinity keep working
_WORTH_THREADS = 0.002  # seconds of work
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))

SHARED: list[Callable[..., Any]] = []  # every function that a GPU may be asked to compile


def shared(function: Function) -> Function:
    """Make a function callable from kernels."""
    register_jitable(**_LEAN, fastmath=_SIMD, forceinline=True)(function)
    SHARED.append(function)
    return function


def serial(function: Function) -> Function:
    """Compile a sequential CPU loop. It allocates nothing, so that tiles run side by side."""
    return _compiled(function)


def _compiled(function: Function, **options: Any) -> Function:
    compiled = numba.njit(**_LEAN, **options, nogil=True)(function)
    with contextlib.suppress(RuntimeError):  # neither the package nor the home folder is writable
        compiled.enable_caching()
    return compiled


class Kernel:
    """Decorates the work for one element; `Device.run` loops over it."""

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = shared(body)
        version = _SOURCES  # Numba's cache watches the launcher's closure, but not the body's file

        def loop(start: int, stop: int, arguments: tuple[Any, ...]) -> int:
            for i in range(max(start, 0), stop):  # known to be positive, i is cheap to index with
                body(i, *arguments)
            return version

        loop.__qualname__ = body.__name__  # a cache file of its own
        self.loop: Callable[..., int] = _compiled(loop, fastmath=_SIMD)


class Device(Protocol):
    """Where kernels run. Arrays are `put` there first, and results are fetched with `get`."""

    def put(self, array: np.ndarray) -> Any: ...

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> Any: ...

    def get(self, array: Any) -> np.ndarray: ...

    def run(self, kernel: Kernel, count: int, *arguments: Any) -> None: ...


@dataclass(frozen=True)
class Cpu:
    threads: int = 1

    def put(self, array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array)

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> np.ndarray:
        return np.empty(shape, dtype)

    def get(self, array: np.ndarray) -> np.ndarray:
        return array

    def run(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        # Elements cost from one to thousands of nanoseconds, so time a few before sharing out.
        first = count if self.threads == 1 else count // 32
        began = time.perf_counter()
        kernel.loop(0, first, arguments)
        if first == count or 31 * (time.perf_counter() - began) < _WORTH_THREADS:
            kernel.loop(first, count, arguments)
            return
        cuts = np.linspace(first, count, 4 * self.threads + 1).astype(int).tolist()
        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(lambda span: kernel.loop(*span, arguments), pairwise(cuts)))
