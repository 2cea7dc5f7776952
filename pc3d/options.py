"""Options, declared once. The API, the flags, `run.json` and the reference all read them."""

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
Outcome = TypeVar("Outcome")


def option(
    default: Any,
    help: str,
    *,
    unit: str = "",
    within: tuple[float, float] | None = None,
    choices: Sequence[str] = (),
    tries: Sequence[float] = (),
) -> Any:
    """A field of an `Options` class. A default of None means that pc3d works the value out."""
    about = {
        "help": help,
        "unit": unit,
        "within": within,
        "choices": tuple(choices),
        "tries": tuple(tries),
    }
    return dataclasses.field(default=default, metadata=about)


@dataclass(frozen=True)
class Option:
    """All that is declared of one option."""

    name: str
    kind: type  # bool, int, float, str, os.PathLike, or Sequence for whole numbers
    default: Any
    help: str
    unit: str
    within: tuple[float, float] | None
    choices: tuple[str, ...]
    tries: tuple[float, ...]  # the values that `pc3d tune` looks among
    repeats: bool  # whether its flag may be given several times

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def allowed(self) -> str:
        if self.within:
            return f"{self.within[0]:g} to {self.within[1]:g} {self.unit}".rstrip()
        return ", ".join(self.choices)

    @property
    def shown_default(self) -> str:
        if self.kind is Sequence:
            return ",".join(map(str, self.default))
        return f"{self.default:g}" if self.kind is float else str(self.default)

    def check(self, value: Any) -> None:
        if (value is None and self.default is None) or isinstance(value, Options):
            return
        if self.choices and value not in self.choices:
            raise OptionError(f"{self.flag} must be one of {self.allowed}, not {value!r}")
        if self.within:
            number = numbers.Real if self.kind is float else numbers.Integral
            values: Any = value if self.kind is Sequence else [value]
            if not (
                isinstance(values, Collection) and all(isinstance(one, number) for one in values)
            ):
                noun = {float: "a number", int: "a whole number"}.get(
                    self.kind, "a list of numbers"
                )
                raise OptionError(f"{self.flag} must be {noun}, not {value!r}")
            if not all(self.within[0] <= one <= self.within[1] for one in values):
                raise OptionError(f"{self.flag} must be from {self.allowed}, not {value!r}")


@dataclass(frozen=True)
class Options:
    """A set of options, checked when it is made."""

    def __post_init__(self) -> None:
        for declared in self.declared():
            declared.check(getattr(self, declared.name))

    @classmethod
    def declared(cls) -> Iterator[Option]:
        for field in dataclasses.fields(cls):
            hint: Any = field.type
            union = typing.get_origin(hint) in (types.UnionType, typing.Union)
            members = typing.get_args(hint) if union else (hint,)
            kinds = [typing.get_origin(member) or member for member in members]
            about = dict(field.metadata)
            if kinds[0] is Literal:
                kinds[0], about["choices"] = str, typing.get_args(members[0])
            kind = os.PathLike if os.PathLike in kinds else kinds[0]
            repeats = kind is os.PathLike and Sequence in kinds
            yield Option(field.name, kind, field.default, **about, repeats=repeats)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        names = [declared.name for declared in cls.declared()]
        for unknown in sorted(keywords.keys() - names):
            close = difflib.get_close_matches(unknown, names, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise OptionError(f"there is no option {unknown!r}{hint}")
        return cls(**keywords)

    def of(self, part: type["Options"]) -> dict[str, Any]:
        """The keywords that one of its base classes takes."""
        return {one.name: getattr(self, one.name) for one in part.declared()}

    def as_json(self) -> dict[str, Any]:
        return {one.name: _plain(getattr(self, one.name)) for one in self.declared()}


@dataclass(frozen=True)
class OutputOptions(Options):
    output: PathLike | None = option(None, "The folder for the results.")
    _: KW_ONLY
    overwrite: bool = option(False, "Replace the results that are in that folder.")


def with_options(
    options: Callable[Fields, Options],
) -> Callable[[Callable[[Any], Outcome]], Callable[Fields, Outcome]]:
    """Turn `job(options)` into `job(**fields)`, in a way that type checkers can follow."""
    return lambda job: _spread(job, options)


def with_source_and_options(
    options: Callable[Fields, Options],
) -> Callable[[Callable[[Source, Any], Outcome]], Callable[Concatenate[Source, Fields], Outcome]]:
    """Likewise for `job(source, options)`."""
    return lambda job: _spread(job, options)


def with_two_sources_and_options(
    options: Callable[Fields, Options],
) -> Callable[
    [Callable[[Source, Other, Any], Outcome]], Callable[Concatenate[Source, Other, Fields], Outcome]
]:
    """Likewise for `job(source, other, options)`."""
    return lambda job: _spread(job, options)


def _spread(job: Callable[..., Outcome], options: Any) -> Callable[..., Outcome]:
    own, fields = inspect.signature(job), inspect.signature(options)
    leading = list(own.parameters.values())[:-1]
    signature = own.replace(parameters=[*leading, *fields.parameters.values()])

    @functools.wraps(job)
    def call(*arguments: Any, **keywords: Any) -> Outcome:
        known = {name: keywords.pop(name) for name in signature.parameters if name in keywords}
        given = signature.bind(*arguments, **known).arguments
        sources = [given.pop(one.name) for one in leading]
        return job(*sources, options.from_keywords(given | keywords))

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _plain(value: Any) -> Any:
    if isinstance(value, Options):
        return value.as_json()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple | set | range):
        return [_plain(one) for one in value]
    return value.tolist() if hasattr(value, "tolist") else value
