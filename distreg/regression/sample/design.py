"""From the user's columns to the model's terms."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from distreg.arrays import Indices, codes_to_indexes
from distreg.checks import some
from distreg.data import Block, Rows
from distreg.data.storage import is_sparse
from distreg.errors import InputError
from distreg.job import Job
from distreg.regression.families import FAMILIES
from distreg.regression.settings import Settings, Term

INTERCEPT = "intercept"
SITE = "site"
MOST_LEVELS = 2_000
MOST_SITE_TERMS = 200  # the effects of more sites are absorbed
MOST_TERMS = 1_000_000
ENCODED_CELLS = 1 << 22
FEW_INDICATORS = 48  # up to this many are quicker as dense columns

Stored = Any  # an array of any numeric type, or `SparseRows`


@dataclass(frozen=True)
class Design:
    """Terms are numbered from 1, in the order of `slopes`; 0 is always kept for the intercept."""

    columns: list[str]
    levels: dict[str, list[str]]
    site_levels: list[str]  # empty without site effects
    intercept: bool
    products: dict[str, list[str]] = field(default_factory=dict)  # a formula's terms' columns
    absorbs_sites: bool = False

    @classmethod
    def of(cls, job: Job, settings: Settings) -> "Design":
        sizes = {
            name: size for name, size in zip(job.sites.names, job.sites.sizes, strict=True) if size
        }
        tiny = {name for name, size in sizes.items() if size < job.policy.min_count}
        named = sorted(sizes, key=tiny.__contains__)  # so that a tiny site is not the reference
        has_effects = settings.site_effects and len(named) > 1
        has_tiny, may_absorb = bool(tiny), FAMILIES[settings.family].mean is None
        needs_absorbing = has_tiny or len(named) > MOST_SITE_TERMS or "absorb" in job.columns
        absorbs = has_effects and may_absorb and needs_absorbing
        products = job.formula.groups if job.formula else {}
        site_levels = named if has_effects and not absorbs else []
        design = cls(
            job.columns["X"], job.levels, site_levels, settings.intercept, products, absorbs
        )
        design._refuse_unusable()
        return design

    @cached_property
    def groups(self) -> list[tuple[str, list[str] | None]]:
        """Each column, then the site, with its levels that have a term; None for a number."""
        groups = [(name, self.levels.get(name)) for name in self.columns]
        groups += [(SITE, self.site_levels)] if self.site_levels else []
        factors = [place for place, (_, levels) in enumerate(groups) if levels]
        # With no intercept to stand for the first level, one factor keeps all of its own.
        whole = None if self.intercept or not factors else factors[-1 if self.site_levels else 0]
        return [
            (name, levels if not levels or place == whole else levels[1:] or levels)
            for place, (name, levels) in enumerate(groups)
        ]

    @cached_property
    def spans(self) -> list[range]:
        """The terms of each group."""
        ends = np.cumsum([1] + [len(levels or [0]) for _, levels in self.groups]).tolist()
        return list(map(range, ends[:-1], ends[1:]))

    @cached_property
    def slopes(self) -> list[str]:
        return [
            name if level is None else f"{name}[{level}]"
            for name, levels in self.groups
            for level in levels or [None]  # type: ignore[list-item]
        ]

    @property
    def site_terms(self) -> Indices:
        return np.array(self.spans[-1] if self.site_levels else [], dtype=np.intp)

    @property
    def intercepts(self) -> Indices:
        return np.append(np.arange(int(self.intercept)), self.site_terms)

    @property
    def factor_terms(self) -> Indices:
        return self.find(self.levels)

    def find(self, terms: Iterable[Term]) -> Indices:
        """Number the terms given by name, by their factor's name, or by position in X."""
        found: list[int] = []
        for term in terms:
            if isinstance(term, int) and -len(self.columns) <= term < len(self.columns):
                found += self.spans[term % len(self.columns)]
            elif isinstance(term, str) and term in self._numbers:
                found += self._numbers[term]
            else:
                raise InputError(f"There is no term {term!r}; the terms are {some(self.slopes)}.")
        return np.unique(np.array(found, dtype=np.intp))

    @cached_property
    def _numbers(self) -> dict[str, Sequence[int]]:
        groups = {name: span for (name, _), span in zip(self.groups, self.spans, strict=True)}
        terms = {name: [number] for number, name in enumerate(self.slopes, start=1)}
        for name, columns in self.products.items():
            groups[name] = range(groups[columns[0]].start, groups[columns[-1]].stop)
        return groups | terms | ({INTERCEPT: [0]} if self.intercept else {})

    @property
    def cells_per_row(self) -> int:
        """What a dense row takes once it is encoded."""
        return max(1, len(self.groups if self._has_sparse_indicators else self.slopes))

    @cached_property
    def _has_sparse_indicators(self) -> bool:
        numbers = sum(levels is None for _, levels in self.groups)
        return len(self.slopes) - numbers > max(FEW_INDICATORS, numbers)

    def encode(self, rows: Rows) -> Iterator[tuple[Block, slice, Stored]]:
        """Pass over the rows; give each run of a block's rows with its matrix of slopes' terms."""
        if not len(rows):
            return
        is_as_given = list(rows.columns["X"]) == self.columns and not self.levels
        step = max(1, ENCODED_CELLS // self.cells_per_row)
        for block in rows.blocks():
            if is_sparse(block["X"]):
                yield block, slice(0, len(block)), self._sparse(rows, block)
            elif is_as_given and not self.site_levels:
                yield block, slice(0, len(block)), block["X"]
            else:
                for start in range(0, len(block), step):
                    run = slice(start, min(start + step, len(block)))
                    yield block, run, self._with_indicators(rows, block, run)

    def _sparse(self, rows: Rows, block: Block) -> Stored:
        """Such a matrix has no names and no factors, so only site effects can join it."""
        from scipy import sparse

        from distreg.solvers.sparse_rows import SparseRows

        if not self.site_levels:
            return SparseRows.of(block["X"])
        terms = self._terms(len(self.columns), block.site, rows.sites)[:, None]
        none = np.empty((len(block), 0)), np.empty(0, np.intp)
        sites = SparseRows.of_terms(*none, terms, len(self.slopes)).cells[
            :, len(self.columns) + 1 :
        ]
        return SparseRows.of(sparse.hstack([block["X"], sites], format="csr"))

    def _with_indicators(self, rows: Rows, block: Block, run: slice) -> Stored:
        given, position = block["X"][run], {name: at for at, name in enumerate(rows.columns["X"])}
        numbers, factors = [], []
        for group, name in enumerate(self.columns):
            if name in self.levels:
                factors.append(self._terms(group, given[:, position[name]], rows.levels[name]))
            else:
                numbers.append((position[name], self.spans[group][0] - 1))
        if self.site_levels:
            factors.append(self._terms(len(self.columns), block.site[run], rows.sites))
        sources, targets = np.array(numbers, dtype=np.intp).reshape(-1, 2).T.copy()
        terms = np.array(factors, dtype=np.intp).reshape(len(factors), len(given)).T
        if self._has_sparse_indicators:
            from distreg.solvers.sparse_rows import SparseRows

            dense = np.asfortranarray(given[:, sources], dtype=np.float64)
            return SparseRows.of_terms(dense, targets, terms, len(self.slopes))
        x = np.zeros((len(given), len(self.slopes)), order="F")
        x[:, targets] = given[:, sources]
        for each in terms.T:
            marked = np.flatnonzero(each)
            x[marked, abs(each[marked]) - 1] = np.where(each[marked] > 0, 1, np.nan)
        x.flags.writeable = False
        return x

    def _terms(self, group: int, codes: np.ndarray, labels: Sequence[str]) -> Indices:
        """Return each row's indicator of a factor: 0 for the reference, and negative if missing."""
        levels, span = self.groups[group][1], self.spans[group]
        terms = dict(zip(levels or (), span, strict=True))
        lookup = np.array([*(terms.get(text, 0) for text in labels), -span[0]], dtype=np.intp)
        return lookup[codes_to_indexes(codes)]

    def _refuse_unusable(self) -> None:
        for name, levels in (*self.levels.items(), (SITE, self.site_levels)):
            if len(levels) > MOST_LEVELS:
                raise InputError(
                    f"{name!r} has {len(levels):,} levels, and the limit is {MOST_LEVELS:,}. If it "
                    "identifies rows, leave it out."
                )
        if not 0 < len(self.slopes) + self.intercept <= MOST_TERMS + 1:
            raise InputError(f"X has {len(self.slopes):,} terms; it needs 1 to {MOST_TERMS:,}.")
        names = Counter([INTERCEPT] * self.intercept + self.slopes)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InputError(
                f"More than one term would be named {some(repeated)}; rename or drop the column. "
                "X needs no column of ones."
            )
