"""The paper's Table 2, from the raw Communities and Crime data (M. Redmond, UCI, 2009)."""

import argparse
from pathlib import Path

import pandas as pd

import distreg
from benchmarks.huber.published import TABLE_2
from benchmarks.study import print_table

# The Census Bureau's divisions, by each state's FIPS code.
DIVISIONS = {
    "New England": (9, 23, 25, 33, 44, 50),
    "Middle Atlantic": (34, 36, 42),
    "East North Central": (17, 18, 26, 39, 55),
    "West North Central": (19, 20, 27, 29, 31, 38, 46),
    "South Atlantic": (10, 11, 12, 13, 24, 37, 45, 51, 54),
    "East South Central": (1, 21, 28, 47),
    "West South Central": (5, 22, 40, 48),
    "Mountain": (4, 8, 16, 30, 32, 35, 49, 56),
    "Pacific": (2, 6, 15, 41, 53),
}
IDENTIFIERS = 5
# Places in communities.data, which has no header.
PLACES = {
    7: "racepctblack",
    16: "pctUrban",
    38: "PctEmploy",
    43: "MalePctDivorce",
    44: "MalePctNevMarr",
    55: "PctIlleg",
    69: "PersPerOccupHous",
    73: "PctPersDenseHous",
    76: "HousVacant",
    78: "PctHousOwnOcc",
    90: "MedRent",
    95: "NumStreet",
    127: "ViolentCrimesPerPop",
}


def prepared(path):
    """Drop identifiers, mostly missing columns and incomplete rows; scale to unit variance."""
    raw = pd.read_csv(path, header=None, na_values="?")
    table = raw.iloc[:, IDENTIFIERS:].dropna(axis=1, thresh=len(raw) // 2).dropna()
    table = (table / table.std()).rename(columns=lambda place: PLACES.get(place, f"v{place}"))
    division = {state: name for name, states in DIVISIONS.items() for state in states}
    return table, table.pop("ViolentCrimesPerPop"), raw.loc[table.index, 0].map(division)


def cell(estimate, low, high):
    return f"{estimate:.3f} ({low:.3f}, {high:.3f})"


def rows(fits):
    inside = dict.fromkeys(fits, 0)
    for term, published in TABLE_2.items():
        row, (_, low, high) = [term], published["global"]
        for method, fit in fits.items():
            at = fit.terms.index(term)
            inside[method] += low < fit.estimate[at] < high
            row.append(cell(fit.estimate[at], fit.ci_low[at], fit.ci_high[at]))
            row.append(cell(*published[method]))
        yield row
    counts = (text for count in inside.values() for text in (f"{count} of 12", ""))
    yield ["inside the paper's global interval", *counts]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="communities.data")
    data = prepared(parser.parse_args().path)
    fits = {method: distreg.fit(*data, method) for method in ("global", "scdl", "sadl")}
    print_table(["term", *(name for method in fits for name in (method, "paper"))], rows(fits))
