"""`distreg simulate`: site files with a known truth."""

from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from distreg import simulation
from distreg.cli.options import overwrite_option, split
from distreg.cli.serial import run_once
from distreg.data.labels import default_names
from distreg.errors import InputError
from distreg.io.write.tables import write_tables
from distreg.io.write.whole import Writer, check_free, write_files

FORMATS = ("csv", "parquet", "npy")
TRUTH = "truth.csv"


def _sizes(text: str) -> list[int]:
    return [int(size) for size in split(text)]


@click.command()
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="FOLDER", help="Write here."
)
@click.option("--format", "suffix", type=click.Choice(FORMATS), default="csv", help="Of the files.")
@click.option("--sites", type=click.IntRange(1), help="The number of sites.  [default: 4]")
@click.option(
    "--rows", type=_sizes, default="200", metavar="SIZES", help="Of every site, or of each in turn."
)
@click.option("--columns", default=50, help="The number of predictors.")
@click.option("--nonzero", default=5, help="The number of slopes that are not zero.")
@click.option("--signal", default=5.0, help="The size of those slopes and of the intercept.")
@click.option(
    "--errors", type=click.Choice(list(simulation.ERRORS)), default="t3", help="Their law."
)
@click.option(
    "--design",
    type=click.Choice(simulation.DESIGNS),
    default="independent",
    help="How the predictors are correlated.",
)
@click.option(
    "--unlike", is_flag=True, help="Give each site its own means, scales and correlations."
)
@click.option("--heteroskedastic", is_flag=True, help="Let the errors' scale depend on x1.")
@click.option("--seed", default=0, help="Of the random numbers.")
@overwrite_option
def simulate(
    out: Path, suffix: str, sites: int | None, rows: list[int], overwrite: bool, **model: Any
) -> None:
    """Write simulated sites (site-0.csv, ...) and their coefficients (truth.csv)."""
    sizes = rows * (sites or 4) if len(rows) == 1 else rows
    if sites not in (None, len(sizes)):
        raise click.UsageError(f"--rows gives {len(sizes)} sizes, but --sites is {sites}.")
    names = [f"site-{site}.{suffix}" for site in range(len(sizes))]

    def check(_: object = None) -> None:
        check_free([out / name for name in (*names, TRUTH)], overwrite)
        if stale := sorted({path.name for path in out.glob(f"site-*.{suffix}")} - set(names)):
            raise InputError(
                f"{out / stale[0]} would be taken for one of the new sites. Move it, or choose "
                "another folder."
            )

    def write() -> None:
        check()
        write_files(out, _writers(simulation.simulate(sizes, **model), names, sizes), check)
        click.echo(f"Wrote {sum(sizes):,} rows at {len(sizes)} site(s), and {TRUTH}, in {out}")

    run_once("simulation", write)


def _writers(data: simulation.Simulation, names: list[str], sizes: list[int]) -> dict[str, Writer]:
    predictors, edges = default_names(data.X.shape[1]), np.cumsum(sizes)[:-1]
    writers: dict[str, Writer] = {
        name: partial(write_tables, tables=[dict(zip(predictors, X.T, strict=True), y=y)])
        for name, X, y in zip(names, np.split(data.X, edges), np.split(data.y, edges), strict=True)
    }
    truth = {"term": ["intercept", *predictors], "truth": data.truth}
    return writers | {TRUTH: partial(write_tables, tables=[truth])}
