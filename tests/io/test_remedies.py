"""Each refusal names a remedy, and that remedy gives the clean file's result."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import distreg
from tests.io.tables import table

CLEAN = table().assign(a=lambda d: (d.a + 5).round(3), arm=["né", "ctl"] * 60)
WHOLE = CLEAN.drop(index=3)


def text(frame=CLEAN, **options):
    return lambda: frame.to_csv("s.csv", index=False, **options)


def with_cell(value):
    return text(CLEAN.assign(a=CLEAN.a.astype(object).mask(CLEAN.index == 3, value)))


def workbook():
    with pd.ExcelWriter("s.xlsx") as book:
        CLEAN[:50].to_excel(book, sheet_name="pilot")
        CLEAN.to_excel(book, sheet_name="data", index=False)


# How the file is saved, what the message says, the options that follow it, and the rows meant.
READING = {
    "encoding": (text(encoding="utf-16"), "--encoding", "--encoding utf-16", CLEAN),
    "separator": (text(sep=" "), "--separator", "--separator space", CLEAN),
    "sheet": (workbook, "--sheet", "--sheet data", CLEAN),
    "period": (with_cell("."), "--missing", "--missing . --drop-incomplete", WHOLE),
    "word": (with_cell("n.d."), "--missing", "--missing n.d. --drop-incomplete", WHOLE),
    "infinity": (with_cell(np.inf), "--missing inf", "--missing inf --drop-incomplete", WHOLE),
    "gap": (with_cell(None), "--drop-incomplete", "--drop-incomplete", WHOLE),
}
COLUMNS = {
    "identifier": (text(CLEAN.assign(id=CLEAN.index.map("p{}".format))), "--drop", "--drop id"),
    "date": (text(CLEAN.assign(on="2024-01-31")), "--drop", "--drop on"),
    "no name": (text(CLEAN.assign(**{"": 1})), "--columns", "--columns a,b,arm"),
    "twins": (text(CLEAN.replace("né", "Ctl")), "--categorical", "--categorical arm"),
    "mixture": (text(CLEAN.replace("né", "7")), "--categorical", "--categorical arm"),
    "namibia": (text(CLEAN.replace("né", "NA")), "--missing ''", "--missing ''"),
}


@pytest.mark.parametrize("case", READING)
def test_remedies_for_a_fit_a_curve_and_a_prediction(run, case):
    save, named, options, meant = READING[case]
    save()
    for line, expected in [
        ("fit s.* --response y", distreg.fit(y="y", data=meant)),
        ("isotonic s.* --x a --y y", distreg.isotonic("a", "y", data=meant)),
    ]:
        assert named in run(line, 2).err
        run(f"{line} {options} --out {expected.kind}")
        np.testing.assert_allclose(distreg.load(expected.kind).estimate, expected.estimate)
    if case not in ("gap", "infinity"):  # which a prediction passes on
        assert named in run("predict huber s.*", 2).err
    run(f"predict huber s.* {options.replace('--drop-incomplete', '')} --out p.csv")
    found = pd.read_csv("p.csv").prediction.dropna()
    assert list(found.index) == list(meant.index)
    np.testing.assert_allclose(found, distreg.load("huber").predict(meant))


@pytest.mark.parametrize("case", COLUMNS)
def test_remedies_for_a_column(run, case):
    save, named, options = COLUMNS[case]
    save()
    assert named in run("fit s.csv --response y", 2).err
    run(f"fit s.csv --response y {options} --out r")
    fit, expected = distreg.load("r"), distreg.fit(y="y", data=CLEAN)
    assert len(fit.terms) == 4
    np.testing.assert_allclose(fit.estimate[1:3], expected.estimate[1:3], rtol=1e-3)


@pytest.mark.parametrize("mark", ".,")
def test_a_doubtful_decimal_mark(run, mark):
    frame = pd.DataFrame({"a": CLEAN.a, "y": (CLEAN.y + 20).round(3)})
    text(frame, sep=";", decimal=mark, float_format="%.3f")()
    assert f"--decimal '{mark}'" in run("fit s.csv --response y", 2).err
    run(f"fit s.csv --response y --decimal {mark} --out r")
    np.testing.assert_allclose(distreg.load("r").estimate, distreg.fit(frame.a, frame.y).estimate)


@pytest.mark.parametrize("option", ["--categorical code", "--site-column code"])
def test_one_site_lost_its_leading_zeros(run, option):
    codes = ["01", "02", "03"] * 40
    table(1).assign(code=codes).to_csv("a.csv", index=False)
    table(2).assign(code=list(map(int, codes))).to_csv("b.csv", index=False)
    message = run(f"fit a.csv b.csv --response y {option}", 2).err
    assert "'code' holds '01' at a.csv but '1' at b.csv" in message and "codes alike" in message
    table(2).assign(code=codes).to_csv("b.csv", index=False)
    run(f"fit a.csv b.csv --response y {option} --out r")
    fit = distreg.load("r")
    assert fit.levels.get("code", [site["name"] for site in fit.sites]) == codes[:3]


def test_a_column_that_one_file_lacks(run):
    text(CLEAN.assign(note=1))()
    table(1).assign(arm=CLEAN.arm).to_csv("t.csv", index=False)
    for files in ("s.csv t.csv", "t.csv s.csv"):
        assert "--drop" in run(f"fit {files} --response y", 2).err
        run(f"fit {files} --response y --drop note")


def test_a_stata_file_converts_as_the_message_says(run):
    CLEAN.to_stata("s.dta", write_index=False, version=118)
    assert "pandas.read_stata('s.dta').to_parquet" in run("fit s.dta --response y", 2).err
    pd.read_stata("s.dta").to_parquet("s.parquet")
    run("fit s.parquet --response y")


def test_row_labels_that_could_be_a_decimal_comma(run):
    Path("s.csv").write_text("x,y\n" + "".join(f"{n},{n % 7},{n % 5}\n" for n in range(30)))
    assert "begin the header with a separator" in run("fit s.csv --response y", 2).err
    Path("s.csv").write_text("," + Path("s.csv").read_text())
    run("fit s.csv --response y --out r")
    assert distreg.load("r").terms == ["intercept", "x"]
