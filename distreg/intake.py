"""From a job's arguments to one rank's rows, wherever they are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from distreg.checks import listed
from distreg.data import Rows
from distreg.data.exposure import LogExposure, drop_unexposed
from distreg.data.formula import Formula
from distreg.data.formula.crossing import cross_factors
from distreg.data.frames import Frame
from distreg.data.memory import as_rows, frame_rows
from distreg.data.source import Source
from distreg.errors import InputError
from distreg.network import Network


@dataclass(frozen=True)
class Intake:
    """The arguments of `Job.set_up` that say which rows there are."""

    values: Mapping[str, Any]
    sites: Any
    data: Any
    categorical: Collection[str]
    absorb: Sequence[str | int] | None  # None if the fit takes absorbed factors as terms
    drops_unexposed: bool = False

    @property
    def formula(self) -> Formula | None:
        given = self.values.get("X")
        return given if isinstance(given, Formula) else None

    def checked(self, needs: Collection[str]) -> "Intake":
        """Refuse missing roles, and give a formula's factors after | their role."""
        if isinstance(exposure := self.values.get("offset"), LogExposure):
            values = {**self.values, "offset": exposure.offset}
            return replace(self, values=values, drops_unexposed=True).checked(needs)
        if (formula := self.formula) is None:
            self._refuse_absent(needs)
            return self
        if self.data is None or self.values["y"] is not None:
            raise InputError("A formula names the response, and needs data=; leave y unset.")
        if formula.offsets and "offset" not in self.values:
            raise InputError(
                "This fit takes no offset. Subtract it in the response, as in I(y - t) ~ x."
            )
        if formula.offsets and self.values["offset"] is not None:
            raise InputError("Give the offset in the formula or as offset=, not both.")
        if self.absorb is None:
            return replace(self, values={**self.values, "X": formula.with_absorbed_terms()})
        columns = [name for name in formula.absorbed if name not in formula.crossed]
        return replace(self, absorb=[*listed(self.absorb), *columns])

    def read(self, net: Network, keeps_unlabelled: bool, whole_sites: bool) -> Rows:
        """Collective, if the data are files."""
        rows = self._read_columns(net, keeps_unlabelled, whole_sites)
        if self.formula:
            rows = cross_factors(rows, self.formula.crossed, as_terms=self.absorb is None)
        return drop_unexposed(rows, self.formula) if self.drops_unexposed else rows

    def _read_columns(self, net: Network, keeps_unlabelled: bool, whole_sites: bool) -> Rows:
        absorb = list(dict.fromkeys(listed(self.absorb)))
        if self.data is None:
            return as_rows(
                self.values, self.sites, net.rank, self.categorical, keeps_unlabelled, absorb
            )
        source = Source.of(self.data)
        selection = source.selection(self.values, self.sites, self.categorical, absorb)
        if not source.is_files:
            frame = Frame(source.data, "data")
            return frame_rows(frame, selection, source.missing, str(net.rank), keeps_unlabelled)
        from distreg.io.read.rows import read_rows  # arrays need no Arrow

        return read_rows(net, source, selection, whole_sites, keeps_unlabelled)

    def _refuse_absent(self, needs: Collection[str]) -> None:
        given = {role for role, value in self.values.items() if value is not None}
        if isinstance(first := next(iter(self.values.values())), Rows):
            given = set(first.columns)
        if self.data is not None:
            given.add("X")  # all columns that are left
        if given and (absent := [role for role in needs if role not in given]):
            raise InputError(
                f"No {absent[0]} was given: {absent[0]} is None, but the fit needs it. A rank that "
                "has no rows passes None for every column."
            )
