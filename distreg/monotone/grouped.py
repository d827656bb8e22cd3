"""A curve for each level of a factor, from one job."""

from collections.abc import Callable, ItemsView, Iterator, KeysView
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from distreg.checks import some
from distreg.data.labels import label
from distreg.errors import InputError
from distreg.monotone.result import Curve
from distreg.result import Result

ARRAYS = ("x", "knots", "starts", "shares", "bounds", "totals", "hazard_bounds")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Curves(Result):
    """Maps each group's label to its `Curve`, as a dict does."""

    kind: ClassVar[str] = "curves"
    table_name: ClassVar[str] = Curve.table_name

    model: str
    method: str
    level: float
    parts: dict[str, dict[str, Any]]  # by group, the fields of its `Curve`, with lists for arrays
    rare_rows: int  # in groups of fewer than `min_count` rows, whose curves are suppressed

    def __getitem__(self, group: Any) -> Curve:
        if label(group) not in self.parts:
            raise InputError(f"There is no group {label(group)!r}, only {some(list(self))}.")
        return self._curves[label(group)]

    def __contains__(self, group: Any) -> bool:
        return label(group) in self.parts

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    def __len__(self) -> int:
        return len(self.parts)

    def keys(self) -> KeysView[str]:
        return self.parts.keys()

    def items(self) -> ItemsView[str, Curve]:
        return self._curves.items()

    def table(self) -> dict[str, Any]:
        tables = [curve.table() for curve in self._curves.values()]
        groups = np.repeat(list(self), [len(table["x"]) for table in tables])
        return {"group": groups} | {k: np.concatenate([t[k] for t in tables]) for k in tables[0]}

    def summary(self) -> str:
        by = self.columns["by"][0]
        lines = [f"{by} = {group}\n{curve.summary()}" for group, curve in self.items()]
        return "\n\n".join([*lines, *filter(None, [self.remark()])])

    def remark(self) -> str:
        rare = f"Groups of under {self.min_count} rows are suppressed: {self.rare_rows:,} row(s)."
        return rare if self.rare_rows else ""

    @cached_property
    def _curves(self) -> dict[str, Curve]:
        shared: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(Result)}
        shared |= {"model": self.model, "method": self.method, "level": self.level}
        return {
            group: Curve(**shared | _converted(part, np.array))
            for group, part in self.parts.items()
        }


def as_part(found: dict[str, Any]) -> dict[str, Any]:
    """Return a group's fields in a form that can be saved."""
    return _converted(found, np.ndarray.tolist)


def _converted(part: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    return part | {name: convert(part[name]) for name in ARRAYS if part.get(name) is not None}
