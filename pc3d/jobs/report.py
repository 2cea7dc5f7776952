"""The `report` job: a folder of results as one HTML file."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from pc3d.errors import Pc3dError
from pc3d.io import staging
from pc3d.io.results import check_folder
from pc3d.io.staging import REPORT_FILE
from pc3d.options import Options, PathLike, option, with_source_and_options
from pc3d.reporting.page.comparison import comparison_page
from pc3d.reporting.page.document import ReportPage, render
from pc3d.reporting.page.evaluation import evaluation_page
from pc3d.reporting.page.segmentation import segmentation_page

_PAGE_SUFFIXES = ".html", ".htm"


@dataclass(frozen=True)
class ReportOptions(Options):
    """The options of `pc3d report`."""

    output: PathLike | None = option(
        None, f"The HTML file to write. The default is {REPORT_FILE} in the folder of results."
    )
    _: KW_ONLY
    overwrite: bool = option(
        False,
        f"Replace the output file if it exists. The {REPORT_FILE} that pc3d wrote in the folder of "
        "results is replaced even without this option.",
    )
    title: str | None = option(None, "The heading of the page. The default is the input's name.")
    ortho: PathLike | None = option(None, "The new path of the orthophoto, if the file has moved.")


@dataclass(frozen=True)
class Report:
    """The result of `pc3d.report`: the file's `path`, and `notes` on what had to be left out."""

    path: Path
    notes: list[str]


@with_source_and_options(ReportOptions)
def report(folder: PathLike, options: ReportOptions) -> Report:
    """Write the results of `segment`, `evaluate` or `compare` as one offline HTML file."""
    check_folder(folder := Path(folder))
    path = folder / REPORT_FILE if options.output is None else Path(options.output)
    is_default_path = path.resolve() == (folder / REPORT_FILE).resolve()
    overwrite = options.overwrite or (is_default_path and staging.is_own_report(path))
    if path.is_file() and not (
        path.suffix.lower() in _PAGE_SUFFIXES or staging.is_own_report(path)
    ):
        raise Pc3dError(
            f"{path}: this file is not a web page and may be an input, so a report will not "
            "replace it; name an .html file with -o"
        )
    if path.is_file() and not overwrite:
        raise Pc3dError(
            f"{path}: the file exists; pass --overwrite to replace it, or name another with -o"
        )
    with staging.result_file(path, overwrite, []) as staged:
        assert staged
        page = _read_page(folder, None if options.ortho is None else Path(options.ortho))
        staged.write_bytes(render(page, options.title or page.title).encode("utf-8", "replace"))
    return Report(path, page.omissions)


def _read_page(folder: Path, ortho: Path | None) -> ReportPage:
    if (folder / staging.COMPARISON_FILE).is_file():
        return comparison_page(folder, ortho)
    if (folder / staging.EVALUATION_FILE).is_file() and not (folder / staging.RUN_FILE).is_file():
        return evaluation_page(folder)
    return segmentation_page(folder, ortho)
