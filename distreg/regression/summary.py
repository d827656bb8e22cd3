"""A fit as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from distreg.checks import some

if TYPE_CHECKING:
    from distreg.regression.result import HuberFit

MOST_SITES = 20
LOSSES = ("dropped", "gross_errors")


def summarise(fit: "HuberFit", most: int) -> str:
    sections = [_heading(fit), _coefficients(fit, most), _joint(fit), _sites(fit), _own(fit)]
    sections.append([f"Warning: {text}" for text in fit.warnings])
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _heading(fit: "HuberFit") -> list[str]:
    rows, dropped = (sum(site[name] for site in fit.sites) for name in ("rows", "dropped"))
    emptied = [site["name"] for site in fit.sites if not site["rows"]]
    losses = [
        f"; {_counted(dropped, 'incomplete row')} dropped" * bool(dropped),
        f", with all those of site {some(emptied)}" * bool(dropped and emptied),
        f"; {_counted(fit.gross_errors, 'gross error')} set aside" * bool(fit.gross_errors),
    ]
    tuning = f"tau {fit.tau:.4g}, " * (not fit.family.mean) + f"lambda {fit.lam:.4g}"
    state = "converged in" if fit.converged else "not converged after"
    centre = f", centre {fit.centre}" if fit.centre else ""
    formula = [fit.formula["text"]] if fit.formula else []
    return [
        *formula,
        f"Debiased {fit.family.title} regression of {fit.columns['y'][0]}, "
        f"method {fit.method}{centre}",
        f"{_counted(rows, 'row')} at {_counted(len(fit.sites) - len(emptied), 'site')}, "
        f"{_counted(len(fit.terms), 'term')}" + "".join(losses),
        f"{tuning}, {fit.precision} precision rows; "
        f"{state} {_counted(fit.rounds, 'round')}, {fit.bytes_sent:,} bytes sent",
        *filter(None, [fit.describe_job()]),
    ]


def _coefficients(fit: "HuberFit", most: int) -> list[str]:
    table = fit.table()
    table = {name: table[name] for name in list(table)[:5]} | {"df": fit.df} | table
    p_value = np.nan_to_num(fit.p_value, nan=2)
    p_value[0] = -1 if fit.settings["intercept"] else p_value[0]
    shown = np.sort(np.argsort(p_value, kind="stable")[:most])
    lines = _aligned(list(table), [[column[term] for column in table.values()] for term in shown])
    note = f"Intervals are at {100 * fit.level:g}%."
    if fit.clusters:
        note += f" Standard errors allow for {_counted(fit.clusters, 'cluster')}."
    if len(shown) < len(fit.terms):
        note += f" These are the {len(shown)} most significant of {len(fit.terms):,} terms."
    if fit.levels and fit.settings["intercept"]:
        references = ", ".join(f"{name} = {levels[0]}" for name, levels in fit.levels.items())
        note += f" Reference levels: {references}."
    if factors := [*fit.absorbed, *["the sites"] * (fit.absorbed_sites is not None)]:
        note += f" Absorbed: {', '.join(factors)}."
    return [*lines, note, *fit.describe_adjustments()]


def _joint(fit: "HuberFit") -> list[str]:
    tests = [
        f"Wald test of {', '.join(test['terms'])}: statistic {test['statistic']:.4g} on "
        f"{test['df']} and {_cell(test.get('denominator_df', np.nan))} df, p {test['p_value']:.3g}"
        for test in fit.tests
    ]
    contrasts = [
        f"Contrast {' '.join(f'{weight:+g}*{term}' for term, weight in found['weights'].items())}: "
        f"{found['estimate']:.4g} ({found['ci_low']:.4g} to {found['ci_high']:.4g}), "
        f"{_cell(found.get('df', np.nan))} df, p {found['p_value']:.3g}"
        for found in fit.contrasts
    ]
    return tests + contrasts


def _sites(fit: "HuberFit") -> list[str]:
    if len(fit.sites) < 2:
        return []
    fields = ["rows", "residual_scale", "clipped_share", "p_value"]
    fields[1:1] = (name for name in LOSSES if any(site.get(name) for site in fit.sites))
    notable = sorted(fit.sites, key=lambda site: (not site["differs"], -site["dropped"]))
    shown = fit.sites if len(fit.sites) <= MOST_SITES else notable[:MOST_SITES]
    lines = _aligned(
        ["site", *fields], [[site[name] for name in ("name", *fields)] for site in shown]
    )
    if len(shown) < len(fit.sites):
        lines.append(f"... and {len(fit.sites) - len(shown):,} more sites")
    differing = [site for site in shown if site["differs"]]
    lines += [f"Site {s['name']} differs from the rest, most in {s['term']}." for s in differing]
    if any(site["term"] == "intercept" for site in fit.sites):
        lines.append(
            "The sites' levels differ. This is the pooled answer, whose intervals take the rows as "
            "independent; for effects within sites, use --site-effects (site_effects=True)."
        )
    return lines


def _own(fit: "HuberFit") -> list[str]:
    if not fit.by_site or len(fit.sites) > MOST_SITES:
        return []
    lines = _aligned(list(fit.by_site[0]), [list(record.values()) for record in fit.by_site])
    return [*lines, "These are the sites' own estimates. A dash marks one that is withheld."]


def _aligned(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in cells]


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "-" if np.isnan(value) else f"{value + 0.0:.4g}"
    return str(value)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
