"""Four test hosts on one machine, joined by real TCP.

Each has its own network, name, processes and local disk. They exist only inside the namespaces
that `make test-hosts` makes, which have no route to anything else and end with it.
"""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

NAMES = [f"host{number}" for number in range(4)]
ADDRESSES = {name: f"10.77.0.{number + 1}" for number, name in enumerate(NAMES)}
TCP_RETRIES = 5  # gives up on a silent host within 30 s; the usual 15 take a quarter of an hour
LOGIN = "10.77.0.254"  # where mpiexec runs
NAMESPACES = ["--net", "--uts", "--ipc", "--mount", "--pid"]

# Stands in for ssh, and like it passes on nothing but the standard streams.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1
shift
exec nsenter --target "$(cat {folder}/$host.pid)" {namespaces} --wdns={folder} sh -c "$*"
"""


def shell(*lines):
    subprocess.run(["sh", "-ec", "\n".join(lines)], check=True)


def wait_until(ready, seconds=30):
    deadline = time.monotonic() + seconds
    while not ready():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.local, self._stack = folder, folder / "local", stack
        self._keepers = {}

    def disk(self, host):
        """The folder that a host sees as `local`."""
        return self.folder / f"disk of {host}"

    def start(self, *command, **options):
        """Start one rank on each host."""
        remote = self.folder / "remote"
        launcher = ["mpiexec", "-launcher", "ssh", "-launcher-exec", remote, "-localhost", LOGIN]
        launcher += ["-hosts", ",".join(NAMES), "-n", len(NAMES)]
        words = [*launcher, "-wdir", self.folder, *command]
        environment = os.environ | {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        environment |= options.pop("variables", {})
        return subprocess.Popen(list(map(str, words)), env=environment, text=True, **streams)

    def run(self, *command, seconds=200, **options):
        job = self.start(*command, **options)
        output, errors = job.communicate(timeout=seconds)
        assert job.returncode == 0, errors
        return output

    def bytes_from(self, host):
        lines = Path(f"/proc/{self._keepers[host]}/net/dev").read_text().splitlines()
        return next(int(line.split()[9]) for line in lines if "eth0:" in line)

    def ranks_on(self, host):
        """Count the Python processes that still run on a host."""
        listing = [*map(str, self._enter(host)), "pgrep", "--count", "--runstates=R,S,D", "python"]
        return int(subprocess.run(listing, capture_output=True).stdout)

    def unplug(self, host):
        """Lose a host without a word, as a cut cable or a power failure does."""
        shell(f"ip link set {host} nomaster")

    def crash(self, host):
        """Kill all of a host's processes. Its kernel then resets their connections."""
        os.kill(self._keepers[host], 9)

    def _enter(self, host):
        return ["nsenter", "--target", self._keepers[host], *NAMESPACES, f"--wdns={self.folder}"]

    def _spawn(self, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, **quiet)
        self._stack.callback(process.communicate)
        self._stack.callback(process.kill)
        return process

    def _add_host(self, host, delay, megabits):
        keeper = self._spawn(
            "unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc", "cat"
        )
        children = Path(f"/proc/{keeper.pid}/task/{keeper.pid}/children")
        wait_until(children.read_text)
        pid = self._keepers[host] = int(children.read_text())
        wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "cat\n")
        (self.folder / f"{host}.pid").write_text(str(pid))
        self.disk(host).mkdir()
        shell(f"ip link add {host} up master switch type veth peer name eth0 netns {pid}")
        self._stack.callback(subprocess.run, ["ip", "link", "del", host], capture_output=True)
        lines = [
            f"hostname {host}",
            f"mount --bind '{self.disk(host)}' '{self.local}'",
            "mount -t tmpfs tmpfs /dev/shm",
            "mount -t sysfs sysfs /sys",  # where MPI looks for the host's network devices
            f"sysctl -q net.ipv4.tcp_retries2={TCP_RETRIES}",
            "ip link set lo up",
            f"ip address add {ADDRESSES[host]}/24 dev eth0",
            "ip link set eth0 up",
        ]
        if megabits:
            limit = f"root tbf rate {megabits}mbit burst 64kb latency 400ms"
            lines.append(f"tc qdisc add dev eth0 {limit}")
            shell(f"tc qdisc add dev {host} {limit}")
        subprocess.run([*map(str, self._enter(host)), "sh", "-ec", "\n".join(lines)], check=True)
        if delay:
            self._delay(host, delay / 2)  # a packet crosses its sender's link and its receiver's

    def _delay(self, host, milliseconds):
        """Put VDE's wirefilter in a host's link, since not every kernel has netem."""
        near, far, bridge, plug = (f"{host}-{part}" for part in ("near", "far", "link", "plug"))
        shell(
            f"ip link add {bridge} up type bridge",
            f"ip link set {host} master {bridge}",
            *(f"ip tuntap add {tap} mode tap" for tap in (near, far)),
            f"ip link set {near} up master {bridge}",
            f"ip link set {far} up master switch",
        )
        self._stack.callback(shell, *(f"ip link del {link}" for link in (near, far, bridge)))
        self._spawn("vde_switch", "--hub", "--tap", near, "--sock", self.folder / plug)
        wait_until((self.folder / plug / "ctl").exists)
        self._spawn("wirefilter", "-v", f"{self.folder / plug}:tap://{far}", "-d", milliseconds)
        wait_until(lambda: b"LOWER_UP" in subprocess.check_output(["ip", "link", "show", far]))


@contextmanager
def cluster(folder, delay=0, megabits=None):
    """Start the hosts. `delay` is one way from host to host, in ms; `megabits` is for each link."""
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("Test hosts start only in namespaces of their own; see the Makefile.")
    with ExitStack() as stack:
        hosts = Cluster(folder, stack)
        hosts.local.mkdir(parents=True)
        known = [f"{address} {name}\n" for name, address in ADDRESSES.items()]
        (folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *known]))
        script = REMOTE_SHELL.format(folder=folder, namespaces=" ".join(NAMESPACES))
        (folder / "remote").write_text(script)
        (folder / "remote").chmod(0o755)
        shell("ip link add switch up type bridge", f"ip address add {LOGIN}/24 dev switch")
        shell(f"mount --bind '{folder}/hosts' /etc/hosts")
        stack.callback(shell, "ip link del switch", "umount /etc/hosts")
        for host in NAMES:
            hosts._add_host(host, delay, megabits)
        yield hosts
