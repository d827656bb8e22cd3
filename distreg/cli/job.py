"""The course of every fitting command: check the folder, fit, save, print."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from distreg.cli.options import take_source
from distreg.cli.progress import progress
from distreg.errors import DistregWarning
from distreg.io.write.result import check_destination
from distreg.network import Network
from distreg.result import Result

Fitted = TypeVar("Fitted", bound=Result)


def run_job(
    estimator: Callable[..., Fitted],
    kind: type[Fitted],
    columns: Mapping[str, Any],
    options: dict[str, Any],
) -> Fitted:
    """Run an estimator on files. `columns` and the options not about files are its keywords."""
    source, site = take_source(options), options.pop("site_column")
    out, overwrite, quiet = map(options.pop, ("out", "overwrite", "quiet"))
    net = Network()
    with progress(net.is_root and not quiet), warnings.catch_warnings():
        warnings.simplefilter("ignore", DistregWarning)  # the summary lists them, once
        if out:
            with net:
                net.on_root(
                    "destination", lambda: check_destination(out, kind.table_name, overwrite)
                )
        result = estimator(**columns, sites=site, data=source, **options)
    if out:
        with net:
            net.on_root("save", lambda: result.save(out, overwrite=overwrite))
    if not quiet and net.is_root:
        click.echo(result.summary() + (f"\n\nSaved in {out}" if out else ""))
    elif net.is_root:
        for warning in result.warnings:
            click.echo(f"Warning: {warning}", err=True)
    return result
