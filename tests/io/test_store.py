import csv
import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest

import distreg
from distreg import InputError
from distreg.io.write import result as store

NAMES = ["<b>x</b>", "=1+1", "+a", "-a", "@a", "a;=1+1", 'a,"b"', "é\nb", "NaN", "$float", "same"]


@pytest.fixture(scope="module")
def fit():
    data = distreg.simulate(rows=60, sites=2, columns=len(NAMES))
    frame = pd.DataFrame(data.X, columns=NAMES).assign(same=1.0)
    with pytest.warns(distreg.DistregWarning):
        return distreg.fit(frame, data.y, data.sites, tau=np.inf, contrasts=[{"$float": 1}])


@pytest.fixture(scope="module")
def curve():
    return distreg.isotonic(np.arange(80.0), np.arange(80.0) % 7)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", ["fit", "curve"])
def test_every_field_comes_back(request, tmp_path, kind):
    result = request.getfixturevalue(kind)
    result.save(tmp_path / "new" / "folder")
    loaded = distreg.load(tmp_path / "new" / "folder")
    assert type(loaded) is type(result)
    for field in fields(result):
        before, after = getattr(result, field.name), getattr(loaded, field.name)
        np.testing.assert_equal(after, before)
        assert getattr(after, "dtype", None) == getattr(before, "dtype", None)
    assert loaded.summary() == result.summary()


def test_json_is_strict_and_matrices_are_plain_npy(fit, tmp_path):
    fit.save(tmp_path)
    saved = json.loads((tmp_path / "result.json").read_text("utf-8"), parse_constant=pytest.fail)
    assert (saved["format_version"], saved["estimate"][-1]) == (3, "NaN")
    matrix = np.load(tmp_path / saved["covariance"]["file"], allow_pickle=False)
    np.testing.assert_array_equal(matrix, fit.covariance)


def test_names_stay_text_in_a_spreadsheet(fit, tmp_path):
    fit.save(tmp_path)
    with open(tmp_path / "coefficients.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert (
        ",".join(header) == "term,estimate,std_error,ci_low,ci_high,p_value,sparse,lasso,predictive"
    )
    guarded = ["<b>x</b>", "'=1+1", "'+a", "'-a", "'@a", *NAMES[5:]]
    assert [row[0] for row in rows] == ["intercept", *guarded]
    assert '"a;=1+1"' in (tmp_path / "coefficients.csv").read_text("utf-8")
    np.testing.assert_array_equal([float(row[1]) for row in rows], fit.estimate)


def test_only_an_earlier_result_is_replaced_and_only_on_request(fit, curve, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    fit.save(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="earlier result"):
        curve.save(tmp_path)
    assert contents(tmp_path) == before
    curve.save(tmp_path, overwrite=True)
    assert {name.split("-")[0] for name in contents(tmp_path)} - {"knots", "bounds", "totals"} == {
        "notes.txt",
        "curve.csv",
        "result.json",
    }


@pytest.mark.parametrize("name", ["curve.csv", "result.json"])
def test_the_users_own_files_are_never_replaced(curve, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not part of a distreg result"):
        curve.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize("good_files", range(3))
def test_a_failed_write_changes_nothing(fit, tmp_path, monkeypatch, good_files):
    fit.save(tmp_path)
    before, flushed = contents(tmp_path), []

    def fsync(descriptor):
        flushed.append(descriptor)
        if len(flushed) > good_files:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    other = replace(fit, estimate=fit.estimate + 1, covariance=2 * fit.covariance)
    with pytest.raises(OSError, match="No space left"):
        other.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("earlier_kind", ["fit", "curve"])
def test_table_and_index_match_after_every_rename(
    request, fit, tmp_path, monkeypatch, earlier_kind
):
    """A copy of the directory, taken around each rename, is what SIGKILL would leave."""
    directory, snapshots, rename = tmp_path / "result", [], os.replace
    request.getfixturevalue(earlier_kind).save(directory)
    new_fit = replace(fit, estimate=fit.estimate + 1, covariance=2 * fit.covariance)

    def rename_with_snapshot(source, destination):
        snapshots.append(shutil.copytree(directory, tmp_path / str(len(snapshots))))
        rename(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", rename_with_snapshot)
        new_fit.save(directory, overwrite=True)
    assert len(snapshots) >= 3
    for snapshot in (*snapshots, directory):
        loaded = distreg.load(snapshot)
        for table in snapshot.glob("*.csv"):
            assert table.name == loaded.table_name
            np.testing.assert_allclose(pd.read_csv(table).estimate, loaded.estimate)
        new_fit.save(snapshot, overwrite=True)
        assert (snapshot / "coefficients.csv").exists()


@pytest.mark.parametrize("locks", [True, False])
def test_many_may_save_the_same_result_at_once(fit, tmp_path, monkeypatch, locks):
    if not locks:
        monkeypatch.setattr(store, "taking_turns", nullcontext)
    copies = [replace(fit, seconds={"fit": rank}) for rank in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda copy: copy.save(tmp_path / "out"), copies))
    assert len(contents(tmp_path / "out")) == 4
    np.testing.assert_array_equal(distreg.load(tmp_path / "out").covariance, fit.covariance)


def test_of_different_results_saved_at_once_one_stands(curve, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        saves = [pool.submit(replace(curve, rounds=n).save, tmp_path) for n in range(8)]
    (winner,) = (n for n, save in enumerate(saves) if not save.exception())
    assert distreg.load(tmp_path).rounds == winner


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 3', '"format_version": 4', "format version 4.*Upgrade"),
        ('"kind": "huber"', '"kind": "other"', "fails its checksum"),
        ('"format": "distreg result"', '"format": 1', "not a distreg result"),
        ('"kind"', "kind", "damaged"),
        ('"converged"', '"other"', "damaged"),
        ('{"file": "covariance', '{"file": "gone', "damaged"),
    ],
)
def test_what_cannot_be_loaded_is_refused(fit, tmp_path, old, new, message):
    fit.save(tmp_path)
    index = tmp_path / "result.json"
    index.write_text(index.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(InputError, match=message):
        distreg.load(tmp_path)


DAMAGE = {
    "zeros in a matrix": ("cov*.npy", lambda data: data[:-400] + bytes(400)),
    "a matrix cut short": ("cov*.npy", lambda data: data[:-8]),
    "a matrix of another type": ("cov*.npy", lambda data: data.replace(b"<f8", b"<i8")),
    "an empty matrix": ("cov*.npy", lambda data: b""),
    "a digit changed": ("*.json", lambda data: data.replace(b'"level": 0.95', b'"level": 0.85')),
    "the index cut short": ("*.json", lambda data: data[: len(data) // 2]),
    "an empty index": ("*.json", lambda data: b""),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused_and_overwriting_repairs_it(fit, tmp_path, damage):
    fit.save(tmp_path)
    before, (pattern, spoil) = contents(tmp_path), DAMAGE[damage]
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=r"is damaged.*--overwrite"):
        distreg.load(tmp_path)
    fit.save(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_other_line_ends_are_no_damage(fit, tmp_path):
    fit.save(tmp_path)
    index = tmp_path / "result.json"
    index.write_bytes(index.read_bytes().replace(b"\n", b"\r\n"))
    assert distreg.load(tmp_path).terms == fit.terms


def test_a_kind_from_a_later_release_is_refused(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(type(fit), "kind", "other")
    fit.save(tmp_path)
    with pytest.raises(InputError, match="unknown kind"):
        distreg.load(tmp_path)
