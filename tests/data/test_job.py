"""The frame of a job on one rank. tests/mpi/test_set_up.py has what needs several."""

import numpy as np
import pandas as pd
import pytest

from distreg import InputError, Source
from distreg.data.levels import in_order
from distreg.network import Network
from tests.io.files import records, set_up

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "dose": RNG.normal(size=200),
        "arm": ["b", "a", "c", "a"] * 50,
        "y": RNG.normal(size=200),
        "clinic": np.repeat(["north", "south"], 100),
        "w": RNG.uniform(1, 2, 200),
    }
)
X, y, SITES = TABLE[["dose", "arm"]], TABLE.y, TABLE.clinic


def test_the_whole_set_up_is_one_exchange():
    net = Network()
    job = set_up(X, y, SITES, TABLE.w, net, settings={"level": 0.9})
    assert net.exchanges == 1
    assert job.columns == {"X": ["dose", "arm"], "y": ["y"], "weights": ["w"]}
    assert (job.levels, job.settings) == ({"arm": ["a", "b", "c"]}, {"level": 0.9})


def test_min_count_binds_only_between_sites():
    assert [set_up(X, y, sites).policy.min_count for sites in (None, "one", SITES)] == [1, 1, 5]
    assert set_up(X, y, SITES, min_count=9).policy.min_count == 9
    with pytest.raises(InputError, match="min_count must be a whole number"):
        set_up(X, y, min_count=0)


def test_names_in_a_frame_give_what_its_columns_give():
    expected = records(set_up(X, y, SITES, TABLE.w).rows)
    for names, data in [
        (["DOSE", "ar?"], TABLE),
        (None, TABLE.set_index("clinic")),
        (None, Source(TABLE.assign(id=1), drop="id")),
        (None, TABLE.to_dict("list")),
    ]:
        job = set_up(names, "y", "clinic", "w", data=data)
        assert records(job.rows) == expected
        assert job.record()["columns"]["site"] == ["clinic"]


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ((None, y), None, "No X was given"),
        ((X, None), None, "y is None"),
        ((X, "y"), None, "y is the name 'y', but data= gives no table"),
        ((["dose"], y), TABLE, "y takes names of columns, not Series"),
        ((["does"], "y"), TABLE, "no column 'does'. Is it 'dose'"),
        ((X, y, None, -TABLE.w), None, "row 0, column 'w' holds -1.* a negative weight"),
        ((X, y, None, 0 * TABLE.w), None, "Every weight is zero"),
        ((X[:0], y[:0]), None, "no rows to fit"),
    ],
)
def test_refusals(arguments, data, message):
    with pytest.raises(InputError, match=message):
        set_up(*arguments, data=data)


@pytest.mark.parametrize("drop_incomplete", [False, True])
def test_rows_of_weight_zero_are_as_if_absent(drop_incomplete):
    absent = (TABLE.arm == "a") | (SITES == "north")
    spoilt = X.assign(dose=X.dose.mask(absent))
    job = set_up(spoilt, y, SITES, TABLE.w.mask(absent, 0), drop_incomplete=drop_incomplete)
    without = set_up(*(each[~absent] for each in (X, y, SITES, TABLE.w)))
    assert records(job.rows) == records(without.rows)
    assert (job.levels, job.sites, job.policy.min_count) == ({"arm": ["b", "c"]}, without.sites, 1)


@pytest.mark.parametrize("scale", [1, 1e-170, 1e153, 1e-300])
def test_weights_reach_the_estimator_on_a_sane_scale(scale):
    (block,) = set_up(X, y, weights=TABLE.w * scale).rows.blocks()
    assert 2.0**-33 < block["weights"].max() < 2.0**33
    np.testing.assert_allclose(block["weights"] / block["weights"][0], TABLE.w / TABLE.w[0])


def test_the_reference_level():
    def levels(arm, **options):
        return set_up(X.assign(arm=arm), y, **options).levels["arm"]

    assert levels(X.arm, reference={"ARM": "c"}) == ["c", "a", "b"]
    assert levels(pd.Categorical(X.arm, ["z", "c", "b", "a"])) == ["c", "b", "a"]
    assert levels(pd.Categorical(["d10", "d9"] * 100)) == ["d9", "d10"]
    assert levels([1, 2] * 100, categorical=["arm"], reference={"arm": 2.0}) == ["2", "1"]
    with pytest.raises(InputError, match="reference level 'z' of 'arm'; the levels are 'a'"):
        levels(X.arm, reference={"arm": "z"})
    with pytest.raises(InputError, match="'dose', which holds numbers"):
        levels(X.arm, reference={"dose": 0})


def test_orders_that_sites_state_are_merged():
    assert in_order("abcd", [("d", "b"), ("b", "a")]) == ["d", "b", "a", "c"]
    assert in_order("ab", [("a", "b"), ("b", "a")]) == ["a", "b"]


RARE = X.assign(arm=X.arm.mask(X.index.isin([0, 1, 150]), "0 rare"))


def test_rare_level_keeps_its_rows_under_a_placeholder():
    job = set_up(RARE, y, SITES)
    assert (job.levels, job.rare_levels) == ({"arm": ["a", "(suppressed 1)", "b", "c"]}, {"arm": 3})
    assert [row["arm"] for row in records(job.rows)] == list(
        RARE.arm.replace("0 rare", "(suppressed 1)")
    )
    assert set_up(RARE, y, SITES, min_count=3).levels["arm"] == ["0 rare", "a", "b", "c"]


def test_rare_level_is_the_reference_only_at_one_site():
    job = set_up(RARE, y)
    assert (job.levels["arm"], job.rare_levels) == (["0 rare", "a", "b", "c"], {})
    with pytest.raises(InputError, match=r"reference level of 'arm' needs .* 'a', 'b', 'c'"):
        set_up(RARE, y, SITES, reference={"arm": "0 rare"})
