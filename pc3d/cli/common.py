"""What all commands share: flags made from options, the progress bar, output and errors."""

import functools
import inspect
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click
from numba.core import event

from pc3d import progress
from pc3d.cli import COMMANDS
from pc3d.errors import IncompleteError, OptionError, Pc3dError
from pc3d.options import Option, Options

Summary = tuple[Any, list[str]]  # a command's summary: as data for --json, and as lines of text


class PartialError(Pc3dError):
    """A failure after which the command still has a summary to print."""

    def __init__(self, message: str, summary: Summary) -> None:
        super().__init__(message)
        self.summary = summary


def make_command(
    name: str, *options: type[Options]
) -> Callable[[Callable[..., Summary]], click.Command]:
    """Return a decorator that makes a command with a flag for each field of the `options` classes.

    The function receives its arguments and only those options that the user gave, so the defaults
    stay in the library. Its docstring is the command's help.
    """

    def decorate(function: Callable[..., Summary]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, debug: bool, **values: Any) -> None:
            debug |= click.get_current_context().find_root().params.get("debug", False)
            keywords = {key: value for key, value in values.items() if value not in (None, ())}
            with _one_line_errors(debug):
                try:
                    with progress_bar():
                        summary = function(**keywords)
                except PartialError as error:
                    _print_summary(error.summary, as_json)
                    raise
            _print_summary(summary, as_json)

        flags = [_make_flag(option, owner) for owner in options for option in owner.declared()]
        flags += [
            click.Option(["--json", "as_json"], is_flag=True, help="Print the summary as JSON."),
            click.Option(["--debug"], is_flag=True, help="Show the Python traceback of an error."),
        ]
        text = f"{COMMANDS[name]}\n\n{inspect.getdoc(function)}"
        return click.command(name, params=flags, help=text)(run)

    return decorate


def run_and_describe(job: Callable[[], Any], describe: Callable[[Any], list[str]]) -> Summary:
    """Run a job and summarise its result's `run`, even if some of its inputs failed."""
    try:
        run = job().run
    except IncompleteError as error:
        raise PartialError(str(error), (error.result.run, describe(error.result.run))) from error
    return run, describe(run)


def _print_summary(summary: Summary, as_json: bool) -> None:
    data, lines = summary
    click.echo(json.dumps(data, indent=2) if as_json else "\n".join(lines))


def _make_flag(option: Option, owner: type[Options]) -> click.Option:
    names = [option.flag, "-o"] if option.name == "output" else [option.flag]
    text = option.help.replace("`", "'")
    if method := getattr(owner, "name", ""):
        text = f"For --method {method}. {text}"
    if option.kind is bool:
        return click.Option(names, is_flag=True, default=None, help=text)
    parser: Any = option.kind
    metavar = option.unit.upper().replace("/M2", "N") or None
    if option.choices:
        parser, metavar = click.Choice(option.choices, case_sensitive=False), None
    elif option.kind is os.PathLike:
        parser, metavar = str, "PATH"
    elif option.kind is Sequence:
        parser, metavar = _parse_integers, "N,N,..."
    if option.default is not None:
        text += f"  [default: {option.shown_default}]"
    return click.Option(names, type=parser, metavar=metavar, help=text, multiple=option.repeats)


def _parse_integers(text: str) -> tuple[int, ...]:
    words = text.replace(",", " ").split()
    if not all(word.isdecimal() for word in words):
        raise click.BadParameter(f"give whole numbers such as 6,7,18, not {text!r}")
    return tuple(map(int, words))


@contextmanager
def _one_line_errors(debug: bool) -> Iterator[None]:
    # SIGTERM raises SystemExit, so that the job removes its unfinished files on the way out.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except Exception as error:
        if debug:
            raise
        if isinstance(error, OptionError):
            raise click.UsageError(str(error)) from error
        if isinstance(error, MemoryError):
            raise click.ClickException("pc3d ran out of memory; set a lower --memory") from error
        unexpected = f"unexpected {error!r}; add --debug to see where it happened"
        message = str(error) if isinstance(error, Pc3dError) else unexpected
        raise click.ClickException(message) from error
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


class _CompilationNotice(event.Listener):
    """Tell the user, once, that this run is slow because Numba is compiling."""

    printed = False

    def on_start(self, _: event.Event) -> None:
        if not self.printed:
            self.printed = True
            print("Compiling code on its first use. Later runs will be faster.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the progress of the enclosed job on standard error, if that is a terminal."""
    with event.install_listener("numba:compile", _CompilationNotice()):
        if not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        columns = "{task.description:20}", BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Starting", total=1.001)  # at 1, a stage's end would stop the clock
            with progress.watching(
                lambda stage, fraction: bar.update(task, description=stage, completed=fraction)
            ):
                yield
