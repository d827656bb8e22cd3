"""What every kind of result holds and can do."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from distreg.errors import DistregWarning, InputError
from distreg.network import Network


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """A finished fit, the same on every rank.

    Fields are arrays or plain JSON values (floats may be NaN or infinite), so that `distreg.io`
    can save any result field by field and `distreg.load` can pass them back to the constructor.
    """

    kind: ClassVar[str]  # names the class in a saved result
    table_name: ClassVar[str]  # the file that `table` is saved as
    renamed: ClassVar[dict[str, str]] = {}  # fields that earlier releases saved under another name

    settings: dict[str, Any]  # as the user gave them
    columns: dict[str, list[str]]  # the user's column names for each role
    sites: list[dict[str, Any]]  # name, rows, dropped and any diagnostics
    rounds: int  # rounds of the estimator's own iteration
    exchanges: int  # every collective step, set-up included
    bytes_sent: int
    ranks: int
    seconds: dict[str, float]  # by stage
    warnings: list[str]
    inputs: dict[str, Any] = field(default_factory=dict)  # the files read, with their checksums
    min_count: int = 1  # the fewest rows that determine any value in this result
    federated: bool | None = None  # None for format versions 1 and 2, which do not record it
    federation_reason: str = ""  # why the job was federated, or why it had one owner
    formula: dict[str, Any] | None = None  # with its knots and centres: see `data.formula`

    @staticmethod
    def warning_kind(note: str) -> type[Warning]:
        return DistregWarning

    @abstractmethod
    def table(self) -> dict[str, Any]:
        """Return the result's main table, by column."""

    @abstractmethod
    def summary(self) -> str:
        """Return a readable account of the result."""

    def describe_job(self) -> str:
        """Return a sentence on the kind of job, or "" if the result does not record it."""
        kind = "was federated" if self.federated else "had one owner"
        return "" if self.federated is None else f"The job {kind}: {self.federation_reason}."

    def __repr__(self) -> str:
        return self.summary()

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, comm: Any = None
    ) -> None:
        """Write the result into a folder, whole or not at all.

        With `comm`, the call is collective and the root writes. Without it there is no message, so
        any ranks may call it: the first writes, and the others find the same result there.
        """
        from distreg.io.write.result import Contents, save

        def write() -> None:
            values = {each.name: getattr(self, each.name) for each in fields(self)}
            save(
                Contents(self.kind, values, self.table_name, self.table()), Path(folder), overwrite
            )

        with Network(comm, alone=comm is None) as net:
            net.on_root("save", write)

    def changed_inputs(self) -> list[str]:
        """Say which input files have changed, gone or appeared since the fit, if any.

        Relative paths are taken from the present working directory.
        """
        from distreg.io.read.checksums import changed_inputs

        if not self.inputs:
            raise InputError("This result has no record of files: it was not fitted from paths.")
        return changed_inputs(self.inputs)

    def plot(self, ax: Any = None) -> Any:
        """Draw the result with matplotlib, and return the axes."""
        # Drawing is an extra that builds on results, so it is looked up by name, as a plug-in is.
        return import_module("distreg.report.plots").plot(self, ax)
