import numpy as np
import pandas as pd

import distreg
from distreg.data.formula import Formula
from tests.io import files

RNG, ROWS = np.random.default_rng(0), 900
TRIAL = pd.DataFrame(
    {
        "age": np.sort(RNG.uniform(20, 80, ROWS)),  # so that the clinics' ranges are disjoint
        "dose": RNG.lognormal(size=ROWS),
        "arm": RNG.choice(["placebo", "low", "high"], ROWS),
        "sex": RNG.choice(["F", "M"], ROWS),
        "visits": RNG.integers(1, 4, ROWS),
        "clinic": np.repeat(["a", "b", "c"], ROWS // 3),
    }
)
TRIAL["cost"] = 100 + 9 * np.sin(TRIAL.age / 9) + 4 * (TRIAL.arm == "high") + RNG.normal(size=ROWS)

PANEL = pd.DataFrame({"firm": np.repeat(range(24), 5), "year": np.tile(range(2000, 2005), 24)})
PANEL = PANEL.assign(
    treated=PANEL.firm % 2, x=RNG.normal(size=120), region=RNG.choice(["N", "S"], 120)
)
PANEL["y"] = 0.3 * PANEL.treated * (PANEL.year - 2000) + PANEL.firm / 24 + RNG.normal(size=120)
PANEL["count"] = RNG.poisson(np.exp(1 + PANEL.y / 3))


def set_up(formula, data=TRIAL, sites="clinic", **options):
    return files.set_up(Formula.parse(formula, sites), None, sites, data=data, **options)


def stack_columns(job):
    return np.vstack([block["X"] for block in job.rows.blocks()])


def fit_least_squares(formula, data=TRIAL, sites="clinic", **options):
    return distreg.fit(formula, sites=sites, data=data, tau=np.inf, lam=0, **options)
