"""The `pc3d` command. Each subcommand has a module, which is imported only when it is called."""

import gc
import importlib
import io
import sys

import click

from pc3d import __version__
from pc3d.cli.start import expand_wildcards, prepare_process

COMMANDS = {
    "segment": "Find and measure the trees in a point cloud or a survey.",
    "ground": "Find the ground points and make a terrain model.",
    "info": "Show what a file holds, and how segment will process it.",
    "evaluate": "Score a result against reference points, crowns, boxes or stems.",
    "tune": "Find the settings that best match your reference trees.",
    "compare": "Compare LiDAR with photogrammetry, or two dates, tree by tree.",
    "train": "Train a model on your own labelled data.",
    "classify": "Label clouds of single trees, crown pictures or whole photos.",
    "map": "Map crowns, a species or burnt area from images alone.",
    "inspect": "Find and measure trunk defects in photos or video.",
    "report": "Write a result as one HTML page with a map.",
    "view": "Show the labelled point cloud of a result in a 3D window.",
    "simulate": "Simulate a scan of a forest in which every tree is known.",
    "demo": "Try pc3d on a simulated forest.",
}


class _LazyGroup(click.Group):
    """A group that can list its subcommands without importing them."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return importlib.import_module(f"pc3d.cli.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="pc3d")
@click.option("--debug", is_flag=True, help="Show the Python traceback of an error.")
def main(debug: bool) -> None:
    """Turn a forest point cloud into a table of trees.

    Start with 'pc3d segment plot.laz'. If you have no point cloud yet, try 'pc3d demo'.
    """
    # On Windows, redirected output has a code page that may lack the letters of a file's name.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def run() -> None:
    """Run the `pc3d` program."""
    prepare_process()
    try:
        main(expand_wildcards(sys.argv[1:]) if sys.platform == "win32" else None)
    finally:
        gc.freeze()  # so that Python does not search for reference cycles as it exits
