"""From the algorithm's answer to the result."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from distreg.arrays import Floats, Mask, is_small
from distreg.job import Job
from distreg.regression.algorithm import Answer
from distreg.regression.disclosure.suppression import Suppression, has_exposed_cluster
from distreg.regression.inference.site_test import describe_sites
from distreg.regression.inference.tests import Contrast, WaldTest
from distreg.regression.inference.wanted import Wanted
from distreg.regression.methods.pooled import Method
from distreg.regression.notes import describe_fit, describe_suppression
from distreg.regression.result import NOT_CONVERGED, STAGES, HuberFit
from distreg.regression.sample.absorb import count_withheld_rows, effects_by_label
from distreg.regression.sample.components import compute_component_keys, find_unidentified_direction
from distreg.regression.sample.design import INTERCEPT, SITE, Design
from distreg.regression.sample.sample import Sample
from distreg.regression.settings import Term

INTERVAL_FIELDS = ("std_error", "df", "ci_low", "ci_high", "p_value", "floor_factor")


def assemble(
    job: Job,
    design: Design,
    method: Method,
    wanted: Wanted,
    answer: Answer,
    suppression: Suppression,
) -> HuberFit:
    found, settings, names = answer.estimates, method.settings, [INTERCEPT, *design.slopes]
    sample, path, is_withheld = found.sample, answer.predictions, suppression.terms
    clustered = sample.model.clustered
    tested = sample.active & ~is_withheld & (not clustered)  # it takes the rows as independent
    if design.site_levels or design.absorbs_sites:
        tested[design.intercepts] = False
    sites, gross_errors, stopped_solvers = describe_sites(
        sample, job.sites, found.start, tested, names
    )
    vectors: dict[str, Any] = vars(answer.intervals) | {
        "lasso": found.lasso,
        "sparse": answer.sparse,
        "term_rows": _level_rows(design, sample, sum(job.sites.sizes) - gross_errors),
        "predictive": path.best,
        "nodewise": found.nodewise,
        "threshold": answer.threshold,
    }
    first = int(not settings.intercept)
    record: dict[str, Any] = job.record() | {"sites": sites, "lam": found.lam}
    record |= found.start.loss.tuning
    notes = describe_fit(found, wanted.targets, names, method, ~is_withheld)
    notes += [f"{NOT_CONVERGED}: {solver.describe_limit()}." for solver in stopped_solvers]

    stages = {stage: vectors[stage] for stage in STAGES}
    withheld_stages = suppression.find_revealing_stages(sample, stages)
    coefs = np.array([stages["estimate" if name in withheld_stages else name] for name in STAGES])
    has_intercept = ~np.isnan(coefs[:, 0]) | is_withheld[0] | (not settings.intercept)
    coefs = np.where(np.isnan(coefs), answer.sparse, coefs)
    if sample.model.absorbed:
        effects, shift = _collect_effects(job, sample, coefs)
        record, coefs[:, 0] = record | effects, coefs[:, 0] + shift
        is_withheld[0] |= shift.any() and settings.intercept
    withheld = [names[term] for term in np.flatnonzero(is_withheld) if term >= first]
    if withheld:
        coefs = suppression.project(coefs)
        coefs[~has_intercept, 0] = np.nan
        record["prediction_coef"] = coefs[:, first:]
        record["suppressed_direction"] = suppression.combine_directions()[first:]
    else:  # the path and the history would show a suppressed term entering the fit
        record |= {"path_lam": path.lam, "path_criterion": path.criterion}
        record |= {"path_terms": path.terms - first, "path_coef": path.coef}
    for stage in withheld_stages:
        vectors[stage] = np.where(np.isnan(vectors["estimate"]), vectors[stage], np.nan)
    if lacks_intervals := has_exposed_cluster(sample):
        vectors |= dict.fromkeys(INTERVAL_FIELDS, np.full(sample.width, np.nan))
        notes.append(
            "The intervals are suppressed: among so few clusters they would show a small one."
        )
    if suppression.has_thin_response:  # these are multiples of its few values
        record |= dict.fromkeys(["lam", *found.start.loss.tuning], np.nan)
        record["sites"] = [site | {"residual_scale": np.nan} for site in sites]
    vectors = {name: np.where(is_withheld, np.nan, values) for name, values in vectors.items()}

    unidentified = find_unidentified_direction(sample, found.gram)
    level_terms = np.append(design.factor_terms, design.site_terms)
    fit = HuberFit(
        **record,
        **{name: values[first:] for name, values in vectors.items()},
        terms=names[first:],
        method=method.name,
        level=settings.level,
        precision=found.precision,
        centre=method.centre,
        converged=found.converged and not stopped_solvers,
        history=[] if withheld else found.history,
        rounds=max(len(found.history) - 1, 1),
        levels=design.levels,
        site_levels=design.site_levels,
        thin_columns=[names[term] for term in np.setdiff1d(suppression.thin_terms, level_terms)],
        rare_levels=job.rare_levels,
        withheld=withheld,
        unidentified_direction=None if unidentified is None else unidentified[first:],
        response_labels=job.response_labels,
        uses_firth=found.uses_firth,
        gross_errors=gross_errors,
        clusters=job.groups["cluster"].count if clustered else 0,
        joint=wanted.joint - first,
        covariance=_get_covariance(answer, wanted, is_withheld | lacks_intervals),
        simultaneous_tail=None,
        tests=[],
        contrasts=[],
        warnings=describe_suppression(job, withheld, withheld_stages) + notes,
    )
    return replace(fit, **_infer_jointly(fit, design)) if settings.asks_jointly else fit


def _collect_effects(job: Job, sample: Sample, coefs: Floats) -> tuple[dict[str, Any], Floats]:
    """Return the absorbed effects' fields, and for each stage the shift of the intercept.

    The effects sum to zero over the rows, so the reported ones would give a few withheld rows'
    effect away. In that case they are centred on their own mean.
    """
    by_role, shift = effects_by_label(sample, coefs), np.zeros(len(coefs))
    is_exposed = np.zeros(len(by_role), bool)
    if job.policy.min_count > 1:
        is_exposed = is_small(count_withheld_rows(sample), job.policy.min_count)
    values = []
    for effects, is_centred in zip(by_role.values(), is_exposed, strict=True):
        table = np.reshape(list(effects.values()), (-1, len(STAGES)))
        mean = table.mean(axis=0) if is_centred and len(table) and sample.intercept else 0.0
        values.append(table - mean)
        shift += mean
    keys = compute_component_keys(sample)
    level_keys = keys and np.array([keys[role][text] for role in by_role for text in by_role[role]])
    sites = list(by_role.pop(SITE)) if SITE in by_role else None
    names = job.columns.get("absorb", [])
    return {
        "absorbed": {name: list(each) for name, each in zip(names, by_role.values(), strict=True)},
        "absorbed_sites": sites,
        "absorbed_keys": level_keys,
        "absorbed_effects": np.vstack(values),
    }, shift


def _level_rows(design: Design, sample: Sample, rows: int) -> Floats:
    """Each level's share of the weight, as a number of rows."""
    moments, levels = sample.moments, np.append(design.factor_terms, design.site_terms)
    shares = moments.mean if sample.intercept else moments.scale**2
    return np.where(sample.mask(levels), rows * shares, np.nan)


def _get_covariance(answer: Answer, wanted: Wanted, is_withheld: Mask) -> Floats | None:
    """Give the sandwich the variances that the intervals have, which are no smaller."""
    if answer.estimates.spread is None or is_withheld[wanted.joint].all():
        return None
    covariance, indexes = (
        answer.estimates.spread.covariance,
        np.flatnonzero(is_withheld[wanted.joint]),
    )
    variance = answer.intervals.std_error[wanted.joint] ** 2
    np.fill_diagonal(covariance, np.fmax(variance, covariance.diagonal()))
    covariance[indexes] = covariance[:, indexes] = np.nan
    return covariance


def _infer_jointly(fit: HuberFit, design: Design) -> dict[str, Any]:
    """A test or a contrast that suppression prevents is NaN, and not a refusal."""
    is_suppressed = fit.min_count > 1 and fit.covariance is None

    def find_withheld(terms: Iterable[Term]) -> list[bool]:
        names = (fit.terms[term - (not design.intercept)] for term in design.find(terms))
        return [is_suppressed or name in fit.withheld for name in names]

    tests = [
        WaldTest(list(map(str, group)), np.nan, 0, np.nan)
        if all(find_withheld(group))
        else fit.wald_test(group)
        for group in fit.settings["tests"]
    ]
    contrasts = [
        Contrast(weights, *[np.nan] * 5) if any(find_withheld(weights)) else fit.contrast(weights)
        for weights in fit.settings["contrasts"]
    ]
    is_simultaneous = fit.settings["simultaneous"] and not is_suppressed
    return {
        "simultaneous_tail": fit.bootstrap() if is_simultaneous else None,
        "tests": list(map(asdict, tests)),
        "contrasts": list(map(asdict, contrasts)),
    }
