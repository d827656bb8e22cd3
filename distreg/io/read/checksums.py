"""The record of a job's input files, and whether they have changed since."""

import zlib
from collections.abc import Mapping
from typing import Any

from distreg.io.read.formats import blaming
from distreg.io.read.listing import RANK, File, expand, matches

PIECE_BYTES = 1 << 26
READ_BYTES = 1 << 18  # stays in the cache between reading and summing
LEAST_ROWS = 20  # the cells of a shorter file could be guessed from its checksum


def record_of(file: File, rows: int, index: int = 0, count: int = 1) -> dict[str, Any]:
    """Describe a file. `count` ranks share the work, and their checksums are joined by XOR."""
    record = {"path": file.path, "bytes": file.size}
    if rows < LEAST_ROWS:
        return record | {"checksum": None, "modified": file.modified}
    return record | {"checksum": _checksum(file, index, count)}


def changed_inputs(inputs: Mapping[str, Any]) -> list[str]:
    """Say which files differ from their records, have gone, or now match the paths too."""
    patterns = [pattern.replace(RANK, "[0-9]*") for pattern in inputs["paths"]]
    now = {file.path: file for file in expand(list(filter(matches, patterns)))}
    changes = []
    for record in inputs["files"]:
        if (file := now.get(record["path"])) is None:
            changes.append(f"{record['path']} is gone")
        elif file.size != record["bytes"] or not _has_contents(file, record):
            changes.append(f"{file.path} has changed")
    recorded = {record["path"] for record in inputs["files"]}
    return changes + [f"{path} is new" for path in now if path not in recorded]


def _has_contents(file: File, record: Mapping[str, Any]) -> bool:
    if record["checksum"] is None:
        return file.modified == record["modified"]
    return _checksum(file) == record["checksum"]


def _checksum(file: File, index: int = 0, count: int = 1) -> str:
    """XOR the pieces' CRC-32, each times its own odd number so that their order counts."""
    joined = 0
    with blaming(file.path), open(file.path, "rb", buffering=0) as opened:
        for piece in range(index, -(-file.size // PIECE_BYTES), count):
            opened.seek(piece * PIECE_BYTES)
            checksum, left = 0, PIECE_BYTES
            while left and (data := opened.read(min(left, READ_BYTES))):
                checksum, left = zlib.crc32(data, checksum), left - len(data)
            joined ^= checksum * (2 * piece + 1) % (1 << 32)
    return f"{joined:08x}"
