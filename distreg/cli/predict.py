"""`distreg predict`: a saved result at new rows."""

import sys
from collections.abc import Callable, Iterator
from io import TextIOWrapper
from itertools import compress
from pathlib import Path
from typing import Any

import click
import numpy as np

from distreg.arrays import Floats
from distreg.checks import some
from distreg.cli.options import (
    list_option,
    numbers,
    overwrite_option,
    reading_options,
    site_option,
    take_source,
)
from distreg.cli.serial import run_once
from distreg.data import Rows
from distreg.data.selection import Selection
from distreg.data.source import Source
from distreg.errors import InputError
from distreg.io.read.stream import Stream
from distreg.io.write.tables import Table, print_csv, write_tables
from distreg.io.write.whole import check_free, write_file
from distreg.loading import load

# What a curve gives at a point: the methods for the estimate and for its bounds.
READINGS = {
    "band": ("predict", "band"),
    "inverse": ("inverse", "inverse_interval"),
    "survival": ("survival", "survival_interval"),
}
OPTIONS_OF = {"huber": ("stage", "site_column", "offset"), "curve": ("at", "column", *READINGS)}


@click.command()
@click.argument("results", type=click.Path(path_type=Path))
@click.argument("files", nargs=-1)
@list_option("--keep", "Columns of FILES to write too, such as an ID; * and ? match.")
@click.option(
    "--stage",
    type=click.Choice(["predictive", "lasso", "estimate", "sparse"]),
    help="A regression's coefficients to use.  [default: predictive, the lasso that predicts best]",
)
@site_option
@click.option("--offset", metavar="NAME", help="The column of offsets.  [default: as in the fit]")
@click.option("--at", type=numbers, metavar="NUMBERS", help="A curve's points, in place of FILES.")
@click.option("--inverse", is_flag=True, help="Find where a curve reaches the given levels.")
@click.option("--band", is_flag=True, help="Give bounds that hold a curve at all points at once.")
@click.option("--survival", is_flag=True, help="Give the survival that follows from a hazard.")
@click.option(
    "--column", metavar="NAME", help="The column of points or levels.  [default: as in the fit]"
)
@click.option("--group", metavar="LABEL", help="Which curve to use, of those fitted with --by.")
@reading_options
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write, in the format that its name says.  [default: CSV on standard output]",
)
@overwrite_option
def predict(
    results: Path, keep: list[str], out: Path | None, overwrite: bool, **options: Any
) -> None:
    """Predict from the result saved in RESULTS, a row for each row of FILES.

    A regression gives the mean response. A curve gives its value with an interval.
    """
    source = take_source(options)
    if bool(source.data) == bool(options["at"]):
        raise click.UsageError("Give FILES to predict at or, for a curve, --at; not both.")
    if keep and options["at"]:
        raise click.UsageError("--keep takes columns of FILES, so it does not go with --at.")

    def write() -> None:
        if out:
            check_free([out], overwrite)
        tables = _predictions(load(results), source, keep, options)
        if out:
            write_file(out, lambda path: write_tables(path, tables), overwrite)
        else:
            if isinstance(sys.stdout, TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
            print_csv(sys.stdout, tables)

    run_once("predictions", write)


def _predictions(
    result: Any, source: Source, keep: list[str], options: dict[str, Any]
) -> Iterator[Table]:
    if result.kind == "curves":
        if (group := options.pop("group")) is None:
            raise click.UsageError(f"Choose a curve with --group: {some(list(result))}.")
        result = result[group]
    for name, value in options.items():
        if value and name not in OPTIONS_OF[result.kind]:
            kind = "a regression" if result.kind == "huber" else "a curve"
            raise click.UsageError(f"--{name.replace('_', '-')} does not apply to {kind}.")
    chosen = (options[name] for name in OPTIONS_OF[result.kind])
    return (_regression if result.kind == "huber" else _curve)(result, source, keep, *chosen)


def _regression(
    fit: Any,
    source: Source,
    keep: list[str],
    stage: str | None,
    site: str | None,
    offset: str | None,
) -> Iterator[Table]:
    if offset and ("offset" not in fit.columns or (fit.formula and fit.formula["offsets"])):
        raise click.UsageError("--offset applies only to a fit that was given a column of offsets.")
    matcher = fit.matcher()
    matcher.offset = offset or matcher.offset
    site = (site or fit.columns.get("site", [None])[0]) if matcher.site_levels else None
    chosen = {"stage": stage} if stage else {}

    def table(rows: Rows | None) -> Table:
        return {"prediction": fit.predict(matcher.match(rows), **chosen) if rows else np.empty(0)}

    yield from _beside_kept(Stream(Source.of(source), matcher.selection(site), keep), table)
    if note := matcher.note():
        click.echo(f"Warning: {note}", err=True)


def _curve(
    curve: Any,
    source: Source,
    keep: list[str],
    at: list[float] | None,
    column: str | None,
    *flags: bool,
) -> Iterator[Table]:
    asked = list(compress(READINGS, flags))
    if len(asked) > 1:
        raise click.UsageError(f"--{asked[0]} and --{asked[1]} do not go together.")
    methods = READINGS[asked[0]] if asked else ("predict", "interval")
    estimate, bounds = (getattr(curve, name) for name in methods)
    inverse = "inverse" in asked

    def table(points: Floats) -> Table:
        low, high = bounds(points)
        first = "level" if inverse else "x"
        return {first: points, "estimate": estimate(points), "ci_low": low, "ci_high": high}

    if at:
        return iter([table(np.array(at))])
    if inverse and not column and "y" not in curve.columns:
        raise click.UsageError("Name the column of levels with --column, or give them with --at.")
    fitted = curve.columns["y"] if inverse and not column else next(iter(curve.columns.values()))
    stream = Stream(Source.of(source), Selection({"x": column or fitted[0]}), keep)
    return _beside_kept(
        stream, lambda rows: table(next(rows.blocks())["x"] if rows else np.empty(0))
    )


def _beside_kept(stream: Stream, table: Callable[[Rows | None], Table]) -> Iterator[Table]:
    """Give each batch's kept columns, then its predictions; or the header alone."""
    header = table(None)
    if clash := [name for name in stream.kept_names if name in header]:
        raise InputError(f"The output has its own column {clash[0]!r}. Leave it out of --keep.")
    is_empty = True
    for rows, kept in stream:
        is_empty = False
        yield {**kept, **table(rows)}
    if is_empty:
        yield {**dict.fromkeys(stream.kept_names, np.empty(0, str)), **header}
