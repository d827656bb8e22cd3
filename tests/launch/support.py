"""Helpers for the tests of the launch scripts."""

import os
import subprocess
import sys

from tests.support import ROOT, launch_environment

LAUNCH = ROOT / "launch"
AWKWARD = ["two words", "it's", '"quoted"', "$HOME", "`id`", "*", "", "a\nb", "back\\slash", "ünï"]

ECHO = """
import json, os, sys
from mpi4py import MPI
threads = [os.environ[f"{name}_NUM_THREADS"] for name in ("OMP", "OPENBLAS", "MKL")]
seen = MPI.COMM_WORLD.gather({"arguments": sys.argv[1:], "threads": threads})
if seen:
    print(json.dumps(seen))
"""
ONE_RANK_DIES = """
import os, signal
from mpi4py import MPI
MPI.COMM_WORLD.Barrier()
if MPI.COMM_WORLD.rank == 1:
    os.kill(os.getpid(), signal.SIGKILL)
MPI.COMM_WORLD.Barrier()
"""


def run(*command, folder, environment=None):
    limited = ["timeout", "-k", "5", "120", *map(str, command)]
    environment = environment or launch_environment()
    return subprocess.run(limited, cwd=folder, env=environment, capture_output=True, text=True)


def with_program(name, code, folder, environment=None):
    """Return an environment in which the command `name` runs the given Python code."""
    environment = environment or launch_environment()
    program = folder / "stand ins" / name
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!{sys.executable}\n{code}")
    program.chmod(0o755)
    return environment | {"PATH": f"{program.parent}{os.pathsep}{environment['PATH']}"}
