"""A job from end to end: from a rank's rows to the algorithm."""

import logging
from dataclasses import replace

import numpy as np

from distreg.data.cluster_sums import refuse_one_cluster
from distreg.data.groups import Groups
from distreg.data.missing import refuse_nonfinite
from distreg.errors import InputError
from distreg.job import Job
from distreg.regression.algorithm import StagesOneAndTwo, solve
from distreg.regression.assemble import assemble
from distreg.regression.disclosure.federated import FederatedGuard
from distreg.regression.disclosure.suppression import Suppression, has_exposed_cluster
from distreg.regression.families import FAMILIES
from distreg.regression.inference.wanted import select_targets, select_tested, wanted_terms
from distreg.regression.methods.own_estimates import OwnEstimates
from distreg.regression.methods.pooled import Method
from distreg.regression.plain_lasso import refuse_unusable
from distreg.regression.result import HuberFit
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.design import SITE, Design
from distreg.regression.sample.effects import site_groups
from distreg.regression.sample.own_rows import OwnRows, Placement
from distreg.regression.sample.runs import encoded
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.standardise import standardise
from distreg.regression.sample.units import Model
from distreg.regression.settings import Settings, Term
from distreg.solvers.iteration_limits import record_limits

LEAST_ROWS = 3

log = logging.getLogger("distreg")


def run(job: Job, method: Method, absorbed_terms: list[Term]) -> HuberFit:
    """Collective. The root leads, and the other ranks answer for their rows."""
    net, sites = job.net, job.sites
    design = Design.of(job, method.settings)
    method.prepare(sites, design)
    if "cluster" in job.groups:
        refuse_one_cluster(job.groups["cluster"].count)
    if job.policy.exchange_min_count > 1:
        _refuse_small_workers(job, method)
        refuse_nonfinite(net, job.rows)
    terms = len(design.slopes)
    log.info("%d rows at %d sites, %d terms", sum(sites.sizes), len(sites.names), terms)
    places = sites.positions(job.rows)
    site_starts = np.cumsum([0, *sites.sizes])
    earlier = (
        int(site_starts[place])
        + sum(rows for rank, rows in sites.holders[place].items() if rank < net.rank)
        for place in places
    )
    rows = OwnRows(
        encoded(design, job.rows, FAMILIES[method.settings.family]),
        Placement(net.rank, places, dict(enumerate(earlier)), _groups(job, design), job.policy),
    )
    with record_limits():
        fit = net.lead("result", lambda: _lead(job, design, method, absorbed_terms), {0: rows})
    if fit is None:
        refuse_unusable(net, job.rows)
    return fit


def _refuse_small_workers(job: Job, method: Method) -> None:
    for site in method.sites.values():
        if site.rows < job.policy.min_count:
            raise job.policy.make_refusal(
                f"site {site.name!r} has {site.rows} rows, too few for a fit of its own",
                "use the default method",
            )
        job.net.fewest_rows = min(job.net.fewest_rows or site.rows, site.rows)


def _groups(job: Job, design: Design) -> dict[str, Groups]:
    return job.groups | (
        {SITE: site_groups(job.sites, job.rows, job.net.rank)} if design.absorbs_sites else {}
    )


def _model(job: Job, design: Design, settings: Settings) -> Model:
    free = np.full(len(design.slopes) + 1, settings.lam == 0)
    free[0] = free[design.intercepts] = free[design.find(settings.unpenalized)] = True
    is_linear = FAMILIES[settings.family].mean is None
    absorbed = {
        role: each.count for role, each in _groups(job, design).items() if role != "cluster"
    }
    # Every factor holds the constant. Factors that share more are counted in full.
    rank = sum(count - 1 for count in absorbed.values()) + (bool(absorbed) and not design.intercept)
    has_offset = "offset" in job.columns and not is_linear
    clustered = "cluster" in job.groups
    return Model(design.intercept, free, is_linear, has_offset, tuple(absorbed), rank, clustered)


def _lead(job: Job, design: Design, method: Method, absorbed_terms: list[Term]) -> HuberFit | None:
    """Return None if some cell is not finite, for its rank to name."""
    settings, crew, view, guard = method.settings, Crew(job.net), 0, None
    model, stages = _model(job, design, settings), StagesOneAndTwo(settings, quiet=True)
    if not model.is_linear:
        factors = [*(design.find([name]) for name in absorbed_terms), design.site_terms]
        model = replace(model, level_terms=tuple(terms for terms in factors if len(terms)))
    own = OwnEstimates.of(design, job.sites, settings, stages, job.policy.min_count)
    if job.policy.exchange_min_count > 1:
        crew.guard = guard = FederatedGuard(crew, job.columns["y"][0], design.slopes)
        view = method.select_view(crew, model, stages, select_targets(design, settings))
        guard.check_counts(view)
        guard.check_local_leverage(view)
    sample = standardise(crew, view, model)
    if not sample.moments.finite:
        return None
    _refuse_too_little(job, sample)
    wanted = wanted_terms(design, sample, settings, method.keeps_covariance)
    if guard:
        if has_exposed_cluster(sample):
            cause = "one cluster has too few rows, and there are too few others to mask it"
            raise job.policy.make_refusal(cause, "merge it with another cluster")
        needs_all = bool(settings.covariance or settings.simultaneous)
        wanted = guard.restrict_covariance(wanted, select_tested(design, settings), needs_all)
    job.lap("set-up")
    answer = solve(sample, method, wanted)
    job.lap("estimates")
    suppression = Suppression.find(answer.estimates)
    if guard and suppression.terms.any():
        guard.refuse_terms(np.flatnonzero(suppression.terms), "singles out one row")
    by_site = own.records(sample, job.sites)  # first, so that its iteration limits are reported
    fit = replace(assemble(job, design, method, wanted, answer, suppression), by_site=by_site)
    job.lap("diagnostics")
    return fit


def _refuse_too_little(job: Job, sample: Sample) -> None:
    if sum(job.sites.sizes) < LEAST_ROWS or sample.size < LEAST_ROWS - 1:
        raise InputError(
            f"A fit needs at least {LEAST_ROWS} rows, but the data amount to {sample.size:.2g} "
            f"sample(s){', beside the absorbed effects' * bool(sample.absorbed_rank)}."
        )
    if sample.moments.scale[0] == 0:
        response = job.columns["y"][0]
        where = " within the absorbed levels" * bool(sample.model.absorbed)
        raise InputError(
            f"The response {response!r} is constant{where}, so there is nothing to fit."
        )
