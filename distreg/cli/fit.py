"""`distreg fit`: sparse, debiased Huber regression on files."""

from typing import Any

import click

from distreg.cli.job import run_job
from distreg.cli.options import Decorator, job_options, list_option, rule_or_number, split
from distreg.cli.truth import beside_truth, read_truth
from distreg.network import Network
from distreg.regression import api
from distreg.regression.families import FAMILIES
from distreg.regression.result import HuberFit
from distreg.regression.settings import METHODS, RULES, VARIANCES, WEIGHT_TYPES


def _tuning(name: str, help: str, *aliases: str) -> Decorator:
    metavar = f"[{'|'.join(RULES[name])}|NUMBER]"
    return click.option(
        f"--{name}", *aliases, name, type=rule_or_number, default="auto", metavar=metavar, help=help
    )


def _contrast(text: str) -> dict[str, float]:
    pairs = [item.rpartition("=") for item in split(text)]
    weights = _by_name(pairs, "terms with weights, such as x1=1,x2=-1")
    return {term: float(weight) for term, weight in weights.items()}


def _references(items: list[str]) -> dict[str, str] | None:
    pairs = [item.partition("=") for item in items]  # a level may be <=5
    return _by_name(pairs, "factors with levels, such as arm=placebo") if items else None


def _by_name(pairs: list[tuple[str, str, str]], example: str) -> dict[str, str]:
    values = {name.strip(): value for name, equals, value in pairs if name and equals}
    if not pairs or len(values) < len(pairs):
        raise click.BadParameter(f"give {example}, each once.")
    return values


@click.command()
@click.option("--response", metavar="NAME", help="The column to explain.")
@click.option(
    "--formula", metavar="TEXT", help="In place of --response and --columns, such as 'y ~ a * b'."
)
@list_option("--columns", "The predictors; * and ? match.  [default: all other columns]")
@list_option("--drop", "Columns to leave out.")
@list_option("--categorical", "Columns whose values are labels. Text columns are, anyway.")
@list_option("--reference", "Factors' reference levels.  [default: the first]", "NAME=LEVEL,...")
@click.option(
    "--family",
    type=click.Choice(list(FAMILIES)),
    default="linear",
    help="logistic is for two labels or proportions, and poisson for counts and rates.",
)
@click.option(
    "--event-label", metavar="LABEL", help="Of a logistic response.  [default: the later]"
)
@click.option(
    "--weight-type",
    type=click.Choice(WEIGHT_TYPES),
    default="relative",
    help="With frequency, each row stands for as many identical rows as its weight.",
)
@click.option("--offset", metavar="NAME", help="The column with a known part of the predictor.")
@click.option("--cluster", metavar="NAME", help="The column that marks rows as dependent.")
@click.option("--method", type=click.Choice(METHODS), default="global", help="The estimator.")
@_tuning("tau", "Where the loss turns from square to absolute; inf is least squares.")
@_tuning("lam", "The l1 penalty, on columns with unit variance.", "--lambda")
@_tuning("nodewise", "The penalty for the precision rows.")
@_tuning("threshold", "The least size of a term in the sparse estimate.")
@click.option(
    "--variance",
    type=click.Choice(VARIANCES),
    default="auto",
    help="sandwich gives the plain sandwich variance, with no floor.",
)
@list_option("--unpenalized", "Terms that are never shrunk or thresholded.", "TERMS")
@click.option("--intercept/--no-intercept", default=True, help="Whether to fit one.")
@list_option("--absorb", "Columns whose levels each get an effect, with no term.")
@click.option("--site-effects", is_flag=True, help="Give each site its own intercept.")
@list_option("--targets", "The only terms to make intervals for.", "TERMS")
@click.option(
    "--precision",
    type=click.Choice(["auto", "site", "pooled"]),
    default="auto",
    help="Where the methods other than global take their precision rows from.",
)
@click.option("--centre", metavar="SITE", help="The central site of scdl.  [default: the largest]")
@click.option("--rounds", type=int, help="The most rounds for stage 1.  [default: to convergence]")
@click.option(
    "--covariance/--no-covariance", default=None, help="Whether to keep that of all estimates."
)
@list_option("--adjust", "Add adjusted p-values: holm, bh or by.", "METHODS")
@click.option("--simultaneous", is_flag=True, help="Add simultaneous intervals.")
@click.option(
    "--test",
    "tests",
    type=split,
    multiple=True,
    metavar="TERMS",
    help="Test that these terms, or a factor's levels, are all zero. May be repeated.",
)
@click.option(
    "--contrast",
    "contrasts",
    type=_contrast,
    multiple=True,
    metavar="TERM=WEIGHT,...",
    help="Estimate a weighted sum of terms. May be repeated.",
)
@list_option("--by-site", "Terms that each site also estimates from its own rows.", "TERMS")
@click.option("--seed", default=0, help="For cross-validation's folds and the bootstrap.")
@click.option("--truth", metavar="FILE", help="Compare with the truth.csv of `distreg simulate`.")
@job_options
def fit(
    response: str | None, columns: list[str], formula: str | None, truth: str | None, **options: Any
) -> None:
    """Fit a sparse Huber regression, with an interval for every term.

    FILES are text, Parquet, Feather, Excel or .npy files, folders of them, or quoted patterns such
    as 'data/*.csv' and 'site-{rank}.csv'.
    """
    if (formula is None) == (response is None) or (formula and (columns or options["drop"])):
        raise click.UsageError("Give --response, or else --formula with no --columns or --drop.")
    if formula is not None and "~" not in formula:
        raise click.UsageError("--formula needs a ~ after the response, as in 'y ~ a * b'.")
    options["targets"] = options["targets"] or None
    options["reference"] = _references(options["reference"])
    with Network() as net:
        true_values = net.on_root("truth", lambda: read_truth(truth)) if truth else None
    result = run_job(api.fit, HuberFit, {"X": formula or columns or None, "y": response}, options)
    if true_values is not None:
        click.echo("\n" + beside_truth(result, true_values))
