"""Arrow columns as cells. Frames, text and typed files all come this way."""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from distreg.data.advice import DROP_ADVICE
from distreg.data.cells import Cells, Column, Text, Use
from distreg.data.labels import MISSING, label
from distreg.errors import InputError

# polars keeps the levels of a Categorical, unlike an Enum's, in the order that it met them.
POLARS_CATEGORICAL = re.compile(rb"_PL_CATEGORICAL")


def to_cells(array: Any, column: Column, decimal: str | None = None) -> Cells:
    """Return an array's cells as `column` reads them. `decimal` is given for text files only."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType) and not types.is_integer(kind.storage_type):
        return to_cells(array.storage, column, decimal)
    if types.is_null(kind):
        return np.full(len(array), np.nan)
    if types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType):
        raise InputError(
            f"Column {column.name!r} holds {kind} values, not numbers or text. Convert it, or "
            + DROP_ADVICE
        )
    if types.is_boolean(kind) and column.use is Use.PREDICTOR:  # a formula codes it as a factor
        return _text(array, decimal)
    if not column.holds_labels and (types.is_boolean(kind) or types.is_decimal(kind)):
        return to_cells(array.cast(pa.float64()), column)
    # As floats, which is how NumPy holds nulls, long codes would lose their last digits.
    loses_digits = column.holds_labels and array.null_count
    if types.is_floating(kind) or (types.is_integer(kind) and not loses_digits):
        # `to_numpy` imports pandas where that is installed, which takes longer than a small fit.
        return array.to_numpy(zero_copy_only=False) if array.null_count else np.from_dlpack(array)
    return _text(array, decimal)


def _text(array: pa.Array, decimal: str | None) -> Text:
    is_categorical = types.is_dictionary(array.type) and decimal is None
    if not types.is_dictionary(array.type):
        array = array.dictionary_encode()
    indices = array.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(MISSING)
    values = array.dictionary.to_pylist()
    if types.is_fixed_size_binary(array.type.value_type):  # such as UUIDs
        values = ["0x" + value.hex() for value in values]
    texts = ["" if value is None else label(value) for value in values]
    codes = np.from_dlpack(indices).astype(np.int32, copy=False)
    return Text(codes, texts, decimal, is_categorical and states_order(texts, array.type.ordered))


def states_order(levels: list[str], ordered: bool) -> bool:
    """Whether someone chose a categorical's order, and did not leave it alphabetical."""
    return ordered or levels != sorted(levels)


def categorical_names(schema: pa.Schema) -> set[str]:
    # Categoricals of numbers, and those that partition a folder, are known only by pandas' notes.
    notes = _pandas_notes(schema).get("columns", ())
    noted = {note["field_name"] for note in notes if note["pandas_type"] == "categorical"}
    return noted | {field.name for field in schema if types.is_dictionary(field.type)}


def unordered_fields(schema: pa.Schema) -> frozenset[int]:
    """Return the categoricals whose levels come in an order that means nothing."""
    return frozenset(
        position
        for position, field in enumerate(schema)
        if any(map(POLARS_CATEGORICAL.match, field.metadata or ()))
    )


def index_fields(schema: pa.Schema) -> frozenset[int]:
    """Return the columns that hold the index of a pandas frame."""
    index = [name for name in _pandas_notes(schema).get("index_columns", ()) if type(name) is str]
    return frozenset(position for position, name in enumerate(schema.names) if name in index)


def _pandas_notes(schema: pa.Schema) -> dict[str, Any]:
    return json.loads((schema.metadata or {}).get(b"pandas", "{}"))
