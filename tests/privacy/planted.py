"""Tables with rows that are easy to single out, and the numbers that would give those rows away."""

from functools import cache

import numpy as np
import pandas as pd

ROWS, SITES, MIN_COUNT = 480, 4, 5
EXTREME, ODD_RESPONSE, ODD_LEVEL = 7354.281736, 61.834719, "seen-once"
NUMERIC = ["x", "z", "dose"]


@cache
def table(layout, ranks):
    """Return all rows, each with its site and its rank. The last row is the odd one out."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.uniform(1, 9, ROWS) for name in NUMERIC})
    rows["arm"], rows["site"] = rng.choice(["a", "b"], ROWS), rng.integers(0, SITES, ROWS)
    rows["y"] = rows[NUMERIC].sum(axis=1) + 3 * (rows.arm == "b") + rng.normal(size=ROWS)
    rows["event"] = rng.random(ROWS) < rows.x / 10
    odd = ROWS - 1
    rows.loc[odd, "site"] = SITES - 1
    if layout == "by range":
        rows["site"] = pd.qcut(rows.x, SITES, labels=False)
    if layout in ("site of one row", "rank of one row"):
        rows.loc[odd, "site"] = SITES
    if layout == "site of one gross error":
        rows.loc[odd, ["site", "y"]] = SITES, ODD_RESPONSE
    if layout == "one gross error away from the root":
        rows.loc[[*rows.index[rows.site == 0][:8], odd], "y"] = ODD_RESPONSE
    if layout == "level of one row":
        rows.loc[odd, ["arm", "y"]] = ODD_LEVEL, ODD_RESPONSE
    if layout == "level with one row away from the root":
        rows.loc[[*rows.index[rows.site == 0][:40], odd], "arm"] = "c"
    if layout == "column of one row":
        rows["dose"] = np.arange(ROWS) == odd
    if layout == "extreme x":
        rows.loc[odd, ["x", "y"]] = EXTREME, ODD_RESPONSE
    rows["rank"] = np.minimum(rows.site, SITES - 1) * ranks // SITES
    if layout == "rank of one row":
        rows["rank"] = np.where(rows.site == SITES, ranks - 1, rows.site % (ranks - 1))
    return rows.astype({"dose": float})


@cache
def secrets(layout, ranks, observer):
    """Return the rows that are not a rank's own, and the numbers that would give them away."""
    rows = table(layout, ranks)
    is_other = (rows["rank"] != observer).to_numpy()
    others = rows[is_other]
    exact = [others.z, others.dose[others.dose % 1 > 0], cross_products(rows, is_other)]
    sums = [few_neighbours(others, column) for column in ("x", "y")]
    return others, {"exact": np.concatenate(exact), "sums": sums}


def few_neighbours(others, column):
    """Return the sums of a column over each 1 to 4 rows that are next in x, and those counts."""
    values = others.sort_values("x")[column].to_numpy()
    runs = [
        np.convolve(values, np.ones(n), "valid") for n in range(1, min(MIN_COUNT, len(values) + 1))
    ]
    return np.concatenate(runs), np.repeat(1 + np.arange(len(runs)), list(map(len, runs)))


def cross_products(rows, is_other):
    """Return the entries of X'X and X'y that a rare term picks out, as a fit would scale them.

    With the pooled means and deviations, which every rank is told, each gives the rows' values.
    """
    terms = pd.get_dummies(rows[["dose", "arm", "site"]], columns=["arm", "site"], dtype=float)
    columns = rows[["x", "z", "y"]] - rows[["x", "z", "y"]].mean()
    columns[["x", "z"]] /= columns[["x", "z"]].std(ddof=0)
    found = []
    for behind in (np.ones(len(rows), bool), is_other):  # a total, and a total less one's own
        for _, term in terms.items():
            if (term != 0)[is_other].any() and (term != 0)[behind].sum() < MIN_COUNT:
                standard = (term - term.mean()) / term.std(ddof=0)
                found += list(standard[behind] @ columns[behind] / len(rows))
    return np.array(found)
