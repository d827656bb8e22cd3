"""Files that are compressed as their suffix says."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable
from pathlib import PurePath
from typing import Any


def _open_zstd(path: str, mode: str) -> Any:
    import pyarrow

    if mode == "wb":
        return pyarrow.output_stream(path, "zstd")
    return io.BufferedReader(pyarrow.input_stream(path, "zstd"))


CODECS: dict[str, Callable[[str, str], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
}


def is_compressed(path: str | PurePath) -> bool:
    return PurePath(path).suffix.lower() in CODECS


def uncompressed(path: str | PurePath) -> PurePath:
    """Return the name that a file had before it was compressed."""
    return PurePath(path).with_suffix("") if is_compressed(path) else PurePath(path)


def open_bytes(path: str | PurePath, mode: str = "rb") -> Any:
    return CODECS.get(PurePath(path).suffix.lower(), open)(str(path), mode)
