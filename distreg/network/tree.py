"""The one pattern of all traffic: reports go up a tree to the root, and an order comes down.

Reports and orders strictly alternate, whatever the exchange. A report carries its exchange's name,
or an error in place of its content, so a rank that has failed or strayed cannot leave another
waiting, and no roll call is needed.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from distreg.errors import InputError, RankError
from distreg.network.link import Link, Parcel
from distreg.network.world import kept_with

RADIX = 4  # so up to four ranks are one hop from the root, and 1,024 at most five


class Failure(NamedTuple):
    rank: int
    bad_input: bool
    message: str

    @classmethod
    def of(cls, error: BaseException, rank: int) -> "Failure":
        if isinstance(error, InputError):
            return cls(rank, True, error.public)
        if isinstance(error, RankError):
            return cls(rank, False, str(error))
        return cls(rank, False, f"rank {rank} failed with {type(error).__name__}: {error}")


class Report(NamedTuple):
    name: str
    content: Parcel | Failure
    traffic: int  # the bytes that the ranks behind it have put in


class Order(NamedTuple):
    content: Parcel
    traffic: int  # the bytes of the last reports, and of this order
    final: bool


def branches(rank: int, size: int) -> tuple[int | None, list[int]]:
    """Return a rank's parent and children. Each child heads a run of ranks, and in their order."""
    children: list[int] = []
    step = 1
    while step < size and rank % (RADIX * step) == 0:
        children += range(rank + step, min(rank + RADIX * step, size), step)
        step *= RADIX
    return (rank - rank % (RADIX * step) if rank else None), children


class Tree:
    """One rank's place in the tree. All jobs on a communicator share it."""

    # Set by a program that would rather abort than wait long for busy ranks to hear of an error.
    # It is called with the error after `patience` seconds, and must not return.
    give_up: ClassVar[Callable[[BaseException], None] | None] = None
    patience: ClassVar[float] = 3.0

    def __init__(self, comm: Any) -> None:
        self.rank: int = comm.Get_rank()
        self.parent, self.children = branches(self.rank, comm.Get_size())
        self.turn = 0  # counts the reports, and so is the same on every rank
        self.busy = False
        self._link = Link(comm, self._lose_patience)
        self._traffic = 0
        self._error: BaseException | None = None  # this rank's own, until the next order
        self._raised: tuple[BaseException, Failure] | None = None

    @classmethod
    def of(cls, comm: Any) -> "Tree":
        return kept_with(comm, cls, cls.free)

    def free(self) -> None:
        self._link.free()

    def report(
        self, name: str, own: Callable[[], tuple[Any, int]], merge: Callable[[Any, Any], Any]
    ) -> tuple[Any, int]:
        """Merge this rank's value with its children's, and pass it up.

        `own` gives the value and its size. Returns the merged value with that size; the root raises
        the first error instead, if there is one.
        """
        self.turn += 1
        self._error = failure = None
        value: Any
        value, own_size = self._attempt(own) or (None, 0)
        self._traffic = own_size
        for child in self.children:
            report = self._link.receive(child)
            self._traffic += report.traffic
            if isinstance(report.content, Failure):
                failure = failure or report.content
            elif not failure and self._error is None:
                value = self._attempt(_merged, value, report, merge, name, (self.rank, child))
        if self.parent is not None and not failure and self._error is None:
            value = self._attempt(Parcel.of, value)
        if self._error is not None:
            failure = Failure.of(self._error, self.rank)
        if self.parent is not None:
            size = 0 if failure else value.size
            self._link.send(Report(name, failure or value, self._traffic), size, [self.parent])
        elif failure:
            self._raised = self._exception(failure), failure
            raise self._raised[0]
        return value, own_size

    def order(self, content: Parcel, final: bool) -> Order:
        """At the root, answer the last reports."""
        self._pass_down(order := Order(content, self._traffic + content.size, final))
        return order

    def fail(self, error: BaseException) -> None:
        """At the root, answer the last reports with an error."""
        reported = self._raised[1] if self._raised and self._raised[0] is error else None
        self._pass_down(reported or Failure.of(error, self.rank))
        self._settle(error)

    def await_order(self, last: bool) -> Order:
        """Away from the root, return the next order or raise the error that it brings."""
        assert self.parent is not None
        self._pass_down(order := self._link.receive(self.parent, last))
        if isinstance(order, Failure):
            raise self._settle(self._exception(order))
        return order

    def settled(self, error: BaseException) -> bool:
        """Whether every rank already knows of this error."""
        return vars(error).get("_settled_by") == id(self)

    def raise_interrupt(self) -> None:
        """Raise the Ctrl-C that came while this rank was waiting, if one did."""
        interrupt, self._link.interrupt = self._link.interrupt, None
        if interrupt:
            raise interrupt

    def _attempt(self, step: Callable[..., Any], *arguments: Any) -> Any:
        try:
            self.raise_interrupt()
            return step(*arguments)
        except BaseException as error:
            self._error = error
            return None

    def _pass_down(self, order: Order | Failure) -> None:
        size = order.content.size if isinstance(order, Order) else 0
        self._link.send(order, size, self.children[::-1])  # the longest branches first

    def _exception(self, failure: Failure) -> BaseException:
        """The rank that an error came from keeps it as it was, with its traceback."""
        if failure.rank == self.rank and self._error is not None:
            return self._error
        return (InputError if failure.bad_input else RankError)(failure.message)

    def _settle(self, error: BaseException) -> BaseException:
        vars(error)["_settled_by"] = id(self)
        self._error = self._raised = self._link.interrupt = None
        return error

    def _lose_patience(self, waited: float) -> None:
        error = self._error or self._link.interrupt
        if error is not None and Tree.give_up and waited > Tree.patience:
            Tree.give_up(error)


def _merged(
    value: Any, report: Report, merge: Callable[[Any, Any], Any], name: str, ranks: tuple[int, int]
) -> Any:
    if report.name != name:
        raise RankError(
            f"The ranks are out of step: rank {ranks[0]} reached {name!r} and rank {ranks[1]} "
            f"reached {report.name!r}. Every rank must make the same calls, in the same order."
        )
    assert isinstance(report.content, Parcel)
    return merge(value, report.content.open())
