"""Options and value types that several commands share."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from distreg.data.source import Source

Decorator = Callable[[Any], Any]


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def split(text: str) -> list[str]:
    """Split a list at its commas; an item that holds a comma goes in double quotes."""
    return [item.strip() for item in next(csv.reader([text], skipinitialspace=True))]


def list_option(
    name: str, help: str, metavar: str = "NAMES", empty: Sequence[str] = ()
) -> Decorator:
    """An option that takes a list with commas, and may be repeated. '' stands for `empty`."""

    def flatten(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[str]:
        return [item for text in texts for item in split(text) or empty]

    return click.option(name, multiple=True, callback=flatten, metavar=metavar, help=help)


def numbers(text: str) -> list[float]:
    return [float(item) for item in split(text)]


def rule_or_number(text: str) -> str | float:
    """Leave it to the estimator to say which rules and numbers it takes."""
    try:
        return float(text)
    except ValueError:
        return text


reading_options = together(
    click.option("--encoding", default="utf-8", metavar="NAME", help="Of text files."),
    click.option(
        "--separator",
        metavar="CHAR",
        help="Of text files.  [default: comma, semicolon, tab or bar, as the header has]",
    ),
    click.option(
        "--decimal",
        type=click.Choice([".", ","]),
        help="The decimal mark.  [default: as the first rows show]",
    ),
    list_option(
        "--missing", "What marks a missing cell, in place of NA, NaN and the like.", "TEXTS", [""]
    ),
    click.option("--sheet", metavar="NAME", help="Of workbooks that have several."),
)

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace earlier output.")
site_option = click.option(
    "--site-column", metavar="NAME", help="Each row's site.  [default: each file is a site]"
)

job_options = together(
    click.argument("files", nargs=-1, required=True),
    site_option,
    click.option("--weights", metavar="NAME", help="The column of observation weights."),
    click.option("--level", default=0.95, help="The intervals' confidence level."),
    click.option("--drop-incomplete", is_flag=True, help="Drop rows that have a missing cell."),
    click.option(
        "--min-count",
        type=int,
        metavar="ROWS",
        help="With several sites, the fewest rows that may determine a value.  [default: 5]",
    ),
    click.option(
        "--federated/--no-federated",
        default=None,
        help="Whether the ranks have different owners.  [default: as the launch shows]",
    ),
    reading_options,
    click.option("--node-local", is_flag=True, help="Each host has its own rows at these paths."),
    click.option(
        "--memory",
        metavar="SIZE",
        help="The most that a rank's rows may take, such as 8G; more is streamed.",
    ),
    click.option(
        "--out", type=click.Path(path_type=Path), metavar="FOLDER", help="Save the result here."
    ),
    overwrite_option,
    click.option("--quiet", "-q", is_flag=True, help="Print only warnings and errors."),
)


def take_source(options: dict[str, Any]) -> Source:
    """Remove from a command's options those that say how to read its files."""
    given = {each.name: options.pop(each.name) for each in fields(Source) if each.name in options}
    given["missing"] = given["missing"] or None
    return Source(options.pop("files"), **given)
