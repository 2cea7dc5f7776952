"""A settings file is TOML, with one `name = value` on each line and the names of the Python API."""

import json
import tomllib
from pathlib import Path
from typing import Any

from pc3d.errors import Pc3dError, cause_of
from pc3d.options import PathLike

_PATHS = {"model", "dtm", "area", "plots", "allometry", "ortho", "species", "health", "crowns"}


def read_config(path: PathLike) -> dict[str, Any]:
    """Return the settings in a file, as keywords."""
    try:
        content = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Pc3dError(f"{path}: {cause_of(error)}") from error
    except UnicodeDecodeError as error:
        raise Pc3dError(f"{path}: the settings file is not in UTF-8; save it as UTF-8") from error
    except ValueError as error:
        raise Pc3dError(f"{path}: this is not a TOML settings file: {error}") from error
    settings = {name.replace("-", "_"): value for name, value in content.items()}
    for name in settings.keys() & {"output", "overwrite", "config"}:
        raise Pc3dError(f"{path}: {name} cannot be set in a file; use --{name} in the command")
    for name in settings.keys() & _PATHS:
        settings[name] = _resolve(settings[name], Path(path).parent)
    return settings


def config_text(settings: dict[str, Any], remarks: list[str]) -> str:
    """Return the text of a settings file that starts with the remarks as comments."""
    lines = [f"# {' '.join(remark.split())}" for remark in remarks]
    lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    return "\n".join(lines) + "\n"


def _resolve(value: Any, folder: Path) -> Any:
    """Prefer a file that lies beside the settings file, wherever the command is run."""
    if isinstance(value, list):
        return [_resolve(item, folder) for item in value]
    path = folder / str(value)
    return path if path.exists() else value
