"""One list of levels for a factor, from what every rank has seen of it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import pairwise

from distreg.checks import some
from distreg.data.advice import shown, twin_advice
from distreg.data.labels import look, natural_order, standard, tidy, unpadded
from distreg.data.names import Names
from distreg.data.rows import Labels
from distreg.errors import InputError


def merge_labels(name: str, ranks: Mapping[int, Labels]) -> list[str]:
    """Return a column's labels in order, or refuse two that may be one."""
    origins: dict[str, set[str]] = defaultdict(set)
    for rank, labels in ranks.items():
        for text, files in labels.origins.items():
            origins[text].update(file or f"rank {rank}" for file in files or [""])
    _refuse_twins(name, origins, any(labels.declared for labels in ranks.values()))
    return in_order(origins, {order for labels in ranks.values() for order in labels.orders})


def in_order(labels: Collection[str], orders: Collection[Sequence[str]]) -> list[str]:
    """Follow the orders that categoricals state; where they are silent or clash, the natural."""
    stated = natural_order({text for order in orders for text in order})
    position = {text: index for index, text in enumerate(stated)}
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(position.values(), ()))
    for order in orders:
        for earlier, later in pairwise(order):
            sorter.add(position[later], position[earlier])
    try:
        sorter.prepare()
    except CycleError:
        return list(natural_order(labels))
    ready: list[int] = []
    merged = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heappush(ready, index)
        sorter.done(index := heappop(ready))
        merged.append(stated[index])
    unstated = natural_order(text for text in labels if text not in position)
    return [text for text in merged if text in labels] + list(unstated)


def with_references(
    levels: Mapping[str, list[str]], columns: Sequence[str], reference: Mapping[str, str]
) -> dict[str, list[str]]:
    """Move each chosen reference level to the front."""
    ordered = dict(levels)
    for given, level in reference.items():
        name, first = columns[Names(columns, "X").one(given)], standard(tidy(level))
        if name not in levels:
            raise InputError(
                f"reference names {name!r}, which holds numbers. Declare it categorical too."
            )
        if first not in levels[name]:
            raise InputError(
                f"No row of the fit has the reference level {level!r} of {name!r}; the levels are "
                f"{some(levels[name])}."
            )
        ordered[name] = [first, *(text for text in levels[name] if text != first)]
    return ordered


def _refuse_twins(name: str, origins: Mapping[str, set[str]], declared: bool) -> None:
    looks: dict[str, str] = {}
    codes: dict[str, str] = {}

    def pair(one: str, other: str) -> str:
        return (
            f"Column {name!r} holds {shown(one)} at {min(origins[one])} but {shown(other)} at "
            f"{min(origins[other])}."
        )

    for text in sorted(origins):
        if not declared and (twin := looks.setdefault(look(text), text)) != text:
            raise InputError(f"{pair(twin, text)} {twin_advice(name)}")
        # A file that has both 01 and 1 shows that they are two codes.
        twin = codes.setdefault(unpadded(text), text)
        if origins[twin].isdisjoint(origins[text]):
            raise InputError(
                f"{pair(twin, text)} One seems to have lost its leading zeros. Write the codes "
                "alike at all sites."
            )
