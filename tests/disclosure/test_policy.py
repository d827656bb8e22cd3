"""Which launches have one owner, and which are federated."""

from dataclasses import replace

import pytest

import distreg
from distreg.disclosure.policy import JOB_VARIABLES, DisclosurePolicy, RankIdentity

LOCAL = RankIdentity(None, False, 1000, ("node1", "boot1"), None, None)
REMOTE = {"host_id": ("node2", "boot2")}
IN_JOB = {"job_id": ("17", "cluster"), "job_host_count": 2}
SHARED, OPTED_OUT = {"reads_shared_paths": True}, {"federated": False}


@pytest.mark.parametrize(
    ("ranks", "federated", "reason"),
    [
        ([{}], False, "one process"),
        ([{}, {}], False, "one user on one host"),
        ([IN_JOB, IN_JOB | REMOTE], False, "one scheduler job"),
        ([SHARED, SHARED | REMOTE | {"user_id": 7}], False, "same paths"),
        ([OPTED_OUT, OPTED_OUT | REMOTE], False, "federated=False"),
        ([{}, REMOTE], True, "several hosts"),
        ([{}, {"host_id": ("node1", "boot2")}], True, "several hosts"),
        ([{}, {"user_id": 7}], True, "different users"),
        ([IN_JOB, IN_JOB | REMOTE | {"user_id": 7}], True, "different users"),
        ([IN_JOB, REMOTE | {"job_id": ("18", "cluster")}], True, "several hosts"),
        ([IN_JOB | {"job_host_count": 1}, IN_JOB | REMOTE], True, "several hosts"),
        ([OPTED_OUT, REMOTE], True, "several hosts"),
        ([SHARED | OPTED_OUT, SHARED | {"federated": True}], True, "rank 1 set"),
    ],
)
def test_job_is_classified_by_its_ranks(ranks, federated, reason):
    policy = DisclosurePolicy.agree([replace(LOCAL, **rank) for rank in ranks], 5, site_count=3)
    assert (policy.federated, policy.exchange_min_count) == (federated, 5 if federated else 1)
    assert reason in policy.reason


def test_min_count_applies_to_one_site_only_in_a_federated_job():
    assert DisclosurePolicy.agree([LOCAL, LOCAL], 5, site_count=1).min_count == 1
    assert DisclosurePolicy.agree([LOCAL, replace(LOCAL, **REMOTE)], 5, site_count=1).min_count == 5


def test_scheduler_job_needs_all_of_its_variables(monkeypatch):
    for name in (name for names in JOB_VARIABLES for name in names):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("JOB_ID", "17")
    assert RankIdentity.detect(None, False).job_id is None
    monkeypatch.setenv("SGE_ROOT", "/opt/sge")
    assert RankIdentity.detect(None, False).job_id == ("17", "/opt/sge")


@pytest.mark.parametrize(
    ("federated", "sentence"),
    [(None, "had one owner: it is one process"), (True, "was federated: rank 0 set")],
)
def test_summary_names_the_kind_of_job(federated, sentence, tmp_path):
    data = distreg.simulate(200, 2, 3)
    fit = distreg.fit(data.X, data.y, data.sites, federated=federated)
    curve = distreg.isotonic(data.X[:, 0], data.y, data.sites, federated=federated)
    for name, result in {"fit": fit, "curve": curve}.items():
        result.save(tmp_path / name)
        assert sentence in distreg.load(tmp_path / name).summary()


def test_federated_accepts_only_booleans():
    data = distreg.simulate(50, 2, 3)
    with pytest.raises(distreg.InputError, match="federated must be one of"):
        distreg.fit(data.X, data.y, data.sites, federated="no")
