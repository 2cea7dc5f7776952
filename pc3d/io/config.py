"""Settings files: one `name = value` a line, in TOML, with the names of the Python API."""

import json
import tomllib
from pathlib import Path
from typing import Any

from pc3d.errors import Pc3dError, cause_of
from pc3d.options import PathLike

_FILES = {"model", "dtm", "area", "plots", "allometry", "ortho", "species", "health", "crowns"}


def read_config(path: PathLike) -> dict[str, Any]:
    try:
        stored = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Pc3dError(f"{path}: {cause_of(error)}") from error
    except ValueError as error:
        raise Pc3dError(f"{path}: not a TOML settings file: {error}") from error
    settings = {name.replace("-", "_"): value for name, value in stored.items()}
    for name in settings.keys() & {"output", "overwrite", "config"}:
        raise Pc3dError(
            f"{path}: {name} cannot be set in a file; give --{name} on the command line"
        )

    # A file that is named in the settings lies beside them, wherever the command is run.
    def located(given: Any) -> Any:
        if isinstance(given, list):
            return [*map(located, given)]
        return beside if (beside := Path(path).parent / str(given)).exists() else given

    for name in settings.keys() & _FILES:
        settings[name] = located(settings[name])
    return settings


def config_text(settings: dict[str, Any], remarks: list[str]) -> str:
    lines = [f"# {' '.join(remark.split())}" for remark in remarks]
    lines += [
        f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in settings.items()
    ]
    return "\n".join(lines) + "\n"
