"""The memory budget: what it is, and keeping to it."""

import contextlib
import ctypes
import numbers
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from pc3d.errors import OptionError

RESERVED = 290_000_000  # bytes for Python, the kernels and a model
GDAL = 120_000_000  # more, once rasters or layers are read or written
LEAST = 500_000_000

_FACTORS = {"k": 1, "m": 2, "g": 3, "t": 4}
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def parse_size(size: str | float) -> int:
    """Bytes, from such as `4GB`, `1.5 g` or `800MiB`. A small bare number could be anything."""
    typed = re.fullmatch(r"(\d+(?:[.,]\d{1,2})?) *(?:([kmgt])(i?)b?|b?)", str(size).strip().lower())
    if isinstance(size, numbers.Real) and 1e7 <= size < 1e18:
        found = float(size)
    elif typed and (typed[2] or len(typed[1]) > 7):
        base = 1024 if typed[3] else 1000
        found = float(typed[1].replace(",", ".")) * base ** _FACTORS.get(typed[2], 0)
    else:
        raise OptionError(
            f"--memory needs a size with its unit, such as 4GB or 800MB, not {size!r}"
        )
    if found < LEAST:
        raise OptionError(f"--memory must be at least {describe_size(LEAST)}, not {size}")
    return int(found)


def describe_size(size: float) -> str:
    """Rounded up, as `--memory` takes it."""
    return f"{-(-size // 1e8) / 10:g}GB" if size > 1e9 else f"{-(-size // 1e7) * 10:g}MB"


def default_budget() -> int:
    """Half of the machine's memory, or of the container's."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return max(min(limits) // 2, LEAST)


def tune_allocator(tight: bool) -> None:
    """Stop glibc from hoarding each thread's large arrays, which adds a quarter to the peak.

    Unless memory is `tight`, it keeps enough that a tile reuses the pages of the last.
    """
    trim_threshold, mmap_threshold, most_arenas = -1, -3, -8
    with contextlib.suppress(OSError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(mmap_threshold, (4 if tight else 32) << 20)
        libc.mallopt(trim_threshold, (64 if tight else 256) << 20)
        libc.mallopt(most_arenas, 1)


def trim() -> None:
    """Hand back what one stage has freed, before the next takes its share."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


_turns, _taken = threading.Condition(), [0]


@contextlib.contextmanager
def claim(size: int, room: int) -> Iterator[None]:
    """Wait until `size` more bytes fit in this process's `room`, or nothing else is running."""
    with _turns:
        _turns.wait_for(lambda: not _taken[0] or _taken[0] + size <= room)
        _taken[0] += size
    try:
        yield
    finally:
        with _turns:
            _taken[0] -= size
            _turns.notify_all()
