import pickle

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI

from distreg import InputError
from distreg.network import Network
from tests.io import files

pytestmark = pytest.mark.mpi(min_size=2)

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
RNG = np.random.default_rng(RANK)
X = pd.DataFrame({"dose": RNG.normal(size=200), "arm": ["u", "v"] * 100})
y = pd.Series(RNG.normal(size=200), name="cost")


def set_up(odd=None, **given):
    """Set a job up, with `odd` arguments on rank 1."""
    with Network() as net:
        return files.set_up(
            net=net, **{"X": X, "y": y} | given | (odd if odd and RANK == 1 else {})
        )


def test_one_exchange_agrees_names_order_and_levels():
    other = X.assign(arm=["t", "u"] * 100).rename(columns=str.upper).iloc[:, ::-1]
    job = set_up({"X": other, "y": y.to_numpy()})
    assert job.net.exchanges == 1
    assert (job.columns, job.levels) == (
        {"X": ["dose", "arm"], "y": ["cost"]},
        {"arm": ["t", "u", "v"]},
    )
    assert {row["arm"] for row in files.records(job.rows)} == set(X.arm if RANK != 1 else "tu")
    assert job.net.fewest_rows == 200 * (RANKS - 1)


def test_terms_may_come_in_another_order():
    job = set_up({"settings": {"targets": ["b", "a"]}}, settings={"targets": ["a", "b"]})
    assert job.settings == {"targets": ["a", "b"]}


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"settings": {"level": 0.9}}, "level is None on rank 0 and 0.9 on rank 1"),
        ({"min_count": 2}, "same settings, but min_count"),
        ({"X": None}, "No X was given"),
        ({"X": X.rename(columns={"dose": "age"})}, "Site '1' has no column 'dose'"),
        ({"X": X.assign(age=1)}, "Site '0' has no column 'age', which site '1' has"),
        ({"y": y.rename("stay")}, "'cost' on rank 0 but 'stay' on rank 1"),
        ({"weights": np.ones(200)}, "No weights was given on rank 0"),
        ({"X": X.assign(dose="low")}, "site '1', row 0, column 'dose' holds text.*site '0'"),
        ({"X": X.assign(arm="U")}, "'U' at rank 1 but 'u' at rank 0"),
    ],
)
def test_ranks_that_differ_are_refused(odd, message):
    with pytest.raises(InputError, match=message):
        set_up(odd)


def test_text_in_one_ranks_array_and_numbers_in_another():
    with pytest.raises(InputError, match=r"site '1', row ., column 'x1' holds text.*site '0'"):
        set_up({"X": np.array(["low", "high"])}, X=np.array([1.0, 2.0]), y=[1, 2])


@pytest.mark.parametrize("sites", [None, np.arange(200) % 4, RANK])
def test_the_same_rows_on_every_rank_are_refused(sites):
    same = dict(zip("Xy", np.random.default_rng(0).normal(size=(2, 200)), strict=True))
    with pytest.raises(InputError, match="Ranks 0 and 1 were given the same rows"):
        set_up(**same, sites=sites)
    assert sum(set_up(**same, sites=f"twin {RANK}").sites.sizes) == 200 * RANKS


@pytest.mark.parametrize(
    ("role", "cell"), [("X", "secret"), ("y", "secret"), ("X", "9,876"), ("weights", -9876)]
)
def test_other_ranks_are_not_shown_the_cell(role, cell):
    given = {"X": X.dose, "y": y, "weights": 1 + y**2}
    with pytest.raises(InputError, match=r"row 7, column '\w+' holds") as refusal:
        set_up({role: given[role].astype(object).mask(X.index == 7, cell)}, **given)
    assert (str(cell) in str(refusal.value)) == (RANK == 1)


def test_weights_are_scaled_alike_on_all_ranks():
    job = set_up(weights=np.full(200, 1e-170 * 2.0 ** (40 * (RANK == 1))))
    weights = MPI.COMM_WORLD.allgather(next(job.rows.blocks())["weights"][0])
    assert weights[1] == weights[0] * 2.0**40 and 2.0**-33 < weights[1] < 2.0**33


def test_a_column_with_no_text_on_one_rank_is_a_factor_there_too():
    job = set_up({"X": X.assign(arm=["TRUE", "false"] * 100)})
    assert job.levels["arm"] == ["False", "True", "u", "v"]
    assert files.records(job.rows)[0]["arm"] == ("True" if RANK == 1 else "u")
    job = set_up({"X": X.assign(arm=np.nan)}, drop_incomplete=True)
    assert (job.levels["arm"], job.sites.dropped[1]) == (["u", "v"], 200)


@pytest.mark.parametrize("federated", [True, False])
def test_label_of_a_rare_level_stays_on_its_rank_if_federated(monkeypatch, federated):
    sent, reveal = [], Network.reveal

    def watched(net, name, value, *others, **options):
        sent.append(pickle.dumps(value))
        return reveal(net, name, value, *others, **options)

    monkeypatch.setattr(Network, "reveal", watched)
    arm = X.arm.mask(X.index < 3, "scattered").mask((X.index == 9) & (RANK == 1), "secret")
    job = set_up(X=X.assign(arm=pd.Categorical(arm, arm.unique())), federated=federated)
    assert (b"secret" in b"".join(sent)) == (not federated and RANK == 1)
    assert set(job.levels["arm"]) == {"scattered", "u", "v", "(suppressed 1)"}
    assert (job.rare_levels, sum(job.sites.sizes)) == ({"arm": 1}, 200 * RANKS)
    assert (files.records(job.rows)[9]["arm"] == "(suppressed 1)") == (RANK == 1)


def test_one_rank_makes_the_job_federated():
    assert not set_up().policy.federated
    assert set_up({"federated": True}, federated=False).policy.federated
