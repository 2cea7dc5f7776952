"""Loading each model once in each process, so that a stage sends only a model's name to workers."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from pc3d.engine.workspace import cache_key, file_stamp
from pc3d.io.models import locate
from pc3d.options import PathLike

Loaded = TypeVar("Loaded")


def model_version(*names: PathLike) -> str:
    """Return a key that changes whenever a file of one of the named models changes."""
    return cache_key([file_stamp(locate(name)) for name in names])


def load_once(loader: Callable[..., Loaded], version: str, *arguments: Any) -> Loaded:
    """Return `loader(*arguments)`, and reuse the result while the `version` stays the same."""
    return _load(loader, version, *arguments)


def clear() -> None:
    """Free the memory of all loaded models."""
    _load.cache_clear()


@lru_cache(8)
def _load(loader: Callable[..., Any], version: str, *arguments: Any) -> Any:
    return loader(*arguments)
