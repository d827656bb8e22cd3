"""Results as folders: result.json, the main table, and a .npy file for each large array.

result.json alone decides what a folder holds. Array files are named after their contents and moved
into place before it, so an earlier result stays loadable until the new one is. The table has a
fixed name, so the earlier one is removed before result.json changes, and the new one follows it.
"""

import filecmp
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from distreg.errors import InputError
from distreg.io import document
from distreg.io.document import FORMAT, FORMAT_VERSION, HEADING, INDEX
from distreg.io.read.result import read_index, read_result
from distreg.io.write.tables import write_npy, write_tables
from distreg.io.write.whole import Writer, check_writable, taking_turns, write_files
from distreg.version import __version__

INLINE_CELLS = 100  # a larger matrix gets its own file
ARRAY_FILES = "*-" + "[0-9a-f]" * 8 + ".npy"


@dataclass(frozen=True)
class Contents:
    kind: str
    fields: Mapping[str, Any]
    table_name: str
    table: Mapping[str, Any]


def check_destination(folder: Path, table_name: str, overwrite: bool) -> None:
    """Refuse, ahead of a fit, a folder that its result could not be saved in."""
    check_writable(folder)
    _refuse_losses(folder, _earlier(folder, table_name), [table_name, INDEX], overwrite)


def save(result: Contents, folder: Path, overwrite: bool) -> None:
    index, writers = _files(result)
    check_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with taking_turns(folder):
        earlier = _earlier(folder, result.table_name)
        if _same_result(earlier, index) and _is_whole(folder, result.table_name):
            return

        def approve(written: Path) -> None:
            # Where locks fail, another rank may be moving the same files in at this moment.
            changed = [name for name in writers if _differs(folder / name, written / name)]
            now = _earlier(folder, result.table_name)
            if not _same_result(now, index):
                _refuse_losses(folder, now, changed, overwrite)
                for name in _own_files(now) - {INDEX}:
                    if not fnmatchcase(name, ARRAY_FILES):
                        (folder / name).unlink(missing_ok=True)

        write_files(folder, writers, approve)
        for name in _own_files(earlier) - set(writers):
            (folder / name).unlink(missing_ok=True)


def _files(result: Contents) -> tuple[str, dict[str, Writer]]:
    """Return the text of result.json, and a writer for every file, in the order of renaming."""
    writers: dict[str, Writer] = {}
    values, layouts = {}, {}
    for name, value in result.fields.items():
        if not isinstance(value, np.ndarray):
            values[name] = document.plain(value)
            continue
        layouts[name] = document.layout(value)
        if value.ndim > 1 and value.size > INLINE_CELLS:
            array = np.ascontiguousarray(value)
            values[name] = {"file": (file := document.array_file(name, array))}
            writers[file] = partial(write_npy, array=array)
        else:
            values[name] = document.array_cells(value)
    heading = (FORMAT, FORMAT_VERSION, __version__, result.kind, [result.table_name, *writers])
    index = dict(zip(HEADING[:-2], heading, strict=True)) | values | {"arrays": layouts}
    checksum = document.checksum(document.loads(document.dumps(index)))
    text = document.dumps(index | {"checksum": checksum}) + "\n"
    writers[INDEX] = lambda path: path.write_text(text, "utf-8", "backslashreplace")
    writers[result.table_name] = partial(write_tables, tables=[result.table])
    return text, writers


def _earlier(folder: Path, table_name: str) -> dict[str, Any]:
    """Return a folder's result.json or, if that is damaged, a list of the files that it had."""
    with suppress(InputError):
        return read_index(folder / INDEX)
    if not ((folder / INDEX).is_file() and document.begins_as_result(folder / INDEX)):
        return {}
    return {"files": [table_name, *(path.name for path in folder.glob(ARRAY_FILES))]}


def _is_whole(folder: Path, table_name: str) -> bool:
    with suppress(InputError):
        return bool(read_result(folder)) and (folder / table_name).exists()
    return False


def _own_files(saved: dict[str, Any]) -> set[str]:
    return {INDEX, *(Path(name).name for name in saved.get("files", ()))} if saved else set()


def _same_result(saved: dict[str, Any], index: str) -> bool:
    def without_times(result: dict[str, Any]) -> str:
        return repr(result | {"seconds": None, "checksum": None})  # as text, NaN equals NaN

    return bool(saved) and without_times(saved) == without_times(document.loads(index))


def _differs(present: Path, new: Path) -> bool:
    return os.path.lexists(present) and not (present.is_file() and filecmp.cmp(present, new, False))


def _refuse_losses(
    folder: Path, earlier: dict[str, Any], names: list[str], overwrite: bool
) -> None:
    if earlier and not overwrite:
        raise InputError(
            f"{folder} holds an earlier result. To replace it, use --overwrite (in Python, "
            "overwrite=True)."
        )
    for name in names:
        if name not in _own_files(earlier) and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is in the way and is not part of a distreg result. Move it, or "
                "choose another folder."
            )
