"""Opening a file as a table, by its suffix."""

import csv
import lzma
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from distreg.data.source import Source
from distreg.errors import InputError
from distreg.extras import MissingExtraError
from distreg.io.read.table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# What is not read, and the pandas function that opens it.
OTHER_FORMATS = {
    ".dta": ("a Stata file", "read_stata"),
    ".sas7bdat": ("a SAS file", "read_sas"),
    ".xpt": ("a SAS transport file", "read_sas"),
    ".sav": ("an SPSS file", "read_spss"),
    ".zsav": ("an SPSS file", "read_spss"),
    ".orc": ("an ORC file", "read_orc"),
    ".json": ("a JSON file", "read_json"),
    ".zip": ("a zip archive", "read_csv"),
}


def open_table(path: str, needed: Collection[str], source: Source) -> Table:
    """Read a file's header. In text, the `needed` names tell it from any title rows."""
    suffix = PurePath(path).suffix.lower()
    if suffix in OTHER_FORMATS:
        kind, reader = OTHER_FORMATS[suffix]
        raise InputError(
            f"{path} is {kind}, which distreg does not read. Save it as CSV or Parquet, as with "
            f"pandas.{reader}({path!r}).to_parquet(...)."
        )
    # Each format is imported on first use, as each needs its own libraries.
    with blaming(path):
        with open(path, "rb") as file:
            start = file.read(6)
        # Hive and Athena write Parquet with no suffix.
        if suffix in (".parquet", ".pq") or start.startswith(b"PAR1\x15"):
            from distreg.io.read.parquet import ParquetTable

            return ParquetTable(path)
        if suffix in (".feather", ".arrow", ".ipc"):
            from distreg.io.read.feather import FeatherTable

            return FeatherTable(path)
        if suffix == ".npy":
            from distreg.io.read.npy import NpyTable

            return NpyTable(path)
        if suffix == ".npz":
            from distreg.io.read.npz import NpzTable

            return NpzTable(path)
        if suffix in WORKBOOKS:
            from distreg.io.read.excel import open_sheet

            return open_sheet(path, needed, source)
        from distreg.io.read.text import TextTable

        return TextTable(path, needed, source)


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turn the errors of a file that is absent, closed to us or damaged into bad input."""
    damage = (EOFError, ValueError, NotImplementedError, zlib.error, lzma.LZMAError, csv.Error)
    try:
        yield
    except InputError:
        raise
    except MissingExtraError as error:
        raise InputError(f"Cannot read {path}. {error}") from None
    except MemoryError:
        raise InputError(
            f"Reading {path} ran out of memory. Give a lower --memory, so that its rows are "
            "streamed, or choose fewer columns."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {_cause(error)}.") from error
    except damage as error:  # a library's message may quote a row
        public = f"Cannot read {path}: it is damaged, or not what its name says."
        raise InputError(f"Cannot read {path}: {_cause(error)}.", public) from error


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).strip().rstrip(".")
