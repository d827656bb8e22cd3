"""Opening a saved result, and refusing one that is damaged."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from distreg.errors import InputError
from distreg.io import document
from distreg.io.document import FORMAT, FORMAT_VERSION, HEADING, INDEX

REPAIR = "Restore it from a copy, or fit again with --overwrite."


def read_result(folder: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """Return a saved result's kind and fields."""
    path = Path(folder) if Path(folder).is_file() else Path(folder, INDEX)
    saved = read_index(path)
    try:
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {saved['format_version']}, but this release reads "
                f"up to {FORMAT_VERSION}. Upgrade distreg."
            )
        is_summed = saved["format_version"] > 1 or "checksum" in saved
        if is_summed and saved["checksum"] != document.checksum(saved):
            raise ValueError(f"{path.name} fails its checksum")
        values = {name: value for name, value in saved.items() if name not in HEADING}
        for name, layout in saved["arrays"].items():
            values[name] = _read_array(path.parent, name, values[name], layout)
        return saved["kind"], values
    except InputError:
        raise
    except (OSError, EOFError, KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"The result in {path.parent} is damaged: {cause}. {REPAIR}") from None


def read_index(path: Path) -> dict[str, Any]:
    try:
        saved = document.loads(path.read_text("utf-8"))
    except OSError as error:
        raise InputError(f"Cannot read a result from {path}: {error.strerror}.") from None
    except ValueError as error:
        if document.begins_as_result(path):
            raise InputError(f"{path} is damaged: {error}. {REPAIR}") from None
        raise InputError(f"{path} is not a distreg result: {error}.") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise InputError(f"{path} is not a distreg result.")
    return saved


def _read_array(folder: Path, field: str, cells: Any, layout: dict[str, Any]) -> np.ndarray:
    if not isinstance(cells, dict):
        return np.array(cells, dtype=layout["dtype"]).reshape(layout["shape"])
    name = Path(cells["file"]).name
    with open(folder / name, "rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    # The type and the shape are in the file's header, which its name does not cover.
    is_as_saved = array.flags.c_contiguous and document.layout(array) == layout
    if not is_as_saved or document.array_file(field, array) != name:
        raise ValueError(f"{name} fails its checksum")
    return array
