"""Runs `distreg`, but one host stalls in mid-fit: `python stalling.py HOST MARK ARGUMENTS...`."""

import socket
import sys
import time
from pathlib import Path

from distreg.cli import main
from distreg.network.record import listening

host, mark, *arguments = sys.argv[1:]
sums = []


def stall(exchange):
    sums.append(exchange.masked)
    if sum(sums) == 4 and socket.gethostname() == host:
        Path(mark).touch()
        time.sleep(200)


with listening(stall):
    main(arguments)
