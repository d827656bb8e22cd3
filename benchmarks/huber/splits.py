"""The audit's tables, split into 4 sites: the distance from the one-site fit, and the refusals.

mpiexec -n 3 python -m mpi4py -m benchmarks.huber.splits
"""

import argparse
import warnings
from collections import Counter
from itertools import islice, product

import numpy as np
import pandas as pd
from mpi4py import MPI

import distreg
from benchmarks.huber.tables import LEAST_ROWS, seeded, tables
from benchmarks.study import print_table
from benchmarks.tables import names

WORLD = MPI.COMM_WORLD
SITE_COUNT, TOLERANCE = 4, 1e-4  # standard errors
# A phrase of each refusal, and its cause.
CAUSES = {
    "levels of too few rows": "A rare level",
    "differ from the rest": "A level or column with few rows, in all or outside a rank",
    "singles out": "A combination of terms that singles out few rows",
    "would span them": "Too few rows for the terms",
    "dominate": "An extreme value",
    "would clip": "A clipped residual",
    "overlap": "Indicators alone, with a small overlap",
}


def split_table(table):
    """Return the site of each row: at random, and by the first column of 4 or more values."""
    column = next((c for _, c in table.frame.items() if c.nunique() >= SITE_COUNT), table.y)
    ranks = pd.Series(column).rank(method="min" if pd.Series(column).nunique() > 8 else "dense")
    return {
        "at random": seeded(table.name).integers(SITE_COUNT, size=len(table.y)),
        "by a column": ((ranks - 1) * SITE_COUNT // ranks.max()).to_numpy(int),
    }


def fit_split(table, sites, comm, federated):
    """Return the fit, or the cause of its refusal."""
    is_local = np.minimum(sites, comm.size - 1) == comm.rank
    rows = (table.frame[is_local], table.y[is_local], sites[is_local]) if is_local.any() else ()
    try:
        return distreg.fit(*rows, comm=comm, federated=federated)
    except distreg.InputError as error:
        return next((cause for phrase, cause in CAUSES.items() if phrase in str(error)), str(error))


def measure_gap(fit, expected):
    """Return the largest distance of a reported coefficient from the one-site fit's."""
    is_reported = ~np.isin(fit.terms, fit.withheld)
    assert np.array_equal(
        np.isnan(fit.estimate)[is_reported], np.isnan(expected.estimate)[is_reported]
    )
    # The standard errors of an exact fit are rounding errors.
    errors = np.fmax(expected.std_error, 1e-7 * np.nanmax(np.abs(expected.estimate), initial=0))
    stages = ("estimate", "sparse", "lasso", "predictive")
    gaps = [np.abs(getattr(fit, name) - getattr(expected, name)) / errors for name in stages]
    return np.nanmax(np.where(np.isnan(expected.std_error), 0, gaps), initial=0)


def audit_table(table):
    records, expected = [], None
    splits = split_table(table).items()
    for (split, sites), federated, comm in product(splits, (False, True), (MPI.COMM_SELF, WORLD)):
        fit = fit_split(table, sites, comm, federated) if comm == WORLD or not WORLD.rank else None
        if WORLD.rank:
            continue
        record = {"table": table.name, "split": split, "federated": federated, "ranks": comm.size}
        if isinstance(fit, str):
            records.append(record | {"refusal": fit})
            continue
        # Several sites never have a rare reference level, so the one-site fit is told theirs.
        reference = {name: levels[0] for name, levels in fit.levels.items() if "(" not in levels[0]}
        expected = expected or distreg.fit(
            table.frame, table.y, reference=reference, comm=MPI.COMM_SELF
        )
        unpredicted = np.isnan(fit.predict(table.frame)).mean()
        record |= {"gap": measure_gap(fit, expected), "withheld": len(fit.withheld)}
        records.append(record | {"unpredicted": unpredicted})
    return records


def report(records):
    results, rows = pd.DataFrame(records), []
    for (federated, split, ranks), group in results.groupby(["federated", "split", "ranks"]):
        job = "federated" if federated else "one owner"
        counts = group.refusal.count(), (group.withheld > 0).sum(), (group.unpredicted > 0.5).sum()
        rows.append([job, split, ranks, len(group), *counts, f"{group.gap.max():.0e}"])
    header = ["job", "split", "ranks", "tables", "refused", "with suppressed terms"]
    print_table([*header, "with most rows unpredicted", "largest gap"], rows)
    refusals = results[results.ranks > 1].dropna(subset="refusal")
    counts = Counter(zip(refusals.refusal, refusals.split, strict=True))
    splits = list(results.split.unique())
    rows = [[cause, *(counts[cause, s] for s in splits)] for cause in refusals.refusal.unique()]
    print_table([f"first cause of a refusal, on {WORLD.size} ranks", *splits], rows)
    print(results[results.gap > TOLERANCE].to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    warnings.simplefilter("ignore")
    shuffled = sorted(names(LEAST_ROWS, 200_000), key=lambda name: seeded(name).random())
    selected = islice((t for name in shuffled for t in tables(name)), parser.parse_args().tables)
    records = [record for table in selected for record in audit_table(table)]
    if not WORLD.rank:
        report(records)
