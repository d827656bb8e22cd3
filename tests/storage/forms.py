"""One table in each of the forms that it can be stored in."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy import sparse

LEVELS = (9, 50)


def coded_table(seed, family="linear", rows=1800):
    """Return the forms of X, the response and the sites. Every cell is a small whole number."""
    rng = np.random.default_rng(seed)
    numbers = np.c_[rng.integers(90, 120, rows), rng.binomial(2, 0.1, (rows, 4))]
    codes = [rng.permutation(rows) % count for count in LEVELS]
    X = np.hstack(
        [numbers, *(np.eye(n)[each][:, 1:] for n, each in zip(LEVELS, codes, strict=True))]
    )
    eta = (X[:, 0] - 105) / 20 + X[:, 1] / 2 - X[:, 6] + X[:, 20]
    y = {
        "linear": eta + rng.standard_t(3, rows) + 1e3 * (rng.random(rows) < 0.01),
        "logistic": rng.random(rows) < 1 / (1 + np.exp(-eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }[family]
    factors = {f"f{at}": pd.Categorical(each) for at, each in enumerate(codes)}
    forms = {
        "dense": X,
        "factors": pd.DataFrame(numbers).assign(**factors),
        "csr": sparse.csr_array(X),
        "coo of ints": sparse.coo_matrix(X.astype(int)),
        "int8": X.astype(np.int8),
        "float32 by columns": np.asfortranarray(X, np.float32),
    }
    return forms, y * 1.0, np.arange(rows) % 3


def assert_one_fit(fit, expected):
    scale = np.nanmedian(expected.std_error)
    for name in ("lasso", "estimate", "sparse", "predictive", "std_error", "ci_low"):
        assert_allclose(
            getattr(fit, name), getattr(expected, name), 1e-5, 1e-4 * scale, err_msg=name
        )
    assert_allclose(*([site["p_value"] for site in each.sites] for each in (fit, expected)), 1e-3)
