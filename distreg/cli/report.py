"""`distreg report`: a saved result as one HTML file."""

from pathlib import Path

import click

from distreg.cli.serial import run_once
from distreg.extras import MissingExtraError
from distreg.loading import load
from distreg.report import write_report


@click.command()
@click.argument("results", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The file to write.  [default: RESULTS/report.html]",
)
@click.option("--title", help="The page's heading.  [default: names the model]")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists.")
def report(results: Path, out: Path | None, title: str | None, overwrite: bool) -> None:
    """Turn a saved result into one HTML file to send on."""

    def write() -> None:
        path = out or (results.parent if results.is_file() else results) / "report.html"
        try:
            write_report(load(results), path, title=title, overwrite=overwrite)
        except MissingExtraError as error:
            raise click.ClickException(str(error)) from None
        click.echo(f"Wrote {path}")

    run_once("report", write)
