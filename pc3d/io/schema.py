"""Reading pc3d's own JSON files, such as `run.json` and model cards, against a typed schema."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pc3d.errors import Pc3dError, cause_of

Schema = TypeVar("Schema")


def read_json(path: Path, schema: type[Schema]) -> Schema:
    """Return the content of a JSON file, or raise an error that names the file and the fault."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise Pc3dError(f"{path}: the file cannot be read: {cause_of(error)}") from error
    except ValueError as error:
        raise damaged_error(path, error) from error
    return validate(content, schema, path)


def validate(content: Any, schema: type[Schema], path: Path) -> Schema:
    """Return the content of the file at `path` unchanged, if it fits a `TypedDict` schema."""
    try:
        msgspec.convert(content, schema)
    except msgspec.ValidationError as error:
        raise damaged_error(path, error) from error
    return content


def damaged_error(path: Path, cause: object) -> Pc3dError:
    """Return the error for a file that is not as pc3d writes it."""
    return Pc3dError(f"{path}: the file is damaged, or pc3d did not write it ({cause})")
