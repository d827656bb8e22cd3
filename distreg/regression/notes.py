"""What the reader of a fit should be warned of."""

import numpy as np

from distreg.arrays import Indices, Mask
from distreg.checks import some
from distreg.job import Job
from distreg.regression.inference.estimates import Estimates
from distreg.regression.methods.pooled import Method
from distreg.regression.result import NOT_CONVERGED
from distreg.regression.stages.descent import MOST_ROUNDS


def describe_suppression(job: Job, withheld: list[str], stages: list[str]) -> list[str]:
    if not withheld:
        return []
    note = (
        f"Suppressed, because fewer than min_count={job.policy.min_count} rows determine them: "
        f"{some(withheld)}. They stay in the fit."
    )
    if stages:
        note += f" The stages {some(stages)} would reveal them, so 'estimate' predicts for those."
    return [note + " To report them, pass min_count=1 (--min-count 1)."]


def describe_fit(
    found: Estimates, targets: Indices, names: list[str], method: Method, is_reported: Mask
) -> list[str]:
    sample, settings = found.sample, method.settings
    constant = (sample.unit == 0) & (np.arange(sample.width) > 0)
    where = "within the absorbed levels" if sample.model.absorbed else "in all rows"
    repeated = np.bincount(sample.repeats, minlength=sample.width)[sample.repeats] > 1
    other = ~found.known & ~constant & ~repeated & sample.mask(targets)
    causes: list[tuple[Mask, str]] = [
        (constant, f"Constant {where}"),
        (repeated, "Copies of one another"),
        (other, f"Collinear with other terms{method.collinear_where}"),
    ]
    notes = [
        f"{cause}, so not identified and given no interval: "
        f"{some([names[term] for term in np.flatnonzero(terms & is_reported)])}."
        for terms, cause in causes
        if (terms & is_reported).any()
    ]
    if found.spread and found.spread.df is not None:
        hidden = targets[np.isnan(found.spread.df) & (found.known & is_reported)[targets]]
        notes += [
            "Given no interval, because a single cluster decides much of the estimate: "
            f"{some([names[term] for term in hidden])}."
        ] * bool(len(hidden))
    if separating := [names[term] for term in found.separated if is_reported[term]]:
        notes.append(
            f"The response is perfectly predicted in some rows by {some(separating)}, so the "
            "likelihood has no maximum. The estimates are Firth's, which are finite."
        )
    if unbounded := [names[term] for term in found.constant_levels if term and is_reported[term]]:
        notes.append(
            "Some levels have no events, or only events, so their rows do not affect the slopes. "
            f"These effects have no finite estimate: {some(unbounded)}."
        )
    if not found.converged:
        advice = "Allow more rounds" if settings.rounds else "Try the default method and tuning"
        limit = settings.rounds or MOST_ROUNDS
        notes.append(
            f"{NOT_CONVERGED}: stage 1 stopped at its limit of {limit} round(s). {advice}."
        )
    return notes
