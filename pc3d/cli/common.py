"""What all commands share: flags made from options, the progress bar, output and errors."""

import functools
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from numba.core import event

from pc3d import progress
from pc3d.cli import COMMANDS
from pc3d.errors import IncompleteError, OptionError, Pc3dError
from pc3d.options import Option, Options

Outcome = tuple[Any, list[str]]  # for --json, and for people


class PartialError(Pc3dError):
    """A failure that still has a summary to show."""

    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message)
        self.outcome = outcome


def make_command(
    name: str, *options: type[Options], arguments: Iterable[click.Argument] = (), about: str = ""
) -> Callable[[Callable[..., Outcome]], click.Command]:
    """A command whose function gets its arguments, and only the options that the user gave."""

    def decorate(job: Callable[..., Outcome]) -> click.Command:
        @functools.wraps(job)
        def run(as_json: bool, debug: bool, **values: Any) -> None:
            debug |= click.get_current_context().find_root().params.get("debug", False)
            given = {key: value for key, value in values.items() if value not in (None, ())}
            with _plain_errors(debug):
                try:
                    with progress_bar():
                        outcome = job(**given)
                except PartialError as error:
                    _print(error.outcome, as_json)
                    raise
            _print(outcome, as_json)

        flags = [
            _flag(one, getattr(owner, "name", "")) for owner in options for one in owner.declared()
        ]
        flags += [
            click.Option(["--json", "as_json"], is_flag=True, help="Print the summary as JSON."),
            click.Option(["--debug"], is_flag=True, help="Show a traceback on errors."),
        ]
        return click.Command(name, None, run, [*arguments, *flags], f"{COMMANDS[name]}\n\n{about}")

    return decorate


def summarised(job: Callable[[], Any], describe: Callable[[Any], list[str]]) -> Outcome:
    """The `run` of a job's result, even if some of its inputs failed."""
    try:
        run = job().run
    except IncompleteError as error:
        raise PartialError(str(error), (error.result.run, describe(error.result.run))) from error
    return run, describe(run)


def _print(outcome: Outcome, as_json: bool) -> None:
    click.echo(json.dumps(outcome[0], indent=2) if as_json else "\n".join(outcome[1]))


def _flag(option: Option, method: str) -> click.Option:
    names = [option.flag, *["-o"] * (option.name == "output")]
    text = f"For {method}. " * bool(method) + option.help.replace("`", "'")
    if option.kind is bool:
        return click.Option(names, is_flag=True, default=None, help=text)
    kinds: dict[Any, tuple[Any, str | None]] = {
        os.PathLike: (str, "PATH"),
        Sequence: (_whole_numbers, "N,N,..."),
    }
    kind, metavar = kinds.get(option.kind, (option.kind, option.unit.strip("/").upper() or None))
    if option.choices:
        kind, metavar = click.Choice(option.choices, case_sensitive=False), None
    if option.default is not None:
        text += f"  [default: {option.shown_default}]"
    return click.Option(names, type=kind, metavar=metavar, help=text, multiple=option.repeats)


def _whole_numbers(text: str) -> tuple[int, ...]:
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise click.BadParameter(f"expected numbers such as 6,7,18, not {text!r}")
    return tuple(map(int, words))


@contextmanager
def _plain_errors(debug: bool) -> Iterator[None]:
    # Unwind on a polite kill, so that the unfinished files are cleared away.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except Exception as error:
        if debug:
            raise
        if isinstance(error, OptionError):
            raise click.UsageError(str(error)) from error
        if isinstance(error, MemoryError):
            raise click.ClickException("out of memory; set a lower --memory") from error
        known = isinstance(error, Pc3dError)
        text = str(error) if known else f"unexpected {error!r}; --debug shows where"
        raise click.ClickException(text) from error
    finally:
        signal.signal(signal.SIGTERM, previous)


class _FirstRun(event.Listener):
    """Says once why the first run is slow."""

    told = False

    def on_start(self, _: event.Event) -> None:
        if not self.told:
            self.told = True
            print(
                "Compiling kernels that no job here has used yet; later runs will reuse them.",
                file=sys.stderr,
            )

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def progress_bar() -> Iterator[None]:
    with event.install_listener("numba:compile", _FirstRun()):
        if not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = "{task.description:20}", BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Starting", total=1.001)  # never finished, so the clock runs on
            with progress.watching(
                lambda stage, done: bar.update(task, description=stage, completed=done)
            ):
                yield
