"""Curves of real columns on 4 sites, against the fit on one site. Run by `audit --splits`.

Under mpiexec, site s is held by rank s, or by the last rank if there are fewer.
"""

import re
from collections import Counter, defaultdict
from itertools import islice, product

import numpy as np
import pandas as pd
from mpi4py import MPI

import distreg
from benchmarks.study import print_table
from benchmarks.tables import load, names

WORLD = MPI.COMM_WORLD
SITE_COUNT, MAX_ROWS, MIN_COUNT = 4, 5000, 5
TOLERANCE = 1e-4  # of the one-site standard error, taken as a quarter of the interval's width
FITS = {
    "isotonic": (distreg.isotonic, ["x", "y"], {}),
    "hazard": (distreg.hazard, ["x", "event"], {}),
    "grenander": (distreg.grenander, ["x"], {}),
    "isotonic, by": (distreg.isotonic, ["x", "y"], {"by": "group"}),
    "isotonic, cluster": (distreg.isotonic, ["x", "y"], {"cluster": "cluster"}),
}
SPLITS = ("at random", "by a column")
CAUSES = {
    "rows of the curve": "a group has few rows outside a rank",
    "clusters of two or more rows": "few clusters outside a rank",
    "cluster": "clusters cross ranks",
}


def choose_columns(table, rng):
    """Return x, y and both splits, with a group and a cluster where the table has such columns."""
    table = table.replace([np.inf, -np.inf], np.nan)
    table = table.loc[:, table.notna().mean() > 0.8].dropna()
    table = table.iloc[rng.permutation(len(table))[:MAX_ROWS], rng.permutation(table.shape[1])]
    level_counts = table.nunique()
    numeric = [name for name in table.select_dtypes("number") if level_counts[name] >= 5][:2]
    others = level_counts.drop(numeric)
    if len(numeric) < 2 or len(table) < 60 or not (others >= SITE_COUNT).any():
        return None
    x, y = table[numeric].to_numpy(float).T
    rows = pd.DataFrame({"x": np.abs(x), "y": y, "event": y >= np.median(y)})
    site_column = others.index[others >= SITE_COUNT][0]
    codes = pd.factorize(table[site_column], sort=True)[0]
    rows[SPLITS[0]] = rng.integers(SITE_COUNT, size=len(rows))
    rows[SPLITS[1]] = codes * SITE_COUNT // others[site_column]
    for role, limits in {"group": (2, 10), "cluster": (10, len(rows) // 2)}.items():
        for name in others.index[others.between(*limits)][:1]:
            rows[role] = pd.factorize(table[name])[0]
    return rows


def compare_curves(curve, pooled, x):
    """Return the one-site steps of enough rows, those of them that stay, and sums over the rows."""
    expected, (low, high) = pooled.predict(x), curve.interval(x)
    error = np.ptp(pooled.interval(x), axis=0) / 4
    tolerance = TOLERANCE * np.where(np.isfinite(error), error, 0) + 1e-12 * np.abs(expected)
    steps, indexes, counts = np.unique(expected, return_index=True, return_counts=True)
    is_large = (counts >= MIN_COUNT) & np.isin(steps, pooled.knots[1])
    is_kept = np.abs(steps[:, None] - curve.knots[1]).min(axis=1) <= tolerance[indexes]
    difference = np.abs(curve.predict(x) - expected)
    by_row = [
        np.ones(len(x)),
        difference <= tolerance,
        np.divide(difference, error, out=np.zeros(len(x)), where=error > 0),
        (low - tolerance <= expected) & (expected <= high + tolerance),
    ]
    return np.array([is_large.sum(), is_kept[is_large].sum(), *np.sum(by_row, axis=1)])


def compare_results(result, pooled, rows):
    if pooled.kind == "curve":
        return compare_curves(result, pooled, rows.x.to_numpy())
    return sum(
        compare_curves(curve, pooled[group], rows.x[rows.group == int(group)].to_numpy())
        for group, curve in result.items()
    )


def audit_splits(table_count):
    drawn = (choose_columns(load(name), np.random.default_rng(0)) for name in names(60, 100_000))
    counts, refusals = defaultdict(list), defaultdict(Counter)
    tables = islice((rows for rows in drawn if rows is not None), table_count)
    for rows, (name, (fit, columns, options)) in product(tables, FITS.items()):
        if not set(options.values()) <= set(rows):
            continue
        try:
            pooled = fit(*columns, data=rows, comm=MPI.COMM_SELF, **options)
        except distreg.InputError:
            continue
        for federated, split in product((False, True), SPLITS):
            local = rows[rows[split].clip(upper=WORLD.size - 1) == WORLD.rank]
            try:
                result = fit(*columns, sites=split, data=local, federated=federated, **options)
            except distreg.InputError as error:
                cause = re.split("is refused:|To fit it", str(error))[:2][-1]
                cause = next((CAUSES[text] for text in CAUSES if text in cause), cause)
                refusals[federated, name][cause] += 1
            else:
                counts[federated, name].append(compare_results(result, pooled, rows))
    if WORLD.rank == 0:
        figures = ["steps kept", "rows equal", "difference", "rows within"]
        header = ["job", "fit", "refused", *figures, "causes of refusal"]
        keys = product((False, True), FITS)
        print_table(header, (format_row(*key, counts[key], refusals[key]) for key in keys))


def format_row(federated, name, counts, refusals):
    """The difference is the median of the fits' means; the other figures are means over fits."""
    steps, kept, rows, equal, difference, within = np.reshape(counts, (-1, 6)).T
    figures = [
        np.mean(kept[steps > 0] / steps[steps > 0]),
        np.mean(equal / rows),
        np.median(difference / rows),
        np.mean(within / rows),
    ]
    return [
        "federated" if federated else "one owner",
        name,
        f"{refusals.total()} of {refusals.total() + len(counts)}",
        *(f"{figure:.3f}" for figure in figures),
        "; ".join(f"{cause} ({count})" for cause, count in refusals.most_common()),
    ]
