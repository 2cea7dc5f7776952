"""Loading a job's models once for each process. What is sent to workers holds only their names."""

import dataclasses
import os
from functools import lru_cache
from typing import Any, TypeVar

from pc3d.engine.workspace import key_of, stamp
from pc3d.io.models import locate
from pc3d.methods import Method
from pc3d.options import PathLike
from pc3d.stages.classification.annotator import Models

Holder = TypeVar("Holder", bound=Method | Models)


def model_names(holder: Method | Models) -> dict[str, PathLike]:
    if isinstance(holder, Models):
        names = [one.name for one in dataclasses.fields(holder)]
    else:
        names = [one.name for one in holder.declared() if one.kind is os.PathLike]
    return {name: getattr(holder, name) for name in names if getattr(holder, name)}


def version_of(holder: Method | Models) -> str:
    """Changes when one of its models' files does."""
    return key_of([stamp(locate(one)) for one in model_names(holder).values()])


def prepared(holder: Holder) -> Holder:
    return _prepared(holder, version_of(holder))


def release() -> None:
    _prepared.cache_clear()


@lru_cache(6)
def _prepared(holder: Any, version: str) -> Any:
    copy = dataclasses.replace(holder)
    copy.prepare()
    return copy
