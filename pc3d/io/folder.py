"""The result folder. Files appear in it only when all of them are whole."""

import contextlib
import glob
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from pc3d.errors import Pc3dError, StoppedError, cause_of
from pc3d.options import PathLike

RUN_FILE, EVALUATION_FILE, COMPARISON_FILE = "run.json", "evaluation.json", "comparison.json"
UNFINISHED_PREFIX = ".pc3d-unfinished-"
REPORT_FILE, REPORT_MARK = "report.html", '<meta name="generator" content="pc3d">'

_FOLDERS = "points", "sample", "first", "second", "masks", "pictures"  # the only ones among results


class Staging:
    """A hidden folder for results in the making, under names that no one would take for results."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, Path] = {}

    def path_for(self, name: str) -> Path:
        return self.files.setdefault(name, self.folder / f"{name.replace('/', '-')}.part")


@contextlib.contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Make the folder, unmake it if nothing comes of it, and name it when writing fails."""
    if folder.exists() and not folder.is_dir():
        raise Pc3dError(f"{folder}: this is a file; the results need a folder")
    made = [one for one in (folder, *folder.parents) if not one.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StoppedError(f"{folder}: cannot write here: {cause_of(error)}") from error
    finally:
        for one in made:
            with contextlib.suppress(OSError):
                one.rmdir()


@contextlib.contextmanager
def result_folder(
    output: PathLike,
    names: Iterable[str],
    overwrite: bool,
    inputs: Iterable[PathLike | None] = (),
    last: str = RUN_FILE,
) -> Iterator[Staging]:
    """Stage the files called `names`, and move them into `output` if the block succeeds.

    `last` is the file whose presence says that the others are whole.
    """
    folder, wanted = Path(output), {*names, last}
    sources = {_identity(Path(one)) for one in inputs if one is not None and Path(one).exists()}
    with writing_in(folder):
        _to_replace(folder, wanted, last, overwrite, sources)
        staging = Staging(Path(tempfile.mkdtemp(prefix=f"{UNFINISHED_PREFIX}{last}-", dir=folder)))
        try:
            yield staging
            # Checked again, since another run may have finished here meanwhile.
            for old in _to_replace(folder, {*wanted, *staging.files}, last, overwrite, sources):
                old.unlink()
                for emptied in old.relative_to(folder).parents[:-1]:
                    with contextlib.suppress(OSError):
                        (folder / emptied).rmdir()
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
    """Likewise for one file, if there is to be one."""
    if output is None:
        yield None
        return
    if (path := Path(output)).is_dir():
        raise Pc3dError(f"{path}: this is a folder; -o names a file")
    with result_folder(path.parent, [], overwrite, inputs, last=path.name) as staging:
        yield staging.path_for(path.name)


def clear_staging(folder: Path, last: str = RUN_FILE) -> None:
    for left_by_killed_run in folder.glob(f"{UNFINISHED_PREFIX}{glob.escape(last)}-*"):
        shutil.rmtree(left_by_killed_run, ignore_errors=True)


def is_own_report(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return REPORT_MARK.encode() in stream.read(256)
    except OSError:
        return False


def _identity(path: Path) -> tuple[int, int]:
    about = path.stat()
    return about.st_dev, about.st_ino


def _to_replace(
    folder: Path, wanted: set[str], last: str, overwrite: bool, sources: set[tuple[int, int]]
) -> list[Path]:
    """The files that stand in the way or belong to an earlier run, `last` first."""
    if last == RUN_FILE:  # scores of the old trees would pass for scores of the new
        wanted = wanted | _earlier_files(folder / EVALUATION_FILE)
    names = sorted(wanted | _earlier_files(folder / last), key=lambda name: (name != last, name))
    present = [folder / name for name in names if (folder / name).exists()]
    for old in present:
        if _identity(old) in sources:
            raise Pc3dError(
                f"{old}: the results would replace this input; choose another folder with -o"
            )
    if present and not overwrite:
        listed = ", ".join(old.name for old in present[:3]) + ", ..." * (len(present) > 3)
        raise Pc3dError(
            f"{folder}: already holds results ({listed}); pass --overwrite to replace them, "
            "or choose another folder with -o"
        )
    # A report of the old results would pass for one of the new.
    reports = {
        old.with_name(REPORT_FILE)
        for old in present
        if old.name in (RUN_FILE, EVALUATION_FILE, COMPARISON_FILE)
    }
    return [*present, *filter(is_own_report, sorted(reports - {*present}))]


def _earlier_files(listing: Path) -> set[str]:
    try:
        paths = [Path(name) for name in json.loads(listing.read_bytes())["files"]]
        inner = (one.as_posix() if {*one.parts[:-1]} <= {*_FOLDERS} else one.name for one in paths)
        return {name for name in inner if not (listing.parent / name).is_dir()}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
