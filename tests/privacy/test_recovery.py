"""No rank and no reader recovers another's rows, although with min_count=1 they do."""

import json
import sys
from itertools import product
from pathlib import Path

import pytest

from tests.privacy.support import documented
from tests.support import mpiexec

pytestmark = pytest.mark.slow

EVERYWHERE = ["at random", "by range", "site of one row", "rank of one row", "extreme x"]
RARE_TERMS = ["level of one row", "level with one row away from the root", "column of one row"]
METHODS = ["global", "scdl", "scdl-all", "sadl"]
CURVES = ["isotonic", "current_status", "grenander", "hazard"]

JOBS = [
    *product(["robust fit"], METHODS, EVERYWHERE + RARE_TERMS),
    *product(["fit", "site effects"], ["global"], ["site of one row"]),
    *product(["by group"], ["binned"], EVERYWHERE + RARE_TERMS[:2]),
    *product(["formula"], ["global"], ["extreme x", *RARE_TERMS[:2]]),
    *product(["absorbed", "logistic"], ["global"], ["site of one row", *RARE_TERMS]),
    ("isotonic", "binned", "site of one gross error"),
    *product(["robust fit"], ["global", "scdl"], ["site of one gross error"]),
    *product(["robust fit"], METHODS, ["one gross error away from the root"]),
    *product(CURVES, ["binned", "average"], EVERYWHERE),
]
UNSUITED = [*product(["scdl-all", "sadl", "average"], ["site of one row"]), ("average", "by range")]
REPORTED = [("isotonic", "binned", "extreme x"), ("robust fit", "global", "level of one row")]
# Each of these jobs, with the protection off, shows rows in these ways at least.
LEAKS = {
    ("isotonic", "binned", "at random"): {"sent", "received", "totals", "totals less own"},
    ("isotonic", "binned", "extreme x"): {"result", "report"},
    ("isotonic", "average", "at random"): {"received", "result"},
    ("hazard", "binned", "by range"): {"received"},
    ("robust fit", "global", "level of one row"): {"totals", "result", "report"},
    ("robust fit", "global", "level with one row away from the root"): {"totals less own"},
    ("robust fit", "scdl", "column of one row"): {"totals"},
    ("robust fit", "global", "rank of one row"): {"received"},
    ("fit", "global", "site of one row"): {"totals", "result"},
    ("site effects", "global", "site of one row"): {"totals", "result"},
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eavesdropped")
    cases = [(*job, "federated") for job in JOBS] + [(*job, "off") for job in LEAKS]
    cases += [(*job, "one owner") for job in JOBS]
    reported = [(*case, case[:3] in REPORTED) for case in cases]
    (folder / "cases.json").write_text(json.dumps(reported))
    program = Path(__file__).with_name("eavesdropper.py")
    job = mpiexec(3, sys.executable, "-m", "mpi4py", program, folder)
    assert job.returncode == 0, job.stderr
    return dict(zip(cases, json.loads((folder / "outcomes.json").read_text()), strict=True))


@pytest.mark.parametrize("job", JOBS, ids=", ".join)
def test_no_row_is_recovered_from_a_federated_job(outcomes, job):
    outcome = outcomes[*job, "federated"]
    assert outcome["found"] == {}
    assert (
        outcome["refusal"] is None or job[2] not in ("at random", "by range") or job[1:] in UNSUITED
    )


@pytest.mark.parametrize("job", JOBS, ids=", ".join)
def test_no_row_is_recovered_from_the_result_of_one_owner(outcomes, job):
    outcome = outcomes[*job, "one owner"]
    assert outcome["found"] == {}
    assert "min_count" not in (outcome["refusal"] or "")


@pytest.mark.parametrize("job", LEAKS, ids=", ".join)
def test_rows_are_recovered_with_the_protection_off(outcomes, job):
    assert set(outcomes[*job, "off"]["found"]) >= LEAKS[job], outcomes[*job, "off"]


def test_the_docs_list_each_real_exchange_as_it_was_sent(outcomes):
    protected = [outcome for case, outcome in outcomes.items() if case[-1] == "federated"]
    real = {tuple(exchange) for outcome in protected for exchange in outcome["exchanges"]}
    assert len(real) > 20
    assert real <= {(name, how == "masked") for name, how in documented()}
