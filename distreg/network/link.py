"""Messages between two ranks, and waiting for them without spinning."""

import logging
import os
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distreg.network.world import for_objects

T = TypeVar("T")

SPIN_SECONDS = 1e-3
LONGEST_NAP = 2e-3
TRANSFER_NAP = 5e-5  # MPI moves a large message only while both ends are awake
PROBE_SECONDS = 5
LARGE = 1 << 16  # bytes

log = logging.getLogger("distreg")


class Parcel(NamedTuple):
    """A pickled value, whose arrays are not copied. Ranks can pass it on unopened."""

    frame: bytes
    buffers: list[np.ndarray]

    @classmethod
    def of(cls, value: object) -> "Parcel":
        buffers: list[pickle.PickleBuffer] = []
        frame = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        return cls(frame, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    @property
    def size(self) -> int:
        return len(self.frame) + sum(buffer.size for buffer in self.buffers)

    def open(self) -> Any:
        return pickle.loads(self.frame, buffers=self.buffers)


class Link:
    """A private copy of a communicator, so that the caller's own messages never cross ours."""

    def __init__(self, comm: Any, while_waiting: Callable[[float], None]) -> None:
        self._shared, self._while_waiting = comm, while_waiting
        self._comm: Any = None
        self._probes: dict[int, Any] = {}
        self.interrupt: KeyboardInterrupt | None = None

    def send(self, message: object, size: int, ranks: Sequence[int]) -> None:
        comm = self._connect()
        # A knock is answered when the receiver is ready, and until then the sender can sleep.
        knocks = {rank: comm.issend(None, rank) for rank in ranks if size > LARGE}
        requests = {rank: comm.isend(message, rank) for rank in ranks}
        for rank, knock in knocks.items():
            self._finish(knock, LONGEST_NAP, rank)
        for rank, request in requests.items():
            self._finish(request, TRANSFER_NAP if knocks else LONGEST_NAP, rank)

    def receive(self, rank: int, last: bool = False) -> Any:
        """Return a rank's next message. After its `last`, it would never read a probe."""
        comm, message = self._connect(), None
        while message is None:  # a knock or a probe
            announced = self._wait(lambda: comm.improbe(rank), LONGEST_NAP, None if last else rank)
            message = self._finish(announced.irecv(), TRANSFER_NAP, None if last else rank)
        return message

    def free(self) -> None:
        if self._comm is not None:
            self._comm.Free()

    def _connect(self) -> Any:
        if self._comm is None:
            private, request = self._shared.Idup()
            self._wait(request.Test, LONGEST_NAP, None)
            self._comm = for_objects(private)
        return self._comm

    def _finish(self, request: Any, longest_nap: float, peer: int | None) -> Any:
        self._wait(request.get_status, longest_nap, peer)
        return request.wait()

    def _wait(self, ready: Callable[[], T], longest_nap: float, peer: int | None) -> T:
        """Poll with ever longer naps. MPI would spin, and starve the ranks that share this core."""
        start, probes = time.monotonic(), 0
        while not (outcome := ready()):
            try:
                waited = time.monotonic() - start
                self._while_waiting(waited)
                if peer is not None and waited > (probes + 1) * PROBE_SECONDS:
                    probes += 1
                    self._probe(peer, probes)
                if waited < SPIN_SECONDS:
                    os.sched_yield()
                else:
                    time.sleep(min(waited / 50, longest_nap))
            except KeyboardInterrupt as interrupt:
                # Leaving now would put this rank out of step, so only a second Ctrl-C does.
                if self.interrupt:
                    raise
                self.interrupt = interrupt
        return outcome

    def _probe(self, rank: int, count: int) -> None:
        """Send an empty message, so that the network notices a vanished host and MPI ends the job.

        A busy rank's host acknowledges it unaided, so no job is ended for being slow.
        """
        if rank not in self._probes or self._probes[rank].test()[0]:
            self._probes[rank] = self._comm.isend(None, rank)
        if count * PROBE_SECONDS % 60 == 0:
            log.info("still waiting for rank %d", rank)
