import numpy as np
import pandas as pd
import pytest

from distreg import InputError
from distreg.data.formula import Formula
from distreg.data.matching import Matcher
from tests.io.conftest import empty_folder  # noqa: F401
from tests.io.files import records, set_up
from tests.io.tables import WRITERS, table

FRAME = table().assign(
    patient=[1234567890123456789 + row // 3 for row in range(120)],
    ward=["w1", "NA", "w 3"] * 40,
    clinic=np.repeat(["p", "q"], 60),
)


def labels(job, role):
    codes = np.concatenate([block[role] for block in job.rows.blocks()])
    return [job.groups[role].labels[int(code)] for code in codes]


@pytest.mark.parametrize("form", ["arrays", "frame", "t.csv", "t.parquet", "t.feather"])
def test_clusters_and_absorbed_factors_leave_x(form):
    frame = FRAME.replace("NA", "w2") if form == "t.csv" else FRAME
    if form == "arrays":
        X = frame[["a", "ward", "b", "clinic"]]
        job = set_up(X, frame.y, frame.clinic, cluster=frame.patient, absorb=[1, "clinic"])
    else:
        data = frame if form == "frame" else WRITERS[form](frame, form) or form
        job = set_up(None, "y", "clinic", cluster="patient", absorb=["ward", "clinic"], data=data)
    roles = {"X": ["a", "b"], "y": ["y"], "cluster": ["patient"], "absorb": ["ward", "clinic"]}
    assert (job.columns, job.levels) == (roles, {})
    for role, name in {"cluster": "patient", "absorbed 0": "ward", "absorbed 1": "clinic"}.items():
        assert labels(job, role) == list(frame[name].astype(str))
        groups = job.groups[role]
        assert (groups.count, groups.shared) == (frame[name].nunique(), 0)
        assert (groups.slots == -1).all() and groups.first.all()


def test_clusters_may_be_the_sites_or_a_predictor():
    assert set_up(["a"], "y", "clinic", cluster="clinic", data=FRAME).groups["cluster"].count == 2
    job = set_up(["a", "clinic"], "y", cluster="clinic", data=FRAME)
    assert job.levels == {"clinic": ["p", "q"]}


def test_a_formulas_columns_after_the_bar_are_absorbed():
    job = set_up(Formula.parse("y ~ a:ward | ward + patient"), None, data=FRAME, absorb=[])
    assert job.columns["absorb"] == ["ward", "patient"]
    assert job.columns["X"] == ["a:ward[NA]", "a:ward[w1]", "a:ward[w 3]"]
    assert labels(job, "absorbed 0") == list(FRAME.ward)


def test_a_missing_label_makes_its_row_incomplete():
    frame = FRAME.assign(patient=FRAME.patient.astype(str).mask(FRAME.index < 3))
    with pytest.raises(InputError, match=r"row 0, column 'patient' is empty.*--drop-incomplete"):
        set_up(["a"], "y", cluster="patient", data=frame)
    job = set_up(["a"], "y", cluster="patient", data=frame, drop_incomplete=True)
    assert (job.groups["cluster"].count, labels(job, "cluster")) == (39, list(frame.patient[3:]))


def test_too_many_labels_are_refused(monkeypatch):
    monkeypatch.setattr("distreg.data.cells.MOST_GROUPS", 39)
    with pytest.raises(InputError, match="'patient' has over 39 labels"):
        set_up(["a"], "y", cluster="patient", data=FRAME)


def test_new_rows_get_codes_into_saved_labels_and_their_offset():
    matcher = Matcher.of(["a"], {}, [], None, {"ward": ["w 3", "w1"]}, "b")
    for rows in (
        matcher.match(FRAME[:3]),
        matcher.match(FRAME[["a", "ward"]][:3].to_numpy(), None, FRAME.b[:3]),
    ):
        found = pd.DataFrame(records(rows)).drop(columns="site").to_numpy(float)
        np.testing.assert_equal(
            found, np.c_[FRAME.a.mask(FRAME.ward == "NA")[:3], [1, 0, 0], FRAME.b[:3]]
        )
    assert "2 in 'ward'" in matcher.note()
    with pytest.raises(InputError, match="give offset=, or the column 'b'"):
        matcher.match(FRAME[["a", "ward"]])


def test_an_absorbed_column_keeps_its_place_in_an_array():
    matcher = Matcher.of(["x1", "x3"], {}, [], None, {"x2": ["7", "5"]})
    (block,) = matcher.match(np.array([[0.5, 5, 1.5]])).blocks()
    assert (block["X"].tolist(), block["absorbed 0"].tolist()) == ([[0.5, 1.5]], [1])
