"""The communication skeleton: the only layer that knows of MPI."""

from distreg.network.collectives import Introduction, Network
from distreg.network.record import Exchange, recording
from distreg.network.world import abort

__all__ = ["Exchange", "Introduction", "Network", "abort", "recording"]
