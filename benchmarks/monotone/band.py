"""How often the 95% band holds the whole curve, and its width beside the published one."""

import numpy as np
from scipy.special import betaincinv

import distreg
from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from benchmarks.study import arguments, print_table, repeat

NAMES = [*MODELS, "heteroskedastic", "t3 errors", "counts", "weighted", "weighted binary"]
CASES = [(500, 1), (5000, 4)]  # rows and sites


def holds_everywhere(scenario, curve):
    t = np.union1d(np.linspace(*curve.x_range, 500)[1:-1], curve.x)
    low, high = curve.band(t)
    return bool(((low <= scenario.truth(t)) & (scenario.truth(t) <= high)).all())


def published_band(y, level):
    """Dimitriadis, Dümbgen, Henzi, Puke and Ziegel's band, for 0s and 1s at rising, distinct x."""
    start, stop = np.triu_indices(len(y) + 1, 1)
    events = np.append(0, np.cumsum(y))
    events, rows = events[stop] - events[start], stop - start
    chance = (1 - level) / (len(y) ** 2 + len(y))
    pairs, pair = np.unique([events, rows], axis=1, return_inverse=True)
    events, rows = pairs
    lower = np.where(events > 0, betaincinv(events, rows - events + 1, chance), 0)[pair]
    upper = np.where(events < rows, betaincinv(events + 1, rows - events, 1 - chance), 1)[pair]
    low, high = np.zeros(len(y)), np.ones(len(y))
    np.maximum.at(low, stop - 1, lower)
    np.minimum.at(high, start, upper)
    return np.maximum.accumulate(low), np.minimum.accumulate(high[::-1])[::-1]


def coverage(name, rows, sites, repetitions):
    def trial(seed):
        return {"held": holds_everywhere(SCENARIOS[name], SCENARIOS[name].fit(seed, rows, sites))}

    return repeat(f"monotone band {name} {rows} {sites}", trial, repetitions)["held"].mean()


def widths(rows):
    """Return the mean width of ours over the published band's, on 1 and 4 sites."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(rows))
    y = rng.random(rows) < x
    theirs = np.diff(published_band(y, 0.95), axis=0).mean()
    curves = (distreg.isotonic(x, y, rng.integers(0, sites, rows)) for sites in (1, 4))
    return [f"{np.diff(curve.band(x), axis=0).mean() / theirs:.2f}" for curve in curves]


def main():
    repetitions = arguments(__doc__, 200).parse_args().repetitions
    print_table(
        ["data", *(f"{rows:,} rows, {sites} site(s), %" for rows, sites in CASES)],
        ([n, *(f"{100 * coverage(n, *case, repetitions):.1f}" for case in CASES)] for n in NAMES),
    )
    print_table(["rows", "1 site", "4 sites"], ([n, *widths(n)] for n in (500, 2000)))


if __name__ == "__main__":
    main()
