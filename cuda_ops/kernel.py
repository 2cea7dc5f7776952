"""The decorators that compile kernels, and the device that runs kernels on the CPU.

A kernel is the work for one element, `body(i, *arguments)`. It allocates nothing and writes only
what element `i` owns, so any order of elements gives the same result on any device.
"""

import contextlib
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# A plain Python number would turn a kernel's float32 arithmetic into float64.
ZERO, HALF, ONE, TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)

# Reference counts are off: they cost more than a small body does, and double the time to compile.
_NUMBA_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_FASTMATH = {"reassoc", "nsz", "contract"}  # lets sums be vectorised; NaN and infinity keep working
_MIN_THREADED_SECONDS = 0.002  # less work than this is not worth starting threads for
_PROBE_PARTS = 32  # one of this many parts of the elements is timed, to estimate the whole
_CHUNKS_PER_THREAD = 4  # evens out the load where elements differ in cost
_SOURCE_CRC = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))

SHARED: list[Callable[..., Any]] = []  # every function that a GPU may be asked to compile


def shared(function: Function) -> Function:
    """Make a helper function callable from kernels, on any device."""
    register_jitable(**_NUMBA_OPTIONS, fastmath=_FASTMATH, forceinline=True)(function)
    SHARED.append(function)
    return function


def serial(function: Function, **options: Any) -> Function:
    """Compile a sequential loop for the CPU, with any further `options` of `numba.njit`.

    The loop must not allocate. It releases the GIL, so that tiles run side by side.
    """
    compiled = numba.njit(**_NUMBA_OPTIONS, **options, nogil=True)(function)
    with contextlib.suppress(RuntimeError):  # neither the package nor the home folder is writable
        compiled.enable_caching()
    return compiled


class Kernel:
    """Decorate the work for one element, so that `Device.run` can loop over it."""

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = shared(body)
        version = _SOURCE_CRC  # Numba's cache watches the loop's closure, but not the body's file

        def loop(start: int, stop: int, arguments: tuple[Any, ...]) -> int:
            for i in range(max(start, 0), stop):  # an index that cannot be negative is faster
                body(i, *arguments)
            return version

        loop.__qualname__ = body.__name__  # gives each kernel its own cache file
        self.loop: Callable[..., int] = serial(loop, fastmath=_FASTMATH)


class Device(Protocol):
    """A device is where kernels run: the CPU or a GPU. A kernel sees only the device's arrays."""

    def put(self, array: np.ndarray) -> Any:
        """Return the device's version of a host array."""

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> Any:
        """Return an uninitialised array on the device."""

    def get(self, array: Any) -> np.ndarray:
        """Return the host's version of a device array."""

    def run(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        """Call `kernel(i, *arguments)` for each `i` below `count`, in any order."""


@dataclass(frozen=True)
class Cpu:
    """The `Device` that runs kernels on threads of this process."""

    threads: int = 1

    def put(self, array: np.ndarray) -> np.ndarray:
        """Return the array in C order, which copies it only if needed."""
        return np.ascontiguousarray(array)

    def empty(self, shape: int | tuple[int, ...], dtype: type) -> np.ndarray:
        """Return an uninitialised array."""
        return np.empty(shape, dtype)

    def get(self, array: np.ndarray) -> np.ndarray:
        """Return the array itself, which is already on the host."""
        return array

    def run(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        """Run a kernel on `count` elements, on several threads if the work is long enough."""
        # An element costs from one to thousands of nanoseconds, so a few are timed first.
        probed = count if self.threads == 1 else count // _PROBE_PARTS
        began = time.perf_counter()
        kernel.loop(0, probed, arguments)
        seconds_left = (_PROBE_PARTS - 1) * (time.perf_counter() - began)
        if probed == count or seconds_left < _MIN_THREADED_SECONDS:
            kernel.loop(probed, count, arguments)
            return
        cuts = np.linspace(probed, count, _CHUNKS_PER_THREAD * self.threads + 1, dtype=int).tolist()
        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(kernel.loop, cuts[:-1], cuts[1:], repeat(arguments)))
