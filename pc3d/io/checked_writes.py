"""These files report a failure to write, which libraries such as GDAL and lazrs would hide."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def checked_writes() -> Iterator[Callable[..., Any]]:
    """Yield an `open` whose files accept every write, and raise the first failure at the end."""
    failures: list[OSError] = []

    class CheckedFile(io.FileIO):
        def write(self, data: Any) -> int:
            unwritten = memoryview(data)
            try:
                while unwritten and not failures:
                    unwritten = unwritten[super().write(unwritten) :]
            except OSError as error:
                failures.append(error)
            return len(data)

    try:
        yield lambda name, mode="rb": CheckedFile(name, mode.replace("t", ""))
    finally:
        if failures:
            raise failures[0]
