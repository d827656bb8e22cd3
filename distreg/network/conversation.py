"""A run of exchanges: the root asks, every rank answers, and at last all hear the outcome."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from distreg.network.link import Parcel
from distreg.network.questions import Question, Sum, SumAgain, Unanswerable
from distreg.network.record import Exchange, note
from distreg.network.sums import MaskedSums, OwnSums, PlainSums, Sums
from distreg.network.tree import Order, Tree

T = TypeVar("T")

END = "end of the job"


class Monologue:
    """The talk of a job on one rank, which is counted although nothing is sent."""

    def __init__(self, recorded: bool) -> None:
        self.local: Any = None
        self.sums: Sums = OwnSums()
        self.exchanges = self.bytes_sent = 0
        self.busy = False
        self._recorded = recorded

    def hold(self, opening: Question, conclude: Callable[[Any], T]) -> T:
        # Nesting would do no harm here, but it would on several ranks.
        if self._recorded:
            _refuse_nesting(self.busy, opening)
        self.busy = True
        try:
            answer, size = self._answer(opening)
            outcome = conclude(answer)
        finally:
            self.busy = False
        self._count(opening, size)
        return outcome

    def ask(self, question: Question) -> Any:
        answer, size = self._answer(question)
        self._count(question, size)
        return answer

    def close(self, error: BaseException | None) -> None:
        pass

    def _answer(self, question: Question) -> tuple[Any, int]:
        answer, size = question.answer(self.local, self.sums)
        return self.sums.finish(answer, _never) if isinstance(question, Sum) else answer, size

    def _count(self, question: Question, size: int) -> None:
        self.exchanges += 1
        self.bytes_sent += size
        if self._recorded:
            note(Exchange(question.name, size, 0, False, question.fewest_rows))


class Conversation:
    """One rank's side of the talk between several."""

    def __init__(self, tree: Tree) -> None:
        self.local: Any = None
        self.sums: Sums = PlainSums()
        self.exchanges = self.bytes_sent = 0
        self._tree, self._may_ask = tree, False

    def hold(self, opening: Question, conclude: Callable[[Any], T]) -> T:
        """All ranks answer `opening`. The root runs `conclude`, which may ask further questions."""
        tree = self._tree
        _refuse_nesting(tree.busy, opening)
        tree.busy = True
        try:
            outcome = self._follow(opening) if tree.rank else self._lead(opening, conclude)
        finally:
            tree.busy = self._may_ask = False
        tree.raise_interrupt()
        return outcome

    def ask(self, question: Question) -> Any:
        if not self._may_ask:
            raise RuntimeError(f"Only the work of a led job can ask for {question.name!r}.")
        order = self._tree.order(Parcel.of(question), final=False)
        answers, sent = self._answer(question)
        self._count(question, sent, order)
        return self._finish(question, answers)

    def close(self, error: BaseException | None) -> None:
        """End a job, so that an error after its last exchange is raised on every rank too."""
        if self._tree.busy or (error is not None and self._tree.settled(error)):
            return
        last = Question(END) if error is None else Unanswerable(END, error=error)
        self.hold(last, lambda nothing: None)

    def _lead(self, opening: Question, conclude: Callable[[Any], T]) -> T:
        try:
            answers, sent = self._answer(opening)
            outcome = conclude(self._finish(opening, answers))
            parcel = Parcel.of(outcome)
        except BaseException as error:
            self._tree.fail(error)
            raise
        self._count(opening, sent, self._tree.order(parcel, final=True))
        return outcome

    def _follow(self, opening: Question) -> Any:
        sent = self._answer(opening)[1]
        while not (order := self._tree.await_order(last=opening.name == END)).final:
            try:
                question = order.content.open()
            except Exception as error:
                question = Unanswerable("a question that it could not read", error=error)
            self._count(question, self._answer(question)[1], order)
        self._count(opening, sent, order)
        return order.content.open()

    def _answer(self, question: Question) -> tuple[Any, int]:
        self._may_ask = False
        try:
            own = partial(question.answer, self.local, self.sums)
            return self._tree.report(question.name, own, question.merge)
        finally:
            self._may_ask = self._tree.rank == 0

    def _finish(self, question: Question, answers: Any) -> Any:
        if not isinstance(question, Sum):
            return answers
        again = partial(SumAgain, question.name, question.fewest_rows)
        return self.sums.finish(answers, lambda windows: self.ask(again(windows=windows)))

    def _count(self, question: Question, sent: int, order: Order) -> None:
        if question.name == END:  # it carries nothing
            return
        self.exchanges += 1
        self.bytes_sent += order.traffic
        masked = isinstance(question, Sum | SumAgain) and isinstance(self.sums, MaskedSums)
        note(Exchange(question.name, sent, order.content.size, masked, question.fewest_rows))


def _never(windows: object) -> NoReturn:
    raise AssertionError("Only masked sums are sent again.")


def _refuse_nesting(busy: bool, question: Question) -> None:
    if busy:
        raise RuntimeError(f"The exchange {question.name!r} began inside another.")
