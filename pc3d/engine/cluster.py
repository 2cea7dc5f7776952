"""A runner on Dask distributed. Workers reach the inputs and results by the same paths."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pc3d import __version__, memory, progress
from pc3d.engine.runners import Runner
from pc3d.errors import Pc3dError, StoppedError, missing_extra

PATIENCE = 60  # seconds without a worker

_CONNECTING = 10  # seconds
_SHARE = 0.7  # of a worker's memory limit; beyond it, Dask begins to pause the worker


@dataclass(frozen=True)
class _Cluster(Runner):
    client: Any = None
    address: str = ""
    idle: list[float] = field(default_factory=list)  # when the workers were first missed

    def error_of(self, future: Future[Any]) -> BaseException | None:
        try:
            error = future.exception()
        except CancelledError:
            raise _lost(self.address) from None
        if isinstance(error, CancelledError) or (error and self.client.status != "running"):
            raise _lost(self.address)
        return error

    def check(self) -> None:
        if self.client.status != "running":
            raise _lost(self.address)
        if _workers(self.client):
            self.idle.clear()
            return
        self.idle.append(time.monotonic())
        if self.idle[-1] - self.idle[0] > PATIENCE:
            raise StoppedError(
                f"the scheduler at {self.address} has had no worker for {PATIENCE} s"
            )


@contextmanager
def on_cluster(address: str, budget: int | None, shared: list[Path]) -> Iterator[Runner]:
    """`shared` are paths that the workers must see."""
    try:
        import distributed
    except ImportError:
        raise missing_extra("--scheduler", "dask") from None
    with ExitStack() as stack:
        # Whatever goes wrong is told in one line, not in Dask's tracebacks.
        stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL + 1))
        place = {"scheduler_file" if Path(address).is_file() else "address": address}
        try:
            client = distributed.Client(**place, timeout=_CONNECTING, set_as_default=False)
        except (OSError, ValueError):
            raise Pc3dError(f"--scheduler {address}: no Dask scheduler answers there") from None
        stack.enter_context(client)
        progress.report("Waiting for workers", 0)
        try:
            client.wait_for_workers(1, timeout=PATIENCE)
        except TimeoutError:
            raise Pc3dError(f"--scheduler {address}: no worker came within {PATIENCE} s") from None
        workers = _workers(client)
        limits = [_SHARE * one["memory_limit"] for one in workers if one["memory_limit"]]
        runner = _Cluster(
            _Checking(client.get_executor(pure=False), shared),
            min(one["nthreads"] for one in workers),
            budget or max(int(min(limits, default=memory.default_budget())), memory.LEAST),
            ahead=max(1000, 3 * sum(one["nthreads"] for one in workers)),
            is_local=False,
            client=client,
            address=address,
        )
        try:
            yield runner
        except distributed.comm.CommClosedError:
            raise _lost(address) from None
        except distributed.KilledWorker as error:
            raise StoppedError(
                "workers died on one task, again and again, as when memory is short"
            ) from error


@dataclass(frozen=True)
class _Checking(Executor):
    """Workers come and go, so each task checks the one that it lands on."""

    inner: Executor
    shared: list[Path]

    def submit(self, call: Any, /, *_: Any, **__: Any) -> Future[Any]:
        return self.inner.submit(partial(_checked, call, __version__, self.shared))


def _checked(call: Any, version: str, shared: list[Path]) -> Any:
    import distributed

    worker = distributed.get_worker().address
    if version != __version__:
        raise Pc3dError(f"the worker at {worker} has pc3d {__version__}, not {version}")
    for path in shared:
        if not path.exists():
            raise Pc3dError(
                f"the worker at {worker} cannot see {path}; it must be on shared storage"
            )
    memory.tune_allocator(tight=True)
    return call()


def _workers(client: Any) -> list[dict[str, Any]]:
    return list(client.scheduler_info(n_workers=-1).get("workers", {}).values())


def _lost(address: str) -> StoppedError:
    return StoppedError(f"the scheduler at {address} was lost")
