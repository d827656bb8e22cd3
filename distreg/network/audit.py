"""The record of what a rank has exchanged, for a data-protection officer."""

import csv
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from distreg.network.collectives import Network
from distreg.network.record import Exchange, listening, recording


@contextmanager
def record(folder: str | os.PathLike[str], comm: Any = None) -> Iterator[list[Exchange]]:
    """Record every exchange of the jobs in a `with` block, and give them as a list too.

    Each rank adds to its own `exchanges-RANK.csv` in the folder, also if a job fails. Every rank
    of `comm` must enter the block.
    """
    with Network(comm) as net:
        path = Path(folder, f"exchanges-{net.rank}.csv")
        path.parent.mkdir(parents=True, exist_ok=True)
        _append(path, [] if path.exists() else [("time", *Exchange._fields)])
    lines = []

    def stamp(exchange: Exchange) -> None:
        lines.append((datetime.now(UTC).isoformat(timespec="seconds"), *exchange))

    # Written at the end, since a full disk in mid-exchange would leave the other ranks waiting.
    try:
        with listening(stamp), recording() as exchanges:
            yield exchanges
    finally:
        _append(path, lines)


def _append(path: Path, lines: list[tuple[Any, ...]]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(lines)
