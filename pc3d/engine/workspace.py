"""The hidden folder that holds a job's unfinished work, so that the job can be resumed.

Each piece of work is named by all that it depends on, and appears whole or not at all. Work that
is found in the folder is therefore right, and a task that runs twice does no harm.
"""

import contextlib
import hashlib
import json
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from pc3d import __version__
from pc3d.errors import Pc3dError, StoppedError
from pc3d.io.paths import change_time, move
from pc3d.io.staging import UNFINISHED_PREFIX, clear_staging, writing_in
from pc3d.options import PathLike

WORK_FOLDER = f"{UNFINISHED_PREFIX}work"

_SAMPLES, _SAMPLE_BYTES = 32, 4096  # of a file's content, in its stamp


class Workspace:
    """The folder of a job's unfinished work."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.keep = False  # whether the folder outlives the job

    def keep_only(self, prefix: str, wanted: Collection[Path]) -> None:
        """Delete the work with this prefix that other inputs or settings left behind."""
        for path in set(self.folder.glob(f"{prefix}-*")) - set(wanted):
            _remove(path)


@contextlib.contextmanager
def open_workspace(output: PathLike | None) -> Iterator[Workspace]:
    """Open the work folder inside `output`, or a temporary one if there is no output."""
    if output is None:
        with (
            writing_in(Path(tempfile.gettempdir())),
            tempfile.TemporaryDirectory("-pc3d") as folder,
        ):
            yield Workspace(Path(folder))
        return
    workspace = Workspace(Path(output, WORK_FOLDER).absolute())
    try:
        with writing_in(Path(output)), _locked(workspace):
            yield workspace
    except StoppedError as error:
        if not workspace.folder.exists():
            raise
        raise StoppedError(f"{error}; the same command will go on from here") from error.__cause__


@contextlib.contextmanager
def _locked(workspace: Workspace) -> Iterator[None]:
    resumed = workspace.folder.exists()
    workspace.folder.mkdir(exist_ok=True)
    try:
        lock = filelock.FileLock(workspace.folder / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise Pc3dError(
            f"{workspace.folder.parent}: another run is writing to this folder"
        ) from None
    try:
        with lock:
            clear_staging(workspace.folder.parent)
            workspace.keep_only("draft", ())
            yield
    except BaseException as error:
        # After a refusal there is nothing to resume, unless an earlier run left it.
        refused = isinstance(error, Pc3dError) and not isinstance(error, StoppedError)
        workspace.keep |= (resumed or not refused) and any(workspace.folder.glob("read-*"))
        raise
    finally:
        if not workspace.keep:
            _remove(workspace.folder)


def cache_key(*dependencies: Any) -> str:
    """Return a short name that changes with the dependencies and the pc3d version."""
    text = json.dumps([__version__, *dependencies], default=str, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def file_stamp(path: PathLike) -> list[Any]:
    """Return a value that changes whenever a file, or a folder's files, change."""
    path = Path(path).resolve()
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [_stamp(file) for file in files if file.is_file()]


def _stamp(file: Path) -> tuple[Any, ...]:
    # Some drives, such as memory cards, keep no change time, so the content is sampled too. To read
    # all of it would take too long.
    status, changed, checksum = file.stat(), 0, 0
    with contextlib.suppress(OSError), file.open("rb", buffering=0) as stream:
        changed = change_time(file)
        for start in range(0, status.st_size, max(status.st_size // _SAMPLES, _SAMPLE_BYTES)):
            stream.seek(start)
            checksum = zlib.crc32(stream.read(_SAMPLE_BYTES), checksum)
    return str(file), status.st_size, status.st_mtime_ns, changed, checksum


@contextlib.contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a draft path, whose file or folder becomes `target` if the block succeeds."""
    draft = target.with_name(f"draft-{uuid.uuid4().hex[:12]}")  # Windows limits a path
    try:
        yield draft
        try:
            move(draft, target)
        except OSError:
            if not target.exists():  # if it exists, a second run of this task was quicker
                raise
    finally:
        _remove(draft)


def save_arrays(path: Path, summary: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Save a line of JSON and then the arrays. Unlike `np.savez`, this copies nothing."""
    layout, size = {}, 0
    for name, array in arrays.items():
        layout[name] = array.dtype.str, array.shape, size
        size += array.nbytes
    with atomic_path(path) as draft, draft.open("wb") as stream:
        stream.write(json.dumps([summary, layout, size]).encode() + b"\n")
        for array in arrays.values():
            stream.write(np.ascontiguousarray(array).ravel().view(np.uint8).data)


def read_summary(path: Path) -> dict[str, Any] | None:
    """Return the summary that was saved, or None if the file is missing or cut short."""
    with contextlib.suppress(OSError, ValueError), path.open("rb") as stream:
        summary, _, size = json.loads(stream.readline())
        return summary if stream.tell() + size == stream.seek(0, 2) else None
    return None


def read_arrays(path: Path, names: Iterable[str]) -> list[np.ndarray]:
    """Return the named arrays of a file that `save_arrays` wrote."""
    with path.open("rb") as stream:
        layout, start, arrays = json.loads(stream.readline())[1], stream.tell(), []
        for dtype, shape, offset in (layout[name] for name in names):
            stream.seek(start + offset)
            arrays.append(read_into(stream, np.empty(shape, dtype)))
    return arrays


def read_into(stream: Any, array: np.ndarray) -> np.ndarray:
    """Fill an array from a stream, and return the array."""
    if stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
        raise Pc3dError(
            f"{stream.name}: this unfinished work is damaged; delete the {WORK_FOLDER} folder"
        )
    return array


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
