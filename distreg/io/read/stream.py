"""Files read once, a batch at a time, on one process: the new rows of a prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from distreg.data.cells import Text, groups_of, levels_of
from distreg.data.rows import Block, Rows
from distreg.data.selection import Selection
from distreg.data.source import Source
from distreg.data.storage import as_table
from distreg.io.read.blocks import Decoder
from distreg.io.read.dealing import Part
from distreg.io.read.formats import blaming
from distreg.io.read.hosts import list_files
from distreg.io.read.rows import limit_threads, open_file
from distreg.io.read.table import Span
from distreg.network import Network

Kept = dict[str, Any]  # columns as the file has them


class Stream:
    """Gives each batch as `Rows` of its own, with the columns that are to be passed on."""

    def __init__(self, source: Source, selection: Selection, keep: Sequence[str] = ()) -> None:
        net = Network(alone=True)
        self._files, _ = list_files(net, source, {})
        limit_threads(net.threads)
        self._source, self._selection = source, selection
        first = open_file(self._files[0], selection, source)
        self._predictors = selection.predictors(first)
        columns = (column for pattern in keep for column in first.lookup.some(pattern))
        self.kept_names = [first.names[column] for column in dict.fromkeys(columns)]

    def __iter__(self) -> Iterator[tuple[Rows, Kept]]:
        selection, source = self._selection, self._source
        readers = selection.readers(self._predictors, (), source.missing)
        decoder = Decoder(readers, keeps_unlabelled=True)
        for file in self._files:
            table = open_file(file, selection, source)
            model = decoder.request(selection.locate(table, self._predictors, file.path), room=0)
            kept = {name: table.lookup.one(name) for name in self.kept_names}
            extra = [column for column in kept.values() if column not in model.columns]
            request = replace(model, columns=[*model.columns, *extra], verbatim=frozenset(extra))
            with blaming(file.path):
                for batch in table.batches(Span(), request):
                    block = decoder.block(batch, request, table, Part(file))
                    assert block is not None
                    sizes = decoder.sizes(block)
                    rows = Rows(
                        [block].__iter__,
                        tuple(decoder.sites),
                        tuple(sizes.get(site, 0) for site in decoder.sites),
                        readers.names,
                        levels_of(readers.predictors),
                        groups=groups_of(readers.vectors),
                    )
                    stored = (
                        dict(zip(request.columns, batch.columns(), strict=True)) if kept else {}
                    )
                    # In text, the type that numbers are parsed as differs from batch to batch.
                    numbers = _numbers(rows, block) if batch.decimal and kept else {}
                    yield (
                        rows,
                        {
                            name: numbers[name.casefold()]
                            if name.casefold() in numbers
                            else _plain(stored[column])
                            for name, column in kept.items()
                        },
                    )


def _numbers(rows: Rows, block: Block) -> dict[str, Any]:
    return {
        name.casefold(): column
        for role, names in rows.columns.items()
        for name, column in zip(names, as_table(block[role]).T, strict=True)
        if name not in rows.levels and role not in rows.groups
    }


def _plain(cells: Any) -> Any:
    if isinstance(cells, Text):  # a partition's value
        return pa.repeat(pa.scalar(cells.texts[0] or None, pa.string()), len(cells.codes))
    if isinstance(cells, pa.DictionaryArray):
        return cells.cast(cells.type.value_type)
    return cells if isinstance(cells, pa.Array) else cells.copy()  # its memory is used again
