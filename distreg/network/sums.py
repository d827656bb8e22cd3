"""A rank's part in a sum of arrays, masked or plain."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from distreg.arrays import Floats
from distreg.errors import RankError
from distreg.network.digits import NARROWEST, Digits, Window
from distreg.network.tree import Tree

if TYPE_CHECKING:
    from distreg.network.masks import Masks

BLOCK = 1 << 14  # values that share a window; their digits fit in the processor's cache

Windows = dict[int, Window]  # by block


class Part(NamedTuple):
    """The sum over some ranks, in blocks."""

    shapes: list[tuple[int, ...]]
    blocks: dict[int, np.ndarray]

    @property
    def size(self) -> int:
        return sum(block.nbytes for block in self.blocks.values())

    def add(self, other: "Part") -> "Part":
        if other.shapes != self.shapes:
            raise RankError(
                f"The ranks are out of step: one sums arrays of shapes {self.shapes}, and another "
                f"of shapes {other.shapes}."
            )
        with np.errstate(all="ignore"):
            for number, block in self.blocks.items():
                block += other.blocks[number]
        return self


class Sums(Protocol):
    def start(self, name: str, arrays: Sequence[ArrayLike]) -> Part:
        """Return this rank's part."""

    def finish(self, total: Part, ask_again: Callable[[Windows], Part]) -> list[Floats]:
        """At the root, turn the sum of all parts back into arrays."""


class OwnSums:
    """On one rank there is nothing to add, and so no need to copy."""

    def start(self, name: str, arrays: Sequence[ArrayLike]) -> Part:
        return Part([], dict(enumerate(np.asarray(array, float, "C") for array in arrays)))

    def finish(self, total: Part, ask_again: Callable[[Windows], Part]) -> list[Floats]:
        return list(total.blocks.values())


class PlainSums:
    def start(self, name: str, arrays: Sequence[ArrayLike]) -> Part:
        shapes, values = _joined(arrays)
        return Part(shapes, {0: values})

    def finish(self, total: Part, ask_again: Callable[[Windows], Part]) -> list[Floats]:
        return _split(total.shapes, total.blocks[0])


class MaskedSums:
    def __init__(self, masks: "Masks", tree: Tree, ranks: int) -> None:
        self._masks, self._tree, self._digits = masks, tree, Digits(ranks, masks.scramble)
        self._widened: dict[str | None, Windows] = {}

    def start(self, name: str, arrays: Sequence[ArrayLike]) -> Part:
        self._shapes, self._values = _joined(arrays)
        # Data in odd units need wider windows again and again. Short messages learn that from each
        # other. For a long one, needless digits cost more than a round trip.
        self._needed = self._widened.setdefault(name if len(self._values) > BLOCK else None, {})
        return self._encode(range(math.ceil(len(self._values) / BLOCK)))

    def again(self, windows: Windows) -> Part:
        for number, window in windows.items():
            self._needed[number] = self._needed.get(number, NARROWEST).joined(window)
        return self._encode(list(windows))

    def finish(self, total: Part, ask_again: Callable[[Windows], Part]) -> list[Floats]:
        blocks = total.blocks
        lacking = {number: self._digits.lacking(words) for number, words in blocks.items()}
        if windows := {number: window for number, window in lacking.items() if window}:
            blocks |= ask_again(windows).blocks
        for number, words in blocks.items():
            self._digits.decode(words, self._window(number), out=self._block(number))
        return _split(total.shapes, self._values)

    def _block(self, number: int) -> Floats:
        return self._values[number * BLOCK : (number + 1) * BLOCK]

    def _window(self, number: int) -> Window:
        return Window.usual(len(self._block(number))).joined(self._needed.get(number, NARROWEST))

    def _encode(self, numbers: Sequence[int]) -> Part:
        blocks = {n: self._digits.encode(self._block(n), self._window(n)) for n in numbers}
        for number, words in blocks.items():
            self._masks.hide(words, self._tree.turn, number)
        return Part(self._shapes, blocks)


def _joined(arrays: Sequence[ArrayLike]) -> tuple[list[tuple[int, ...]], Floats]:
    shaped = [np.asarray(array, dtype=np.float64) for array in arrays]
    flat = [array.ravel() for array in shaped]
    return [array.shape for array in shaped], np.concatenate([np.empty(0), *flat])


def _split(shapes: list[tuple[int, ...]], values: Floats) -> list[Floats]:
    arrays, start = [], 0
    for shape in shapes:
        arrays.append(values[start : (start := start + math.prod(shape))].reshape(shape))
    return arrays
