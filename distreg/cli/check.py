"""`distreg check`: whether a saved result is whole, and its input files are as they were."""

from pathlib import Path

import click

from distreg.loading import load

STALE = 3


@click.command()
@click.argument("results", type=click.Path(path_type=Path))
def check(results: Path) -> int:
    """Exit with 0 if the result in RESULTS is current, and with 3 if its input files have changed.

    Run it from the folder that the fit was run from.
    """
    changes = load(results).changed_inputs()
    click.echo("\n".join(changes) or f"{results} is current.")
    return STALE if changes else 0
