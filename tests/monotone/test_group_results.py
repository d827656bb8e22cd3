"""Curves by group from the command line: saved, predicted from, and reported."""

import io

import numpy as np
import pandas as pd
from click.testing import CliRunner
from numpy.testing import assert_allclose

import distreg
from distreg.cli import distreg as command

ARMS = ["$a_b$", "<b>x</b>", "_c"]


def test_from_files_to_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    trial = pd.DataFrame(
        {"dose": rng.random(600), "arm": rng.choice(ARMS, 600), "at": [0, 1] * 300}
    )
    trial["effect"] = trial.dose * trial.arm.str.len() + rng.normal(size=600)
    trial.to_csv("trial.csv", index=False)

    def run(line, status=0):
        done = CliRunner().invoke(command, line.split())
        assert done.exit_code == status, done.output
        return done

    run("isotonic trial.csv --x dose --y effect --by arm --site-column at --out r")
    curves, saved = (
        distreg.isotonic("dose", "effect", "at", by="arm", data=trial),
        distreg.load("r"),
    )
    assert list(saved) == list(curves) and set(saved) == set(ARMS)
    for arm in ARMS:
        assert_allclose(saved[arm].band([0.2, 0.6]), curves[arm].band([0.2, 0.6]))
    assert_allclose(pd.read_csv("r/curve.csv").estimate, curves.table()["estimate"])

    predicted = pd.read_csv(io.StringIO(run("predict r --at 0.2,0.6 --group _c").stdout))
    assert_allclose(predicted.estimate, curves["_c"].predict([0.2, 0.6]))
    assert "Choose a curve with --group" in run("predict r --at 0.2", 2).output

    run("report r")
    page = (tmp_path / "r" / "report.html").read_text()
    assert "<b>" not in page and page.count("Test that a rising curve fits") == 3
    assert all(f"> {arm}</text>" in page for arm in ("$a_b$", "&lt;b&gt;x&lt;/b&gt;", "_c"))
