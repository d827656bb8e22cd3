"""Floats as whole-number digits, which can be masked and added without rounding.

Digit k counts units of 2**(k * bits). All doubles would need some 36 digits, so ranks send a
window of them around 1, and with it a flag for each digit outside that they would need. If any flag
is up the total is noise, and the block is sent again in a window that holds every rank's values.

A flag is a random word, and zero when down. Its masked sum shows that some rank raised it, but not
which, how many, or for which value. Nothing else about a rank's scale is sent.
"""

import math
import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distreg.arrays import Floats
from distreg.errors import RankError

Words = NDArray[np.int64]

PRECISION, LEAST_EXPONENT, GREATEST_EXPONENT = 53, -1073, 1024  # of doubles, as `frexp` counts
SPARE_WORDS, SPARE_DIGITS = 1024, 4  # a short block can afford a wider window


class Window(NamedTuple):
    low: int
    high: int
    nonfinite: bool = False  # two more rows flag each value that is +inf or -inf; NaN is both

    @classmethod
    def usual(cls, length: int) -> "Window":
        spare = min(SPARE_WORDS // (2 * length), SPARE_DIGITS)
        return cls(NARROWEST.low - spare, NARROWEST.high + spare)

    @property
    def places(self) -> range:
        return range(self.low, self.high + 1)

    def joined(self, other: "Window") -> "Window":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Window(low, high, self.nonfinite or other.nonfinite)


NARROWEST = Window(-2, 0)  # holds 1e-20 to 1e18 on a few ranks, and 1e-15 to 1e15 on a thousand


class Digits:
    def __init__(self, ranks: int, scramble: Callable[[Floats, int], Words]) -> None:
        self.bits = 63 - ranks.bit_length()  # leaves room for the sum over the ranks
        self._scramble = scramble
        self._places = np.arange(self._last(LEAST_EXPONENT), self._first(GREATEST_EXPONENT) + 1)
        # After those of the places come the flag for NaN or inf, and a word that stays zero.
        self._header = len(self._places) + 2

    def encode(self, values: Floats, window: Window) -> Words:
        height = len(window.places) + 2 * window.nonfinite
        words = np.zeros(self._header + height * len(values), np.int64)
        header, rows = words[: self._header], words[self._header :].reshape(height, -1)
        bad = ~np.isfinite(values)
        finite = np.where(bad, 0, values) if (any_bad := bad.any()) else values
        sizes = np.abs(finite)
        flags = np.append(self._missing(sizes, window), any_bad and not window.nonfinite)
        if flags.any():
            # Zeros would show the other ranks' sum now, and so this rank's values next time.
            header[:-1], rows[:] = _random(len(flags)) * flags, _random(*rows.shape)
            return words
        self._write(finite, sizes, window, rows)
        if any_bad:
            rows[:, bad] = _random(height, bad.sum())
            rows[-2, bad] *= values[bad] != -np.inf
            rows[-1, bad] *= values[bad] != np.inf
        return words

    def lacking(self, total: Words) -> Window | None:
        """Return a window with what some rank lacked, or None if the total stands."""
        *_, nonfinite, check = header = total[: self._header]
        if check:
            raise RankError("The masks of a sum did not cancel, so a message was damaged.")
        if not header.any():
            return None
        needed = [0, *self._places[header[:-2] != 0].tolist()]
        return Window(min(needed), max(needed), bool(nonfinite))

    def decode(self, total: Words, window: Window, out: Floats) -> None:
        rows = total[self._header :].reshape(-1, len(out))
        out[:] = 0
        with np.errstate(all="ignore"):
            for row, place in zip(rows, window.places, strict=False):
                out += np.ldexp(row.astype(float), place * self.bits)
        if window.nonfinite:
            above, below = rows[-2:] != 0
            out[above], out[below], out[above & below] = np.inf, -np.inf, np.nan

    def _first(self, exponent: int) -> int:
        """The place of the leading digit of a double with this exponent."""
        return (exponent - 1) // self.bits

    def _last(self, exponent: int) -> int:
        return (exponent - PRECISION) // self.bits

    def _missing(self, sizes: Floats, window: Window) -> NDArray[np.bool_]:
        low, high, places = window.low, window.high, self._places
        if greatest := sizes.max():
            low = self._last(math.frexp(np.where(sizes > 0, sizes, greatest).min())[1])
            high = self._first(math.frexp(greatest)[1])
        above, below = places > window.high, places < window.low
        return above & (places <= high) | below & (places >= low)

    def _write(self, values: Floats, sizes: Floats, window: Window, rows: Words) -> None:
        """Write the digits, and fill those past each value's last bit with noise.

        Without it, a total would show the low digits of a small value beside a large one. The
        noise stays within a quarter of that last bit, and whole numbers get none.
        """
        exponents = np.frexp(sizes)[1]
        whole = (sizes == np.trunc(sizes)) & (exponents <= PRECISION)
        noise_top = np.where(whole, window.low * self.bits, exponents - (PRECISION + 1))
        rest, highest_noise, first = sizes.copy(), noise_top.max(), self._first(exponents.max())
        for place in range(min(first, window.high), window.low - 1, -1):
            row, unit = rows[place - window.low], place * self.bits
            with np.errstate(under="ignore"):
                digit = np.trunc(np.ldexp(rest, -unit))
                rest -= np.ldexp(digit, unit)
            row[:] = digit
            if highest_noise > unit:
                bits = np.minimum(noise_top - unit, self.bits)
                row += (self._scramble(sizes, place) >> (64 - bits)) * (bits > 0)
        rows *= np.sign(values).astype(np.int64)


def _random(*shape: int) -> Words:
    return np.frombuffer(os.urandom(8 * math.prod(shape)), np.int64).reshape(shape)
