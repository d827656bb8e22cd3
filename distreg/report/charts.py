"""The report's figures, as SVG whose labels stay text."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from distreg.arrays import Mask
from distreg.report import plots, site_chart
from distreg.report.formats import rounded, short
from distreg.report.plots import BLUE, GREY, LITERAL, ORANGE, WIDTH

if TYPE_CHECKING:
    from distreg.regression.result import HuberFit

NAMED_SITES = 20
NAMED_PATHS, DRAWN_PATHS = 8, 60
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "distreg",  # the same result gives the same file
    "figure.constrained_layout.wspace": 0.06,
    "font.size": 9.5,
    "text.color": "#1f2933",
    "axes.edgecolor": "#9aa5b1",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "grid.color": "#e9edf1",
    "xtick.color": "#3e4c59",
    "ytick.color": "#3e4c59",
}


@contextmanager
def report_style() -> Iterator[None]:
    """Draw the same whatever the user's matplotlib settings are."""
    with style.context(["default", STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def main(result: Any) -> Markup:
    figure = _figure(plots.height(result))
    ax = plots.plot(result, figure.subplots())
    if result.kind == "huber":
        _write_intervals(result, ax)
    return _svg(figure)


def convergence(fit: "HuberFit") -> Markup:
    figure = _figure(2.4)
    titles = {"objective": "Penalised objective", "kkt": "Distance from optimality (KKT residual)"}
    for ax, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        values = np.array([step[key] for step in fit.history])
        ax.plot(values, "o-" if len(values) <= 40 else "-", color=BLUE, markersize=3.5)
        ax.set(title=title, xlabel="round")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if key == "kkt" and (values > 0).any():
            ax.set_yscale("log", nonpositive="mask")
    return _svg(figure)


def path(fit: "HuberFit") -> Markup:
    """Draw the lasso's path, each slope as a share of its own greatest size on it."""
    assert fit.path is not None
    shown = fit.path.lam > 0
    lam, criterion = fit.path.lam[shown], fit.path.criterion[shown]
    slopes = fit.path.coef[shown][:, int(fit.settings["intercept"]) :]
    first_used = np.argsort(-np.count_nonzero(slopes, axis=0), kind="stable")[:DRAWN_PATHS]
    first_used = first_used[slopes[:, first_used].any(axis=0)]
    figure = _figure(3.0)
    left, right = figure.subplots(1, 2, sharex=True, width_ratios=(3, 2))
    for place, term in enumerate(first_used):
        values = slopes[:, term] / np.abs(slopes[:, term]).max()
        if place < NAMED_PATHS:
            name = short(fit.terms[term + fit.settings["intercept"]], 18)
            left.plot(lam, values, linewidth=1.5, label=f" {name}")  # "_" would hide it
        else:
            left.plot(lam, values, color=GREY, linewidth=0.6, alpha=0.4, zorder=1)
    if len(first_used):
        for text in left.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
            text.set(**LITERAL)
    right.plot(lam, criterion - fit.path.criterion.min() + 1, color=BLUE)
    right.set(title="Corrected AIC, from its least plus 1", yscale="log")
    left.set(title="Slopes, each over its greatest size", xscale="log")
    left.invert_xaxis()
    for ax in (left, right):
        ax.set_xlabel("lambda")
        ax.axvline(lam[criterion.argmin()], color=ORANGE, linewidth=1)
        if fit.lam:
            ax.axvline(fit.lam, color=GREY, linewidth=1, linestyle="--")
    return _svg(figure)


def sites(fit: "HuberFit") -> Markup:
    """Draw the sites' diagnostics: by name if there are few, and against size if not."""
    records = [site for site in fit.sites if site["rows"]]
    measures = {"Residual scale": np.array([site["residual_scale"] for site in records])}
    if any(site["clipped_share"] > 0 for site in records):
        measures["Clipped residuals, %"] = 100 * np.array([s["clipped_share"] for s in records])
    rows = np.array([site["rows"] for site in records])
    differs = np.array([site["differs"] for site in records])
    if len(records) > NAMED_SITES:
        return _svg(_scatters(rows, measures, differs))
    return _svg(_bars([site["name"] for site in records], {"Rows": rows} | measures, differs))


def by_site(fit: "HuberFit") -> Markup:
    return _svg(site_chart.by_site(fit))


def _bars(names: list[str], measures: dict[str, np.ndarray], differs: Mask) -> Figure:
    figure = _figure(0.7 + 0.24 * len(names))
    axes, places = figure.subplots(1, len(measures), sharey=True), np.arange(len(names))
    for ax, (title, values) in zip(axes, measures.items(), strict=True):
        ax.barh(places, values, height=0.55, color=np.where(differs, ORANGE, BLUE))
        ax.set(title=title, xlim=(0, None))
        ax.grid(axis="y", visible=False)
        ax.tick_params(axis="y", length=0)
        ax.locator_params(axis="x", nbins=4)
    axes[0].set_yticks(places, [short(name, 24) for name in names], **LITERAL)
    axes[0].set_ylim(len(names) - 0.4, -0.6)
    return figure


def _scatters(rows: np.ndarray, measures: dict[str, np.ndarray], differs: Mask) -> Figure:
    figure = _figure(2.8)
    axes = figure.subplots(1, len(measures), squeeze=False)[0]
    for ax, (title, values) in zip(axes, measures.items(), strict=True):
        ax.plot(rows[~differs], values[~differs], ".", color=BLUE, alpha=0.4)
        ax.plot(rows[differs], values[differs], "o", color=ORANGE, markersize=5)
        ax.set(title=title, xlabel="rows at the site")
    return figure


def _write_intervals(fit: "HuberFit", ax: Axes) -> None:
    """Print each interval beside its row, since terms in small units draw as a dot."""
    labels = []
    for term in plots.forest_terms(fit):
        values = fit.estimate[term], fit.ci_low[term], fit.ci_high[term]
        texts = (rounded(value, fit.std_error[term]) for value in values)
        labels.append("{} ({} to {})".format(*texts))
    right = ax.secondary_yaxis("right")
    right.set_yticks(range(len(labels)), labels, fontsize=8.5)
    right.tick_params(length=0, pad=10)
    right.spines["right"].set_visible(False)
    ax.spines["left"].set_visible(False)


def _figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    # matplotlib has escaped every label.
    return Markup("<svg" + text.getvalue().partition("<svg")[2])
