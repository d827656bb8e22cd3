"""Commands whose work is done by one process."""

from collections.abc import Callable

from distreg.network import Network
from distreg.network.world import is_child_of_rank


def run_once(name: str, task: Callable[[], None]) -> None:
    """Run `task` on the root of a launch, or in this process if a rank started it."""
    with Network(alone=is_child_of_rank()) as net:
        net.on_root(name, task)
