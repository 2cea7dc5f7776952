"""`pc3d train`, which has a subcommand for each kind of model."""

import inspect
from typing import Any

import click

from pc3d.cli import COMMANDS
from pc3d.cli.common import Summary, make_command
from pc3d.reporting.training_summary import describe_pixel_training, describe_training
from pc3d.training.job import train
from pc3d.training.options import TRAIN_OPTIONS

_RESUMING = "If the training is interrupted, the same command continues from its last checkpoint."
_SWITCHES = "--overwrite", "--json", "--debug", "--help", "-h"  # flags that take no value


class _KindGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Move the kind to the front, so that options may also stand before it."""
        for index, (previous, word) in enumerate(zip(["", *args], args, strict=False)):
            is_value = (
                previous.startswith("-") and "=" not in previous and previous not in _SWITCHES
            )
            if word in self.commands and not is_value:
                return super().parse_args(ctx, [word, *args[:index], *args[index + 1 :]])
        if args and not {*args} & {*ctx.help_option_names}:
            ctx.fail(f"name the kind of model, which is one of {', '.join(self.commands)}")
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(kind, sub.get_short_help_str(200)) for kind, sub in self.commands.items()]
        with formatter.section("Kinds"):
            formatter.write_dl(rows)


def _make_subcommand(kind: str) -> click.Command:
    @make_command("train", TRAIN_OPTIONS[kind])
    @click.argument("data", nargs=-1, required=True)
    def subcommand(data: tuple[str, ...], **options: Any) -> Summary:
        card = train(kind, data, **options)
        describe = describe_pixel_training if kind in ("mask", "defects") else describe_training
        return card, describe(card, options["output"])

    subcommand.name = kind
    subcommand.help = f"{inspect.getdoc(TRAIN_OPTIONS[kind])}\n\n{_RESUMING}"
    # The flags of other kinds are parsed too, so that `train` can say where they apply.
    flags = {option.flag for options in TRAIN_OPTIONS.values() for option in options.declared()}
    flags -= {option.flag for option in TRAIN_OPTIONS[kind].declared()}
    subcommand.params += [click.Option([flag], hidden=True) for flag in sorted(flags)]
    return subcommand


command = _KindGroup(
    "train",
    [_make_subcommand(kind) for kind in TRAIN_OPTIONS],
    subcommand_metavar="KIND DATA... -o FOLDER",
    help=f"{COMMANDS['train']}\n\nRun 'pc3d train KIND --help' for the data and options of a kind.",
)
