"""The hidden folder that holds a job's work until it is finished, so that it can be resumed.

Each piece of work is named by all that it depends on, and appears whole or not at all. So work
that is found there is right, and a task that runs twice does no harm.
"""

import contextlib
import hashlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from pc3d import __version__
from pc3d.errors import Pc3dError, StoppedError
from pc3d.io.folder import UNFINISHED_PREFIX, clear_staging, writing_in
from pc3d.options import PathLike

WORK = f"{UNFINISHED_PREFIX}work"


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_needed = False  # even though the job has ended

    def keep_only(self, kind: str, wanted: Collection[Path]) -> None:
        """Clear what other inputs or settings left behind."""
        for one in set(self.folder.glob(f"{kind}-*")) - set(wanted):
            _remove(one)


@contextlib.contextmanager
def workspace(output: PathLike | None) -> Iterator[Workspace]:
    if output is None:
        with (
            writing_in(Path(tempfile.gettempdir())),
            tempfile.TemporaryDirectory("-pc3d") as folder,
        ):
            yield Workspace(Path(folder))
        return
    work = Workspace(Path(output, WORK).absolute())
    try:
        with writing_in(Path(output)), _held(work):
            yield work
    except StoppedError as error:
        if not work.folder.exists():
            raise
        raise StoppedError(f"{error}; the same command will go on from here") from error.__cause__


@contextlib.contextmanager
def _held(work: Workspace) -> Iterator[None]:
    resumed = work.folder.exists()
    work.folder.mkdir(exist_ok=True)
    try:
        lock = filelock.FileLock(work.folder / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise Pc3dError(f"{work.folder.parent}: another run is writing here") from None
    try:
        with lock:
            clear_staging(work.folder.parent)
            work.keep_only("making", ())
            yield
    except BaseException as error:
        # After a refusal there is nothing to resume, unless an earlier run left it.
        refused = isinstance(error, Pc3dError) and not isinstance(error, StoppedError)
        work.is_needed |= (resumed or not refused) and any(work.folder.glob("read-*"))
        raise
    finally:
        if not work.is_needed:
            _remove(work.folder)


def key_of(*causes: Any) -> str:
    text = json.dumps([__version__, *causes], default=str, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def stamp(path: PathLike) -> list[Any]:
    """What changes when a file does, or a folder's files do."""
    path = Path(path).resolve()
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    stats = ((one, one.stat()) for one in files if one.is_file())
    return [(str(one), about.st_size, about.st_mtime_ns) for one, about in stats]


@contextlib.contextmanager
def making(target: Path) -> Iterator[Path]:
    """A path to make a file or folder at, which becomes `target` when the block succeeds."""
    draft = target.with_name(f"making-{uuid.uuid4().hex}")
    try:
        yield draft
        try:
            draft.replace(target)
        except OSError:
            if not target.exists():  # else a twin of this task was quicker
                raise
    finally:
        _remove(draft)


def save_arrays(path: Path, about: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """A line of JSON, then the bytes. Unlike `savez`, this neither copies nor sums them."""
    layout, size = {}, 0
    for name, array in arrays.items():
        layout[name] = array.dtype.str, array.shape, size
        size += array.nbytes
    with making(path) as draft, draft.open("wb") as stream:
        stream.write(json.dumps([about, layout, size]).encode() + b"\n")
        for array in arrays.values():
            stream.write(np.ascontiguousarray(array).ravel().view(np.uint8).data)


def read_about(path: Path) -> dict[str, Any] | None:
    """None if the file is missing, or was cut short by a power failure."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as stream:
        about, _, size = json.loads(stream.readline())
        return about if stream.tell() + size == stream.seek(0, 2) else None
    return None


def read_arrays(path: Path, names: Iterable[str]) -> list[np.ndarray]:
    with path.open("rb") as stream:
        layout, start, arrays = json.loads(stream.readline())[1], stream.tell(), []
        for kind, shape, offset in (layout[name] for name in names):
            stream.seek(start + offset)
            arrays.append(fill(stream, np.empty(shape, kind)))
    return arrays


def fill(stream: Any, array: np.ndarray) -> np.ndarray:
    if stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
        raise Pc3dError(f"{stream.name}: this unfinished work is damaged; delete its {WORK} folder")
    return array


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
