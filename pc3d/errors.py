"""The errors that pc3d raises on purpose. Each message is one line, written for the user."""

from typing import Any

MOSAIC_ADVICE = "Join a raster's tiles first, as with `gdalbuildvrt all.vrt *.tif`"


class Pc3dError(Exception):
    """Bad data, or a job that cannot be done here."""


class OptionError(Pc3dError, ValueError):
    """An option that is unknown, out of range or in conflict with another."""


class DamagedError(Pc3dError):
    """A file that cannot be read. A survey goes on without it."""


class UnsuitedError(Pc3dError):
    """The cloud does not show what the method goes by."""


class StoppedError(Pc3dError):
    """The disk or the cluster gave out. The same call goes on from the finished tiles."""


class IncompleteError(Pc3dError):
    """Some files or tiles of a survey failed. `result` is what the others gave."""

    result: Any = None


def cause_of(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


def missing_extra(job: str, extra: str) -> Pc3dError:
    return Pc3dError(
        f"{job} needs more packages; in pc3d's source folder, run: pip install '.[{extra}]'"
    )


def raise_if_incomplete(failed: list[str], result: Any) -> None:
    """An incomplete result is an error that carries it."""
    if failed:
        more = f" (and {len(failed) - 1} more, listed in run.json)" * (len(failed) > 1)
        error = IncompleteError(f"the result is incomplete: {failed[0]}{more}")
        error.result = result
        raise error
