import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI

import distreg
from distreg.data.formula import Formula
from distreg.data.formula.learning import learn
from distreg.data.memory import as_rows
from distreg.network import Network
from tests.formula.trial import PANEL, TRIAL
from tests.io.tables import assert_same_fit

pytestmark = pytest.mark.mpi(min_size=2)

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
MINE = TRIAL[TRIAL.clinic.map("abc".index) % RANKS == RANK]  # on nine ranks, six hold no row


def test_splines_give_one_fit_though_the_sites_ranges_are_disjoint():
    formula = "cost ~ bs(age, df=6) + arm * scale(dose) + ns(log(dose), df=2):sex | clinic"
    alone = distreg.fit(formula, sites="clinic", data=TRIAL, comm=MPI.COMM_SELF)
    fit = distreg.fit(formula, sites="clinic", data=MINE.iloc[:, :: -1 if RANK else 1])
    assert_same_fit(fit, alone, 1e-5)
    assert fit.formula["constants"]["bs(age, df=6)"] == alone.formula["constants"]["bs(age, df=6)"]
    np.testing.assert_allclose(*(each.predict(TRIAL, "a") for each in (fit, alone)), rtol=1e-6)


@pytest.mark.parametrize(
    ("odd", "message"),
    [("cost ~ tan(age)", "unknown function"), ("cost ~ sqrt(age)", "same settings")],
)
def test_a_bad_formula_on_one_rank_is_refused_on_all(odd, message):
    with pytest.raises(distreg.InputError, match=message):
        distreg.fit(odd if RANK == 1 else "cost ~ log(age)", sites="clinic", data=MINE)


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize(
    "formula",
    [
        "count ~ treated:C(year) | firm + year",
        "count ~ x:C(year) | firm",  # a rank may hold just one row of each firm
        "count ~ x:flag | treated^year",
        "count ~ . - y - treated - region | firm",
    ],
)
def test_columns_do_not_depend_on_the_ranks(formula, family):
    table = PANEL.assign(flag=PANEL.y > 0.5, site=PANEL.year)
    local = table[(table.year - 2000) % RANKS == RANK].iloc[:, :: -1 if RANK else 1]
    options = {"sites": "site", "family": family, "min_count": 1, "lam": 0}
    expected = distreg.fit(formula, data=table, comm=MPI.COMM_SELF, **options)
    fit = distreg.fit(formula, data=local, **options)
    assert fit.terms == expected.terms
    np.testing.assert_allclose(fit.estimate, expected.estimate, atol=1e-4)


def test_levels_that_are_constant_on_each_rank_are_compared_across_ranks():
    table = pd.DataFrame({"firm": np.repeat(range(6), 4), "arm": list("ab") * 12})
    table = table.assign(y=np.cos(np.arange(24) + RANK), size=table.firm)
    for shift, column_count in ((0, 1), (RANK, 2)):
        data = table.assign(size=table["size"] + shift)
        fit = distreg.fit("y ~ size:arm | firm", data=data, min_count=1)
        assert len(fit.formula["groups"]["size:arm"]) == column_count


def test_only_a_federated_job_refuses_a_mean_with_few_rows_outside_a_rank():
    x = np.arange(20.0) if RANK == 0 else np.append(np.zeros(19), 7.5 * (RANK == 1))

    def learn_mean(federated):
        rows = as_rows({"X": pd.DataFrame({"x": x, "y": 1.0})})
        with Network() as net:
            expansion = learn(net, Formula.parse("y ~ center(x)"), rows, {}, 5, federated)
        return expansion.constants["mean and deviation of x"][0]

    assert learn_mean(federated=False) == pytest.approx(197.5 / (20 * RANKS))
    with pytest.raises(distreg.InputError, match="outside one rank"):
        learn_mean(federated=True)
