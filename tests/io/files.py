"""Reading files back as plain values, for comparison with what a test wrote."""

import numpy as np

from distreg.data.selection import Selection
from distreg.data.source import Source
from distreg.io.read.rows import read_rows
from distreg.io.write.tables import write_tables
from distreg.job import Job
from distreg.network import Network


def records(rows):
    """Return each row as a dict of its site and cells, with None for a missing cell."""
    found, labels = [], {rows.columns[role][0]: each for role, each in rows.groups.items()}
    for block in rows.blocks():
        names = [name for role in block.values for name in rows.columns[role]]
        for site, cells in zip(
            block.site, np.column_stack(list(block.values.values())), strict=True
        ):
            row = {"site": rows.sites[site]}
            for name, cell in zip(names, cells.tolist(), strict=True):
                levels = rows.levels.get(name) or labels.get(name)
                row[name] = None if np.isnan(cell) else levels[int(cell)] if levels else cell
            found.append(row)
    return found


def read(*paths, net=None, source=None, whole_sites=False, **selection):
    """Read files as `distreg fit --response y` would."""
    return read_rows(
        net or Network(alone=True),
        Source.of(Source(paths, drop=selection.get("dropped"), **source or {})),
        Selection(**{"vectors": {"y": "y"}, "chosen": None} | selection),
        whole_sites,
    )


def set_up(X, y, sites=None, weights=None, net=None, cluster=None, **options):
    """Return the job that a regression would start from."""
    values = {"X": X, "y": y, "weights": weights, "cluster": cluster}
    net = net or Network(alone=True)
    return Job.set_up(net, values, sites, needs=("X", "y"), **{"settings": {}} | options)


def write_shard(path, columns):
    write_tables(path, [columns])
