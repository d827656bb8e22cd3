"""Finding the MPI world, and refusing a launch that did not form one. Only here is mpi4py used."""

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, TypeVar

from distreg.errors import LaunchError
from distreg.network.launcher import Launch, is_subprocess_of_rank, launch, typed_in_a_slurm_shell

T = TypeVar("T")


def world() -> Any:
    """Return the world communicator, or None for a process that runs alone and needs no MPI."""
    launched = launch()
    if is_child_of_rank():
        _refuse_part_of_a_rank(launched)
        return None
    if not (launched or _started()):
        if not os.path.exists(os.environ.get("MPI4PY_LIBMPI") or "/"):
            mpi()  # a mistyped path is best refused before a job is queued with it
        return None
    if mpi() and not _started():
        _raise_if_others_are_unreachable(launched)
        return None
    comm = mpi() and mpi().COMM_WORLD
    if launched and (comm is None or comm.Get_size() == 1):
        _refuse_separate_jobs(launched)
    return comm


def is_child_of_rank() -> bool:
    """Whether this is a worker or a subprocess: it inherits a rank's variables, but is no rank."""
    module = sys.modules.get("multiprocessing")
    is_worker = module is not None and module.parent_process() is not None
    return is_worker or is_subprocess_of_rank()


@cache
def mpi() -> Any:
    """Return `mpi4py.MPI`, or None where no MPI library is installed."""
    try:
        import mpi4py

        if launch() is None and typed_in_a_slurm_shell():
            mpi4py.rc.initialize = False  # it would wait for the step's other tasks
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        chosen = os.environ.get("MPI4PY_LIBMPI")
        if chosen and not os.path.isdir(chosen):
            raise LaunchError(
                f"MPI4PY_LIBMPI is {chosen!r}, but no MPI library was found there "
                f"({str(error).splitlines()[-1]}). Correct it or unset it."
            ) from None
        return None
    return MPI


def library() -> str | None:
    """Name the MPI library, if one is installed."""
    if mpi() is None:
        return None
    vendor, release = mpi().get_vendor()
    return f"{vendor} {'.'.join(map(str, release))}"


def for_objects(comm: Any) -> Any:
    """Return a view of a communicator that sends pickled objects of any size."""
    from mpi4py.util import pkl5

    return pkl5.Intracomm(comm)


def kept_with(comm: Any, make: Callable[[Any], T], free: Callable[[T], None]) -> T:
    """Return `make(comm)`, made once and kept until the communicator is freed."""
    key = _attribute_key(free)
    if comm.Get_attr(key) is None:
        comm.Set_attr(key, make(comm))
    return comm.Get_attr(key)


@cache
def _attribute_key(free: Callable[[Any], None]) -> int:
    return mpi().Comm.Create_keyval(delete_fn=lambda comm, key, value: free(value))


def abort(status: int) -> NoReturn:
    """End every rank of the launch at once."""
    # Abort drops output that is still buffered.
    sys.stdout.flush()
    sys.stderr.flush()
    if _started() and mpi().COMM_WORLD.Get_size() > 1:
        mpi().COMM_WORLD.Abort(status)
    os._exit(status)


def _started() -> bool:
    return "mpi4py.MPI" in sys.modules and mpi().Is_initialized() and not mpi().Is_finalized()


def _refuse_part_of_a_rank(launched: Launch | None) -> None:
    if launched and launched.processes > 1:
        raise LaunchError(
            f"This is a subprocess or worker process of one of {launched.processes} ranks. It "
            "cannot reach the others, and would fit only its own rank's rows. Call distreg in the "
            "rank itself (with joblib, use n_jobs=1), or launch one process."
        )


def _raise_if_others_are_unreachable(launched: Launch | None) -> None:
    if launched and launched.processes > 1:
        raise LaunchError(
            f"This is one of {launched.processes} ranks, but MPI is not initialized or is already "
            "finalized. Call distreg between MPI.Init() and MPI.Finalize(), or unset "
            "MPI4PY_RC_INITIALIZE."
        )


def _refuse_separate_jobs(launched: Launch) -> None:
    name = library()
    # With -pmi-port, Hydra tells a rank no total, but only MPICH and its kin can join through it.
    unjoinable = "PMI_PORT" in os.environ and (name is None or name.startswith("Open MPI"))
    if launched.processes == 1 and not unjoinable:
        return
    cause = (
        "no MPI library was found. Load your cluster's MPI or install the `mpich` extra"
        if name is None
        else f"the launcher does not match the MPI library ({name}). Use that library's mpiexec, "
        "or srun --mpi=pmi2 for MPICH and --mpi=pmix for Open MPI"
    )
    raise LaunchError(
        f"A launcher started this job ({launched.variable}={os.environ[launched.variable]}), but "
        f"each of its processes would run alone on part of the data: {cause}."
    )
