"""A response of two labels, such as yes and no or 1 and 2, coded as 0 and 1."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from distreg.checks import some
from distreg.data.labels import TRUTHS, label, standard, tidy
from distreg.data.levels import in_order
from distreg.data.rows import Block, Rows
from distreg.data.screening import changed
from distreg.errors import InputError
from distreg.network import Network


def refuse_response_labels(rows: Rows) -> None:
    if rows.response_labels:
        raise InputError(
            f"The response {rows.columns['y'][0]!r} holds labels, but this fit needs numbers. For "
            "two labels, use family='logistic' (--family logistic), or code them as 0 and 1."
        )


def encode_binary_response(
    net: Network, rows: Rows, event_label: str | None, min_count: int
) -> tuple[Rows, list[str]]:
    """Return the rows with a response of 0 and 1, and the labels of those two. Collective.

    The event is `event_label`, or else the later label. Unless it is given, a response from 0 to 1
    stays as it is, with no labels. A rank names only labels of `min_count` rows or more.
    """
    is_outside = any((block["y"] < 0).any() or (block["y"] > 1).any() for block in rows.blocks())
    flags = [bool(rows.response_labels), is_outside, bool(len(rows)) and not rows.response_labels]
    has_text, has_outside, has_numbers = net.sum("kind of response", flags, rows=1) > 0
    if not (has_text or has_outside or event_label is not None):
        return rows, []

    def get_label(value: float) -> str:
        return rows.response_labels[int(value)] if rows.response_labels else label(value)

    def merge(ranks: Sequence[tuple[set[str], tuple[str, ...]]]) -> list[str]:
        labels = set().union(*(labels for labels, _ in ranks))
        return (
            in_order(labels, {order for _, order in ranks})
            if has_text
            else sorted(labels, key=float)
        )

    counts = _count_values(rows)
    named = {get_label(v) for v, n in counts.items() if n >= min_count and len(counts) <= 2}
    labels = net.reveal("response labels", (named, rows.response_order), merge)
    unnamed_count = net.sum(
        "kind of response", len(set(map(get_label, counts)) - set(labels)), rows=1
    )
    name = rows.columns["y"][0]
    if len(labels) != 2 or unnamed_count or (has_text and has_numbers):
        if not has_text and event_label is None:
            return rows, []  # the fit names the first row that is outside 0 to 1
        raise InputError(
            f"A logistic fit needs two labels in the response {name!r}, spelled alike at all "
            f"sites, but it has {some(labels) or 'none'}{' and others' * bool(unnamed_count)}."
        )
    event = labels[1] if event_label is None else standard(tidy(event_label))
    event = str(TRUTHS.index(event)) if event in TRUTHS and not has_text else event
    if event not in labels:
        raise InputError(f"event_label is {event_label!r}, but {name!r} holds {some(labels)}.")
    event_value = next((value for value in counts if get_label(value) == event), np.nan)

    def encode(block: Block) -> Block:
        y = np.where(np.isfinite(block["y"]), block["y"] == event_value, block["y"])
        return replace(block, values={**block.values, "y": y})

    return replace(changed(rows, encode), response_labels=()), sorted(labels, key=event.__eq__)


def _count_values(rows: Rows) -> Counter[float]:
    """Count the finite responses, until there are more than two values."""
    counts = Counter[float]()
    for block in rows.blocks():
        values, sizes = np.unique(block["y"][np.isfinite(block["y"])], return_counts=True)
        counts.update(dict(zip(values[:3].tolist(), sizes.tolist(), strict=False)))
        if len(counts) > 2:
            break
    return counts
