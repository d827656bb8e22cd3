"""The record for a data-protection officer, and the table of the docs that explains it."""

import ast

import pandas as pd
import pytest

import distreg
from tests.privacy.support import documented
from tests.support import ROOT, mpiexec

SENT_BY = {
    "masked": ["sum", "sum_each", "ask", "total"],
    "clear": ["reveal", "gather", "fold", "collect", "share_out"],
    "from the root": ["on_root", "lead"],
}


def test_the_docs_list_every_exchange_in_the_code_and_no_other():
    sent = {method: how for how, methods in SENT_BY.items() for method in methods}
    in_code = set()
    for file in (ROOT / "distreg").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            match node:
                case ast.Call(ast.Attribute(attr=method), [ast.Constant(str(name)), *_]):
                    in_code |= {(name, sent[method])} if method in sent else set()
                case ast.Call(ast.Name("run_once"), [ast.Constant(str(name)), *_]):
                    in_code.add((name, "from the root"))
    assert documented() == in_code


def test_each_rank_writes_its_record_from_the_command_line(tmp_path):
    data = distreg.simulate(200, 2, 4)
    table = pd.DataFrame(data.X).add_prefix("x").assign(y=data.y)
    table[:150].to_csv(tmp_path / "a.csv", index=False)
    table[150:].to_csv(tmp_path / "b.csv", index=False)
    fit = ["fit", "a.csv", "b.csv", "--response=y", "--out=out", "--record=record", "--federated"]
    job = mpiexec(2, "distreg", *fit, cwd=tmp_path)
    assert job.returncode == 0, job.stderr
    root, other = (pd.read_csv(tmp_path / f"record/exchanges-{rank}.csv") for rank in range(2))
    shared = ["name", "bytes_broadcast", "masked", "fewest_rows"]
    pd.testing.assert_frame_equal(root[shared], other[shared])
    listed = {(name, how == "masked") for name, how in documented()}
    assert set(zip(root.name, root.masked, strict=True)) <= listed
    assert root.fewest_rows[root.name == "gradient"].between(5, 150).all()
    assert other.masked.sum() > 3 and (other.bytes_sent[other.masked] > 0).all()


def test_a_record_keeps_earlier_jobs_and_failed_ones(tmp_path):
    data = distreg.simulate(100, 2, 3)
    with distreg.record(tmp_path) as first:
        fit = distreg.fit(data.X, data.y, data.sites)
    with pytest.raises(distreg.InputError, match="constant"), distreg.record(tmp_path) as second:
        distreg.fit(data.X, 0 * data.y, data.sites)
    written = pd.read_csv(tmp_path / "exchanges-0.csv")
    assert second and written.name.tolist() == [each.name for each in first + second]
    assert (len(first), sum(each.bytes_sent for each in first)) == (fit.exchanges, fit.bytes_sent)
