"""Files for libraries that would hide a failure to write, as GDAL and lazrs do."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def checked_writes() -> Iterator[Callable[..., Any]]:
    """An `open` whose files take every write. The first real failure is raised at the end."""
    failures: list[OSError] = []

    class Watched(io.FileIO):
        def write(self, data: Any) -> int:
            rest = memoryview(data)
            try:
                while rest and not failures:
                    rest = rest[super().write(rest) :]
            except OSError as error:
                failures.append(error)
            return len(data)

    try:
        yield lambda name, mode="rb": Watched(name, mode.replace("t", ""))
    finally:
        if failures:
            raise failures[0]
