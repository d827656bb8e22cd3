"""Opening a saved result of any kind."""

import os
from importlib import import_module
from typing import Any

from distreg.errors import InputError
from distreg.io.read.result import read_result

CLASSES = {
    "huber": ("distreg.regression.result", "HuberFit"),
    "curve": ("distreg.monotone.result", "Curve"),
    "curves": ("distreg.monotone.grouped", "Curves"),
}


def load(folder: str | os.PathLike[str]) -> Any:
    """Return the `HuberFit`, `Curve` or `Curves` saved in a folder. No other rank is involved."""
    kind, fields = read_result(folder)
    if kind not in CLASSES:
        raise InputError(f"{folder} holds a result of the unknown kind {kind!r}. Upgrade distreg.")
    module, name = CLASSES[kind]
    make = getattr(import_module(module), name)
    try:
        return make(**{make.renamed.get(key, key): value for key, value in fields.items()})
    except TypeError as error:
        raise InputError(f"The result in {folder} is damaged: {error}.") from None
