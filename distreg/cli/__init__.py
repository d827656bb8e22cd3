"""The `distreg` command."""

import atexit
import gc
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType

import click

from distreg.cli.failure import guarded
from distreg.network.audit import record
from distreg.version import __version__

# Imported on first use, so that each command loads only its own libraries.
COMMANDS = {
    "fit": "fit",
    "isotonic": "curves",
    "current-status": "curves",
    "grenander": "curves",
    "hazard": "curves",
    "predict": "predict",
    "report": "report",
    "check": "check",
    "simulate": "simulate",
    "doctor": "doctor",
}
FITTING = ("fit", "curves")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = _import_for_good(f"distreg.cli.{COMMANDS[cmd_name]}")
        command = getattr(module, cmd_name.replace("-", "_"))
        return _with_record(command) if COMMANDS[cmd_name] in FITTING else command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None:
            context = click.Context(command, ctx, name, resilient_parsing=True)
            _reject_repeated_options(context, arguments)
        return name, command, arguments


def _reject_repeated_options(context: click.Context, arguments: list[str]) -> None:
    """Raise if an option that takes one value occurs twice: click would keep only the last."""
    _, _, occurrences = context.command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(occurrences).items():
        if (
            count > 1
            and isinstance(option, click.Option)
            and not (option.multiple or option.is_flag)
        ):
            message = f"{option.opts[0]} is given {count} times, but takes one value."
            raise click.UsageError(message, context)


@click.group(
    cls=Commands,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    },
)
@click.version_option(__version__, prog_name="distreg")
def distreg() -> None:
    """Statistics on data that is split over sites and cannot be pooled.

    Run a command as it is, or on many ranks with mpiexec or srun.
    """


@cache
def _with_record(command: click.Command) -> click.Command:
    def start(context: click.Context, option: click.Parameter, folder: str | None) -> None:
        if folder is not None:
            context.with_resource(record(folder))

    return click.option(
        "--record",
        metavar="FOLDER",
        callback=start,
        expose_value=False,
        help="Have each rank list its exchanges in FOLDER/exchanges-RANK.csv.",
    )(command)


def _import_for_good(name: str) -> ModuleType:
    """Import out of the garbage collector's sight: walking the libraries slows a small job."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> None:
    atexit.register(gc.freeze)  # nothing is gained by collecting at exit
    if isinstance(sys.stdout, TextIOWrapper):  # names and labels may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(guarded(lambda: distreg.main(arguments, "distreg", standalone_mode=False)))
