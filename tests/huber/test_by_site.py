import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.regression.methods import own_estimates
from distreg.report.page import render

DATA = distreg.simulate([120, 80, 60, 7], columns=6, unlike=True)
NAMES = ["estimate", "std_error", "ci_low", "ci_high"]


def own(fit, term):
    return pd.DataFrame(fit.by_site).query("term == @term").set_index("site")[NAMES]


@pytest.mark.parametrize("options", [{}, {"site_effects": True}, {"targets": ["x1"]}])
def test_each_site_gives_the_estimate_of_its_own_rows(options):
    fit = distreg.fit(DATA.X, DATA.y, DATA.sites, by_site=["x2", 5], **options)
    for site in range(3):
        alone = distreg.fit(DATA.X[DATA.sites == site], DATA.y[DATA.sites == site])
        for term in (2, 6):
            found, error = own(fit, f"x{term}").loc[str(site)], alone.std_error[term]
            expected = [getattr(alone, name)[term] for name in NAMES]
            np.testing.assert_allclose(found / error, np.divide(expected, error), atol=0.15)
    assert own(fit, "x2").loc["3"].isna().all() and np.isfinite(fit.estimate[2])


def test_it_costs_one_exchange_and_only_if_asked_for():
    plain, asked = (distreg.fit(DATA.X, DATA.y, DATA.sites, by_site=each) for each in ((), "x1"))
    assert (plain.by_site, asked.exchanges) == ([], plain.exchanges + 1)


def test_an_estimate_that_rests_on_few_rows_is_withheld():
    rng, sites = np.random.default_rng(0), np.repeat(list("abcde"), 60)
    treated = np.tile(np.arange(60), 5) < np.repeat([30, 2, 58, 0, 30], 60)
    X = pd.DataFrame({"treated": 1.0 * treated, "age": rng.normal(size=300)})
    y = np.where((sites == "e") & (np.arange(300) < 298), 0, rng.normal(size=300))
    for min_count, shown in ((None, "a"), (1, "abce")):
        fit = distreg.fit(X, y, sites, by_site=["treated", "age"], min_count=min_count)
        assert list(own(fit, "treated").dropna().index) == list(shown)
        assert set("abcd") <= set(own(fit, "age").dropna().index)


@pytest.mark.parametrize("method", ["global", "sadl"])
def test_a_site_keeps_its_clusters_unless_it_is_one(method):
    data = distreg.simulate([300, 300], columns=3)
    group = np.where(data.sites == 0, np.arange(600) // 15, -1)
    fit = distreg.fit(data.X, data.y, data.sites, method, cluster=group, by_site=["x1"])
    first = distreg.fit(data.X[:300], data.y[:300], cluster=group[:300])
    second = distreg.fit(data.X[300:], data.y[300:])
    expected = first.std_error[1], second.std_error[1]
    np.testing.assert_allclose(own(fit, "x1").std_error, expected, rtol=1e-3)


def test_a_site_with_no_events_is_withheld():
    y = (DATA.y > 0) & (DATA.sites != 1)
    fit = distreg.fit(DATA.X, y, DATA.sites, family="logistic", by_site=["x6"])
    assert np.isfinite(own(fit, "x6").loc["0"]).all() and own(fit, "x6").loc["1"].isna().all()


def test_only_slopes_are_taken():
    for term, message in (("intercept", "takes slopes"), ("x9", "no term")):
        with pytest.raises(distreg.InputError, match=message):
            distreg.fit(DATA.X, DATA.y, DATA.sites, by_site=[term])


@pytest.mark.parametrize("sites", [4, 45])
def test_they_are_saved_and_drawn(tmp_path, sites):
    data = distreg.simulate([40] * (sites - 1) + [6], columns=4)
    names = np.array([f"<b>$a_{site}$" for site in data.sites])
    fit = distreg.fit(data.X, data.y, names, by_site=range(4))
    fit.save(tmp_path / "fit")
    loaded = distreg.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.by_site), pd.DataFrame(fit.by_site))
    page = render(loaded)
    assert "own estimates beside the pooled" in page and "<b>$a" not in page
    assert (">withheld<" in page) == ("own estimates" in loaded.summary()) == (sites == 4)


def test_a_site_absorbs_its_own_effects():
    table = pd.DataFrame(DATA.X[:, :2], columns=["a", "b"]).assign(site=DATA.sites)
    table["ward"] = np.arange(len(table)) % 4
    table = table.assign(y=DATA.y + 9 * table.ward * table.site).query("site < 3")
    fit = distreg.fit("y ~ a + b | ward + site", sites="site", data=table, by_site=["a"])
    alone = distreg.fit("y ~ a + b | ward", data=table.query("site == 1"))
    expected = [getattr(alone, name)[1] for name in NAMES]
    np.testing.assert_allclose(own(fit, "a").loc["1"], expected, rtol=0.02)


def test_failure_of_one_site_leaves_the_others_and_the_pooled_fit(monkeypatch):
    data, original = distreg.simulate([60, 70, 80], columns=3), own_estimates.standardise

    def fail_at_second_site(*arguments):
        sample = original(*arguments)
        return sample if sample.moments.rows != 70 else np.linalg.inv(np.zeros((2, 2)))

    monkeypatch.setattr(own_estimates, "standardise", fail_at_second_site)
    fit = distreg.fit(data.X, data.y, data.sites, by_site=["x1"])
    assert [np.isnan(record["estimate"]) for record in fit.by_site] == [False, True, False]
    assert np.isfinite(fit.estimate).all()
