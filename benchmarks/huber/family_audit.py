"""Logistic and Poisson fits on real responses, beside glum's cross-validated lasso.

The responses are binary outcomes, proportions, counts and rates, with and without weights.
"""

import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import special
from sklearn.model_selection import RepeatedKFold

import distreg
from benchmarks.huber.audit import FOLDS, HELD_OUT, report
from benchmarks.huber.tables import LEAST_ROWS, Table, seeded, tables
from benchmarks.study import arguments, repeat
from benchmarks.tables import names

MIN_EVENTS, MAX_COUNT, MAX_TERMS = 15, 1000, 60
DEFAULT_TRIALS = 20  # of a simulated proportion whose denominator is not in the table
GLUM_FAMILIES = {"logistic": "binomial", "poisson": "poisson"}
# The number of tables of each kind, out of every six.
QUOTAS = {
    "logistic": {"weighted proportion": 1, "proportion": 1, "weighted binary": 1, "binary": 3},
    "poisson": {"weighted rate": 1, "rate": 1, "weighted count": 1, "count": 3},
}


@dataclass(frozen=True)
class Case:
    name: str
    family: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    denominator: np.ndarray  # trials or exposure; y times this is a number of events


def find_responses(frame, kind):
    """Yield (columns used, y, weights, denominator) for each response of this kind."""
    ones, numbers = np.ones(len(frame)), frame.select_dtypes("number")
    varied = {name: column.to_numpy() for name, column in numbers.items() if column.nunique() > 3}
    positive = {name: values for name, values in varied.items() if values.min() > 0}
    integers = {name: values for name, values in varied.items() if not (values % 1).any()}
    if kind == "proportion":
        for name, values in varied.items():
            if values.min() >= 0 and values.max() <= 1:
                yield [name], values, ones, DEFAULT_TRIALS * ones
        return
    if kind == "weighted proportion":
        for (name, events), (total, trials) in permutations(integers.items(), 2):
            if events.min() == 0 and total in positive and (events <= trials).all():
                yield [name, total], events / trials, trials, trials
        return
    if kind.endswith("binary"):
        binary = (item for item in frame.items() if item[1].nunique() == 2)
        responses = {name: (column == max(column)).to_numpy(float) for name, column in binary}
    else:
        responses = {name: y for name, y in integers.items() if y.min() == 0 < MAX_COUNT - y.max()}
    for name, y in responses.items():
        if kind in ("binary", "count"):
            yield [name], y, ones, ones
            continue
        for other, values in positive.items():
            denominator = values if kind.endswith("rate") else ones
            weights = values if kind.startswith("weighted") else ones
            yield [name, other], y / denominator, weights, denominator


def generate_cases(family, table_count):
    """Use each table once, for the first kind of response that it has and whose quota is open."""
    remaining = Counter({kind: -(-n * table_count // 6) for kind, n in QUOTAS[family].items()})
    for name in sorted(names(LEAST_ROWS, 200_000), key=lambda name: seeded(name).random()):
        for table in tables(name)[:1]:
            if len(table.terms) <= MAX_TERMS and (match := make_case(table, family, +remaining)):
                remaining[match[0]] -= 1
                yield match[1]
        if not remaining.total():
            return


def make_case(table, family, kinds):
    frame = table.frame.assign(y=table.y)
    for kind in kinds:
        for used, y, weights, denominator in find_responses(frame, kind):
            if min(np.sum(y > 0), np.sum(y < y.max())) >= MIN_EVENTS:
                X = Table(table.name, frame.drop(columns=used), y).dummies
                return kind, Case(f"{table.name}, {kind}", family, X, y, weights, denominator)
    return None


def compute_deviance(case, rows, mean):
    """Keep each mean at least a thousandth of an event from the ends of its range."""
    y, margin, is_logistic = case.y[rows], 1e-3 / case.denominator[rows], case.family == "logistic"
    mean = mean.clip(margin, 1 - margin if is_logistic else None)
    other = special.rel_entr(1 - y, 1 - mean) if is_logistic else mean - y
    return 2 * case.weights[rows] @ (special.rel_entr(y, mean) + other)


def compute_held_out_deviance(case, fit_rows):
    repeats = -(-HELD_OUT // len(case.y))
    folds = RepeatedKFold(n_splits=FOLDS, n_repeats=repeats, random_state=0).split(case.X)
    return sum(
        compute_deviance(case, test, fit_rows(training).predict(case.X[test]))
        for training, test in folds
    )


def run_glum(case):
    from glum import GeneralizedLinearRegressorCV

    options = {"l1_ratio": 1, "n_alphas": 12, "min_alpha_ratio": 1e-3, "scale_predictors": True}
    # The tolerance is absolute, so it follows the unit of a rate or proportion.
    options |= {"gradient_tol": 1e-3 / case.denominator.mean(), "max_iter": 20}

    def fit_rows(rows):
        model = GeneralizedLinearRegressorCV(
            family=GLUM_FAMILIES[case.family], cv=FOLDS, max_inner_iter=200, **options
        )
        return model.fit(case.X[rows], case.y[rows], sample_weight=case.weights[rows])

    model, deviance = fit_rows(slice(None)), compute_held_out_deviance(case, fit_rows)
    return {"slopes": model.coef_, "means": model.predict(case.X), "deviance": deviance}


def simulate_response(case, means, rng):
    """Draw binomial events, or counts with twice Poisson's variance."""
    if case.family == "logistic":
        return rng.binomial(case.denominator.astype(int), means) / case.denominator
    return rng.poisson(rng.gamma(means * case.denominator)) / case.denominator


def audit_case(case, repetitions):
    """Measure coverage of glum's own slopes, false findings, and held-out deviance."""
    glum = repeat(f"glum {case.name}", lambda _: run_glum(case), 1)
    slopes, means, rng = glum["slopes"][0], glum["means"][0], seeded(case.name)

    def fit_model(X, y, weights):
        return distreg.fit(X, y, weights=weights, family=case.family, covariance=False)

    hits, false_findings, rounds = [], [], []
    for _ in range(repetitions):
        fit = fit_model(case.X, simulate_response(case, means, rng), case.weights)
        judged = ~np.isnan(fit.std_error[1:]) & ((slopes != 0) | (not slopes.any()))
        hits += list(((fit.ci_low[1:] <= slopes) & (slopes <= fit.ci_high[1:]))[judged])
        rounds.append(fit.rounds)
        order = rng.permutation(len(means))
        fit = fit_model(case.X, case.y[order], case.weights[order])
        false_findings.append(bool((fit.adjusted_p_values("holm") < 0.05).any()))
    deviance = compute_held_out_deviance(
        case, lambda rows: fit_model(case.X[rows], case.y[rows], case.weights[rows])
    )
    fit = fit_model(case.X, case.y, case.weights)
    null_mean = np.full(len(means), np.average(case.y, weights=case.weights))
    predictions = (*(fit.predict(case.X, stage=stage) for stage in ("sparse", "lasso")), null_mean)
    sparse, lasso, null = (compute_deviance(case, slice(None), mean) for mean in predictions)
    return {
        "coverage": np.mean(hits) if hits else np.nan,
        "holm": np.mean(false_findings),
        "rounds": float(max(rounds)),
        "prediction": deviance / glum["deviance"][0],
        "sparse": (sparse - lasso) / null,
    }


def audit_family(family, table_count, repetitions):
    return {
        f"{case.name} ({len(case.y)} x {case.X.shape[1]})": repeat(
            f"family audit {repetitions} {case.name}",
            lambda _, case=case: audit_case(case, repetitions),
            1,
        )
        for case in generate_cases(family, table_count)
    }


if __name__ == "__main__":
    parser = arguments(__doc__, repetitions=20)
    parser.add_argument("--tables", type=int, default=60, help="for each family")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for family in QUOTAS:
        report(audit_family(family, options.tables, options.repetitions), 0)
