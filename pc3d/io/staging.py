"""Results are staged in a hidden folder, and appear only when every file is complete."""

import contextlib
import glob
import json
import os
import re
import shutil
import sys
import uuid
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from pc3d.errors import Pc3dError, StoppedError, cause_of
from pc3d.io.paths import move
from pc3d.options import PathLike

RUN_FILE = "run.json"
EVALUATION_FILE = "evaluation.json"
COMPARISON_FILE = "comparison.json"
CHIPS_FILE = "chips.json"
REPORT_FILE = "report.html"
REPORT_MARK = '<meta name="generator" content="pc3d">'
UNFINISHED_PREFIX = ".pc3d-unfinished-"

_SWAP_FILE = "swap.json"  # in a staging folder, for as long as the result is neither old nor new
_RESULT_NAME = re.compile(r"((first|second|points|sample|masks|pictures)/)*(?!\.+$)[^/]+")
_CHIP_NAME = re.compile(r"\d+(_\d)?\.(laz|png)")
# A GIS leaves these beside a file, and would apply them to a new file of the same name.
_SIDECARS = {
    ".gpkg": (".gpkg-wal", ".gpkg-shm", ".gpkg-journal", ".gpkg.aux.xml"),
    ".tif": (".tif.aux.xml", ".tif.ovr", ".tif.msk", ".tif.vat.dbf", ".tif.vat.cpg", ".rrd"),
    ".png": (".png.aux.xml", ".png.ovr"),
    ".jpg": (".jpg.aux.xml", ".jpg.ovr"),
    ".laz": (".lax",),
}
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
    is_single_file: bool = False,  # whether `last` is a file that the user named, and not a record
) -> Iterator[Staging]:
    """Stage the files called `names`, and move them into `output` if the block succeeds.

    The record `last` lists the result's files. It is moved last, so its presence shows that the
    other files are complete. Only the files that an earlier record lists are ever replaced.
    """
    folder, wanted = Path(output), {*names, last}
    input_ids = {_file_id(Path(path)) for path in inputs if path and Path(path).exists()}

    def files_to_replace() -> list[str]:
        earlier = {last} if is_single_file else _earlier_result(folder, last)
        return _files_to_replace(folder, wanted, earlier, last, overwrite, input_ids)

    with writing_in(folder):
        for abandoned in _staging_folders(folder, last):
            _undo_swap(abandoned)
        files_to_replace()
        # No library takes an absolute path for a remote address. Unlike `mkdtemp`, `mkdir` gives
        # the files the rights of the folder around them.
        staging = Staging(folder.absolute() / f"{UNFINISHED_PREFIX}{last}-{uuid.uuid4().hex[:8]}")
        staging.folder.mkdir()
        try:
            yield staging
            # The check is repeated, because another run may have finished here meanwhile.
            wanted.update(staging.files)
            _swap(staging, files_to_replace(), sorted(staging.files, key=lambda name: name == last))
            clear_staging(folder, last)
        finally:
            _discard(staging.folder)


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
    folder = result_folder(path.parent, [], overwrite, inputs, path.name, is_single_file=True)
    with folder as staging:
        yield staging.path_for(path.name)


def clear_staging(folder: Path, last: str = RUN_FILE) -> None:
    """Remove the staging folders that killed runs left behind."""
    for abandoned in _staging_folders(folder, last):
        _discard(abandoned)


def is_own_report(path: Path) -> bool:
    """Return whether a file is a report that pc3d wrote."""
    with contextlib.suppress(OSError), path.open("rb") as stream:
        return REPORT_MARK.encode() in stream.read(_REPORT_MARK_BYTES)
    return False


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def _file_id(path: Path) -> Hashable:
    status = path.stat()
    # Some network drives of Windows give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def _staging_folders(folder: Path, last: str) -> list[Path]:
    return list(folder.glob(f"{UNFINISHED_PREFIX}{glob.escape(last)}-*"))


def _discard(hidden: Path) -> None:
    """Remove a staging folder, but first put back any files of the earlier result that it holds."""
    _undo_swap(hidden)
    shutil.rmtree(hidden, ignore_errors=True)


def _moves(hidden: Path, old: list[str], new: list[str]) -> list[tuple[Path, Path]]:
    """Return the renames that set the old files aside, and then put the new files in place."""
    aside = [(hidden.parent / name, hidden / f"{index}.old") for index, name in enumerate(old)]
    return aside + [(Staging(hidden).path_for(name), hidden.parent / name) for name in new]


def _swap(staging: Staging, old: list[str], new: list[str]) -> None:
    """Exchange the old files for the new. Until its end, `_undo_swap` can take every step back."""
    hidden, folder = staging.folder, staging.folder.parent
    for path in staging.files.values():
        path.stat()  # `_undo_swap` takes a missing file for one that has been moved
    (hidden / _SWAP_FILE).write_text(json.dumps([old, new]), encoding="utf-8")
    for source, target in _moves(hidden, old, new):
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(source):  # where case is ignored, two names may be one file
                move(source, target)
        except OSError as error:
            path = target if source.parent == hidden else source
            raise _unreplaceable(path, error) from error
    (hidden / _SWAP_FILE).unlink()
    _remove_empty(folder / parent for name in old for parent in Path(name).parents[:-1])


def _unreplaceable(path: Path, error: OSError) -> StoppedError:
    return StoppedError(
        f"{path}: the file cannot be replaced ({cause_of(error)}), so nothing was changed; "
        "close any program that has it open"
    )


def _check_not_open(path: Path) -> None:
    """Refuse a file that Windows would not let the swap move. Its own name is a harmless target."""
    try:
        if sys.platform == "win32":
            move(path, path)
    except OSError as error:
        raise _unreplaceable(path, error) from error


def _undo_swap(hidden: Path) -> None:
    """Bring back the earlier result, if a swap failed or its process was killed."""
    if not (swap := _read(hidden / _SWAP_FILE)):
        return
    old, new = (list(filter(_is_inside, names)) for names in swap)
    for source, target in reversed(_moves(hidden, old, new)):
        if os.path.lexists(target) and not os.path.lexists(source):
            move(target, source)
    (hidden / _SWAP_FILE).unlink()


def _files_to_replace(
    folder: Path,
    wanted: set[str],
    earlier: set[str],
    last: str,
    overwrite: bool,
    input_ids: set[Hashable],
) -> list[str]:
    """Return the files of the `earlier` result, with `last` first, if they may all be replaced."""
    names = sorted(wanted | earlier, key=lambda name: (name != last, name))
    existing = [name for name in names if os.path.lexists(folder / name)]
    sidecars = [
        str(path.with_suffix(ending))
        for path in map(PurePosixPath, names)
        for ending in _SIDECARS.get(path.suffix, ())
        if (folder / path.with_suffix(ending)).is_file()
    ]
    for path in (folder / name for name in existing + sidecars):
        if path.exists() and _file_id(path) in input_ids:
            raise Pc3dError(
                f"{path}: the results would replace this input; choose another folder with -o"
            )
    for name in existing + sidecars if overwrite else ():
        _check_not_open(folder / name)
    own = {name.casefold() for name in earlier}
    for name in existing:
        if name.casefold() not in own or (folder / name).is_dir():
            fault = "is damaged, or is not pc3d's" if name == last else f"is not listed in a {last}"
            raise Pc3dError(
                f"{folder / name}: this file {fault}, so pc3d will not replace it; "
                "move it away, or choose another folder with -o"
            )
    if existing and not overwrite:
        raise Pc3dError(
            f"{folder}: the folder already holds results, such as {', '.join(existing[:3])}; "
            "add --overwrite to replace them, or choose another folder with -o"
        )
    return existing + sidecars


def _earlier_result(folder: Path, last: str) -> set[str]:
    """Return the files of pc3d's earlier result, with the scores and reports made from it."""
    names = _listed_files(folder, PurePosixPath(last))
    # Scores or a report of the old trees would pass for those of the new trees.
    for record in map(PurePosixPath, names | {last}):
        if record.name == RUN_FILE:
            names |= _listed_files(folder, record.with_name(EVALUATION_FILE))
    for record in map(PurePosixPath, names | {last}):
        if record.name in (RUN_FILE, EVALUATION_FILE, COMPARISON_FILE):
            report = record.with_name(REPORT_FILE)
            if is_own_report(folder / report) and (names or last == COMPARISON_FILE):
                names.add(str(report))
    return names


def _listed_files(folder: Path, record: PurePosixPath) -> set[str]:
    """Return a record and the files that it lists, or nothing unless pc3d wrote the record."""
    content = _read(folder / record)
    with contextlib.suppress(KeyError, TypeError):
        names = content["graphs"] if "graphs" in content else content["files"]
        is_chips = record.name == CHIPS_FILE and all(map(_CHIP_NAME.fullmatch, names))
        if is_chips or "pc3d_version" in content:
            return {str(record), *(str(record.parent / name) for name in filter(_is_inside, names))}
    return set()


def _is_inside(name: str) -> bool:
    """Return whether a name from a record stays within the folders that results have."""
    return bool(_RESULT_NAME.fullmatch(name)) and Path(name).parts == tuple(name.split("/"))


def _read(path: Path) -> Any:
    """Return the content of a JSON file, or None if the file is missing or damaged."""
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None
