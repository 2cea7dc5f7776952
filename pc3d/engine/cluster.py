"""A runner on Dask distributed. Workers reach the inputs and results by the same paths."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pc3d import __version__, memory, progress
from pc3d.engine.runners import Runner
from pc3d.errors import Pc3dError, StoppedError, missing_extra

WORKER_TIMEOUT = 60  # seconds that a job waits without a worker

_CONNECT_TIMEOUT = 10  # seconds
_MEMORY_SHARE = 0.7  # of a worker's memory limit, beyond which Dask begins to pause the worker


@dataclass(frozen=True, kw_only=True)
class _DaskRunner(Runner):
    client: Any
    address: str
    shared_paths: list[Path]
    idle_times: list[float] = field(default_factory=list)  # when the cluster had no workers

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        """Workers come and go, so each task checks the worker that it lands on."""
        return super().submit(partial(_check_worker_and_call, call, __version__, self.shared_paths))

    def error_of(self, future: Future[Any]) -> BaseException | None:
        try:
            error = future.exception()
        except CancelledError:
            raise _lost_scheduler(self.address) from None
        if isinstance(error, CancelledError) or (error and self.client.status != "running"):
            raise _lost_scheduler(self.address)
        return error

    def check_alive(self) -> None:
        if self.client.status != "running":
            raise _lost_scheduler(self.address)
        if _workers(self.client):
            self.idle_times.clear()
            return
        self.idle_times.append(time.monotonic())
        if self.idle_times[-1] - self.idle_times[0] > WORKER_TIMEOUT:
            raise StoppedError(
                f"the scheduler at {self.address} has had no worker for {WORKER_TIMEOUT} s"
            )


@contextmanager
def cluster_runner(address: str, budget: int | None, shared_paths: list[Path]) -> Iterator[Runner]:
    """Yield a runner on a Dask cluster, whose workers must see the `shared_paths`."""
    try:
        import distributed
    except ImportError:
        raise missing_extra("--scheduler", "dask") from None
    with ExitStack() as stack:
        # Whatever goes wrong is told in one line, not in Dask's tracebacks.
        stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL + 1))
        location = {"scheduler_file" if Path(address).is_file() else "address": address}
        try:
            client = distributed.Client(**location, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        except (OSError, ValueError):
            raise Pc3dError(
                f"--scheduler {address}: no Dask scheduler answers at this address"
            ) from None
        stack.enter_context(client)
        progress.report("Waiting for workers", 0)
        try:
            client.wait_for_workers(1, timeout=WORKER_TIMEOUT)
        except TimeoutError:
            raise Pc3dError(
                f"--scheduler {address}: no worker came within {WORKER_TIMEOUT} s"
            ) from None
        workers = _workers(client)
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        default_budget = int(_MEMORY_SHARE * min(limits)) if limits else memory.default_budget()
        runner = _DaskRunner(
            client.get_executor(pure=False),
            min(worker["nthreads"] for worker in workers),
            budget or max(default_budget, memory.MIN_BUDGET),
            max_pending=max(1000, 3 * sum(worker["nthreads"] for worker in workers)),
            is_local=False,
            client=client,
            address=address,
            shared_paths=shared_paths,
        )
        try:
            yield runner
        except distributed.comm.CommClosedError:
            raise _lost_scheduler(address) from None
        except distributed.KilledWorker as error:
            raise StoppedError(
                "workers died again and again on one task, perhaps for lack of memory"
            ) from error


def _check_worker_and_call(call: Any, version: str, shared_paths: list[Path]) -> Any:
    import distributed

    worker = distributed.get_worker().address
    if version != __version__:
        raise Pc3dError(f"the worker at {worker} has pc3d {__version__}, not {version}")
    for path in shared_paths:
        if not path.exists():
            raise Pc3dError(
                f"the worker at {worker} cannot see {path}, which must be on shared storage"
            )
    memory.tune_allocator(tight=True)
    return call()


def _workers(client: Any) -> list[dict[str, Any]]:
    return list(client.scheduler_info(n_workers=-1).get("workers", {}).values())


def _lost_scheduler(address: str) -> StoppedError:
    return StoppedError(f"the scheduler at {address} was lost")
