"""Coverage of the curves' 95% intervals and band, and the size of their test, under clusters."""

import warnings
from functools import partial

import numpy as np
from scipy.special import ndtr

import distreg
from benchmarks.study import arguments, print_table

CORRELATION = 0.3
POINTS = np.linspace(0.2, 0.8, 7)
COUNTS = (10, 50, 500)


def labels(rng, count):
    """Sizes are log-normal, with a median of 20 rows and a log deviation of 1."""
    return np.repeat(np.arange(count), np.ceil(20 * rng.lognormal(size=count)).astype(int))


def errors(rng, cluster, correlation=CORRELATION):
    shared = rng.normal(size=cluster.max() + 1)[cluster]
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=len(cluster))


def regression(x_correlation, binary=False, slopes=False, correlation=CORRELATION):
    def draw(rng, cluster, rise=1):
        x, noise = ndtr(errors(rng, cluster, x_correlation)), errors(rng, cluster, correlation)
        if slopes:
            noise += 2 * (x - 0.5) * errors(rng, cluster, 1)
        mean = 0.5 + rise * (x - 0.5)
        given = {"x": x, "y": ndtr(noise) < mean if binary else 2 * mean + noise}
        return distreg.isotonic, given | {"increasing": True}, lambda t: t if binary else 2 * t

    return draw


def density(rng, cluster, rise=1, correlation=CORRELATION):
    share = ndtr(errors(rng, cluster, correlation))
    x = 1 - np.sqrt(1 - share) if rise else share
    return distreg.grenander, {"x": x}, lambda t: 2 - 2 * t


def hazard(rng, cluster, rise=1):
    """Weibull times of shape 2, or exponential ones, joined by a normal copula."""
    life = (-np.log(ndtr(errors(rng, cluster)))) ** (1 / (1 + rise))
    end = rng.uniform(0.5, 2, len(cluster))
    given = {"time": np.minimum(life, end), "event": life <= end, "increasing": True}
    return distreg.hazard, given, lambda t: 2 * t


DESIGNS = {
    "x varies within clusters": regression(0),
    "x is constant within them": regression(1),
    "x is partly by cluster": regression(0.7),
    "slopes differ too": regression(0, slopes=True),
    "only slopes differ": regression(0, slopes=True, correlation=0),
    "no dependence": regression(0, correlation=0),
    "binary, x varies": regression(0, binary=True),
    "binary, x is constant": regression(1, binary=True),
    "density": density,
    "density, x is constant": partial(density, correlation=1),
    "hazard": hazard,
}


def held(bounds, truth):
    return (bounds[0] <= truth) & (truth <= bounds[1])


def trial(design, count, seed):
    """Return what held: intervals by row and by cluster, the band, survival, and a level curve."""
    rng = np.random.default_rng([seed, count])
    cluster = labels(rng, count)
    fit, given, truth = DESIGNS[design](rng, cluster)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", distreg.DistregWarning)
        plain, curve = fit(**given), fit(**given, cluster=cluster)
        level = fit(**DESIGNS[design](rng, cluster, 0)[1], cluster=cluster)
    t, survival = np.linspace(*curve.x_range, 100)[1:-1], np.nan
    if fit is distreg.hazard:
        survival = held(curve.survival_interval(POINTS), np.exp(-(POINTS**2))).mean()
    return [
        *(held(each.interval(POINTS), truth(POINTS)).mean() for each in (plain, curve)),
        held(curve.band(t), truth(t)).all(),
        survival,
        level.monotone_p_value < 0.05,
    ]


def study(design, count, repetitions):
    """Return the means of `trial`, and the number of refusals."""
    found = []
    for seed in range(repetitions):
        try:
            found.append(trial(design, count, seed))
        except distreg.InputError as error:
            if "follows each cluster" not in str(error):
                raise
    return np.mean(found, axis=0), repetitions - len(found)


def main():
    parser = arguments(__doc__, 200)
    parser.add_argument("--clusters", type=int, nargs="+", default=COUNTS)
    parser.add_argument("--design", action="append", choices=DESIGNS)
    given = parser.parse_args()

    def line(design, count):
        means, refused = study(design, count, given.repetitions)
        return [design, count, *(f"{100 * m:.1f}".replace("nan", "") for m in means), refused]

    print_table(
        ["data", "clusters", "by row", "by cluster", "band", "survival", "test", "refused"],
        (line(design, count) for design in given.design or DESIGNS for count in given.clusters),
    )


if __name__ == "__main__":
    main()
