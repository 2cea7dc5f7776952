"""The files, folders, virtual point clouds or arrays that a user gives become a list of inputs."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import laspy
import numpy as np

from pc3d.errors import Pc3dError, cause_of
from pc3d.io.point_records import las_from_array
from pc3d.options import PathLike

_MAX_FILES = 1_000_000
# What precedes the path in file:///C:/a, file:///a and file://localhost/a, or in file://server/a.
_FILE_URL = re.compile(r"^file:(//localhost(?=/))?(/+(?=[A-Za-z]:)|//(?=[/.]))?")

# From a folder, only the first of these groups that has any files is taken.
_SUFFIX_GROUPS = (
    (".las", ".laz", ".ply", ".pcd", ".e57", ".bpf"),
    (".xyz", ".pts"),
    (".txt", ".csv", ".tsv", ".asc"),
    (".tif", ".tiff", ".img"),
)


@dataclass(frozen=True)
class Input:
    """One cloud of a survey, in a file or in memory."""

    name: str  # what messages call the cloud
    source: Path | laspy.LasData  # a path is absolute, so that any worker can open it
    up: str = "z"  # the file's axis that is read as Z

    @property
    def path(self) -> Path | None:
        """Return the cloud's file, or None for a cloud in memory."""
        return self.source if isinstance(self.source, Path) else None


Source: TypeAlias = PathLike | Sequence[PathLike] | np.ndarray | laspy.LasData | Input


def given_paths(source: Source) -> list[Path]:
    """Return the paths that the user gave. A cloud in memory has none."""
    if isinstance(source, str | os.PathLike):
        return [Path(source)]
    if isinstance(source, Sequence) and all(isinstance(path, str | os.PathLike) for path in source):
        if not source:
            raise Pc3dError("no input is given; name at least one file or folder")
        return [Path(path) for path in source]
    return []


def list_inputs(source: Source) -> list[Input]:
    """Return each cloud of a source once, with folders and virtual point clouds expanded."""
    if isinstance(source, Input):
        return [source]
    if not (paths := given_paths(source)):
        las = source if isinstance(source, laspy.LasData) else las_from_array(np.asarray(source))
        return [Input("the cloud", las)]
    files = unique_files(file for path in paths for file in _expand(path))
    if len(files) > _MAX_FILES:
        raise Pc3dError(f"{paths[0]}: there are {len(files):,} files; the limit is {_MAX_FILES:,}")
    return [Input(str(file), file.absolute()) for file in files]


def unique_files(paths: Iterable[Path]) -> list[Path]:
    """Return the paths in their order, less any that lead to the same file as an earlier path."""
    by_target: dict[Path, Path] = {}
    for path in paths:
        by_target.setdefault(path.resolve(), path)
    return list(by_target.values())


def source_name(source: Source) -> str:
    """Return what messages call a survey."""
    if not (paths := given_paths(source)):
        return source.name if isinstance(source, Input) else "the cloud"
    return f"{paths[0]} and {len(paths) - 1} more" if len(paths) > 1 else str(paths[0])


def source_stem(path: PathLike) -> str:
    """Return the name of an input's file without its suffix, or the name of its folder."""
    path = Path(os.path.abspath(path))  # noqa: PTH100, so that a link keeps its own name
    if path.name == "ept.json":
        return path.parent.name
    return path.name if path.is_dir() else path.stem


def output_names(inputs: list[Input]) -> list[str]:
    """Return the file in a result folder that each input's points are written to."""
    if len(inputs) == 1:
        return ["points.laz"]
    stems = (source_stem(cloud.name).removesuffix(".copc") for cloud in inputs)
    return [f"points/{name}.laz" for name in unique_names(stems)]


def unique_names(stems: Iterable[str]) -> list[str]:
    """Return the stems, numbered where needed so that they differ even if case is ignored."""
    names: dict[str, str] = {}
    for stem in stems:
        name, number = stem, 1
        while name.casefold() in names:
            number += 1
            name = f"{stem}_{number}"
        names[name.casefold()] = name
    return list(names.values())


def _expand(path: Path) -> list[Path]:
    try:
        path.stat()
        if path.is_dir():
            return _list_folder(path)
        return _list_virtual_cloud(path) if path.suffix.lower() == ".vpc" else [path]
    except OSError as error:
        raise Pc3dError(f"{path}: {cause_of(error)}") from error


def _list_folder(folder: Path) -> list[Path]:
    if (folder / "ept.json").is_file():
        return [folder / "ept.json"]
    files = sorted(path for path in folder.iterdir() if not path.is_dir())
    files = [file for file in files if not file.name.lower().startswith((".", "readme", "licen"))]
    for suffixes in _SUFFIX_GROUPS:
        if clouds := [file for file in files if file.suffix.lower() in suffixes]:
            return clouds
    raise Pc3dError(f"{folder}: there are no point clouds here; subfolders are not searched")


def _list_virtual_cloud(path: Path) -> list[Path]:
    try:
        assets = [feature["assets"] for feature in json.loads(path.read_bytes())["features"]]
        links = [str(asset.get("data", next(iter(asset.values())))["href"]) for asset in assets]
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        raise Pc3dError(f"{path}: this is not a virtual point cloud, or it is damaged") from None
    if not links:
        raise Pc3dError(f"{path}: the virtual point cloud lists no files")
    files = []
    for link in links:
        if re.match(r"(?!file:)\w+://", link):
            raise Pc3dError(f"{path}: the listed cloud {link} is not a local file; download it")
        file = unquote(_FILE_URL.sub("", link)) if link.startswith("file:") else link
        files.append(path.parent / file.replace("\\", "/"))
    return files
