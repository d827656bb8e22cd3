"""The sites of a job, agreed over all ranks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distreg.arrays import Codes
from distreg.data.labels import natural_order
from distreg.data.rows import Rows
from distreg.errors import InputError

Held = dict[str, tuple[int, int]]  # a rank's sites, each with its rows and its dropped rows


@dataclass(frozen=True)
class Sites:
    """Every site, in an order that does not depend on the ranks."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    dropped: tuple[int, ...]
    holders: tuple[dict[int, int], ...]  # for each site, its rows on each rank that has some

    @staticmethod
    def held(rows: Rows) -> Held:
        sizes = zip(rows.sites, rows.sizes, strict=True)
        return {name: (size, rows.dropped.get(name, 0)) for name, size in sizes}

    @classmethod
    def merge(cls, ranks: Sequence[Held]) -> "Sites":
        names = natural_order({name for held in ranks for name in held})
        holders: dict[str, dict[int, int]] = {name: {} for name in names}
        dropped = dict.fromkeys(names, 0)
        for rank, held in enumerate(ranks):
            for name, (size, lost) in held.items():
                dropped[name] += lost
                if size:
                    holders[name][rank] = size
        sizes = tuple(sum(parts.values()) for parts in holders.values())
        if not sum(sizes) and any(dropped.values()):
            raise InputError("There are no rows to fit: every row is incomplete.")
        if not sum(sizes):
            raise InputError("There are no rows to fit.")
        return cls(names, sizes, tuple(dropped.values()), tuple(holders.values()))

    def outside_largest_rank(self) -> int:
        """Return the fewest rows behind a total, once a rank has taken its own part off."""
        ranks: Counter[int] = Counter()
        for held in self.holders:
            ranks.update(held)
        return ranks.total() - max(ranks.values())

    def positions(self, rows: Rows) -> Codes:
        """Map the site codes of a rank's blocks to indices into `names`."""
        index = {name: position for position, name in enumerate(self.names)}
        return np.array([index[name] for name in rows.sites], dtype=np.int32)

    def home(self, site: int, method: str, least_rows: int) -> int:
        """Return the rank that holds a site, for a method that needs it whole and large enough."""
        name, size, ranks = self.names[site], self.sizes[site], list(self.holders[site])
        if size < least_rows:
            raise InputError(
                f"Site {name!r} has {size} row{'s' * (size != 1)}, but method {method!r} needs at "
                f"least {least_rows} there. The default method takes sites of any size."
            )
        if len(ranks) > 1:
            raise InputError(
                f"Site {name!r} has rows on ranks {ranks[0]} and {ranks[1]}, but method "
                f"{method!r} needs them on one rank. Give each rank its own site labels."
            )
        return ranks[0]

    def records(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "rows": size, "dropped": lost}
            for name, size, lost in zip(self.names, self.sizes, self.dropped, strict=True)
        ]
