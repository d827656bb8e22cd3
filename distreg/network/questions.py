"""What can be asked of every rank, and how the answers are put together on the way to the root."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from distreg.network.link import Parcel
from distreg.network.sums import MaskedSums, Part, Sums, Windows


@dataclass
class Question:
    """Asks only that every rank has come this far."""

    name: str
    fewest_rows: int | None = None

    def answer(self, local: Any, sums: Sums) -> tuple[Any, int]:
        """Return one rank's answer and its size in bytes."""
        return None, 0

    def merge(self, first: Any, second: Any) -> Any:
        return None


@dataclass(kw_only=True)
class Unanswerable(Question):
    """Stands for the question that a rank did not reach."""

    error: BaseException

    def answer(self, local: Any, sums: Sums) -> tuple[Any, int]:
        raise self.error


@dataclass(kw_only=True)
class Sum(Question):
    task: Callable[[Any], Sequence[ArrayLike]]

    def answer(self, local: Any, sums: Sums) -> tuple[Part, int]:
        part = sums.start(self.name, self.task(local))
        return part, part.size

    def merge(self, first: Part, second: Part) -> Part:
        return first.add(second)


@dataclass(kw_only=True)
class SumAgain(Question):
    """Asks for some blocks of the last sum with more digits."""

    windows: Windows

    def answer(self, local: Any, sums: Sums) -> tuple[Part, int]:
        assert isinstance(sums, MaskedSums)
        part = sums.again(self.windows)
        return part, part.size

    def merge(self, first: Part, second: Part) -> Part:
        return first.add(second)


@dataclass(kw_only=True)
class Collect(Question):
    """Asks for values in the clear: a list by rank, or one value if they can be combined."""

    task: Callable[[Any], Any]
    combine: Callable[[list[Any]], Any] | None = None

    def answer(self, local: Any, sums: Sums) -> tuple[Any, int]:
        value = self.task(local)
        return value if self.combine else [value], Parcel.of(value).size

    def merge(self, first: Any, second: Any) -> Any:
        return self.combine([first, second]) if self.combine else first + second
