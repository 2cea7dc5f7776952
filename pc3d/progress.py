"""Telling whoever is watching how far a job has come, and timing its stages."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, float], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within this block, jobs call `watcher(stage, share_of_it_done)`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def muted() -> AbstractContextManager[None]:
    """For a job that is only a step of a larger one."""
    return watching(lambda stage, done: None)


def within(name: str, step: int, steps: int) -> AbstractContextManager[None]:
    """For a job that is one of several alike: its progress shows as a part of theirs."""
    outer = _watcher.get() or (lambda stage, done: None)
    return watching(lambda stage, done: outer(name, (step + done) / steps))


def report(stage: str, done: float) -> None:
    if watcher := _watcher.get():
        watcher(stage, done)


class Clock:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Charge the time since the last lap to `stage`."""
        now = time.perf_counter()
        self.seconds[stage] += now - self._last  # type: ignore[assignment]
        self._last = now
