"""Data frames and series of any library, as names and cells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distreg.data.cells import Cells, Column, Text
from distreg.data.labels import default_names, label, tidy
from distreg.data.selection import Headed
from distreg.data.storage import is_sparse
from distreg.errors import InputError

PANDAS_ONLY = ("Sparse", "interval", "period")  # types of column that Arrow cannot spell


class Frame(Headed):
    """Named columns in memory: pandas, anything that Arrow takes, records, a dict or a matrix."""

    def __init__(self, data: Any, path: str) -> None:
        self.path = path
        self._categorical: set[str] = set()
        names, self.series = self._split(data)
        self.names = [tidy(str(name)) for name in names]

    def categorical_names(self) -> set[str]:
        pairs = zip(self.names, self.series, strict=True)
        return self._categorical | {name for name, series in pairs if _has_categorical_type(series)}

    def cells(self, position: int, column: Column) -> Cells:
        cells = cells_of(self.series[position], column)
        return without_order(cells) if position in self.unordered else cells

    def _split(self, data: Any) -> tuple[Sequence[Any], list[Any]]:
        if isinstance(data, np.ndarray) and data.dtype.names:
            return data.dtype.names, [data[name] for name in data.dtype.names]
        if isinstance(data, np.ndarray) and data.ndim == 2:
            return default_names(data.shape[1]), list(data.T)
        if isinstance(data, Mapping):
            return list(data), list(data.values())
        if is_pandas(data) and has_names(data):
            names, series = list(data.columns), [each for _, each in data.items()]
            index = [name for name in data.index.names if name is not None and name not in names]
            self.ignored = frozenset(range(len(names), len(names) + len(index)))
            return names + index, series + list(map(data.index.get_level_values, index))
        if is_pandas(data) or not hasattr(data, "__arrow_c_stream__"):
            raise InputError(
                f"{self.path} is a {type(data).__name__}, not a table in memory. If it is lazy, "
                "collect it first."
            )
        import pyarrow

        from distreg.data import arrow

        try:
            table = pyarrow.table(data)
        except pyarrow.ArrowInvalid as error:
            raise InputError(
                f"Arrow cannot take {self.path}: {error}. Keep to columns of numbers and text."
            ) from None
        self.ignored = arrow.index_fields(table.schema)
        self._categorical = arrow.categorical_names(table.schema)
        self.unordered = arrow.unordered_fields(table.schema)
        return table.column_names, table.columns


def has_names(data: Any) -> bool:
    """Whether something is a table whose columns have names."""
    if isinstance(data, np.ndarray):
        return bool(data.dtype.names)
    if is_sparse(data):  # a DOK matrix is a dict
        return False
    return isinstance(data, Mapping) or hasattr(type(data), "columns")


def is_pandas(data: Any) -> bool:
    return hasattr(type(data), "iloc")


def cells_of(series: Any, column: Column) -> Cells:
    """Return a vector of any kind as cells. Plain numbers are not copied."""
    dtype = getattr(series, "dtype", None)
    if _is_categorical(series):
        # Not through Arrow, which cannot spell levels such as the intervals of `pandas.cut`.
        values = getattr(series, "array", series)
        levels = values.categories
        chosen = values.ordered or not levels.is_monotonic_increasing
        return Text(values.codes.astype(np.int32), list(map(label, levels)), ordered=chosen)
    if is_pandas(series) and isinstance(dtype, np.dtype) and dtype.kind not in "mM":
        return series.to_numpy()
    is_stream = hasattr(type(series), "__arrow_c_stream__") and not is_pandas(series)
    is_typed = is_stream or hasattr(type(series), "__arrow_c_array__") or hasattr(dtype, "kind")
    is_plain = isinstance(dtype, np.dtype) and not is_pandas(series)
    if is_plain or str(dtype).startswith(PANDAS_ONLY) or has_names(series) or not is_typed:
        return as_vector(series, column.name)
    import pyarrow

    from distreg.data.arrow import to_cells

    return to_cells(pyarrow.chunked_array(series) if is_stream else pyarrow.array(series), column)


def without_order(cells: Cells) -> Cells:
    return replace(cells, ordered=False) if isinstance(cells, Text) else cells


def as_array(data: Any, name: str) -> np.ndarray:
    try:
        if np.ma.is_masked(data):
            return np.ma.filled(data.astype(float if data.dtype.kind in "fiub" else object), np.nan)
        return np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} is not a regular array: {error}") from None


def as_vector(data: Any, name: str) -> np.ndarray:
    array = as_array(data, name)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(f"{name} must be a vector, but its shape is {array.shape}.")
    return array if array.ndim == 1 else array[:, 0]


def refuse_unlike_indexes(given: Mapping[str, Any]) -> None:
    """Refuse pandas objects that do not list the same rows in the same order."""
    indexed = [(role, data.index) for role, data in given.items() if is_pandas(data)]
    for role, index in indexed[1:]:
        first, reference = indexed[0]
        if len(index) == len(reference) and not index.equals(reference):
            raise InputError(
                f"{first} and {role} have different indexes, so their rows may not match. "
                f"To pair them by index, pass {role}.loc[{first}.index]; by position, "
                f"{role}.to_numpy()."
            )


def _is_categorical(series: Any) -> bool:
    return hasattr(getattr(series, "dtype", None), "ordered")  # only pandas' types have this


def _has_categorical_type(series: Any) -> bool:
    """Whether a vector is a categorical of pandas or polars, or an Arrow dictionary."""
    dtype = series.dtype if hasattr(series, "dtype") else getattr(series, "type", None)
    if isinstance(dtype, np.dtype):  # whose name is slow to format
        return False
    return _is_categorical(series) or str(dtype).startswith(("dictionary<", "Categorical", "Enum"))
