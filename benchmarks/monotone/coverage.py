"""How often the 95% intervals hold the truth, for the curve and for its inverse."""

from benchmarks.monotone.scenarios import MODELS, SCENARIOS
from benchmarks.study import arguments, print_table, repeat

STUDIES = {
    "likelihood": (SCENARIOS, {"rows": 5000, "sites": 4}),
    "federated": (MODELS, {"rows": 5000, "sites": 4, "federated": True}),
    "small": (MODELS, {"rows": 500}),
    "chernoff": (MODELS, {"rows": 5000, "interval": "chernoff"}),
    "average": (MODELS, {"rows": 10_000, "sites": 5, "method": "average"}),
}


def row(study, name, repetitions):
    scenario, settings = SCENARIOS[name], STUDIES[study][1]
    hits = repeat(
        f"monotone coverage {study} {name}",
        lambda seed: scenario.covered(scenario.fit(seed, **settings)),
        repetitions,
    )
    curve, inverse = (", ".join(f"{100 * p:.1f}" for p in hits[of].mean(axis=0)) for of in hits)
    points = ", ".join(f"{point:g}" for point in scenario.points)
    return [name, points, curve, inverse if scenario.continuous else "not identified"]


def main():
    parser = arguments(__doc__, 1000)
    parser.add_argument("--study", choices=STUDIES, action="append")
    options = parser.parse_args()
    for study in options.study or STUDIES:
        names, settings = STUDIES[study]
        print(f"{study}: {settings}, {options.repetitions} repetitions\n")
        rows = (row(study, name, options.repetitions) for name in names)
        print_table(["data", "points", "curve, %", "inverse, %"], rows)


if __name__ == "__main__":
    main()
