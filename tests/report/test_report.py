import re
import sys
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import distreg
from distreg.regression.result import COLUMNS
from distreg.report import formats, page, write_report
from tests.support import mpiexec

NAMES = ["<b>x</b>", "=1+1", "$a_b$", "$x^$", "{{ 7*7 }}", "</script>", "年齢 & co"]


class Page(HTMLParser):
    """A report's tags, tables, prose and figure labels, as a browser would read them."""

    def __init__(self, result, title=None):
        super().__init__()
        self.tags, self.attributes, self.text, self.labels, self.tables = [], [], [], [], {}
        self.inside = None
        self.feed(page.render(result, title))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        self.inside = tag
        if ("role", "region") in attributes:
            self.rows = self.tables[dict(attributes)["aria-label"]] = []
        if tag == "tr":
            self.rows.append([])

    def handle_endtag(self, tag):
        self.inside = None

    def handle_data(self, data):
        (self.labels if self.inside == "text" else self.text).append(data)
        if self.inside in ("th", "td"):
            self.rows[-1].append(data)

    def numbers(self, table, column):
        heading, *rows = self.tables[table]
        cells = (row[heading.index(column)] for row in rows)
        return [float(cell.replace(",", "").replace(formats.MINUS, "-")) for cell in cells]


@pytest.fixture(scope="module")
def data():
    return distreg.simulate(rows=100, sites=3, columns=len(NAMES), nonzero=2)


@pytest.fixture(scope="module")
def fit(data):
    return distreg.fit(
        pd.DataFrame(data.X, columns=NAMES),
        pd.Series(data.y, name="</title>$y^$"),
        np.array(NAMES)[data.sites],
        adjust=["holm", "by"],
        simultaneous=True,
        tests=[NAMES[:2]],
        contrasts=[{NAMES[0]: 1, NAMES[1]: -2}],
    )


@pytest.fixture(scope="module")
def curve(data):
    x, y = pd.Series(data.X[:, 0], name=NAMES[0]), pd.Series(data.y, name=NAMES[2])
    return distreg.isotonic(x, y, data.sites)


@pytest.fixture(scope="module")
def fit_page(fit):
    return Page(replace(fit, warnings=["<b>careful</b>"]))


def test_names_stay_text_in_tables_and_plots(fit_page):
    assert "b" not in fit_page.tags
    assert fit_page.tags.count("script") == 1
    assert fit_page.text.count("Regression of </title>$y^$") == 2
    assert "<b>careful</b>" in fit_page.text
    assert [row[0] for row in fit_page.tables["Coefficients"][2:]] == NAMES
    assert [fit_page.labels.count(name) for name in NAMES] == [2, 2, 2, 1, 1, 1, 1]


def test_tables_hold_the_results_numbers(fit, fit_page):
    shown = {
        ("Coefficients", "Estimate"): fit.estimate,
        ("Coefficients", "95% high"): fit.ci_high,
        ("Coefficients", "Lasso"): fit.lasso,
        ("Allowing for many terms", "Simultaneous low"): fit.simultaneous_intervals()[0][1:],
        ("Contrasts", "Estimate"): [fit.estimate[1] - 2 * fit.estimate[2]],
        ("Tests", "df"): [2],
        ("Sites", "Residual scale"): [site["residual_scale"] for site in fit.sites],
    }
    for place, values in shown.items():
        np.testing.assert_allclose(fit_page.numbers(*place), values, atol=0.005)
    assert {"Convergence", "Traffic and time"} <= set(fit_page.text)


def test_page_refers_to_nothing_outside_itself(fit_page):
    links = [value for name, value in fit_page.attributes if name.endswith(("href", "src"))]
    assert links
    assert all(link.startswith("#") for link in links)
    assert not re.search(r"url\((?!#)|@import", "".join(fit_page.text))


def test_many_terms_and_sites_are_summarised(fit, monkeypatch):
    monkeypatch.setattr(page, "MOST_TERMS", 500)
    terms = np.append(np.full(1000, 5), 1)  # the one strong slope comes last
    vectors = {name: getattr(fit, name)[terms] for name in (*COLUMNS, "predictive", "df")}
    sites = [fit.sites[0] | {"name": f"s{site}", "differs": site == 321} for site in range(500)]
    sites[321] |= {"term": "t7"}
    names = [f"t{term}" for term in range(len(terms))]
    plain = {"settings": fit.settings | {"adjust": []}, "simultaneous_tail": None}
    large = Page(replace(fit, **vectors, **plain, terms=names, sites=sites))
    drawn = [label for label in large.labels if label in names]
    assert (len(drawn), drawn[-1]) == (40, "t1000")
    assert len(large.tables["Coefficients"]) == 1 + 500
    assert large.tables["Coefficients"][-1][0] == "t1000"
    assert (large.tables["Sites"][1][0], len(large.tables["Sites"])) == ("s321", 1 + 500)
    assert "s321" not in large.labels


@pytest.mark.parametrize(
    ("settings", "drawn"),
    [
        ({"method": "sadl", "site_effects": True}, ["x1", "x2"]),
        ({"intercept": False, "site_effects": True, "tau": np.inf}, ["x1", "x2"]),
        ({"targets": ["intercept"], "method": "scdl"}, ["intercept"]),
    ],
)
def test_other_models(data, settings, drawn):
    fit = distreg.fit(data.X[:, :2], data.y, data.sites, **settings)
    assert [label for label in Page(fit).labels if label in fit.terms] == drawn


def test_curve_page(curve):
    found = Page(curve, title="<b>Mine</b>")
    assert "b" not in found.tags
    assert "<b>Mine</b>" in found.text
    assert {NAMES[0], NAMES[2]} <= set(found.labels)
    np.testing.assert_allclose(found.numbers("Values", NAMES[0]), curve.x, rtol=1e-5)
    np.testing.assert_allclose(found.numbers("Values", "Estimate"), curve.estimate, atol=0.05)


@pytest.mark.parametrize(
    ("make", "heading"),
    [
        (lambda t, s: distreg.grenander(t), "Density of x"),
        (lambda t, s: distreg.hazard(t, s, sites=np.arange(300) % 3, method="average"), "Hazard"),
        (lambda t, s: distreg.current_status(t, s), "Probability of the event by time"),
        (lambda t, s: distreg.isotonic(0 * t, t), "Mean of y by x"),
    ],
)
def test_other_curves(make, heading):
    rng = np.random.default_rng(0)
    found = Page(make(rng.exponential(size=300), rng.integers(2, size=300)))
    assert any(text.startswith(heading) for text in found.text)
    assert "95% pointwise interval" in found.labels


def test_users_matplotlib_settings_neither_matter_nor_change(curve):
    usual = page.render(curve)
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        assert page.render(curve) == usual
        assert matplotlib.rcParams["svg.fonttype"] == "path"


def test_forest_plot_draws_the_intervals(fit):
    ax = Figure().subplots()
    assert fit.plot(ax) is ax
    lines = [segment for bars in ax.collections for segment in bars.get_segments()]
    drawn = [line[:, 0] for line in sorted(lines, key=lambda line: line[0, 1])]
    np.testing.assert_array_equal(drawn, np.column_stack([fit.ci_low, fit.ci_high])[1:])


def test_curve_plot_is_not_squeezed_by_a_far_point():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=2000)
    curve = distreg.isotonic(np.append(x, 1e12), np.append(x + rng.normal(0, 0.1, 2000), 1))
    ax = curve.plot(Figure().subplots())
    at, value = ax.lines[-1].get_data()
    np.testing.assert_array_equal(value, curve.predict(at))
    assert 1 <= ax.get_xlim()[1] < 3
    assert "1e+12" in ax.get_title()


def test_a_file_is_replaced_only_on_request(curve, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("mine")
    with pytest.raises(distreg.InputError, match="exists"):
        write_report(curve, path)
    assert path.read_text() == "mine"
    write_report(curve, path, overwrite=True)
    assert path.read_text(encoding="utf-8").endswith("</html>")
    assert list(tmp_path.iterdir()) == [path]


def test_command_writes_once_under_mpiexec(fit, tmp_path):
    fit.save(tmp_path)
    job = mpiexec(2, "distreg", "report", tmp_path)
    assert (job.returncode, job.stdout) == (0, f"Wrote {tmp_path / 'report.html'}\n"), job.stderr
    assert "<svg" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("library", ["matplotlib", "jinja2"])
def test_a_missing_extra_is_named(curve, tmp_path, library):
    curve.save(tmp_path)
    code = f"import sys; sys.modules[{library!r}] = None; import distreg.cli as c; c.main()"
    job = mpiexec(1, sys.executable, "-c", code, "report", tmp_path)
    assert job.returncode == 1
    assert job.stderr.startswith(f"Error: This needs {library}, which comes with distreg's `plot`")


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.20491, 0.064, "0.205"),
        (-7363.2, 109, "-7,363"),
        (1e9 + 0.25, 0.1, "1,000,000,000.25"),
        (5.04123e-8, 7e-10, "5.041e-08"),
        (5.04123e18, 7e16, "5.041e+18"),
        (0.0, 0.1, "0"),
        (1.23456, np.nan, "1.235"),
        (np.nan, 1, formats.ABSENT),
    ],
)
def test_rounding_follows_the_standard_error(value, error, text):
    assert formats.rounded(value, error) == text.replace("-", formats.MINUS)


def test_close_points_are_told_apart():
    assert formats.distinct([1.7e9, 1.7e9 + 1]) == ["1,700,000,000", "1,700,000,001"]
