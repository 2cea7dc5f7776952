"""Running tasks, on this machine's threads or on a cluster's. A task takes and gives no points."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from pc3d import memory, progress

Outcome = TypeVar("Outcome")


class Task(NamedTuple):
    call: Callable[[], Any]
    size: int = 0  # bytes that it needs


@dataclass(frozen=True)
class Runner:
    executor: Executor
    threads: int  # of one process
    budget: int  # of one process
    ahead: int  # tasks that are handed out at a time
    is_local: bool = True

    @property
    def room(self) -> int:
        return self.budget - memory.RESERVED

    def less(self, held: int) -> "Runner":
        """For a stage in which so many bytes are taken already."""
        return replace(self, budget=self.budget - held)

    def threads_for(self, tasks: int) -> int:
        """Threads that have no task of their own help those that do."""
        return -(-self.threads // max(tasks, 1)) if self.is_local or tasks == 1 else 1

    def one(self, call: Callable[[], Outcome]) -> Outcome:
        return self.each("", [Task(call)], 1)[0]

    def each(
        self,
        stage: str,
        tasks: Iterable[Task],
        count: int,
        tolerated: Callable[[BaseException], bool] = lambda error: False,
    ) -> list[Any]:
        """The outcomes, in order. A `tolerated` error is one; any other stops the tasks."""
        outcomes: dict[int, Any] = {}
        for number, future in self._finishing(tasks, count):
            error = self.error_of(future)
            if error and not tolerated(error):
                raise error
            outcomes[number] = error or future.result()
            if stage:
                progress.report(stage, len(outcomes) / count)
        return [outcomes[number] for number in range(len(outcomes))]

    def error_of(self, future: Future[Any]) -> BaseException | None:
        return future.exception()

    def check(self) -> None:
        """Called while nothing finishes. Raises if nothing will."""

    def _finishing(self, tasks: Iterable[Task], count: int) -> Iterator[tuple[int, Future[Any]]]:
        waiting = enumerate(tasks)
        running: dict[Future[Any], int] = {}
        if count == 1 and self.is_local:  # in this thread, it can report its own progress
            future: Future[Any] = Future()
            try:
                future.set_result(next(waiting)[1].call())
            except Exception as error:
                future.set_exception(error)
            yield 0, future
        while True:
            for number, task in islice(waiting, self.ahead - len(running)):
                running[self.executor.submit(partial(_claiming, task, self.room))] = number
            if not running:
                return
            done, _ = wait(running, 2, FIRST_COMPLETED)
            if not done:
                self.check()
            for future in done:
                yield running.pop(future), future


def _claiming(task: Task, room: int) -> Any:
    with memory.claim(task.size, room):
        return task.call()


@contextmanager
def thread_runner(threads: int, budget: int | None) -> Iterator[Runner]:
    if budget:
        memory.tune_allocator(tight=True)
    pool = ThreadPoolExecutor(threads)
    try:
        yield Runner(pool, threads, budget or memory.default_budget(), 2 * threads + 2)
    finally:
        pool.shutdown(cancel_futures=True)
