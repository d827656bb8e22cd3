"""What holds for every case: only InputError is raised, and the answer ignores what it should."""

import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import distreg
from tests.sweep.strategies import ROLES

# In standard errors. A change of units or order changes the rounding, and so where a solver stops.
SPLIT_TOLERANCE, SOLVER_TOLERANCE = 1e-4, 0.02
VALIDATED = {"cv", "validated"}  # rules whose folds follow the order of the rows and sites


def run_case(case, data, **changes):
    """Return the result, or None if the job is refused."""
    options = ROLES[case.estimator] | {"sites": "site"} | case.options | changes
    if case.estimator == "fit" and "X" in options:
        del options["y"]
    elif case.estimator == "fit":
        has_terms = options.get("family") != "linear"  # its absorbed levels are terms
        options["X"] = [
            *case.numeric_columns,
            "arm",
            "dose",
            *options.get("absorb", []) * has_terms,
        ]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", distreg.DistregWarning)
        try:
            result = getattr(distreg, case.estimator)(data=data, **options)
        except distreg.InputError:
            return None
        assert result.summary()
    return result


def assert_same_fit(actual, expected, tolerance, scales=1.0, skips_intercept=False):
    """Compare the terms that both report. `scales` convert the units of `actual`."""
    assert actual is not None, "the equivalent job was refused"
    is_compared = ~np.isin(actual.terms, actual.withheld) & ~np.isin(
        expected.terms, expected.withheld
    )
    is_compared &= np.array(expected.terms) != "intercept" if skips_intercept else True
    if not (actual.converged and expected.converged):
        return  # a fit that was stopped early is reported as such, and has no unique answer
    for name in ("estimate", "std_error"):
        values, references = (
            (getattr(actual, name) * scales)[is_compared],
            getattr(expected, name)[is_compared],
        )
        is_known = np.isfinite((actual.std_error + expected.std_error)[is_compared])
        assert (
            np.array_equal(np.isnan(values), np.isnan(references))
            or actual.min_count != expected.min_count
        )
        errors = np.fmax(
            expected.std_error, 1e-6 * np.nanmax(np.abs(expected.estimate), initial=1e-6)
        )
        gaps = np.abs(values - references) / errors[is_compared]
        assert gaps[is_known].max(initial=0) <= tolerance, (
            f"{name} differs by {np.nanmax(gaps):.2g}"
        )


def evaluate_curves(result, x):
    curves = dict(result.items()) if isinstance(result, distreg.Curves) else {"": result}
    return {
        group: np.array([curve.predict(x), *curve.interval(x)]) for group, curve in curves.items()
    }


def get_grid(case, table):
    x = table[next(iter(ROLES[case.estimator].values()))]
    return np.linspace(x.min(), x.max(), 23)[1:-1] + 1e-7 * np.pi


def assert_same_result(case, table, actual, expected, tolerance):
    if case.estimator == "fit":
        return assert_same_fit(actual, expected, tolerance)
    assert actual is not None, "the equivalent job was refused"
    values, references = (
        evaluate_curves(each, get_grid(case, table)) for each in (actual, expected)
    )
    assert values.keys() == references.keys()
    for group in references:
        assert_allclose(values[group], references[group], rtol=1e-5, atol=1e-7)


def uses_folds(case):
    return any(value in VALIDATED for value in case.options.values() if isinstance(value, str))


def check_row_order(case, table, expected):
    actual = run_case(case, table.sample(frac=1, random_state=0))
    if not uses_folds(case) and not (expected.federated and actual is None):
        assert_same_result(case, table, actual, expected, SOLVER_TOLERANCE)


def check_file_storage(case, table, expected):
    """Text that is held, and Parquet that is streamed where the method allows."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv" if case.seed % 2 else "rows.parquet")
        table.to_csv(path, index=False) if case.seed % 2 else table.to_parquet(
            path, row_group_size=50
        )
        may_stream = (
            case.options.get("method", "global") in ("global", "binned")
            and "by_site" not in case.options
        )
        actual = run_case(case, distreg.Source(path, memory="2K" if may_stream else None))
    assert_same_result(case, table, actual, expected, SOLVER_TOLERANCE)


def check_saved_result(case, table, expected):
    with tempfile.TemporaryDirectory() as directory:
        expected.save(directory)
        loaded = distreg.load(directory)
    assert loaded.summary() == expected.summary()
    if case.estimator != "fit":
        return assert_same_result(case, table, loaded, expected, 0)
    with warnings.catch_warnings(action="ignore", category=distreg.DistregWarning):
        predictions = [each.predict(table, sites=table.site) for each in (loaded, expected)]
    np.testing.assert_array_equal(*predictions)


def check_federation(case, table, expected):
    """A federated regression is that of one owner, or is refused."""
    federated, one_owner = (run_case(case, table, federated=flag) for flag in (True, False))
    if federated is not None and case.estimator == "fit" and "rounds" not in case.options:
        assert_same_fit(
            one_owner,
            federated,
            SOLVER_TOLERANCE if federated.method == "sadl" else SPLIT_TOLERANCE,
        )


def check_sites(case, table, expected):
    """With one owner, the default methods give the answer of one site."""
    depends_on_sites = case.options.get("site_effects") or uses_folds(case) or expected.federated
    if depends_on_sites or expected.method not in ("global", "binned"):
        return
    if case.estimator != "fit":  # suppression may merge a curve's steps
        actual, expected = (run_case(case, table, min_count=1, sites=s) for s in ("site", None))
        if actual is not None or expected is not None:
            assert_same_result(case, table, actual, expected, 0)
        return
    levels = (expected.formula or {}).get("levels", {}) | expected.levels
    reference = {
        name: labels[0] for name, labels in levels.items() if "(suppressed" not in labels[0]
    }
    one_site = run_case(case, table, sites=None, reference=reference, by_site=[])
    if (
        one_site is not None or not expected.withheld
    ):  # it refuses a test that several sites suppress
        assert_same_fit(one_site, expected, SPLIT_TOLERANCE)


def check_predictor_units(case, table, expected):
    if case.estimator != "fit":
        return check_curve_units(case, table, expected)
    shift = 1e4 * ("X" not in case.options and case.options.get("intercept", True))
    actual = run_case(case, table.assign(x0=table.x0 / 1000 + shift / 1000))
    if not (expected.federated and actual is None) and case.options.get("tau") != "validated":
        scales = np.where([term.startswith("x0") for term in expected.terms], 1e-3, 1)
        assert_same_fit(actual, expected, SOLVER_TOLERANCE, scales, skips_intercept=True)


def check_curve_units(case, table, expected):
    """Bins have round edges, so only the response's units are free."""
    if case.estimator == "isotonic" and table.y.nunique() > 2:
        actual, grid = run_case(case, table.assign(y=1000 * table.y + 50)), get_grid(case, table)
        for group, values in evaluate_curves(expected, grid).items():
            assert_allclose(
                (evaluate_curves(actual, grid)[group] - 50) / 1000, values, rtol=1e-4, atol=1e-5
            )


def check_response_units(case, table, expected):
    family = case.options.get("family")
    if family not in ("linear", "poisson") or case.options.get("tau") == "validated":
        return
    has_intercept, scale = case.options.get("intercept", True), 1e3
    if family == "poisson":
        if has_intercept and not isinstance(case.options.get("lam"), float):
            actual = run_case(case, table.assign(y=table.y * scale))
            assert_same_fit(actual, expected, SOLVER_TOLERANCE, skips_intercept=True)
        return
    tuning = {name: case.options.get(name) for name in ("tau", "lam", "threshold")}
    scaled = {name: value * scale for name, value in tuning.items() if isinstance(value, float)}
    changed = table.assign(y=table.y * scale + 1e5 * has_intercept, known=table.known * scale)
    actual = run_case(case, changed, **scaled)
    if not (expected.federated and actual is None):
        assert_same_fit(actual, expected, SOLVER_TOLERANCE, 1 / scale, skips_intercept=True)


def check_matrix_storage(case, table, expected):
    """Numbers alone, as a frame, a Fortran array and a sparse matrix."""
    named = {
        "X",
        "absorb",
        "categorical",
        "reference",
        "tests",
        "contrasts",
        "targets",
        "unpenalized",
        "by_site",
    }
    if case.estimator != "fit":
        return
    options = {name: value for name, value in case.options.items() if name not in named}
    options |= {
        name: table[options[name]] for name in ("weights", "offset", "cluster") if name in options
    }
    case, X = replace(case, options=options), table[[*case.numeric_columns, "dose"]]
    frame, *others = (
        run_arrays(case, matrix, table) for matrix in (X, np.asfortranarray(X), sparse.csr_array(X))
    )
    for actual in others if frame is not None else ():
        assert_same_fit(actual, frame, SOLVER_TOLERANCE)


def run_arrays(case, X, table):
    with warnings.catch_warnings(action="ignore", category=distreg.DistregWarning):
        try:
            return distreg.fit(X, table.y, table.site, **case.options)
        except distreg.InputError:
            return None


INVARIANCES = [
    check_row_order,
    check_file_storage,
    check_saved_result,
    check_federation,
    check_sites,
    check_predictor_units,
    check_response_units,
    check_matrix_storage,
]


def check_invariance(case, check):
    table = case.make_table()
    if (expected := run_case(case, table)) is not None:
        check(case, table, expected)
    return expected


def check_against_statsmodels(case):
    """With far more rows than terms, the fit is least squares or maximum likelihood."""
    table, options = case.make_table(), case.options
    changes = {"tau": np.inf} if options["family"] == "linear" else {}
    if (fit := run_case(case, table, lam=0, variance="sandwich", min_count=1, **changes)) is None:
        return None
    if fit.uses_firth or any("no finite estimate" in note for note in fit.warnings):
        return None  # the likelihood has no maximum
    table = table.dropna()
    if "weights" in options:
        table = table[table.w > 0]
    if options.get("weight_type") == "frequency":
        table = table.loc[table.index.repeat(table.w)].assign(w=1)
    varying = [name for name in case.numeric_columns if table[name].nunique() > 1]
    factors = ["arm", *options.get("absorb", []), *["site"] * ("site_effects" in options)]
    design = pd.get_dummies(
        table[[*varying, "dose", *factors]], columns=factors, drop_first=True, dtype=float
    )
    y = table.y == "yes" if case.response_kind == "labels" else table.y
    family = {
        "linear": sm.families.Gaussian,
        "logistic": sm.families.Binomial,
        "poisson": sm.families.Poisson,
    }
    model = sm.GLM(
        y.astype(float),
        sm.add_constant(design - design.mean()),
        family[options["family"]](),
        offset=table.known if "offset" in options else None,
        var_weights=table.w if "weights" in options else None,
    )
    reference = model.fit(tol=1e-12)
    index = fit.terms.index("x0")
    assert abs(fit.estimate[index] - reference.params.x0) < SOLVER_TOLERANCE * fit.std_error[index]
    # The linear family approximates absorbed levels' leverage, which matters among few clusters.
    if not (fit.absorbed or fit.absorbed_sites) or options.get("cluster", "family") == "family":
        clusters = table[options["cluster"]] if "cluster" in options else np.arange(len(table))
        error = compute_cr2_errors(model, reference.params, np.asarray(clusters))[
            model.exog_names.index("x0")
        ]
        assert_allclose(fit.std_error[index], error, rtol=0.02)
    return fit


def compute_cr2_errors(model, params, clusters):
    """Bell and McCaffrey's, from its definition. For clusters of one row it is HC2."""
    root_weights = np.sqrt(model.hessian_factor(params, scale=1, observed=False))
    design = model.exog * np.asarray(root_weights)[:, None]
    residuals = np.asarray(model.score_factor(params, scale=1) / root_weights)
    solver, variance = np.linalg.pinv(design), 0
    for rows in pd.Series(clusters).groupby(clusters).indices.values():
        values, vectors = np.linalg.eigh(np.eye(len(rows)) - design[rows] @ solver[:, rows])
        roots = np.where(values > 1e-8, values.clip(min=1e-8) ** -0.5, 0)
        variance += (solver[:, rows] @ (vectors * roots) @ (vectors.T @ residuals[rows])) ** 2
    return np.sqrt(variance)
