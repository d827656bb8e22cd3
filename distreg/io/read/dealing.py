"""Which rank reads what. The choice changes the work, and never the sites or the result."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from distreg.io.read.listing import File
from distreg.io.read.table import Span
from distreg.network import Network


@dataclass(frozen=True)
class Part:
    file: File
    span: Span = field(default_factory=Span)
    only_sites: frozenset[str] | None = None  # the sites to keep, if not all

    @property
    def order(self) -> tuple[str, str, int]:
        return self.file.site, self.file.path, self.span.start


Counted = Sequence[tuple[Part, Mapping[str, int]]]  # parts, each with its rows by site


@dataclass(frozen=True)
class Share:
    files: Sequence[File]
    team: Sequence[int]  # where ranks outnumber the files, several read a part each of one file

    def turn(self, rank: int) -> tuple[int, int]:
        return self.team.index(rank), len(self.team)


def deal_files(files: Sequence[File], rank: int, by_site: bool) -> Share:
    """Return a rank's files. With `by_site`, all of a site's files go to one rank, uncut."""
    seen = [file for file in files if rank in file.ranks]
    ranks = seen[0].ranks
    if not by_site and len(seen) < len(ranks):
        file, team = next(each for each in _teams(seen, ranks) if rank in each[1])
        return Share([file], team)
    lots = [file.site if by_site else file.path for file in seen]
    sizes: Counter[str] = Counter()
    for lot, file in zip(lots, seen, strict=True):
        sizes[lot] += file.size
    owners = dict(zip(sizes, _balance(list(sizes.values()), ranks), strict=True))
    return Share(
        [file for lot, file in zip(lots, seen, strict=True) if owners[lot] == rank], [rank]
    )


def deal_sites(net: Network, counted: Counted) -> tuple[list[Part], list[int]]:
    """Return the parts that hold this rank's whole sites, and every rank's number of rows."""
    parts, rows = net.reveal("sites in files", counted, _deal_sites)
    return parts[net.rank], rows


def _balance(sizes: Sequence[int], ranks: Sequence[int]) -> list[int]:
    """Give each file, largest first, to the rank that has least."""
    if len(sizes) <= len(ranks):
        return list(ranks[: len(sizes)])
    loads, owners = [(0, rank) for rank in ranks], [0] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        load, owners[index] = loads[0]
        heapq.heapreplace(loads, (load + sizes[index], owners[index]))
    return owners


def _teams(files: Sequence[File], ranks: Sequence[int]) -> list[tuple[File, Sequence[int]]]:
    """Give each file a rank, and each spare rank to the file with most bytes a rank."""
    counts = [1] * len(files)
    loads = sorted((-float(file.size), index) for index, file in enumerate(files))
    for _ in range(len(ranks) - len(files)):
        index = loads[0][1]
        counts[index] += 1
        heapq.heapreplace(loads, (-files[index].size / counts[index], index))
    teams, start = [], 0
    for file, count in zip(files, counts, strict=True):
        teams.append((file, ranks[start : start + count]))
        start += count
    return teams


def _deal_sites(ranks: list[Counted]) -> tuple[list[list[Part]], list[int]]:
    # Only ranks that see the same files can take over each other's rows.
    holders: dict[tuple[Sequence[int], str], Counter[int]] = defaultdict(Counter)
    for rank, counted in enumerate(ranks):
        for part, sizes in counted:
            for site, size in sizes.items():
                holders[part.file.ranks, site][rank] += size
    idle = [rank for rank, counted in enumerate(ranks) if not counted]
    loads, owners = [0] * len(ranks), {}
    for key in sorted(holders, key=lambda key: (len(holders[key]), -holders[key].total())):
        held = holders[key]
        candidates = [*held, *(rank for rank in idle if rank in key[0])]
        owners[key] = min(candidates, key=lambda rank: (loads[rank], -held[rank]))
        loads[owners[key]] += held.total()
    parts: list[list[Part]] = [[] for _ in ranks]
    every_part = [each for counted in ranks for each in counted]
    # In an order that does not depend on the ranks, so that a site's rows keep theirs.
    for part, sizes in sorted(every_part, key=lambda each: each[0].order):
        by_owner = defaultdict(set)
        for site in sizes:
            by_owner[owners[part.file.ranks, site]].add(site)
        for owner, sites in by_owner.items():
            only = None if len(by_owner) == 1 else frozenset(sites)
            parts[owner].append(replace(part, only_sites=only))
    return parts, loads
