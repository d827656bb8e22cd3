import os
import zlib
from pathlib import Path

import pytest

import distreg
from distreg import InputError
from distreg.io.read import checksums
from tests.io.tables import table


@pytest.fixture
def fitted(run):
    for seed, (name, rows) in enumerate({"a": 120, "b": 120, "tiny": 8}.items()):
        table(seed, rows).to_csv(f"{name}.csv", index=False)
    run("fit *.csv --response y --out r")


def test_files_are_recorded_with_size_and_checksum(fitted):
    first, _, tiny = distreg.load("r").inputs["files"]
    data = Path("a.csv").read_bytes()
    assert first == {"path": "a.csv", "bytes": len(data), "checksum": f"{zlib.crc32(data):08x}"}
    assert tiny["checksum"] is None  # which would let its rows be guessed


def test_a_script_can_tell_whether_a_result_is_stale(run, fitted):
    os.utime("a.csv", (1, 1))
    assert "is current" in run("check r").out
    Path("a.csv").write_text(Path("a.csv").read_text().replace("1", "2", 1))
    Path("b.csv").rename("c.csv")
    os.utime("tiny.csv", (1, 1))
    changes = ["a.csv has changed", "b.csv is gone", "tiny.csv has changed", "c.csv is new"]
    assert run("check r", 3).out.splitlines() == distreg.load("r").changed_inputs() == changes


def test_every_piece_of_a_long_file_counts(monkeypatch):
    monkeypatch.setattr(checksums, "PIECE_BYTES", 100)
    table().to_csv("a.csv", index=False)
    fit, data = distreg.fit(y="y", data="a.csv"), Path("a.csv").read_bytes()
    for changed in (data[100:200] + data[:100] + data[200:], data[:-2] + b"x\n"):
        Path("a.csv").write_bytes(changed)
        assert fit.changed_inputs() == ["a.csv has changed"]


def test_a_fit_of_arrays_cannot_be_checked():
    with pytest.raises(InputError, match="no record of files"):
        distreg.fit(table().a, table().y).changed_inputs()
