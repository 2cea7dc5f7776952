"""From what the user names (files, folders, virtual point clouds, arrays) to a list of clouds."""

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
from pc3d.io.columns import las_from_array
from pc3d.options import PathLike

Source: TypeAlias = PathLike | Sequence[PathLike] | np.ndarray | laspy.LasData

MOST_FILES = 1_000_000

# In a folder, text files and then rasters are taken only where nothing else is a cloud.
_IN_FOLDERS = (
    (".las", ".laz", ".ply", ".pcd", ".e57", ".bpf"),
    (".xyz", ".pts"),
    (".txt", ".csv", ".tsv", ".asc"),
    (".tif", ".tiff", ".img"),
)


@dataclass(frozen=True)
class Input:
    name: str  # as the user would know it
    source: Path | laspy.LasData  # an absolute path, so that any worker can open it

    @property
    def path(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None


def given_paths(source: Source) -> list[Path]:
    """Empty for a cloud in memory."""
    if isinstance(source, str | os.PathLike):
        return [Path(source)]
    if isinstance(source, Sequence) and all(isinstance(one, str | os.PathLike) for one in source):
        if not source:
            raise Pc3dError("no input is given")
        return [Path(one) for one in source]
    return []


def list_inputs(source: Source) -> list[Input]:
    if not (given := given_paths(source)):
        las = source if isinstance(source, laspy.LasData) else las_from_array(np.asarray(source))
        return [Input("the cloud", las)]
    once: dict[Path, Input] = {}
    for path in (path for one in given for path in _expanded(one)):
        once.setdefault(path.resolve(), Input(str(path), path.absolute()))
    if len(once) > MOST_FILES:
        raise Pc3dError(f"{given[0]}: {len(once):,} files; the limit is {MOST_FILES:,}")
    return list(once.values())


def source_name(source: Source) -> str:
    """What messages call a survey."""
    given = given_paths(source) or [Path("the cloud")]
    return f"{given[0]} and {len(given) - 1} more" if len(given) > 1 else str(given[0])


def source_stem(path: PathLike) -> str:
    path = Path(os.path.abspath(path))  # noqa: PTH100, as links keep their own names
    return (
        path.parent.name if path.name == "ept.json" else path.name if path.is_dir() else path.stem
    )


def output_names(inputs: list[Input]) -> list[str]:
    """Where each input's points go in a result folder."""
    if len(inputs) == 1:
        return ["points.laz"]
    stems = (source_stem(one.name).removesuffix(".copc") for one in inputs)
    return [f"points/{name}.laz" for name in unique_names(stems)]


def unique_names(stems: Iterable[str]) -> list[str]:
    """A name for each file's results that no other has, even where case does not count."""
    names: dict[str, str] = {}
    for stem in stems:
        name, number = stem, 1
        while name.casefold() in names:
            name = f"{stem}_{(number := number + 1)}"
        names[name.casefold()] = name
    return [*names.values()]


def _expanded(path: Path) -> list[Path]:
    try:
        path.stat()
        if path.is_dir():
            return _in_folder(path)
        return _in_virtual_cloud(path) if path.suffix.lower() == ".vpc" else [path]
    except OSError as error:
        raise Pc3dError(f"{path}: {cause_of(error)}") from error


def _in_folder(folder: Path) -> list[Path]:
    if (folder / "ept.json").is_file():
        return [folder / "ept.json"]
    files = sorted(one for one in folder.iterdir() if one.name[0] != "." and not one.is_dir())
    files = [one for one in files if not one.name.lower().startswith(("readme", "licen"))]
    for suffixes in _IN_FOLDERS:
        if clouds := [one for one in files if one.suffix.lower() in suffixes]:
            return clouds
    raise Pc3dError(f"{folder}: no point clouds in this folder; folders inside it are not searched")


def _in_virtual_cloud(path: Path) -> list[Path]:
    try:
        assets = [one["assets"] for one in json.loads(path.read_bytes())["features"]]
        links = [str(one.get("data", next(iter(one.values())))["href"]) for one in assets]
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        raise Pc3dError(f"{path}: not a virtual point cloud, or a damaged one") from None
    if not links:
        raise Pc3dError(f"{path}: it lists no files")
    for link in links:
        if re.match(r"(?!file:)\w+://", link):
            raise Pc3dError(f"{path}: it lists {link}, which is not a local file; download it")
    links = [unquote(link[7:]) if link.startswith("file://") else link for link in links]
    return [path.parent / link.replace("\\", "/") for link in links]
