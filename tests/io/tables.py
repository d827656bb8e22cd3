"""Tables for the tests, and the ways in which other programs save them."""

import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

ODD_NAMES = [
    "dose (mg)",
    "a,b",
    'say "x"',
    "é;ü",
    "量",
    "=1+1",
    "x[1]",
    "a.b",
    "2024",
    "n/a %",
    "a|b",
]


def table(seed=0, rows=120):
    a, b, noise = np.random.default_rng(seed).normal(size=(3, rows))
    return pd.DataFrame({"a": a, "b": b, "y": 1 + 2 * a + noise}).round(4)


def random_table(seed, rows=240):
    """Return a table with every type of column, and the names to declare categorical."""
    rng = np.random.default_rng(seed)

    def pick(*values):
        return [values[index] for index in rng.integers(len(values), size=rows)]

    def normal():
        return rng.normal(size=rows)

    plain = [
        pd.Series(normal() * 10.0 ** rng.integers(-6, 7)),
        pd.Series(np.round(normal() * 8) / 8, dtype="float32"),
        pd.Series(rng.integers(-99, 99, rows), dtype=rng.choice(["Int8", "Int32", "Int64"])),
        pd.Series(rng.integers(0, 9, rows), dtype="UInt16"),
        pd.Series(pick(True, False), dtype="boolean"),
        pd.Series([Decimal(f"{value:.2f}") for value in normal()]),
        pd.Series(pick("low", "a, b", 'q"', "né", "two\nlines")),
        pd.Series(pick("x", "y", "z"), dtype="category"),
    ]
    codes = [
        pd.Series(pick(1234567890123456789, 1234567890123456790), dtype="Int64"),
        pd.Series(pick("01", "02", "10")),
        pd.Series(pick(datetime.date(2024, 1, 31), datetime.date(2024, 2, 1))),
    ]
    names = list(map(str, rng.permutation(ODD_NAMES)))
    columns = dict(zip(names, plain + codes, strict=True))
    frame = pd.DataFrame({name: columns[name] for name in map(str, rng.permutation(names))})
    frame = frame.mask(rng.random(frame.shape) < 0.01)
    outcome = 3 * plain[1].to_numpy(float) + normal()
    return frame.assign(y=outcome, clinic=pick("north", "s/1", "=3")), names[len(plain) :]


def as_workbook(frame, path):
    # A workbook holds numbers to 15 digits, so longer codes are entered as text.
    long = [name for name in frame if frame[name].dtype == "Int64" and frame[name].max() > 1e15]
    with pd.ExcelWriter(path) as book:
        frame.astype(dict.fromkeys(long, "string")).to_excel(book, index=False)
        for cell in (cell for row in book.sheets["Sheet1"] for cell in row):
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type  # not formulas


def as_zstd(frame, path):
    with pa.output_stream(path, "zstd") as file:
        file.write(frame.to_csv(index=False).encode())


def as_parts(frame, path):
    Path(path).mkdir()
    for index, start in enumerate(range(0, len(frame), 50)):
        frame[start : start + 50].to_parquet(f"{path}/part-{index:05}.snappy.parquet")
    Path(path, "_SUCCESS").touch()
    Path(path, ".part-00000.snappy.parquet.crc").write_bytes(b"\xff\x00")


def as_text(frame, path):
    frame.to_csv(path, index=False)


WRITERS = {
    "t.csv": as_text,
    "indexed.csv": lambda frame, path: frame.to_csv(path, na_rep="NA", lineterminator="\r\n"),
    "t.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index_label=False),
    "t.csv.gz": as_text,
    "t.csv.bz2": as_text,
    "t.csv.xz": as_text,
    "t.csv.zst": as_zstd,
    "t.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=70),
    "parquet.dat": lambda frame, path: frame.rename_axis("row").to_parquet(path, index=True),
    "polars.parquet": lambda frame, path: pl.from_pandas(frame).write_parquet(path),
    "t.feather": lambda frame, path: frame.to_feather(path, chunksize=70),
    "polars.arrow": lambda frame, path: pl.from_pandas(frame).write_ipc(path),
    "t.xlsx": as_workbook,
    "parts": as_parts,
    "partitioned": lambda frame, path: frame.to_parquet(path, partition_cols=["clinic"]),
}


def assert_same_fit(fit, expected, accuracy=1e-6):
    assert fit.terms == expected.terms
    counts = [[(s["name"], s["rows"], s["dropped"]) for s in f.sites] for f in (fit, expected)]
    assert counts[0] == counts[1]
    assert np.all(abs(fit.estimate - expected.estimate) <= accuracy * expected.std_error)
    np.testing.assert_allclose(fit.std_error, expected.std_error, rtol=accuracy)
