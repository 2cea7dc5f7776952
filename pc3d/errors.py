"""The errors that pc3d raises on purpose. Each message is one line, written for the user."""

import errno
import os
import sys
from typing import Any

MOSAIC_ADVICE = "Join the raster's tiles first, for example with `gdalbuildvrt all.vrt *.tif`"

_MAX_WINDOWS_FOLDER = 247  # characters in a path, unless long paths are on; a file may have 259


class Pc3dError(Exception):
    """The data are bad, or the job cannot be done on this machine."""


class OptionError(Pc3dError, ValueError):
    """An option is unknown, out of range or in conflict with another option."""


class DamagedError(Pc3dError):
    """A file cannot be read. A survey goes on without that file."""


class UnsuitedError(Pc3dError):
    """The cloud does not show what the chosen method needs, such as trunks."""


class StoppedError(Pc3dError):
    """The disk or the cluster failed. The same call resumes from the finished tiles."""


class IncompleteError(Pc3dError):
    """Some files or tiles of a survey failed. `result` holds the result of all the others."""

    result: Any = None


def cause_of(error: OSError) -> str:
    """Return the operating system's reason for an error, ready to stand inside a sentence."""
    if sys.platform == "win32":
        length = max(len(str(name or "")) for name in (error.filename, error.filename2))
        if error.errno == errno.ENOENT and length > _MAX_WINDOWS_FOLDER:
            return "the path is too long for Windows; use a folder with a shorter path"
        if error.errno == errno.ENOENT:
            return os.strerror(error.errno).lower()
        if error.errno == errno.EACCES:
            return "access is denied, or another program has the file open"
    return (error.strerror or str(error)).lower()


def missing_extra(feature: str, extra: str) -> Pc3dError:
    """Return the error for a feature whose optional packages are not installed."""
    return Pc3dError(
        f"{feature} needs more packages; in pc3d's source folder, run: "
        f'pip install ".[{extra}]"'  # cmd.exe knows only double quotes
    )


def describe_failures(failures: list[str]) -> str:
    """Return the message for a result of which some parts are missing."""
    more = f" (and {len(failures) - 1} more, listed in run.json)" if len(failures) > 1 else ""
    return f"the result is incomplete: {failures[0]}{more}"


def raise_if_incomplete(failures: list[str], result: Any) -> None:
    """Raise an `IncompleteError` that carries the result, if any part of the job failed."""
    if failures:
        error = IncompleteError(describe_failures(failures))
        error.result = result
        raise error
