"""The figure of each site's own estimates, beside the pooled ones."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distreg.report.formats import short
from distreg.report.plots import BLUE, GREY, LITERAL, ORANGE, WIDTH

if TYPE_CHECKING:
    from distreg.regression.result import HuberFit

NAMED_SITES = 40  # more are drawn in the order of their estimates, with no names
MOST_TERMS, ACROSS = 12, 3


def by_site(fit: "HuberFit") -> Figure:
    """Draw a panel for each term, with a row for each site and the pooled interval as a band."""
    terms: dict[str, list[dict[str, Any]]] = {}
    for record in fit.by_site:
        terms.setdefault(record["term"], []).append(record)
    drawn = list(terms)[:MOST_TERMS]
    sites = [record["site"] for record in terms[drawn[0]]]
    across, down = min(len(drawn), ACROSS), -(-len(drawn) // ACROSS)
    height = 0.8 + 0.22 * (len(sites) + 1) if len(sites) <= NAMED_SITES else 4
    figure = Figure(figsize=(WIDTH, height * down), layout="constrained")
    axes = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for ax, term in zip(axes, drawn, strict=False):
        _panel(ax, fit, term, terms[term])
    for ax in axes[len(drawn) :]:
        ax.remove()
    for ax in axes[::across]:
        if len(sites) <= NAMED_SITES:
            names = [*(short(site, 24) for site in sites), "pooled"]
            ax.set_yticks(range(len(names)), names, **LITERAL)
        else:
            ax.set_yticks([_pooled_row(len(sites))], ["pooled"])
            ax.set_ylabel("sites, in order of their estimates")
    return figure


def _pooled_row(sites: int) -> int:
    return sites + sites // NAMED_SITES


def _panel(ax: Axes, fit: "HuberFit", term: str, records: list[dict[str, Any]]) -> None:
    columns = ("estimate", "ci_low", "ci_high")
    values = np.array([[record[name] for name in columns] for record in records])
    named, place, last = (
        len(records) <= NAMED_SITES,
        fit.terms.index(term),
        _pooled_row(len(values)),
    )
    estimate, low, high = (values if named else values[np.argsort(values[:, 0])]).T
    pooled, rows = [getattr(fit, name)[place] for name in columns], np.arange(len(records))
    if np.isfinite(pooled).all():
        ax.axvspan(pooled[1], pooled[2], color=ORANGE, alpha=0.12, linewidth=0)
        ax.hlines(last, pooled[1], pooled[2], color=ORANGE, linewidth=2)
    ax.plot(pooled[0], last, "D", color=ORANGE, markersize=5)
    ax.hlines(rows, low, high, color=BLUE, linewidth=1.4 if named else 0.4)
    ax.plot(estimate, rows, "o", color=BLUE, markersize=4 if named else 1.5)
    for row in rows[np.isnan(estimate) & named]:
        ax.text(0.02, row, "withheld", color=GREY, va="center", transform=ax.get_yaxis_transform())
    ax.set_title(short(term, 34), **LITERAL)
    ax.set_ylim(last + 0.6 + last / 50, -0.6)
    ax.grid(axis="y", visible=False)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=5)
