"""Whether a job has one owner or is federated, and the `min_count` that then applies."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from distreg.errors import InputError

DEFAULT_MIN_COUNT = 5  # a common threshold for the cells of published tables of health data
# The variables that together identify one job of Slurm, PBS, LSF and Grid Engine.
JOB_VARIABLES = (
    ("SLURM_JOB_ID", "SLURM_CLUSTER_NAME"),
    ("PBS_JOBID",),
    ("LSB_JOBID", "LSF_ENVDIR"),
    ("JOB_ID", "SGE_ROOT"),
)
BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class RankIdentity:
    """How one rank was launched."""

    federated: bool | None  # the keyword, as given on this rank
    reads_shared_paths: bool
    user_id: int
    host_id: tuple[str, str]  # with Linux's boot ID, since unrelated hosts can share a name
    job_id: tuple[str, ...] | None
    job_host_count: int | None

    @classmethod
    def detect(cls, federated: bool | None, reads_shared_paths: bool) -> "RankIdentity":
        job_ids = (tuple(os.environ.get(name, "") for name in names) for names in JOB_VARIABLES)
        host_count = os.environ.get("SLURM_JOB_NUM_NODES", "")
        return cls(
            federated,
            reads_shared_paths,
            os.getuid(),
            (socket.gethostname(), BOOT_ID_PATH.read_text() if BOOT_ID_PATH.exists() else ""),
            next(filter(all, job_ids), None),
            int(host_count) if host_count.isdecimal() else None,
        )


@dataclass(frozen=True)
class DisclosurePolicy:
    """The same on every rank.

    Attributes:
        min_count: The fewest rows that may determine a value in a result; 1 for one site.
        federated: Whether the ranks have different owners, so that `min_count` also applies to
            every sum that they exchange, counted outside each rank.
        reason: Why the job is federated, or why it has one owner.
    """

    min_count: int
    federated: bool
    reason: str

    @classmethod
    def agree(
        cls, ranks: Sequence[RankIdentity], min_count: int, site_count: int
    ) -> "DisclosurePolicy":
        federated, reason = _classify_job(ranks)
        return cls(min_count if federated or site_count > 1 else 1, federated, reason)

    @property
    def exchange_min_count(self) -> int:
        """The fewest rows behind a sum that the ranks exchange."""
        return self.min_count if self.federated else 1

    def make_refusal(self, cause: str, *remedies: str) -> InputError:
        """Return the error for a federated job whose sums would disclose rows."""
        opt_out = (
            "if every site may see the others' rows, pass federated=False (--no-federated) on "
            "every rank"
        )
        advice = "; or ".join([*remedies, opt_out])
        return InputError(
            f"This job is federated ({self.reason}), and with min_count={self.min_count} it is "
            f"refused: {cause}. To fit it, {advice}."
        )


UNRESTRICTED = DisclosurePolicy(1, False, "its rows stay on one rank")


def _classify_job(ranks: Sequence[RankIdentity]) -> tuple[bool, str]:
    """Return whether the job is federated, and the reason."""
    if requesting_ranks := [rank for rank, identity in enumerate(ranks) if identity.federated]:
        return True, f"rank {requesting_ranks[0]} set federated=True"
    if len(ranks) == 1:
        return False, "it is one process"
    if all(identity.reads_shared_paths for identity in ranks):
        return False, "every rank reads the same paths"
    first, hosts = ranks[0], {identity.host_id for identity in ranks}
    has_one_user = all(identity.user_id == first.user_id for identity in ranks)
    if has_one_user and len(hosts) == 1:
        return False, "its ranks have one user on one host"
    # mpiexec copies its environment to every rank, also to a host outside the allocation.
    fits_allocation = len(hosts) <= (first.job_host_count or len(hosts))
    has_one_job = first.job_id and all(identity.job_id == first.job_id for identity in ranks)
    if has_one_user and has_one_job and fits_allocation:
        return False, "its ranks have one user in one scheduler job"
    if all(identity.federated is False for identity in ranks):
        return False, "every rank set federated=False"
    if has_one_user:
        return True, "its ranks are on several hosts, and not in one scheduler job"
    return True, "its ranks have different users"
