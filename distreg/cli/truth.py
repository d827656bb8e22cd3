"""Estimates beside the coefficients that a simulation was drawn from."""

import numpy as np

from distreg.data.selection import Selection
from distreg.data.source import Source
from distreg.io.read.rows import read_rows
from distreg.network import Network
from distreg.regression.result import HuberFit

SHOWN = ("estimate", "ci_low", "ci_high", "sparse")


def read_truth(path: str) -> dict[str, float]:
    selection = Selection({"truth": "truth"}, ["term"], categorical=["term"])
    rows = read_rows(Network(alone=True), Source.of(path), selection)
    return {
        rows.levels["term"][int(term)]: float(value)
        for block in rows.blocks()
        for term, value in zip(block["X"][:, 0], block["truth"], strict=True)
        if not np.isnan(term)
    }


def beside_truth(fit: HuberFit, values: dict[str, float]) -> str:
    truth = np.array([values.get(term, np.nan) for term in fit.terms])
    columns = [truth, *(getattr(fit, name) for name in SHOWN)]
    width = max(map(len, ["term", *fit.terms]))
    lines = [
        "Beside the truth, for terms that are not zero in it or in the sparse estimate:",
        "term".ljust(width) + "".join(f"{name:>11}" for name in ("truth", *SHOWN)),
    ]
    for index in np.flatnonzero((truth != 0) | (fit.sparse != 0)):
        cells = "".join(f"{column[index]:>11.4g}" for column in columns)
        lines.append(fit.terms[index].ljust(width) + cells)
    covered = np.sum((fit.ci_low <= truth) & (truth <= fit.ci_high))
    judged = np.sum(~np.isnan(truth + fit.ci_low))
    lines.append(f"{covered} of {judged} {100 * fit.level:g}% intervals hold the true value.")
    return "\n".join(lines)
