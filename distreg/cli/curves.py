"""The four commands that fit a monotone curve."""

from collections.abc import Callable
from typing import Any

import click

from distreg.cli.job import run_job
from distreg.cli.options import Decorator, job_options, numbers, together
from distreg.monotone import api
from distreg.monotone.result import Curve


def _bins(text: str) -> str | int | list[float]:
    if text == "auto":
        return text
    return int(text) if text.isdigit() else numbers(text)


def _column(name: str, help: str, required: bool = True) -> Decorator:
    return click.option(name, required=required, metavar="NAME", help=help)


def _run(estimator: Callable[..., Curve], roles: list[str], options: dict[str, Any]) -> None:
    run_job(estimator, Curve, {role: options.pop(role) for role in roles}, options)


direction_option = click.option(
    "--increasing/--decreasing",
    default=None,
    help="The direction.  [default: increasing, unless the data clearly fall]",
)
interpolate_option = click.option(
    "--interpolate/--no-interpolate",
    default=None,
    help="Join the bins by lines, or give steps.  [default: lines for automatic bins]",
)
curve_options = together(
    _column("--by", "Fit a curve for each group that this column names.", required=False),
    _column("--cluster", "The column that marks rows as dependent.", required=False),
    click.option(
        "--method",
        type=click.Choice(["binned", "average"]),
        default="binned",
        help="Pool totals by bin, or average the fits of sites that are alike.",
    ),
    click.option(
        "--bins",
        type=_bins,
        default="auto",
        metavar="[auto|COUNT|EDGES]",
        help="Follow the data, or give a number of equal bins, or edges with commas.",
    ),
    click.option("--max-bins", type=int, help="The most automatic bins."),
    click.option(
        "--interval",
        type=click.Choice(["likelihood", "chernoff"]),
        default="likelihood",
        help="The kind of interval, for method binned.",
    ),
    job_options,
)


@click.command()
@_column("--x", "The column that the response rises or falls with.")
@_column("--y", "The response.")
@direction_option
@interpolate_option
@curve_options
def isotonic(**options: Any) -> None:
    """Estimate a mean as a monotone function of one column."""
    _run(api.isotonic, ["x", "y"], options)


@click.command("current-status")
@_column("--time", "When each subject was inspected.")
@_column("--status", "1 if the event had happened by then, and 0 if not.")
@interpolate_option
@curve_options
def current_status(**options: Any) -> None:
    """Estimate a distribution function from one inspection of each subject."""
    _run(api.current_status, ["time", "status"], options)


@click.command()
@_column("--x", "The column of observations.")
@click.option("--origin", default=0.0, help="Where the density begins.")
@curve_options
def grenander(**options: Any) -> None:
    """Estimate a decreasing density."""
    _run(api.grenander, ["x"], options)


@click.command()
@_column("--time", "When each subject had the event or was censored.")
@_column("--event", "1 for an event, and 0 for censoring.")
@_column("--entry", "When each subject came under observation.  [default: at 0]", required=False)
@direction_option
@curve_options
def hazard(**options: Any) -> None:
    """Estimate a monotone hazard, with censoring and delayed entry."""
    _run(api.hazard, ["time", "event", "entry"], options)
