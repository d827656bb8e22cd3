"""The public entry points for Huber regression."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from distreg.arrays import Floats
from distreg.checks import listed, one_of, whole_number
from distreg.data.exposure import LogExposure
from distreg.data.formula import Formula
from distreg.data.memory import as_rows
from distreg.job import Job
from distreg.network import Network
from distreg.network.machine import blas_threads
from distreg.regression.families import FAMILIES
from distreg.regression.losses.huber import Huber
from distreg.regression.methods import method_of
from distreg.regression.path import LassoPath
from distreg.regression.plain_lasso import one_run, refuse_unusable, solve_rows
from distreg.regression.plain_path import solve_path
from distreg.regression.result import HuberFit
from distreg.regression.run import run
from distreg.regression.settings import Settings, Term, number

MOST_PENALTIES = 10_000
THREADED_WORK = 5e9  # multiplications in a Gram matrix; below this, threads only slow a fit


def fit(
    X: Any = None,
    y: Any = None,
    sites: Any = None,
    method: str = "global",
    level: float = 0.95,
    comm: Any = None,
    *,
    data: Any = None,
    family: str = "linear",
    offset: Any = None,
    cluster: Any = None,
    tau: str | float = "auto",
    lam: str | float = "auto",
    nodewise: str | float = "auto",
    threshold: str | float = "auto",
    variance: str = "auto",
    weights: Any = None,
    weight_type: str = "relative",
    event_label: Any = None,
    unpenalized: Iterable[Term] = (),
    categorical: Iterable[str] = (),
    reference: Mapping[str, Any] | None = None,
    absorb: Iterable[Term] = (),
    intercept: bool = True,
    site_effects: bool = False,
    targets: Iterable[Term] | None = None,
    precision: str = "auto",
    centre: str | int | None = None,
    rounds: int | None = None,
    covariance: bool | None = None,
    adjust: Iterable[str] = (),
    simultaneous: bool = False,
    tests: Iterable[Iterable[Term]] = (),
    contrasts: Iterable[Mapping[str, float]] = (),
    by_site: Iterable[Term] = (),
    drop_incomplete: bool = False,
    min_count: int | None = None,
    federated: bool | None = None,
    seed: int = 0,
) -> HuberFit:
    """Fit a sparse, debiased adaptive Huber regression, with an interval for every term.

    Every rank of `comm` calls this with its own rows (None if it has none) and the same keywords,
    and receives the whole result. Bad input raises `InputError` on every rank.

    Args:
        X: A matrix or data frame, with no column of ones. Text columns are categorical. With
            `data`, names of columns or a formula such as "y ~ a * b + bs(age, df=4) | clinic".
        y: The response.
        sites: A label for each row. Without it, the rank is one site.
        method: "global" gives the pooled rows' answer. "scdl" and "scdl-all" send vectors in
            place of a p x p matrix. "sadl" averages local fits in one round.
        level: The intervals' confidence level.
        comm: An mpi4py communicator; by default the world's.
        data: A data frame, paths or patterns of files, or a `distreg.Source`. The other arguments
            are then names of its columns, and X=None takes all that are left.
        family: "linear" has Huber's loss. "logistic" is for two labels or proportions, and
            "poisson" for counts and rates, which may be overdispersed.
        offset: A known part of the linear predictor, such as the logarithm of the exposure.
        cluster: A label for each row, where rows with one label are not independent. Standard
            errors and tests allow for that, and folds keep clusters whole.
        tau: Where the loss turns from square to absolute, in y's units; inf is least squares.
            "auto" sets gross errors aside and stays consistent for the mean, and "adaptive" keeps
            every row. "efficient" gives the shortest intervals, if the errors have the same law at
            every x. "validated" is the paper's rule.
        lam: The l1 penalty on columns scaled to unit variance, "auto" or "cv".
        nodewise: "auto" for calibrated precision rows; "cv" or a penalty for the paper's.
        threshold: "auto" makes `sparse` a refit of the significant terms. The others zero the
            estimates that are not "significant", or are under a size (a number, or "cv") on
            columns scaled to unit variance.
        variance: "auto" keeps a variance that rests on few rows from collapsing, and "sandwich"
            is the plain formula.
        weights: Observation weights.
        weight_type: "relative" weights may have any scale. With "frequency", each row stands for
            that many identical rows.
        event_label: Which of a logistic response's two labels is the event; by default the later.
        unpenalized: Terms, by name or by position in X, that are never shrunk or thresholded.
        categorical: Names of numeric columns that hold levels.
        reference: The reference level of factors, such as `{"arm": "placebo"}`. By default it is
            a categorical's first, or the first in natural order.
        absorb: Columns of X whose levels each get an unpenalised effect, with no term.
        intercept: Whether to fit one.
        site_effects: Whether each site has its own intercept.
        targets: The only terms to make intervals for, which needs no p x p matrix.
        precision: For the methods but "global": "site", "pooled", or "auto" to check the first and
            fall back on the second.
        centre: The central site of "scdl"; by default the largest.
        rounds: The most rounds for stage 1; by default it runs to convergence.
        covariance: Whether to keep the covariance of all estimates. By default, "global" keeps
            it for up to 2,000 terms and the other methods for the levels of factors.
        adjust: Adjusted p-values to add to the table: "holm", "bh" or "by".
        simultaneous: Whether to add simultaneous intervals to the table.
        tests: Groups of terms, or factors, to test for being all zero.
        contrasts: Weighted sums of terms to estimate, such as `{"x1": 1, "x2": -1}`.
        by_site: Terms that each site also estimates from its own rows alone.
        drop_incomplete: Whether to drop rows with a missing cell, and not refuse them.
        min_count: With several sites, a value that fewer rows determine is reported as NaN, and a
            federated job exchanges no sum over fewer. It is 5 by default; 1 turns the rule off.
        federated: Whether the ranks have different owners, so that their sums are masked and
            checked. By default the launch decides. True on any rank turns it on; it takes False
            on every rank to turn it off.
        seed: For cross-validation's folds and the bootstrap.
    """
    keywords = {name: value for name, value in locals().items() if name in Settings.__annotations__}
    with Network(comm) as net:
        absorb = listed(absorb)
        if formula := Formula.parse(X, sites, absorb):
            keywords["intercept"] = intercept = intercept and formula.intercept
            keywords["site_effects"] = site_effects = site_effects or formula.site_effects
            formula = replace(formula, intercept=bool(intercept), site_effects=bool(site_effects))
            absorb = []  # the formula has them now
        offset = LogExposure(offset) if family == "poisson" else offset
        is_linear = FAMILIES[one_of("family", family, tuple(FAMILIES))].mean is None
        absorbed_terms = [] if is_linear else listed(formula.absorbed if formula else absorb)
        if not is_linear:  # its weights change at every step, so the factors stay as terms
            keywords["categorical"] = listed(categorical) + absorb
            keywords["unpenalized"] = listed(unpenalized) + absorbed_terms
        settings = Settings.parse(**keywords)
        chosen = method_of(settings)
        job = Job.set_up(
            net,
            {"X": formula or X, "y": y, "weights": weights, "offset": offset, "cluster": cluster},
            sites,
            needs=("X", "y"),
            settings=settings.record(),
            data=data,
            whole_sites=chosen.needs_whole_sites or bool(settings.by_site),
            categorical=settings.categorical,
            absorb=absorb if is_linear else None,
            reference=reference,
            drop_incomplete=settings.drop_incomplete,
            min_count=min_count,
            federated=federated,
            sums_by_level=True,
            has_binary_response=FAMILIES[family].is_binary,
        )
        work = len(job.rows) * len(job.columns["X"]) ** 2
        with blas_threads(net.threads if work > THREADED_WORK else 1):
            result = run(job, chosen, absorbed_terms)
    return job.finish(result)


def huber_lasso(X: Any, y: Any, tau: float, lam: float, weights: Any = None) -> Floats:
    """Minimise the mean Huber loss plus `lam` times the slopes' l1 norm, on this process's rows.

    Columns are used as given. Returns the intercept, then the slopes.
    """
    rows = as_rows({"X": X, "y": np.asarray(y), "weights": weights})
    return solve_rows(rows, Huber(number("tau", tau)), number("lam", lam))


def lasso_path(
    X: Any, y: Any, tau: float = math.inf, weights: Any = None, penalties: int = 100
) -> LassoPath:
    """Fit the Huber lasso at falling penalties, on this process's rows.

    The penalties are for columns scaled to unit variance, and fall from the least that leaves no
    slope to a hundredth of it. The coefficients are in the data's units, with the intercept first.
    """
    rows, tau = as_rows({"X": X, "y": np.asarray(y), "weights": weights}), number("tau", tau)
    count = whole_number("penalties", penalties, 1, MOST_PENALTIES)
    path = solve_path(one_run(rows), Huber(tau), count, is_quadratic=tau == math.inf)
    return path or refuse_unusable(Network(alone=True), rows)
