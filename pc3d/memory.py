"""The memory budget of a job, and the means of staying within that budget."""

import contextlib
import ctypes
import math
import numbers
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from pc3d.errors import OptionError

RESERVED_BYTES = 290_000_000  # for Python, the kernels and a model
GDAL_BYTES = 120_000_000  # taken once rasters or map layers are read or written
MIN_BUDGET = 500_000_000  # bytes; less leaves no room for a tile

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def parse_size(size: str | float) -> int:
    """Return the bytes in a size such as `4GB`, `1.5 g` or `800MiB`.

    A small number without a unit is refused, because it could mean megabytes or gigabytes.
    """
    match = re.fullmatch(r"(\d+(?:[.,]\d{1,2})?) *(?:([kmgt])(i?)b?|b?)", str(size).strip().lower())
    if isinstance(size, numbers.Real) and 1e7 <= size < 1e18:
        count = float(size)
    elif match and (match[2] or len(match[1]) > 7):
        base = 1024 if match[3] else 1000
        count = float(match[1].replace(",", ".")) * base ** " kmgt".index(match[2] or " ")
    else:
        raise OptionError(
            f"--memory needs a size with its unit, such as 4GB or 800MB, not {size!r}"
        )
    if count < MIN_BUDGET:
        raise OptionError(f"--memory must be at least {format_size(MIN_BUDGET)}, not {size}")
    return int(count)


def format_size(size: float) -> str:
    """Return a number of bytes, rounded up, in the form that `--memory` takes."""
    return f"{math.ceil(size / 1e8) / 10:g}GB" if size > 1e9 else f"{math.ceil(size / 1e7) * 10}MB"


def default_budget() -> int:
    """Return half of the machine's memory, or half of the container's limit if that is less."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return max(min(limits) // 2, MIN_BUDGET)


def tune_allocator(tight: bool) -> None:
    """Stop glibc from hoarding each thread's large arrays, which adds a quarter to the peak.

    Unless memory is `tight`, glibc keeps enough that a tile reuses the pages of the last tile.
    """
    with contextlib.suppress(OSError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_THRESHOLD, (4 if tight else 32) << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, (64 if tight else 256) << 20)
        libc.mallopt(_M_ARENA_MAX, 1)


def trim() -> None:
    """Return freed memory to the system, before the next phase of a job takes its share."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


_claims_changed = threading.Condition()
_claims: list[int] = []


@contextlib.contextmanager
def claim(size: int, limit: int) -> Iterator[None]:
    """Wait until `size` more bytes fit within this process's `limit`, or no other task runs."""
    with _claims_changed:
        _claims_changed.wait_for(lambda: not any(_claims) or sum(_claims) + size <= limit)
        _claims.append(size)
    try:
        yield
    finally:
        with _claims_changed:
            _claims.remove(size)
            _claims_changed.notify_all()
