"""Whether a rank holds its rows in memory, streams them, or must refuse them."""

from dataclasses import dataclass

from distreg.errors import InputError
from distreg.network.machine import host_memory, process_memory

# The rest is for the fit itself, the page cache and other programs.
HELD_SHARE = 0.5


@dataclass(frozen=True)
class Budget:
    limit: float  # the most bytes that this rank may use
    most_held: float  # of rows; more are streamed
    whole_sites: bool  # which cannot be streamed

    @classmethod
    def of(cls, given: int | None, need: int, host_need: int, whole_sites: bool) -> "Budget":
        """Divide a host's memory among its ranks in proportion to their needs."""
        limit = given or min(host_memory() * (need / host_need if need else 1), process_memory())
        return cls(limit, given or HELD_SHARE * limit, whole_sites)

    def holds(self, used: int, rows: int, expected: int) -> bool:
        """Whether to hold all rows, given the bytes that the first ones take.

        Compressed text has more rows than expected, which shows only as it is read.
        """
        need = used * max(1, expected / rows)
        bound = "about" if expected >= rows else "more than"
        if self.whole_sites and need > self.limit:
            raise InputError(
                f"The rows of one rank need {bound} {_size(need)} of memory, but it may use "
                f"{_size(self.limit)}. Whole sites are held in memory for by_site (--by-site) and "
                "for methods that fit each site. Without by_site, the default method streams the "
                "rows. Or raise --memory, use more hosts, or choose fewer columns."
            )
        return self.whole_sites or need <= self.most_held


def _size(count: float) -> str:
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("bytes", 1))
    name, unit = next((each for each in units if count >= each[1]), units[-1])
    return f"{count / unit:.3g} {name}"
