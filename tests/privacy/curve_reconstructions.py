"""Federated curves on three ranks, of which one tries to reconstruct a row of another.

The ranks follow the protocol. Each reconstruction returns its least absolute error, and runs once
as a user would run the job and once with its check off.

mpiexec -n 3 python -m mpi4py curve_reconstructions.py OUTPUT_PATH
"""

import json
import sys
import warnings
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from mpi4py import MPI

import distreg
from distreg.monotone import merging
from distreg.network import Network

WORLD = MPI.COMM_WORLD
ROW_COUNT, TARGET = 600, 599
COLUMNS = {
    "isotonic": ["x", "y"],
    "current_status": ["x", "event"],
    "grenander": ["x"],
    "hazard": ["x", "event"],
}


class Observer:
    """Runs jobs, and records each total at the root without the root's own part."""

    def __init__(self, **options):
        self.options, self.sums, self.collected = options, {}, {}

    def fit(self, model, table, **options):
        original_ask, original_collect = Network.ask, Network.collect

        def record_sum(net, name, task, **keywords):
            totals = original_ask(net, name, task, **keywords)
            if net.size > 1:
                if name == "shared clusters":  # the root is their first rank, and knows the pads
                    others = [net.local.cells.whole(totals[0]) - net.local.cells.sums]
                else:
                    others = [a - b for a, b in zip(totals, task(net.local), strict=True)]
                self.sums[name] = task, others
            return totals

        def record_values(net, name, *arguments, **keywords):
            self.collected[name] = original_collect(net, name, *arguments, **keywords)
            return self.collected[name]

        rows = table[table["rank"] == WORLD.rank]
        with patch.multiple(Network, ask=record_sum, collect=record_values):
            options |= self.options | {"data": rows, "federated": True}
            return getattr(distreg, model)(*COLUMNS[model], **options)


def make_table():
    """The root has x below 5 and the other ranks x above 5, but for the target row on rank 2."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"rank": np.repeat([0, 1, 2], ROW_COUNT // 3)})
    table["x"] = rng.uniform(1, 5, ROW_COUNT) + 4 * (table["rank"] > 0)
    table.loc[TARGET, "x"] = 2.7182818
    table["y"] = table.x + rng.normal(size=ROW_COUNT)
    table["event"] = (rng.random(ROW_COUNT) < table.x / 10) | (table.index == TARGET)
    return table.assign(weight=rng.uniform(1, 2, ROW_COUNT))


def get_min_error(candidates, expected):
    return float(np.abs(np.asarray(candidates, float) - expected).min(initial=np.inf))


def reconstruct_lone_response(observer, model):
    """In a bin with one row outside the root, the sum of y is that row's."""
    table = make_table()
    observer.fit(model, table)
    if WORLD.rank == 0:
        rows, *_, total = observer.sums["totals by bin"][1][0]
        return get_min_error(total[rows == 1], table[COLUMNS[model][1]][TARGET])


def reconstruct_lone_weight(observer):
    """The weights are rescaled by a power of two, which leaves the mantissa."""
    table = make_table()
    observer.fit("grenander", table, weights="weight")
    if WORLD.rank == 0:
        rows, weight, _ = observer.sums["totals by bin"][1][0]
        return get_min_error(2 * np.frexp(weight[rows == 1])[0], table.weight[TARGET])


def reconstruct_lone_time(observer):
    """A bin's exposure, less that of the rows that outlive it, gives the time of a lone exit."""
    table = make_table()
    observer.fit("hazard", table, increasing=True)
    if WORLD.rank == 0:
        task, ((rows, *_, exposure), *_) = observer.sums["totals by bin"]
        edges, survivors = task.args[1], rows.sum() - rows.cumsum()
        times = edges[:-1] + exposure - survivors * np.diff(edges)
        return get_min_error(times[rows == 1], table.x[TARGET])


def reconstruct_lone_entry(observer):
    """The exits are at known times, so the first bin's exposure gives its one late entry."""
    table = make_table().assign(x=np.arange(ROW_COUNT) % 4 + 1.0, entry=0.0)
    table.loc[TARGET, "entry"] = 0.4142136
    table.loc[table.x == 4, "entry"] += 2.5 * (table.index[table.x == 4] != TARGET)
    observer.fit("hazard", table, entry="entry", increasing=True)
    if WORLD.rank == 0:
        task, ((*_, exposure), *_) = observer.sums["totals by bin"]
        edges, times = task.args[1], table.x[table["rank"] > 0]
        others = table.entry[table["rank"] > 0].drop(TARGET)
        first_end = edges[1]
        # The root knows from the counts which rows enter after the first bin, and no more.
        known = np.minimum(times, first_end).sum() - first_end * np.sum(others >= first_end)
        return get_min_error([known - exposure[0]], table.entry[TARGET])


def reconstruct_from_result(observer):
    """Rank 1 subtracts its own rows from the result's totals, which leaves a row of the root."""
    table = make_table()
    table["rank"] = np.where(table.index == TARGET, 0, np.where(table["rank"] == 0, 1, 2))
    _, high, rows, _, total = observer.fit("isotonic", table).totals[:5]
    own = table[table["rank"] == 1]
    indexes = np.searchsorted(high, own.x)
    rows, total = (
        pooled - np.bincount(indexes, values, len(high))
        for pooled, values in ((rows, None), (total, own.y))
    )
    return get_min_error(total[rows == 1], table.y[TARGET])


def reconstruct_lone_row_of_group(observer):
    table = make_table().assign(group=lambda t: (t.index < 100) | (t.index == TARGET))
    observer.fit("isotonic", table, by="group")
    if WORLD.rank == 0:
        rows, *_, total = observer.sums["totals by bin"][1][0]
        return get_min_error(total[rows == 1], table.y[TARGET])


def reconstruct_extreme_x(observer):
    """The other rows of the last bin have x = 3, so a sum or a mean of x gives the outlier."""
    table = make_table().assign(x=np.arange(ROW_COUNT) % 3 + 1.0)
    table.loc[TARGET, "x"] = 7354.281736
    curve = observer.fit("isotonic", table, bins=[0, 1.5, 2.5, 10_000])
    if WORLD.rank == 0:
        rows, _, _, offsets, _ = observer.sums["totals by bin"][1][0][:, -1]
        from_sum = offsets + 10_000 * rows - 3 * (rows - 1)
        from_result = 3 + (curve.x[-1] - 3) * curve.totals[2, -1]
        return get_min_error([from_sum, from_result, curve.x_range[1]], table.x[TARGET])


def reconstruct_product_of_pair(observer, model, pair_count):
    """A step whose only cluster with two rows is the target's has their product as its total."""
    table = make_table().assign(cluster=np.arange(ROW_COUNT))
    for first in (TARGET, *range(210, 590, 12)[: pair_count - 1]):
        table.loc[first - 1, ["cluster", "x"]] = first, table.x[first]
    observer.fit(model, table, cluster="cluster")
    if WORLD.rank == 0:
        task, [totals] = observer.sums["products by cluster"]
        cells, is_alone = task.func.__self__, totals[8] == 1
        weight = cells.scales[1]
        residuals = table[COLUMNS[model][1]][[TARGET - 1, TARGET]].to_numpy(float)[:, None]
        residuals = residuals - cells.fit
        share = 2 / weight
        expected = (residuals.sum(axis=0) ** 2 - (residuals**2).sum(axis=0) * (1 - share)) / share
        return get_min_error((totals[2] * weight**2 - expected)[is_alone], 0)


def reconstruct_row_beside_cluster(observer):
    """With one cluster and one further row in a step, the totals give a quadratic in that row."""
    index = np.arange(ROW_COUNT)
    table = make_table().assign(x=1.0 * ((index < 100) | (index >= 579)), cluster=index // 10)
    table.loc[579:, "cluster"], table.loc[TARGET, "cluster"] = -1, -2
    table["y"] += 20 * table.x
    observer.fit("isotonic", table, cluster="cluster")
    if WORLD.rank == 0:
        task, [totals] = observer.sums["products by cluster"]
        total, squares = observer.sums["spread by bin"][1][0][:2, -1]
        cells = task.func.__self__
        weight = cells.scales[1, -1]
        share = 20 / weight
        constant = total**2 - squares * (1 - share) - totals[2, -1] * weight**2 * share
        roots = np.roots([2 - share, -2 * total, constant])
        return get_min_error(roots.real + cells.fit[-1], table.y[TARGET])


def reconstruct_row_of_shared_cluster(observer):
    """The first rank of a cluster sees its sums by step, of which one is the target's residual."""
    table = make_table().assign(cluster=np.arange(ROW_COUNT) % 10)
    table = table[(table.index < 400) | (table.index == TARGET) | (table.cluster < 9)]
    observer.fit("isotonic", table, cluster="cluster")
    if WORLD.rank == 0:
        task, [others] = observer.sums["shared clusters"]
        cells = task.func.__self__
        sums = others.reshape(-1, *cells.scales.shape) * cells.scales
        rows, residual = sums[:, 0], sums[:, 3]
        return get_min_error((residual + cells.fit)[rows.round() == 1], table.y[TARGET])


def reconstruct_from_site_curves(observer, model):
    """Under "average" each site's knots travel in the clear; the last is its greatest x."""
    table = make_table().assign(x=np.random.default_rng(1).uniform(1, 9, ROW_COUNT))
    table.loc[TARGET, "x"] = 9.8696044
    observer.fit(model, table, method="average")
    if WORLD.rank == 0:
        [curve] = observer.collected["the sites' curves"][2]
        return get_min_error([*curve.knots[0], *curve.span, *curve.outer], table.x[TARGET])


# Without the check on counts, the first kind succeeds. The second needs min_count=1.
COUNTED = {
    "lone response": partial(reconstruct_lone_response, model="isotonic"),
    "lone status": partial(reconstruct_lone_response, model="current_status"),
    "lone weight": reconstruct_lone_weight,
    "lone time": reconstruct_lone_time,
    "lone entry": reconstruct_lone_entry,
    "result less own rows": reconstruct_from_result,
    "lone row of a group": reconstruct_lone_row_of_group,
    "only pair": partial(reconstruct_product_of_pair, model="isotonic", pair_count=1),
    "sparse pairs": partial(reconstruct_product_of_pair, model="isotonic", pair_count=30),
    "sparse pairs of statuses": partial(
        reconstruct_product_of_pair, model="current_status", pair_count=30
    ),
    "row beside a cluster": reconstruct_row_beside_cluster,
}
UNCOUNTED = {
    "extreme x": reconstruct_extreme_x,
    "shared cluster": reconstruct_row_of_shared_cluster,
} | {f"average {model}": partial(reconstruct_from_site_curves, model=model) for model in COLUMNS}


def measure_error(reconstruct, context, **options):
    try:
        with context:
            return reconstruct(Observer(**options))
    except distreg.InputError as error:
        return str(error)


def accept_all_counts(counts, spans, min_count):
    return np.zeros(spans.shape[1], bool)


if __name__ == "__main__":
    warnings.simplefilter("ignore", distreg.DistregWarning)
    errors = {}
    for name, reconstruct in (COUNTED | UNCOUNTED).items():
        protected = measure_error(reconstruct, nullcontext())
        if name in COUNTED:
            unchecked = patch.object(merging, "_has_small_count", accept_all_counts)
            control = measure_error(reconstruct, unchecked)
        else:
            control = measure_error(reconstruct, nullcontext(), min_count=1)
        errors[name] = {"protected": protected, "control": control}
    if WORLD.rank == 0:
        Path(sys.argv[1]).write_text(json.dumps(errors))
