"""A result as HTML. The templates hold the wording, and escape every name."""

import base64
import hashlib
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np

from distreg.extras import needing
from distreg.report import formats, plots
from distreg.result import Result
from distreg.version import __version__

with needing("plot"):
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from distreg.report import charts

if TYPE_CHECKING:
    from distreg.monotone.grouped import Curves
    from distreg.monotone.result import Curve
    from distreg.regression.result import HuberFit

MOST_TERMS = 10_000
MOST_POINTS = 1_000
GROUP_POINTS = 25
FILTERS = ("counted", "number", "p_value", "percent", "rounded", "size", "weighted_sum")


def render(result: Result, title: str | None = None) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        extensions=["jinja2.ext.do"],
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update({name: getattr(formats, name) for name in FILTERS})
    script = files(__package__).joinpath("templates", "tables.js").read_text("utf-8")
    details: dict[str, Any] = {
        "huber": _fit_details,
        "curve": _curve_details,
        "curves": _group_details,
    }
    with charts.report_style():
        return templates.get_template(f"{result.kind}.html").render(
            result=result,
            title=title,
            charts=charts,
            version=__version__,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **details[result.kind](result),
        )


def _fit_details(fit: "HuberFit") -> dict[str, Any]:
    return {
        "rows": _rows(
            fit.table() | {"df": fit.df}, plots.most_significant(fit.p_value, MOST_TERMS)
        ),
        "missing_df": dict.fromkeys(["df", "denominator_df"], np.nan),  # in format version 2
        "drawn": len(plots.forest_terms(fit)),
        "most_drawn": plots.FOREST_TERMS,
        "kept": np.count_nonzero(np.nan_to_num(fit.sparse)),
    }


def _curve_details(curve: "Curve", most: int = MOST_POINTS) -> dict[str, Any]:
    chosen = np.unique(np.linspace(0, len(curve.x) - 1, most).round().astype(int))
    return {
        "rows": _rows(curve.table(), chosen),
        "points": formats.distinct(curve.x[chosen].tolist()),
        "names": plots.curve_names(curve),
    }


def _group_details(curves: "Curves") -> dict[str, Any]:
    groups = {group: _curve_details(curve, GROUP_POINTS) for group, curve in curves.items()}
    names = plots.curve_names(curves)
    return {"groups": groups, "names": names, "most_named": plots.NAMED_GROUPS}


def _rows(table: dict[str, Any], chosen: np.ndarray) -> list[dict[str, Any]]:
    return [{name: column[row] for name, column in table.items()} for row in chosen]
