"""Attempts by rank 0 to reconstruct one row of another site from a federated regression.

The ranks follow the protocol; the observer only copies the totals that rank 0 receives, also those
that came before a refusal. Each function returns the error of its reconstruction.

mpiexec -n 3 python -m mpi4py reconstructions.py OUTPUT_PATH
"""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from mpi4py import MPI

import distreg
from distreg.network.conversation import Conversation
from distreg.network.questions import Sum
from distreg.regression.sample.sample import Sample
from distreg.solvers.products import unpacked

RANK = MPI.COMM_WORLD.rank
ROW_COUNT, TARGET = 400, 6  # the target is a row of site 2, which rank 0 never holds
SITE_RANKS, COORDINATOR_SITE_RANKS = (0, 1, 2, 2), (1, 1, 2, 2)


class NothingToAnalyzeError(Exception):
    """This rank did not receive a total that the reconstruction needs."""


class Observer:
    def __init__(self):
        original_total, original_finish = Sample.total, Conversation._finish

        def record_arguments(sample, name, function, *arguments):
            if sample.crew.net.size > 1:  # not a site's private work
                self.context = sample, arguments
            return original_total(sample, name, function, *arguments)

        def record_totals(conversation, question, answers):
            totals = original_finish(conversation, question, answers)
            if isinstance(question, Sum):
                self.totals.append((question.name, *self.context, [t.copy() for t in totals]))
            return totals

        Sample.total, Conversation._finish = record_arguments, record_totals

    def run_fit(self, table, site_ranks=SITE_RANKS, **options):
        self.totals, self.context, self.refusal = [], (None, None), None
        rows = table[np.array(site_ranks)[table.site] == RANK]
        arguments = (rows.drop(columns=["y", "site"]), rows.y, rows.site) if len(rows) else ()
        try:
            return distreg.fit(*arguments, federated=True, min_count=self.min_count, **options)
        except distreg.InputError as error:
            self.refusal = str(error)

    def get_exchanges(self, name):
        """Return the sample, the arguments and the totals of each exchange of this name."""
        if not (exchanges := [record[1:] for record in self.totals if record[0] == name]):
            raise NothingToAnalyzeError
        return exchanges

    def get_matrix(self, name, index=0):
        """Return a summed p x p matrix in the data's units."""
        sample, _, totals = self.get_exchanges(name)[index]
        if len(totals[0]) != sample.width * (sample.width + 1) // 2:
            raise NothingToAnalyzeError
        transform = get_unit_transform(sample)
        return transform @ unpacked(totals[0]) @ transform.T * sample.moments.weight

    def iterate_gradients(self):
        """Yield the coefficients, the loss, X' times the scores, and the clipped row count."""
        for sample, (coef, loss, *_), (gradient, sums) in self.get_exchanges("gradient"):
            weight = sample.moments.weight
            score = -get_unit_transform(sample) @ gradient * weight
            yield sample.to_units(coef), loss, score, round(sums[4] * weight)

    def get_cross_products(self):
        """Return the pooled X'X and X'y."""
        gram = self.get_matrix("Gram matrix")
        coef, _, score, _ = next(each for each in self.iterate_gradients() if each[3] == 0)
        return gram, score + gram @ coef


def get_unit_transform(sample):
    """Return the matrix that maps a standardized row to [1, x] in the data's units."""
    transform = np.diag(np.append(1, sample.moments.scale[1:]))
    transform[1:, 0] = sample.moments.mean[1:]
    return transform


def make_table(row_count=ROW_COUNT, column_count=4, slope=1):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    table["y"] = 1 + slope * table.x0 + rng.normal(size=row_count)
    return table.assign(site=np.arange(row_count) % 4)


def get_target_row(table):
    return np.append(1, table.drop(columns=["y", "site"]).loc[TARGET])


def measure_row_error(table, row_and_response):
    return np.abs(row_and_response - np.append(get_target_row(table), table.y[TARGET])).max()


def reconstruct_clipped_row(observer, error_size, slope=1, site_ranks=SITE_RANKS, **options):
    """With one clipped row, X'y - X'X b - score is x (residual - tau)."""
    table = make_table(slope=slope)
    table.loc[TARGET, "y"] += error_size
    observer.run_fit(table, site_ranks, **options)
    gram, xty = observer.get_cross_products() if not options else get_exact_products(table)
    errors = [np.inf]
    for coef, loss, score, clipped_count in observer.iterate_gradients():
        if clipped_count == 1:
            excess = xty - gram @ coef - score
            row = excess / excess[0]
            response = row @ coef + excess[0] + np.sign(excess[0]) * loss.tau
            errors.append(measure_row_error(table, np.append(row, response)))
    return min(errors)


def get_exact_products(table):
    """Return X'X and X'y, as an earlier job with tau=inf would have shown them."""
    design = np.column_stack([np.ones(len(table)), table.drop(columns=["y", "site"])])
    return design.T @ design, design.T @ table.y.to_numpy()


def reconstruct_from_wide_design(observer):
    """With fewer rows than columns, x' pinv(X'X) X'y is that row's response."""
    table = make_table(60, 100)
    observer.run_fit(table)
    gram, xty = observer.get_cross_products()
    return abs(get_target_row(table) @ np.linalg.pinv(gram, 1e-10) @ xty - table.y[TARGET])


def reconstruct_from_combination(observer, make_columns, combination):
    """A combination of terms that is 1 in the target row alone selects it from X'X and X'y."""
    table = make_table()
    table = table.assign(**make_columns(table, table.index == TARGET))
    observer.run_fit(table)
    gram, xty = observer.get_cross_products()
    weights = np.array(
        [combination.get(name, 0) for name in ["1", *table.drop(columns=["y", "site"])]]
    )
    return measure_row_error(table, np.append(weights @ gram, weights @ xty))


def make_differing_indicators(table, is_target):
    return {"a": 1.0 * ((table.index >= 200) | is_target), "b": 1.0 * (table.index >= 200)}


def make_reference_cell(table, is_target):
    a, b = (table.index < 300) & ~is_target, table.index >= 200
    return {"a": 1.0 * a, "b": 1.0 * b, "ab": 1.0 * (a & b)}


def make_continuous_twin(table, is_target):
    return {"twin": table.x1 + is_target}


def reconstruct_outside_root(observer, absorb):
    """Rank 0 holds all other rows of a level, and subtracts them from the level's total."""
    table = make_table()
    table["a"] = 1.0 * (((table.site == 0) & (table.index < 100)) | (table.index == TARGET))
    observer.run_fit(table, absorb=["a"] if absorb else [])
    own_sum = table.y[(table.site == 0) & (table.a == 1)].sum()
    if not absorb:
        return abs(observer.get_cross_products()[1][-1] - own_sum - table.y[TARGET])
    sums, sizes = observer.get_exchanges("level sums")[0][2]
    level = sizes[:, 1].argmin()
    return abs(sums[level, 0] + sizes[level, 0] * table.y.mean() - own_sum - table.y[TARGET])


def reconstruct_from_first_gradient(observer, family):
    """At the null model, the score of a one-row difference of indicators is y less its mean."""
    table = make_table()
    table["y"] = 1.0 * (table.y > 1) if family == "logistic" else table.y.abs().round()
    table = table.assign(**make_differing_indicators(table, table.index == TARGET))
    observer.run_fit(table, family=family)
    score = next(observer.iterate_gradients())[2]
    return abs(score[-2] - score[-1] + table.y.mean() - table.y[TARGET])


def reconstruct_from_overlap(observer):
    """Entry (a, b) of the sandwich's middle matrix is one row's squared HC2 residual."""
    table = make_table()
    table["a"] = 1.0 * ((table.index >= 300) & (table.index < 340))
    table["b"] = 1.0 * (table.index >= 360)
    table.loc[TARGET, ["a", "b"]] = 1.0
    fit = observer.run_fit(table)
    row, gram = get_target_row(table), observer.get_matrix("Gram matrix")
    residual = table.y[TARGET] - row @ fit.estimate
    expected = abs(residual) / np.sqrt(1 - row @ np.linalg.solve(gram, row))
    return abs(np.sqrt(abs(observer.get_matrix("sandwich")[-1, -2]) * ROW_COUNT) / expected - 1)


def reconstruct_extreme_value(observer, **options):
    """The fourth root of a column's fourth moment is near its extreme value."""
    table = make_table()
    table.loc[TARGET, "x1"] = 30.0
    observer.run_fit(table, **options)
    fourth_moment = observer.get_exchanges("moments")[0][2][2][2]
    return abs((table.x1.mean() + fourth_moment**0.25) / 30 - 1)


def reconstruct_from_large_residual(observer):
    """Under least squares, a huge residual makes the sandwich's middle a multiple of x x'."""
    table = make_table(slope=1000)
    table.loc[TARGET, "y"] += 2000
    observer.run_fit(table, tau=np.inf)
    middle = observer.get_matrix("sandwich")
    return np.abs(middle[0] / middle[0, 0] - get_target_row(table)).max()


def reconstruct_excluded_row(observer):
    """Under sadl, the column sums with and without a site's gross error differ by its row."""
    table = make_table(slope=20)
    table.loc[TARGET, "y"] += 100
    observer.run_fit(table, method="sadl", precision="site")
    (row_count, _, _), sums = observer.get_exchanges("means")[0][2]
    sample, _, (_, _, block, *_) = observer.get_exchanges("sandwich")[0]
    retained = get_unit_transform(sample) @ unpacked(block)[0] * sample.moments.weight
    return np.abs(np.append(row_count, sums[1:]) - retained - get_target_row(table)).max()


def reconstruct_from_fold(observer):
    """A level has five rows at the root and five at site 2: in each fold, one row of each."""
    table = make_table(2000)
    table["a"] = 1.0 * ((table.index < 20) & (table.site % 2 == 0))
    observer.run_fit(table, lam="cv")
    sample, _, totals = observer.get_exchanges("folds")[-1]
    if not (triangles := totals[2:]):
        raise NothingToAnalyzeError
    transform = get_unit_transform(sample)
    rows = [(transform @ unpacked(each) @ transform.T)[-1] * len(table) for each in triangles]
    own_rows = np.insert(table.drop(columns=["y", "site"])[:20:4].to_numpy(), 0, 1, axis=1)
    return min(np.abs(row - own_rows - get_target_row(table)).max(axis=1).min() for row in rows)


def reconstruct_from_site_test(observer):
    """The site test's totals with and without a site differ by the score of its one row of a."""
    table = make_table()
    table["a"] = 1.0 * (((table.site != 2) & (table.index >= 300)) | (table.index == TARGET))
    table["y"] += 2 * table.x1 * (table.site == 2)
    observer.run_fit(table)
    (sample, (coef, *_), first), *later = observer.get_exchanges("site totals")
    if not later:
        raise NothingToAnalyzeError
    scores = (first[2] - later[0][2][0])[0] * ROW_COUNT
    residual = scores[-1] + sample.moments.mean[-1] * scores[0]
    return abs(get_target_row(table) @ sample.to_units(coef) + residual - table.y[TARGET])


def reconstruct_from_overshoot(observer):
    """After a Newton step that overshoots, one row's exponential is the whole Poisson gradient."""
    table = make_table()
    table["x0"] = np.where(table.index % 31 == 3, 10, table.x0 / 5)
    table.loc[TARGET, "x0"] = 15.0
    table["y"] = np.random.default_rng(2).poisson(0.5 + 300.0 * (table.x0 > 5))
    observer.run_fit(table, family="poisson")
    scores = (score for _, _, score, _ in observer.iterate_gradients() if score[0])
    return min(np.abs(score / score[0] - get_target_row(table)).max() for score in scores)


def reconstruct_from_reciprocals(observer):
    """A tiny rate dominates the sum of reciprocals behind the size of an event."""
    table = make_table()
    table["y"] = np.exp(table.y / 4).mask(table.index == TARGET, 1e-6)
    observer.run_fit(table, family="poisson")
    mean_reciprocal = observer.get_exchanges("event size")[0][2][0][1, 0]
    return abs(mean_reciprocal * ROW_COUNT * 1e-6 - 1)


RECONSTRUCTIONS = {
    "gross error": partial(reconstruct_clipped_row, error_size=999),
    "gross error, root with no rows": partial(
        reconstruct_clipped_row, error_size=999, site_ranks=COORDINATOR_SITE_RANKS
    ),
    **{
        f"clipped row, {method}": partial(
            reconstruct_clipped_row, error_size=8, slope=5, method=method, tau=4.5
        )
        for method in ("global", "scdl", "scdl-all")
    },
    "wide design": reconstruct_from_wide_design,
    **{
        name: partial(reconstruct_from_combination, make_columns=make, combination=combination)
        for name, make, combination in [
            ("indicator difference", make_differing_indicators, {"a": 1, "b": -1}),
            ("reference cell", make_reference_cell, {"1": 1, "a": -1, "b": -1, "ab": 1}),
            ("continuous twin", make_continuous_twin, {"twin": 1, "x1": -1}),
        ]
    },
    "indicator difference, logistic": partial(reconstruct_from_first_gradient, family="logistic"),
    "indicator difference, Poisson": partial(reconstruct_from_first_gradient, family="poisson"),
    "level with one row outside the root": partial(reconstruct_outside_root, absorb=False),
    "absorbed level with one row outside the root": partial(reconstruct_outside_root, absorb=True),
    "indicator overlap": reconstruct_from_overlap,
    "extreme value": reconstruct_extreme_value,
    "extreme value, sadl": partial(reconstruct_extreme_value, method="sadl"),
    "large residual": reconstruct_from_large_residual,
    "excluded row, sadl": reconstruct_excluded_row,
    "tiny rate": reconstruct_from_reciprocals,
    "fold": reconstruct_from_fold,
    "site test": reconstruct_from_site_test,
    "overshoot, Poisson": reconstruct_from_overshoot,
}


def measure_outcome(observer, reconstruct, min_count):
    observer.min_count = min_count
    try:
        error = float(reconstruct(observer))
    except NothingToAnalyzeError:
        error = np.inf
    return {"error": error, "refusal": observer.refusal}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    observer = Observer()
    outcomes = {
        name: [measure_outcome(observer, reconstruct, min_count) for min_count in (None, 1)]
        for name, reconstruct in RECONSTRUCTIONS.items()
    }
    if RANK == 0:
        Path(sys.argv[1]).write_text(json.dumps(outcomes))
