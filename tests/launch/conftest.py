"""A one-node Slurm of the tests' own, on loopback."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import launch_environment

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
TmpFS={folder}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
MailProg=/bin/true
{node} NodeAddr=127.0.0.1
PartitionName=test Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    """Start Slurm, and yield the environment in which its commands find it."""
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("Slurm starts only in namespaces of its own: run `make test-slurm`.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # getaddrinfo finds no IPv4 address on a machine that has only 127.0.0.1.
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    # MPICH names its shared memory after the job's number, and a killed job leaves it behind.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)

    folder = tmp_path_factory.mktemp("slurm")
    inherited = {key: value for key, value in launch_environment().items() if "SLURM" not in key}
    environment = inherited | {"SLURM_CONF": str(folder / "slurm.conf")}

    def output(*command):
        return subprocess.run(command, env=environment, capture_output=True, text=True).stdout

    node = output("slurmd", "-C").splitlines()[0]
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, node=node))
    (folder / "state").mkdir()
    (folder / "spool").mkdir()
    (folder / "munge.key").touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    munge = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]

    @contextmanager
    def daemon(name, *arguments):
        with open(folder / f"{name}.log", "w") as log:
            process = subprocess.Popen([name, *arguments], env=environment, stdout=log, stderr=log)
        try:
            yield
        finally:
            process.terminate()
            process.wait()

    def wait_until(ready):
        deadline = time.monotonic() + 30
        while not ready():
            assert time.monotonic() < deadline, f"Slurm did not start; see the logs in {folder}"
            time.sleep(0.1)

    with ExitStack() as daemons:
        # --force accepts a socket in a folder that only this user can enter.
        options = ["--foreground", "--force", f"--socket={folder}/munge.socket", *munge]
        daemons.enter_context(daemon("munged", *options))
        wait_until((folder / "munge.socket").exists)
        daemons.enter_context(daemon("slurmctld", "-D"))
        daemons.enter_context(daemon("slurmd", "-D"))
        wait_until(lambda: output("sinfo", "--noheader", "--format=%t").strip() == "idle")
        yield environment
