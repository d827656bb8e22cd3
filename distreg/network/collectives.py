"""The exchanges that a job can make. Each has a name, and all fail together."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from distreg.arrays import Floats
from distreg.errors import InputError
from distreg.network.conversation import Conversation, Monologue
from distreg.network.machine import Seat, host_memory, process_memory, seat, share, threads_allowed
from distreg.network.questions import Collect, Question, Sum
from distreg.network.sums import MaskedSums, PlainSums
from distreg.network.tree import Tree
from distreg.network.world import world

if TYPE_CHECKING:
    from distreg.network.masks import Masks

T = TypeVar("T")
Value = TypeVar("Value")


class Introduction(NamedTuple):
    seat: Seat
    public_key: bytes


class Network:
    """One collective job over the ranks of `comm`; use it as a context manager.

    An error on one rank inside the `with` block is raised on all of them, and so is one for ranks
    that reach exchanges of different names. None is left waiting. Only methods that take a name
    communicate. A network made `alone` stands for one site's private work, and sends nothing.

    The record of each sum gives `fewest_rows` as the fewest rows behind it, so a job lowers that
    when it comes to finer sums. An exchange's own `rows` overrides it.
    """

    def __init__(self, comm: Any = None, *, alone: bool = False) -> None:
        if comm is None and not alone:
            comm = world()
        self.rank: int = 0 if comm is None else comm.Get_rank()
        self.size: int = 1 if comm is None else comm.Get_size()
        self.fewest_rows: int | None = None
        self._tree = Tree.of(comm) if self.size > 1 else None
        self._talk = Conversation(self._tree) if self._tree else Monologue(recorded=not alone)
        self._share: tuple[int, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._talk.close(error)

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @property
    def exchanges(self) -> int:
        """The round trips so far. The count is the same on every rank, and kept on one rank too."""
        return self._talk.exchanges

    @property
    def bytes_sent(self) -> int:
        """What all ranks together have put into the exchanges."""
        return self._talk.bytes_sent

    @property
    def local(self) -> Any:
        """What this rank hands to the tasks of `ask` and `collect`."""
        return self._talk.local

    @local.setter
    def local(self, value: Any) -> None:
        self._talk.local = value

    @property
    def threads(self) -> int:
        """The threads that this rank may use. Until the ranks meet, all count as on one host."""
        fair = self._share[0] if self._share else max(1, len(seat().cores) // self.size)
        return min(fair, threads_allowed())

    @property
    def memory(self) -> int:
        """This rank's share of its host's memory, in bytes."""
        neighbours = self._share[1] if self._share else self.size
        return min(host_memory() // neighbours, process_memory())

    # Set-up

    def introduction(self) -> Introduction:
        """Return what `meet` needs from this rank. It can travel with any other exchange."""
        return Introduction(seat(), self._masks.public_key if self._tree else b"")

    def meet(self, introductions: Sequence[Introduction], masked: bool = True) -> None:
        """Take in every rank's introduction, in their order: share the hosts and agree on keys."""
        self._share = share([each.seat for each in introductions], self.rank)
        if self._tree and masked:
            self._masks.agree([each.public_key for each in introductions])
            self._talk.sums = MaskedSums(self._masks, self._tree, self.size)
        elif self._tree:
            self._talk.sums = PlainSums()

    def greet(self) -> None:
        """Meet in an exchange of its own, unless the ranks have met. A first sum does so itself."""
        if self._tree and not self._share:
            self.meet(self.gather("introductions", self.introduction()))

    def agree(self, settings: Mapping[str, Any]) -> None:
        """Refuse settings that differ between ranks."""
        self.reveal("settings", dict(settings), _refuse_differences)

    # Exchanges that every rank calls

    def sum(self, name: str, values: ArrayLike, *, rows: int | None = None) -> Floats:
        """Add an array over the ranks, under masks."""
        return self.sum_each(name, values, rows=rows)[0]

    def sum_each(self, name: str, *arrays: ArrayLike, rows: int | None = None) -> list[Floats]:
        """Add several arrays over the ranks in one message."""
        self.greet()
        return self._talk.hold(self._sum(name, lambda local: arrays, rows), list)

    def reveal(
        self,
        name: str,
        value: Value,
        combine: Callable[[list[Value]], T],
        *,
        rows: int | None = None,
    ) -> T:
        """Send values in the clear. The root combines them, and every rank gets the outcome."""
        return self._talk.hold(Collect(name, rows, task=lambda local: value), combine)

    def gather(self, name: str, value: T) -> list[T]:
        """Give every rank the list of all ranks' values."""
        return self.reveal(name, value, list)

    def fold(
        self, name: str, value: T, combine: Callable[[list[T]], T], *, rows: int | None = None
    ) -> T:
        """Combine values in pairs, up a tree, so that no rank has to work through them all."""
        question = Collect(name, rows, task=lambda local: value, combine=combine)
        return self._talk.hold(question, lambda whole: whole)

    def share_out(self, name: str, count: int, work: Callable[[slice], T]) -> list[T]:
        """Split `count` independent tasks into a run per rank; return the outcomes in order."""
        start, stop = (count * rank // self.size for rank in (self.rank, self.rank + 1))
        return self.gather(name, work(slice(start, stop)))

    def on_root(self, name: str, work: Callable[[], T]) -> T:
        """Run `work` at the root alone, and give every rank its outcome."""
        return self._talk.hold(Question(name), lambda nothing: work())

    def lead(self, name: str, work: Callable[[], T], local: Any) -> T:
        """Do the same for `work` that calls `ask` and `collect`; their tasks get `local`."""
        self.greet()
        before, self.local = self.local, local
        try:
            return self.on_root(name, work)
        finally:
            self.local = before

    # Exchanges that the root calls, inside `lead`

    def ask(
        self, name: str, task: Callable[[Any], Sequence[ArrayLike]], *, rows: int | None = None
    ) -> list[Floats]:
        """Have every rank run the picklable `task`, and return the masked sums of its arrays."""
        return self._talk.ask(self._sum(name, task, rows))

    def collect(
        self,
        name: str,
        task: Callable[[Any], Any],
        combine: Callable[[list[Any]], Any] | None = None,
        *,
        rows: int | None = None,
    ) -> Any:
        """Do the same in the clear: return a list by rank, or the values combined as by `fold`."""
        return self._talk.ask(Collect(name, rows, task=task, combine=combine))

    def _sum(self, name: str, task: Callable[[Any], Sequence[ArrayLike]], rows: int | None) -> Sum:
        return Sum(name, self.fewest_rows if rows is None else rows, task=task)

    @cached_property
    def _masks(self) -> "Masks":
        from distreg.network.masks import Masks  # one rank has no need of its slow imports

        return Masks(self.rank)


def _refuse_differences(settings: Sequence[dict[str, Any]]) -> None:
    first, pickled = settings[0], pickle.dumps(settings[0])
    for rank, other in enumerate(settings[1:], start=1):
        if pickle.dumps(other) == pickled:  # far quicker than going name by name
            continue
        for name in first | other:
            ours, theirs = first.get(name), other.get(name)
            if not np.array_equal(np.array(ours, dtype=object), np.array(theirs, dtype=object)):
                raise InputError(
                    f"Every rank must use the same settings, but {name} is {ours!r} on rank 0 "
                    f"and {theirs!r} on rank {rank}."
                )
