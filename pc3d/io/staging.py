"""Results are staged in a hidden folder, and appear only when every file is complete."""

import contextlib
import glob
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pc3d.errors import Pc3dError, StoppedError, cause_of
from pc3d.options import PathLike

RUN_FILE = "run.json"
EVALUATION_FILE = "evaluation.json"
COMPARISON_FILE = "comparison.json"
REPORT_FILE = "report.html"
REPORT_MARK = '<meta name="generator" content="pc3d">'
UNFINISHED_PREFIX = ".pc3d-unfinished-"

_SUBFOLDERS = {"points", "sample", "first", "second", "masks", "pictures"}  # results have no others
_REPORT_MARK_BYTES = 256  # a report has its mark this near to its start


@dataclass
class Staging:
    """A hidden folder of unfinished results, under names that nobody would take for results."""

    folder: Path
    files: dict[str, Path] = field(default_factory=dict)  # by their names in the result

    def path_for(self, name: str) -> Path:
        """Add a file to the result, and return the path to write it to."""
        return self.files.setdefault(name, self.folder / f"{name.replace('/', '-')}.part")


@contextlib.contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Create a folder, name it in any failure to write, and remove it again if it stays empty."""
    if folder.exists() and not folder.is_dir():
        raise Pc3dError(f"{folder}: this is a file; the results need a folder")
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StoppedError(f"{folder}: pc3d cannot write here: {cause_of(error)}") from error
    finally:
        _remove_empty(created)


@contextlib.contextmanager
def result_folder(
    output: PathLike,
    names: Iterable[str],
    overwrite: bool,
    inputs: Iterable[PathLike | None] = (),
    last: str = RUN_FILE,
) -> Iterator[Staging]:
    """Stage the files called `names`, and move them into `output` if the block succeeds.

    The file `last` is moved last, so its presence shows that the other files are complete.
    """
    folder, wanted = Path(output), {*names, last}
    input_ids = {_file_id(Path(path)) for path in inputs if path and Path(path).exists()}
    with writing_in(folder):
        _files_to_replace(folder, wanted, last, overwrite, input_ids)
        staging = Staging(Path(tempfile.mkdtemp(prefix=f"{UNFINISHED_PREFIX}{last}-", dir=folder)))
        try:
            yield staging
            # The check is repeated, because another run may have finished here meanwhile.
            wanted.update(staging.files)
            for old in _files_to_replace(folder, wanted, last, overwrite, input_ids):
                old.unlink()
                _remove_empty(folder / parent for parent in old.relative_to(folder).parents[:-1])
            for name in sorted(staging.files, key=lambda name: name == last):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                staging.files[name].replace(folder / name)
            clear_staging(folder, last)
        finally:
            shutil.rmtree(staging.folder, ignore_errors=True)


@contextlib.contextmanager
def result_file(
    output: PathLike | None, overwrite: bool, inputs: Iterable[PathLike | None]
) -> Iterator[Path | None]:
    """Stage one file, and move it to `output` if the block succeeds. Yield None if no `output`."""
    if output is None:
        yield None
        return
    if (path := Path(output)).is_dir():
        raise Pc3dError(f"{path}: this is a folder, but -o must name a file")
    with result_folder(path.parent, [], overwrite, inputs, last=path.name) as staging:
        yield staging.path_for(path.name)


def clear_staging(folder: Path, last: str = RUN_FILE) -> None:
    """Remove the staging folders that killed runs left behind."""
    for abandoned in folder.glob(f"{UNFINISHED_PREFIX}{glob.escape(last)}-*"):
        shutil.rmtree(abandoned, ignore_errors=True)


def is_own_report(path: Path) -> bool:
    """Return whether a file is a report that pc3d wrote."""
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return REPORT_MARK.encode() in stream.read(_REPORT_MARK_BYTES)
    return False


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _files_to_replace(
    folder: Path, wanted: set[str], last: str, overwrite: bool, input_ids: set[tuple[int, int]]
) -> list[Path]:
    """Return the files that are in the way or belong to an earlier run, with `last` first."""
    if last == RUN_FILE:  # scores of the old trees would pass for scores of the new trees
        wanted = wanted | _listed_files(folder / EVALUATION_FILE)
    names = sorted(wanted | _listed_files(folder / last), key=lambda name: (name != last, name))
    existing = [folder / name for name in names if (folder / name).exists()]
    for path in existing:
        if _file_id(path) in input_ids:
            raise Pc3dError(
                f"{path}: the results would replace this input; choose another folder with -o"
            )
    if existing and not overwrite:
        examples = ", ".join(path.name for path in existing[:3])
        raise Pc3dError(
            f"{folder}: the folder already holds results, such as {examples}; "
            "add --overwrite to replace them, or choose another folder with -o"
        )
    # A report of the old results would pass for a report of the new results.
    records = RUN_FILE, EVALUATION_FILE, COMPARISON_FILE
    reports = {path.with_name(REPORT_FILE) for path in existing if path.name in records}
    return [*existing, *filter(is_own_report, sorted(reports - set(existing)))]


def _listed_files(record: Path) -> set[str]:
    """Return the files that an earlier run's record lists, confined to the result's folders."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        paths = [Path(name) for name in json.loads(record.read_bytes())["files"]]
        names = (p.as_posix() if set(p.parts[:-1]) <= _SUBFOLDERS else p.name for p in paths)
        return {name for name in names if not (record.parent / name).is_dir()}
    return set()
