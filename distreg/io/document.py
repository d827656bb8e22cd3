"""The form of result.json: strict, readable JSON, which has no NaN or array of its own."""

import json
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = "distreg result"
FORMAT_VERSION = 3
INDEX = "result.json"
HEADING = ("format", "format_version", "distreg_version", "kind", "files", "arrays", "checksum")
NONFINITE_TAG = "$float"


def dumps(document: dict[str, Any]) -> str:
    """Return JSON with a line for each key, and for each entry of a table or list of records."""
    lines = (f"  {_line(key)}: {_entries(value)}" for key, value in document.items())
    return "{\n" + ",\n".join(lines) + "\n}"


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_untag)


def checksum(document: dict[str, Any]) -> str:
    """Sum the values of a document as `loads` gives it, so that its line ends do not count."""
    values = {key: value for key, value in document.items() if key != "checksum"}
    return f"{zlib.crc32(json.dumps(values).encode()):08x}"


def begins_as_result(path: Path) -> bool:
    """Whether a file that cannot be parsed is a result's, cut short or spoilt further on."""
    opening = dumps({"format": FORMAT}).removesuffix("\n}").encode()
    with path.open("rb") as file:
        return opening.startswith(file.read(len(opening)))


def layout(array: np.ndarray) -> dict[str, Any]:
    kind = "str" if array.dtype.kind in "OU" else array.dtype.name
    return {"dtype": kind, "shape": list(array.shape)}


def array_file(field: str, array: np.ndarray) -> str:
    """Name the file of a C-ordered array after its field and its contents."""
    return f"{field}-{zlib.crc32(array.data):08x}.npy"


def plain(value: Any) -> Any:
    """Return nested values in JSON's types, with a tag on each number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {NONFINITE_TAG: json.dumps(value)}
    return value


def array_cells(array: np.ndarray) -> Any:
    """Return an array as nested lists, which `np.array(cells, dtype)` reads back."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    cells, nonfinite = array.astype(object), ~np.isfinite(array)
    cells[nonfinite] = [json.dumps(value) for value in array[nonfinite].tolist()]
    return cells.tolist()


def _entries(value: Any) -> str:
    if isinstance(value, dict) and len(value) > 1:
        lines = [f"{_line(key)}: {_line(item)}" for key, item in value.items()]
        return "{\n    " + ",\n    ".join(lines) + "\n  }"
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return "[\n    " + ",\n    ".join(map(_line, value)) + "\n  ]"
    return _line(value)


def _line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _untag(value: dict[str, Any]) -> Any:
    tagged = len(value) == 1 and isinstance(value.get(NONFINITE_TAG), str)
    return float(value[NONFINITE_TAG]) if tagged else value
