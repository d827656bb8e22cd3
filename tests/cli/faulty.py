"""Runs `distreg` with one fault put in: `python faulty.py FAULT MARK ARGUMENTS...`.

The file MARK is made at the moment of the fault.
"""

import os
import resource
import signal
import sys
import time
from pathlib import Path

from distreg.cli import main
from distreg.io.write import whole
from distreg.monotone import api
from distreg.network import Network

fault, mark, *arguments = sys.argv[1:]
estimate, flush = api.estimate, whole._flush


def faulty_estimate(*inputs):
    net = Network()
    if net.rank == 1:
        Path(mark).touch()
    if fault == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    if fault == "exception" and net.rank == 1:
        raise ZeroDivisionError("put in")
    if fault == "exception in step":
        with net:
            net.share_out("test", net.size, lambda tasks: 1 / (tasks.start - 1))
    if fault == "kill" and net.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if fault in ("exception", "kill", "wait"):
        time.sleep(100)  # the other ranks are busy
    return estimate(*inputs)


def flush_and_terminate(path):
    flush(path)
    os.kill(os.getpid(), signal.SIGTERM)


api.estimate = faulty_estimate
if fault == "SIGTERM while saving":
    whole._flush = flush_and_terminate
main(arguments)
