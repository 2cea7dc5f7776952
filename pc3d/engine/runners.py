"""Running tasks on threads or on a cluster. A task is given paths, and never points."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from pc3d import memory, progress

Result = TypeVar("Result")


class Task(NamedTuple):
    """A call, and the memory that the call needs."""

    call: Callable[[], Any]
    size: int = 0  # bytes


@dataclass(frozen=True)
class Runner:
    """Runs tasks in parallel, as far as each process's memory budget allows."""

    executor: Executor
    threads: int  # of one process
    budget: int  # bytes for one process
    max_pending: int  # tasks that are handed out at a time
    is_local: bool = True
    reserved: int = memory.RESERVED_BYTES

    @property
    def free_bytes(self) -> int:
        """The part of the budget that tasks may use."""
        return self.budget - self.reserved

    def reserve(self, size: int) -> "Runner":
        """Return a runner whose tasks leave `size` more bytes free."""
        return replace(self, reserved=self.reserved + size)

    def threads_per_task(self, tasks: int) -> int:
        """Return the threads that each task may use, so that no thread stays idle."""
        return math.ceil(self.threads / max(tasks, 1)) if self.is_local or tasks == 1 else 1

    def run(self, call: Callable[[], Result]) -> Result:
        """Run one call where the tasks run, and return its result."""
        return self.run_all("", [Task(call)], 1)[0]

    def run_all(
        self,
        activity: str,
        tasks: Iterable[Task],
        count: int,
        is_tolerated: Callable[[BaseException], bool] = lambda error: False,
    ) -> list[Any]:
        """Return the results in order. A tolerated error is a result; other errors are raised."""
        results: dict[int, Any] = {}
        for number, future in self._as_completed(tasks, count):
            error = self.error_of(future)
            if error and not is_tolerated(error):
                raise error
            results[number] = error or future.result()
            if activity:
                progress.report(activity, len(results) / count)
        return [results[number] for number in range(len(results))]

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        """Hand one call to a thread or a worker."""
        return self.executor.submit(call)

    def error_of(self, future: Future[Any]) -> BaseException | None:
        """Return the error of a finished task, or None."""
        return future.exception()

    def check_alive(self) -> None:
        """Raise an error if no task can finish any more. This is called while none does."""

    def _as_completed(self, tasks: Iterable[Task], count: int) -> Iterator[tuple[int, Future[Any]]]:
        waiting = enumerate(tasks)
        running: dict[Future[Any], int] = {}
        if count == 1 and self.is_local:  # on this thread, the task can report its own progress
            future: Future[Any] = Future()
            try:
                future.set_result(next(waiting)[1].call())
            except Exception as error:
                future.set_exception(error)
            yield 0, future
        while True:
            for number, task in islice(waiting, self.max_pending - len(running)):
                call = partial(_run_within_budget, task, self.free_bytes)
                running[self.submit(call)] = number
            if not running:
                return
            done, _ = wait(running, 2, FIRST_COMPLETED)
            if not done:
                self.check_alive()
            for future in done:
                yield running.pop(future), future


def _run_within_budget(task: Task, free_bytes: int) -> Any:
    with memory.claim(task.size, free_bytes):
        return task.call()


@contextmanager
def thread_runner(threads: int, budget: int | None) -> Iterator[Runner]:
    """Yield a runner that uses this machine's threads."""
    if budget:
        memory.tune_allocator(tight=True)
    pool = ThreadPoolExecutor(threads)
    try:
        yield Runner(pool, threads, budget or memory.default_budget(), 2 * threads + 2)
    finally:
        pool.shutdown(cancel_futures=True)
