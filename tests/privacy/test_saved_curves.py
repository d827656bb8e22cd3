"""A saved curve of several sites holds no row's value, although with min_count=1 it does."""

import re

import numpy as np
import pandas as pd
import pytest

import distreg
from distreg.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore::distreg.DistregWarning")

COLUMNS = {
    "isotonic": ["x", "y"],
    "current_status": ["x", "event"],
    "grenander": ["x"],
    "hazard": ["x", "event"],
}
OPTIONS = {
    "default": {},
    "average": {"method": "average"},
    "weights": {"weights": "weight"},
    "groups": {"by": "group"},
    "clusters": {"cluster": "cluster"},
    "equal bins": {"bins": 40},
}
CASES = [(model, options) for model in COLUMNS for options in OPTIONS.values()]
CASES += [("hazard", {"entry": "entry", "increasing": rising}) for rising in (True, False)]
CASES += [("isotonic", {"interpolate": False}), ("isotonic", {"interval": "chernoff"})]


def make_table(row_count):
    """The last row is extreme in x and y."""
    rng = np.random.default_rng(0)
    index = np.arange(row_count)
    table = pd.DataFrame({"x": np.append(rng.uniform(1, 9, row_count - 1), 7354.281736)})
    table["y"] = np.append(table.x[:-1] + rng.normal(size=row_count - 1), 61.834719)
    return table.assign(
        event=rng.random(row_count) < table.x / 10,
        entry=table.x.clip(upper=9) * rng.random(row_count),
        weight=rng.uniform(1, 2, row_count),
        group=index % 2,
        cluster=index // 3,
        site=index // 3 % 3,
    )


def list_numbers(value):
    """Return every float in a field of a result."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return np.concatenate([[], *map(list_numbers, value)])
    return np.ravel(value) if isinstance(value, float | np.ndarray) else []


def list_secrets(table):
    """Return each x and entry, and the sum and the mean of y over 1 to 4 neighbouring rows."""
    y = table.sort_values("x").y.to_numpy()
    sums = {count: np.convolve(y, np.ones(count), "valid") for count in range(1, 5)}
    means = [total / count for count, total in sums.items()]
    return np.concatenate([table.x, table.entry, *sums.values(), *means])


def count_disclosures(result, table, output_directory):
    result.save(output_directory)
    numbers = list_numbers(vars(distreg.load(output_directory)))
    if result.kind == "curve" and result.model == "grenander" and result.totals is not None:
        numbers = np.append(numbers, result.totals[3].cumsum() / result.totals[4].sum())
    numbers, secrets = (
        np.append(np.sort(numbers[np.isfinite(numbers)]), np.inf),
        list_secrets(table),
    )
    tolerance = 1e-12 * np.abs(secrets)
    return np.sum(numbers[np.searchsorted(numbers, secrets - tolerance)] <= secrets + tolerance)


@pytest.mark.parametrize("row_count", [120, 900])
@pytest.mark.parametrize(("model", "options"), CASES, ids=str)
def test_no_field_holds_a_value_of_few_rows(model, options, row_count, tmp_path):
    table, counts = make_table(row_count), {}
    jobs = {"one owner": {}, "federated": {"federated": True}, "control": {"min_count": 1}}
    for name, job in jobs.items():
        result = getattr(distreg, model)(
            *COLUMNS[model], sites="site", data=table, **options, **job
        )
        counts[name] = count_disclosures(result, table, tmp_path / name)
    assert counts["one owner"] == counts["federated"] == 0 < counts["control"]


@pytest.mark.parametrize("min_count", [5, 1])
def test_no_text_shows_the_extreme_row(min_count, tmp_path, caplog):
    caplog.set_level("DEBUG", "distreg")
    curve = distreg.isotonic("x", "y", "site", data=make_table(300), min_count=min_count)
    curve.save(tmp_path / "curve")
    write_report(curve, tmp_path / "report.html")
    report = re.sub(r"<[^>]*>", " ", (tmp_path / "report.html").read_text())
    pattern = re.compile(r"\b7,?354\b|\b61\.83")
    for text in (curve.summary(), report, (tmp_path / "curve" / "curve.csv").read_text()):
        assert bool(pattern.search(text)) == (min_count == 1)
    assert not pattern.search(caplog.text)


@pytest.mark.parametrize("min_count", [5, 1])
def test_the_bounds_do_not_depend_on_the_product_of_the_only_pair(min_count):
    table = make_table(300).assign(cluster=np.arange(300))
    table.loc[[10, 11], ["x", "y"]] = 5.0, 7.0
    paired = table.assign(cluster=table.cluster.replace(11, 10))
    one, other = (
        distreg.isotonic("x", "y", "site", cluster="cluster", data=rows, min_count=min_count)
        for rows in (table, paired)
    )
    assert np.allclose(one.bounds, other.bounds, rtol=1e-6) == (min_count > 1)


@pytest.mark.parametrize("min_count", [5, 1])
def test_the_second_value_of_a_response_is_not_one_rows(min_count):
    table = make_table(300)
    y = table.y * (table.x > 9)
    curve = distreg.isotonic(table.x, y, table.site, min_count=min_count)
    assert np.isclose(list_numbers(vars(curve)), y.max()).any() == (min_count == 1)
