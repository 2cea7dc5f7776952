"""The `pc3d` command. A subcommand's file is imported only when it is called."""

import gc
import importlib

import click

from pc3d import __version__
from pc3d.cli.start import prepare_process

COMMANDS = {
    "segment": "Find the trees in a cloud or a survey.",
    "ground": "Find only the ground and the terrain.",
    "info": "Say what a file holds, and what segment will make of it.",
    "evaluate": "Score a result against labelled points, crowns, boxes or stems.",
    "tune": "Search a method's settings against a reference.",
    "compare": "Compare LiDAR with photogrammetry, or two dates, tree by tree.",
    "train": "Learn trees, species, health, crowns, masks or defects from your own labels.",
    "classify": "Label single-tree clouds, crown pictures or whole photos.",
    "map": "Map crowns, a species or burnt area from images alone.",
    "inspect": "Find and measure trunk defects in photos or video.",
    "report": "Write a result as one HTML page, with a map.",
    "view": "Show a result's labelled cloud in a 3D window.",
    "simulate": "Make a forest with known trees.",
    "demo": "Simulate a forest and segment it.",
}


class _LazyGroup(click.Group):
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
@click.option("--debug", is_flag=True, help="Show a traceback when something goes wrong.")
def main(debug: bool) -> None:
    """Turn a forest point cloud into a table of trees.

    Start with `pc3d segment plot.laz`, or with `pc3d demo` if you have no cloud at hand.
    """


def run() -> None:
    """The program's entry point."""
    prepare_process()
    try:
        main()
    finally:
        gc.freeze()  # spares a last search for cycles
