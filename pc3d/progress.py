"""Reporting how far a job has come, and timing its steps."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, float], None]

_watcher: ContextVar[Watcher] = ContextVar("watcher", default=lambda stage, done: None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Make the jobs inside this block call `watcher(stage, done)`, with `done` from 0 to 1."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def muted() -> AbstractContextManager[None]:
    """Hide the progress of a job that is only a small step of a larger job."""
    return watching(lambda stage, done: None)


def within(name: str, step: int, steps: int) -> AbstractContextManager[None]:
    """Show the progress of the job inside this block as one of several equal steps."""
    outer = _watcher.get()
    return watching(lambda stage, done: outer(name, (step + done) / steps))


def report(stage: str, done: float) -> None:
    """Tell the current watcher what share of a stage is done."""
    _watcher.get()(stage, done)


class Stopwatch:
    """Adds up the seconds that each step of a job takes."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._last = time.perf_counter()

    def lap(self, step: str) -> None:
        """Charge the time since the last lap to `step`."""
        now = time.perf_counter()
        self.seconds[step] += now - self._last
        self._last = now

    def as_json(self) -> dict[str, float]:
        """Return the total and the seconds of each step, to the millisecond."""
        seconds = {"total": sum(self.seconds.values()), **self.seconds}
        return {step: round(value, 3) for step, value in seconds.items()}
