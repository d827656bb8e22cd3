"""What the root isotonises: one ratio for each bin, with the sums that its noise comes from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

from distreg.arrays import Floats, Indices, Mask
from distreg.monotone.families import BERNOULLI, NORMAL, SUPPORTS
from distreg.monotone.local import Placement
from distreg.monotone.runs import sums_in_runs

MEAN_ROUNDING = 2e-15
SHARE_ROUNDING = 1e-9  # a share or a rate inherits the error of a small difference
SUMS = ("weight", "rows", "w", "ww", "event_ww", "increments")  # the additive fields of `Ratios`


@dataclass(frozen=True)
class Spread:
    """Sums over each bin's rows, with weights w and residuals r about the bin's mean."""

    wrr: Floats
    wwr: Floats
    wwrr: Floats


@dataclass(frozen=True)
class Ratios:
    """`mean` is to be isotonised with weights `weight`. Each array has one entry for a bin."""

    family: int
    mean: Floats  # for a response of two values, the share of the greater
    weight: Floats
    rows: Floats
    w: Floats  # the sum of the rows' weights
    ww: Floats  # and of their squares
    x: Floats  # the point that each bin stands for
    low: Floats  # the bin's rows lie from `low` to `high`
    high: Floats
    edges: Floats  # of the steps, from one end of the range to the other
    joined: bool  # whether the curve runs straight from point to point, or in steps
    exact: bool  # whether each distinct value has its own bin
    tied_rows: Floats  # the rows known to lie exactly at `high`
    spread: Spread | None = None  # of a response
    event_ww: Floats | None = None  # of a rate: the sum of the events' squared weights
    two_values: tuple[float, float] = (0.0, 1.0)  # what means of 0 and 1 stand for
    increments: Floats | None = None  # of a hazard: bounds on each bin's Nelson-Aalen sum
    placement: Placement | None = None  # of the rows that were totalled
    # Only after disclosure control:
    plateaus: Floats | None = None  # the range of x over which a joined curve has the bin's value
    coarse: Mask | None = None  # the bins that are too wide for one point to represent them
    unresolved: Mask | None = None  # before, between and after the points: where no line holds

    def __len__(self) -> int:
        return len(self.mean)

    @property
    def is_rate(self) -> bool:
        return self.spread is None

    @property
    def gaps(self) -> Mask:
        """Whether no rows lie between each bin and the next, over a wide stretch."""
        width = self.high - self.low
        return self.low[1:] - self.high[:-1] > width[1:] + width[:-1]

    @cached_property
    def unweighted(self) -> bool:
        return bool((self.w == self.rows).all() and (self.ww == self.rows).all())

    def in_units(self, means: Floats) -> Floats:
        """Return means in the units of the response."""
        least, greatest = self.two_values
        return least + (greatest - least) * means

    def squares_about(self, fit: Floats) -> tuple[Floats, Floats]:
        """Return the sums of w (y - fit)² and of w² (y - fit)². For a rate, y counts events."""
        if self.spread is None:
            assert self.event_ww is not None
            return self.mean * self.weight, self.event_ww
        miss = self.mean - fit
        return (
            self.spread.wrr + self.w * miss**2,
            np.maximum(self.spread.wwrr + 2 * miss * self.spread.wwr + self.ww * miss**2, 0),
        )

    def merge(self, firsts: Indices) -> Self:
        """Join the bins into runs that begin at `firsts`. The caller sets `edges`."""
        lengths = np.diff(firsts, append=len(self))

        def add(by_bin: Floats) -> Floats:
            return np.add.reduceat(by_bin, firsts, axis=-1)

        def average(by_bin: Floats) -> Floats:  # about the first value, so a single bin keeps it
            offsets = by_bin - np.repeat(by_bin[firsts], lengths)
            return by_bin[firsts] + add(self.weight * offsets) / add(self.weight)

        sums = {name: add(value) for name in SUMS if (value := getattr(self, name)) is not None}
        mean = np.clip(average(self.mean), *SUPPORTS[self.family])
        lasts, spread = firsts + lengths - 1, None
        if self.spread is not None:
            fit = np.repeat(mean, lengths)
            wrr, wwrr = self.squares_about(fit)
            spread = Spread(add(wrr), add(self.spread.wwr + self.ww * (self.mean - fit)), add(wwrr))
        return replace(
            self,
            mean=mean,
            x=average(self.x),
            low=self.low[firsts],
            high=self.high[lasts],
            tied_rows=self.tied_rows[lasts],
            spread=spread,
            **sums,  # type: ignore[arg-type]
        )

    def select(self, indexes: Indices) -> Self:
        """Keep some of the bins. The caller sets `edges`."""
        names = [*SUMS, "mean", "x", "low", "high", "tied_rows", "plateaus"]
        arrays = {name: v[..., indexes] for name in names if (v := getattr(self, name)) is not None}
        spread = self.spread and Spread(*(sums[indexes] for sums in vars(self.spread).values()))
        return replace(self, spread=spread, **arrays)

    def sections(self, most: int) -> Indices:
        """Return the first bins of at most `most` runs, which hold like numbers of rows."""
        if len(self) <= most:
            return np.arange(len(self))
        ends = self.rows.cumsum()
        label = np.floor(most * (ends - self.rows / 2) / ends[-1])
        return np.flatnonzero(np.diff(label, prepend=-1))


@dataclass(frozen=True)
class Blocks:
    """An isotonic fit: runs of bins that share a value."""

    fit: Floats  # by bin
    starts: Indices  # each block's first bin, and then the number of bins

    @classmethod
    def isotonise(cls, ratios: Ratios, increasing: bool) -> Self:
        """Values that differ only by rounding make one block, whatever the units."""
        fit = isotonic_regression(ratios.mean, weights=ratios.weight, increasing=increasing).x
        tolerance = MEAN_ROUNDING if ratios.family == NORMAL else SHARE_ROUNDING
        steps = np.flatnonzero(np.abs(np.diff(fit)) > tolerance * np.abs(fit[1:]))
        if ratios.family == BERNOULLI:
            fit = np.clip(fit, 0, 1)
        return cls(fit, np.concatenate([[0], steps + 1, [len(fit)]]))

    @classmethod
    def average(cls, ratios: Ratios, starts: Indices) -> Self:
        """Give each of the runs that `starts` marks its own mean."""
        sums = [ratios.weight, ratios.weight * ratios.mean]
        weight, total = np.add.reduceat(sums, starts[:-1], axis=1)
        means = np.clip(total / weight, *SUPPORTS[ratios.family])
        return cls(np.repeat(means, np.diff(starts)), starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def by_bin(self, by_block: np.ndarray) -> np.ndarray:
        return np.repeat(by_block, np.diff(self.starts))

    def shares(self, by_bin: Floats) -> Floats:
        """Return each bin's share of its block's sum."""
        return by_bin / np.maximum(self.by_bin(self.sum_near(by_bin)), np.finfo(float).tiny)

    def window(self, radius: int | Indices) -> tuple[Indices, Indices]:
        """Return the first block within `radius` of each, and the block after the last."""
        block = np.arange(len(self))
        return np.maximum(block - radius, 0), np.minimum(block + radius + 1, len(self))

    def sum_near(self, by_bin: Floats, radius: int | Indices = 0) -> Floats:
        """Add over the blocks within `radius` of each."""
        by_block = np.add.reduceat(by_bin, self.starts[:-1])
        return sums_in_runs(by_block, np.array(self.window(radius))) if np.any(radius) else by_block
