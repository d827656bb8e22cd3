"""Files as `Rows`: each rank reads its share, and holds it or reads it again for every pass."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import pyarrow

from distreg.data.cells import describe_response, groups_of, labels_of, levels_of
from distreg.data.rows import Block, Files, Rows
from distreg.data.selection import Selection
from distreg.data.source import Source
from distreg.data.storage import LARGE_CELLS, is_sparse, narrowed, size_of
from distreg.errors import InputError
from distreg.io.read.blocks import Decoder
from distreg.io.read.budget import Budget
from distreg.io.read.checksums import record_of
from distreg.io.read.dealing import Part, Share, deal_files, deal_sites
from distreg.io.read.formats import blaming, open_table
from distreg.io.read.hosts import list_files
from distreg.io.read.listing import File, describe
from distreg.io.read.partitions import PartitionedTable
from distreg.io.read.table import Cut, Span, Table, join_cuts
from distreg.network import Network

log = logging.getLogger("distreg")

TableOf = Callable[[File], Table]


@dataclass(frozen=True)
class Survey:
    """What the headers of a rank's files tell; or of all ranks' files, with a list by rank."""

    predictors: list[str]  # as the job's first file has them, whichever rank reads it
    categorical: set[str]
    dropped: set[str]  # the patterns to drop that match a column
    cuts: list[Cut | None]
    rows: list[int]  # estimates


def read_rows(
    net: Network,
    source: Source,
    selection: Selection,
    whole_sites: bool = False,
    keeps_unlabelled: bool = False,
) -> Rows:
    """Read this rank's share of the files. Collective.

    With `whole_sites`, no site is divided between ranks or streamed.
    """
    request = {"the columns": repr(selection), "the need for whole sites": whole_sites}
    files, hosts = list_files(net, source, request)
    limit_threads(net.threads)
    table_of = cache(partial(open_file, selection=selection, source=source))
    share = deal_files(files, net.rank, by_site=whole_sites and selection.site is None)
    mine = _survey(share, net.rank, files[0], selection, table_of)
    survey = net.reveal("headers", mine, partial(_join_surveys, files[0], selection))

    positions = cache(lambda f: selection.locate(table_of(f), survey.predictors, files[0].path))
    for file in share.files:
        positions(file)
    readers = selection.readers(survey.predictors, survey.categorical, source.missing)
    decoder = Decoder(readers, keeps_unlabelled)
    parts, counts = _parts(share, net.rank, survey.cuts), survey.rows
    if whole_sites and selection.site is not None and net.size > 1:
        counted = [
            (part, decoder.count_sites(table_of(part.file), part, positions(part.file)[-1]))
            for part in parts
        ]
        parts, counts = deal_sites(net, counted)

    on_host = sum(count for count, at in zip(counts, hosts, strict=True) if at == hosts[net.rank])
    budget = Budget.of(source.memory, counts[net.rank], on_host, whole_sites)
    is_large = counts[net.rank] * len(readers.predictors) > LARGE_CELLS
    may_stream = not whole_sites and 8 * len(readers.columns) * counts[net.rank] > budget.most_held
    held: list[Block] | None = []
    versions = {file: describe(file.path) for file in (*share.files, *(p.file for p in parts))}

    def blocks() -> Iterator[Block]:
        for part in parts:
            room = budget.limit if may_stream or held is None else None
            try:
                for block in decoder.blocks(table_of(part.file), part, positions(part.file), room):
                    _validate_unchanged(versions[part.file])
                    yield block
            except InputError:  # stale offsets make a valid new file look damaged
                _validate_unchanged(versions[part.file])
                raise
            _validate_unchanged(versions[part.file])

    records = {
        index: record_of(file, table_of(file).rows(Span()), *share.turn(net.rank))
        for index, file in enumerate(files)
        if file in versions and file in share.files
    }
    sizes: Counter[str] = Counter()
    used = 0
    for block in blocks():
        sizes.update(decoder.sizes(block))
        if held is not None:
            if is_large:
                block = replace(block, values={**block.values, "X": narrowed(block["X"])})
            held.append(block)
            used += sum(map(size_of, block.values.values())) + 4 * len(block) * bool(selection.site)
            held = held if budget.holds(used, sizes.total(), counts[net.rank]) else None
    if held is None:
        log.info("the rows are too many to hold, and will be read again for each pass")
    return Rows(
        blocks if held is None else held.__iter__,
        tuple(decoder.sites),
        tuple(sizes[site] for site in decoder.sites),
        readers.names,
        levels_of(readers.predictors),
        labels=labels_of(readers.columns),
        groups=groups_of(readers.vectors),
        **describe_response(readers.vectors),
        is_sparse={is_sparse(block.values.get("X")) for block in held or ()} == {True},
        site_column=selection.site,
        files=Files(source.data, records, all(len(file.ranks) == net.size for file in files)),
    )


def _validate_unchanged(version: File) -> None:
    if describe(version.path) != version:
        raise InputError(
            f"{version.path} changed while it was being read. Run again once it is complete."
        ) from None


def open_file(file: File, selection: Selection, source: Source) -> Table:
    keys = {key.casefold() for key, _ in file.keys}
    needed = [name for name in selection.needed if name.casefold() not in keys]
    table = open_table(file.path, needed, source)
    return PartitionedTable(table, file.keys, source.missing is None) if keys else table


def limit_threads(threads: int) -> None:
    pyarrow.set_cpu_count(threads)
    pyarrow.set_io_thread_count(threads)


def _survey(
    share: Share, rank: int, first: File, selection: Selection, table_of: TableOf
) -> Survey:
    tables, cut = list(map(table_of, share.files)), None
    if len(share.team) > 1:
        with blaming(tables[0].path):
            cut = tables[0].cut(*share.turn(rank))
    reads_first = first in share.files and rank == share.team[0]
    rows = sum(table.rows(Span()) for table in tables)
    return Survey(
        selection.predictors(table_of(first)) if reads_first else [],
        {name for table in tables for name in table.categorical_names()},
        {name for name in selection.dropped if any(each.lookup.matching(name) for each in tables)},
        [cut],
        [rows // len(share.team) if cut else rows * (rank == share.team[0])],
    )


def _join_surveys(first: File, selection: Selection, ranks: Sequence[Survey]) -> Survey:
    predictors = max((each.predictors for each in ranks), key=len)
    if not predictors and selection.chosen != ():
        raise InputError(f"{first.path} has no column left to use as a predictor.")
    dropped = set().union(*(each.dropped for each in ranks))
    # Misspelt, a column to drop would leave the real one in.
    if idle := [name for name in selection.dropped if name not in dropped]:
        raise InputError(f"No file has the column {idle[0]!r} to drop.")
    categorical = set().union(*(each.categorical for each in ranks))
    cuts, rows = [each.cuts[0] for each in ranks], [each.rows[0] for each in ranks]
    return Survey(predictors, categorical, dropped, cuts, rows)


def _parts(share: Share, rank: int, cuts: Sequence[Cut | None]) -> list[Part]:
    if len(share.team) == 1:
        return list(map(Part, share.files))
    span = join_cuts([cuts[each] for each in share.team])[share.team.index(rank)]
    return [Part(share.files[0], span)] if span else []
