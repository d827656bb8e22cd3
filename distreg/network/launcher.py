"""What the environment tells of how this process was started, without starting MPI."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# SLURM_NTASKS is no sign of a launch: it is set for the whole allocation.
COUNTS = ("PMI_SIZE", "SLURM_STEP_NUM_TASKS", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")
RANKS = ("PMI_ID", "PMI_RANK", "PMIX_RANK", "PALS_RANKID")
# A variable that identifies one process of a launch. The prefix alone is no sign: environment
# modules set MPI_HOME, MV2_ENABLE_AFFINITY, PMIX_MCA_gds and the like for the whole login.
PROCESS_VARIABLE = re.compile(
    r"(PMIX?|PALS|ALPS|MV2|O?MPI|MPIRUN|MPT|MP)_([A-Z_]*RANK(ID)?|ID|APP_PE|CHILD|FD|PORT)"
)
OVERRIDE_VARIABLE = "MPI_LAUNCH"


class Launch(NamedTuple):
    processes: int  # at least
    variable: str  # that says so


def launch() -> Launch | None:
    """Return the launch that this process may share with others, or None if it is surely alone."""
    # An mpiexec knows best, for it may have been run inside a step of Slurm's.
    hydra = "MPI_LOCALNRANKS" in os.environ
    for variable in ("OMPI_COMM_WORLD_SIZE", *["PMI_SIZE"] * hydra):
        if processes := _number(variable):
            return Launch(processes, variable) if processes > 1 else None
    if not hydra and "PALS_RANKID" not in os.environ and typed_in_a_slurm_shell():
        return None
    signs = [Launch(_number(variable), variable) for variable in COUNTS]
    signs += [Launch(_number(variable) + 1, variable) for variable in RANKS]
    if max(signs).processes > 1:
        return max(signs, key=lambda sign: sign.processes)
    names = (*filter(PROCESS_VARIABLE.fullmatch, os.environ), OVERRIDE_VARIABLE)
    return next((Launch(1, name) for name in names if name in os.environ), None)


def is_subprocess_of_rank() -> bool:
    """Whether an ancestor with the same launcher variables has loaded MPI. Linux only.

    That ancestor is the rank, and a second MPI_Init under its identity would abort or hang.
    Wrappers such as `timeout` do not load MPI, and a preloaded library is in this process too.
    """
    names = filter(PROCESS_VARIABLE.fullmatch, os.environ)
    identity = {os.fsencode(f"{name}={os.environ[name]}") for name in names}
    process = Path("/proc", str(os.getppid()))
    with suppress(OSError):
        while identity and identity <= set((process / "environ").read_bytes().split(b"\0")):
            if _has_loaded_mpi(process):
                return not _has_loaded_mpi(Path("/proc/self"))
            parent_id = (process / "stat").read_bytes().rpartition(b")")[2].split()[1]
            process = Path("/proc", parent_id.decode())
    return False


def _has_loaded_mpi(process: Path) -> bool:
    return b"/libmpi" in (process / "maps").read_bytes()


def typed_in_a_slurm_shell() -> bool:
    """Whether this is a command in `srun --pty bash`, which the step's other tasks do not run.

    Such a shell leads its terminal's session, and gives each command a process group of its own.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    task = _number("SLURM_TASK_PID")
    try:
        return not task or os.getsid(task) == task != os.getpgrp()
    except OSError:
        return False


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
