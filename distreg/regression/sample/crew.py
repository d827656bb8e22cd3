"""The root's line to every rank's rows.

The algorithm runs at the root alone, so no choice is made twice and rounding cannot part the
ranks. They only answer its questions. A question is a module's function of `OwnRows`, with plain
arguments, so that it can be sent.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from operator import methodcaller
from typing import Any

from distreg.disclosure.policy import DisclosurePolicy
from distreg.network import Network
from distreg.regression.sample.guard import Guard
from distreg.regression.sample.own_rows import OwnRows

Shelf = dict[int, OwnRows]  # a rank's views of its rows, such as folds; 0 is all of them
Task = Callable[[Shelf], Any]


class Crew:
    def __init__(self, net: Network) -> None:
        self.net, self.guard = net, Guard()
        self._views = count(1)
        self._waiting: list[Task] = []

    @classmethod
    def alone(cls, rows: OwnRows) -> "Crew":
        """For one site's private work, which sends nothing."""
        net = Network(alone=True)
        net.local = {0: rows}
        return cls(net)

    @property
    def policy(self) -> DisclosurePolicy:
        return self.own_rows(0).placement.policy

    def own_rows(self, view: int) -> OwnRows:
        """Return rows that this process holds."""
        return self.net.local[view]

    def task(self, view: int, function: Callable[..., Any], *arguments: Any) -> Task:
        """Return a question, led by the instructions that have been waiting for one."""
        waiting, self._waiting = self._waiting, []
        return partial(_in_turn, [*waiting, partial(_apply, view, function, arguments)])

    def instruct(self, view: int, function: Callable[..., None], *arguments: Any) -> None:
        """Have the ranks do something before the next question, at no cost in exchanges."""
        self._waiting.append(partial(_apply, view, function, arguments))

    def new_view(self, view: int, make: Callable[..., OwnRows], *arguments: Any) -> int:
        new = next(self._views)
        self._waiting.append(partial(_shelve, new, partial(_apply, view, make, arguments)))
        return new

    def delete_view(self, view: int) -> None:
        self._waiting.append(methodcaller("pop", view))


def _in_turn(tasks: list[Task], shelf: Shelf) -> Any:
    return [task(shelf) for task in tasks][-1]


def _apply(view: int, function: Callable[..., Any], arguments: tuple, shelf: Shelf) -> Any:
    return function(shelf[view], *arguments)


def _shelve(view: int, make: Task, shelf: Shelf) -> None:
    shelf[view] = make(shelf)
