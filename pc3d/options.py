"""Declaring each option once, for the Python API, the flags, `run.json` and the reference."""

import dataclasses
import difflib
import functools
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Concatenate, Literal, ParamSpec, Self, TypeVar

from pc3d.errors import OptionError

PathLike = str | os.PathLike[str]
Fields = ParamSpec("Fields")
Source = TypeVar("Source")
Other = TypeVar("Other")
Result = TypeVar("Result")


def option(
    default: Any,
    help: str,
    *,
    unit: str = "",
    within: tuple[float, float] | None = None,
    choices: Sequence[str] = (),
    tries: Sequence[float] = (),
) -> Any:
    """Declare a field of an `Options` class.

    A default of None means that pc3d works the value out. `within` gives the least and the greatest
    value that is allowed, and `tries` lists the values that `pc3d tune` tries.
    """
    metadata = dict(help=help, unit=unit, within=within, choices=tuple(choices), tries=tuple(tries))
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Option:
    """The declaration of one option."""

    name: str
    kind: type  # bool, int, float, str, os.PathLike, or Sequence for whole numbers
    default: Any
    help: str
    unit: str
    within: tuple[float, float] | None
    choices: tuple[str, ...]
    tries: tuple[float, ...]  # the values that `pc3d tune` tries
    repeats: bool  # whether the flag may be given several times

    @property
    def flag(self) -> str:
        """The option's name on the command line."""
        return "--" + self.name.replace("_", "-")

    @property
    def allowed(self) -> str:
        """The allowed values, in words."""
        if self.within:
            return f"{self.within[0]:.10g} to {self.within[1]:.10g} {self.unit}".rstrip()
        return ", ".join(self.choices)

    @property
    def shown_default(self) -> str:
        """The default value, as a user would type it."""
        if self.kind is Sequence:
            return ",".join(map(str, self.default))
        return f"{self.default:g}" if self.kind is float else str(self.default)

    def check(self, value: Any) -> None:
        """Raise an `OptionError` unless the value is allowed."""
        if (value is None and self.default is None) or isinstance(value, Options):
            return
        if self.choices and value not in self.choices:
            raise OptionError(f"{self.flag} must be one of {self.allowed}, not {value!r}")
        if not self.within:
            return
        number_type = numbers.Real if self.kind is float else numbers.Integral
        values: Any = value if self.kind is Sequence else [value]
        if not (isinstance(values, Collection) and all(isinstance(v, number_type) for v in values)):
            noun = {float: "a number", int: "a whole number"}.get(self.kind, "a list of numbers")
            raise OptionError(f"{self.flag} must be {noun}, not {value!r}")
        if not all(self.within[0] <= number <= self.within[1] for number in values):
            raise OptionError(f"{self.flag} must be from {self.allowed}, not {value!r}")


@dataclass(frozen=True)
class Options:
    """A set of options, whose values are checked when the set is made."""

    def __post_init__(self) -> None:
        for declared in self.declared():
            declared.check(getattr(self, declared.name))

    @classmethod
    def declared(cls) -> Iterator[Option]:
        """Yield the declaration of each option in the set."""
        for field in dataclasses.fields(cls):
            hint: Any = field.type
            union = typing.get_origin(hint) in (types.UnionType, typing.Union)
            members = typing.get_args(hint) if union else (hint,)
            kinds = [typing.get_origin(member) or member for member in members]
            metadata = dict(field.metadata)
            if kinds[0] is Literal:
                kinds[0], metadata["choices"] = str, typing.get_args(members[0])
            kind = os.PathLike if os.PathLike in kinds else kinds[0]
            repeats = kind is os.PathLike and Sequence in kinds
            yield Option(field.name, kind, field.default, **metadata, repeats=repeats)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Make the set from keywords, and suggest a correction for a keyword that is unknown."""
        names = [declared.name for declared in cls.declared()]
        for unknown in sorted(keywords.keys() - names):
            close = difflib.get_close_matches(unknown, names, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise OptionError(f"there is no option {unknown!r}{hint}")
        return cls(**keywords)

    def subset(self, base: type["Options"]) -> dict[str, Any]:
        """Return the values of the options that a base class declares, as keywords."""
        return {field.name: getattr(self, field.name) for field in base.declared()}

    def as_json(self) -> dict[str, Any]:
        """Return every option's value in a form that JSON can store."""
        return {field.name: _to_json(getattr(self, field.name)) for field in self.declared()}


@dataclass(frozen=True)
class OutputOptions(Options):
    """The options that say where a job writes its results."""

    output: PathLike | None = option(None, "The folder for the results.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace earlier results in the output folder.")


def with_options(
    options: Callable[Fields, Options],
) -> Callable[[Callable[[Any], Result]], Callable[Fields, Result]]:
    """Turn `job(options)` into `job(**fields)`, in a way that type checkers can follow."""
    return lambda job: _accept_keywords(job, options)


def with_source_and_options(
    options: Callable[Fields, Options],
) -> Callable[[Callable[[Source, Any], Result]], Callable[Concatenate[Source, Fields], Result]]:
    """Turn `job(source, options)` into `job(source, **fields)`."""
    return lambda job: _accept_keywords(job, options)


def with_two_sources_and_options(
    options: Callable[Fields, Options],
) -> Callable[
    [Callable[[Source, Other, Any], Result]], Callable[Concatenate[Source, Other, Fields], Result]
]:
    """Turn `job(source, other, options)` into `job(source, other, **fields)`."""
    return lambda job: _accept_keywords(job, options)


def _accept_keywords(job: Callable[..., Result], options: Any) -> Callable[..., Result]:
    original, fields = inspect.signature(job), inspect.signature(options)
    leading = list(original.parameters.values())[:-1]
    signature = original.replace(parameters=[*leading, *fields.parameters.values()])

    @functools.wraps(job)
    def call(*arguments: Any, **keywords: Any) -> Result:
        known = {name: keywords.pop(name) for name in signature.parameters if name in keywords}
        bound = signature.bind(*arguments, **known).arguments
        sources = [bound.pop(parameter.name) for parameter in leading]
        return job(*sources, options.from_keywords(bound | keywords))

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _to_json(value: Any) -> Any:
    if isinstance(value, Options):
        return value.as_json()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | set | range):
        return [_to_json(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
