import os
import socket
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import distreg
from distreg import InputError
from distreg.cli.simulate import FORMATS
from distreg.io.read import checksums
from distreg.network import Network
from distreg.network.world import world
from tests.io.files import read, records, write_shard
from tests.io.tables import WRITERS, assert_same_fit, random_table, table

pytestmark = pytest.mark.mpi(min_size=2)

ROWS = 3000


@pytest.fixture
def folder(monkeypatch):
    """An empty folder that all ranks share and work in."""
    with Network() as net, tempfile.TemporaryDirectory() as own:
        monkeypatch.chdir(shared := Path(net.on_root("test", lambda: own)))
        yield shared
        monkeypatch.undo()
        net.sum("test", 0)


def on_root(work):
    with Network() as net:
        net.on_root("test", work)


def shares(*paths, **options):
    """Return every rank's rows."""
    with Network() as net:
        return net.gather("test", records(read(*paths, net=net, **options)))


def write_texts(texts):
    def write():
        for name, text in texts.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)

    on_root(write)


def write_one_file(name, sites):
    columns = {"at": sites * 1.0, "x": np.arange(ROWS) / 7, "y": np.arange(ROWS) * 1.0}
    on_root(lambda: write_shard(Path(name), columns))


@pytest.mark.parametrize("suffix", FORMATS)
def test_one_file_is_read_in_even_parts(folder, suffix):
    write_one_file(f"a.{suffix}", np.arange(ROWS) % 5)
    found = shares(f"a.{suffix}", site="at")
    assert [row for share in found for row in share] == records(read(f"a.{suffix}", site="at"))
    assert max(map(len, found)) < 1.4 * ROWS / len(found)


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("sites", [np.arange(ROWS) % 10, np.arange(ROWS) // 300])
def test_whole_sites_go_to_one_rank_each(folder, suffix, sites):
    write_one_file(f"a.{suffix}", sites)
    found = shares(f"a.{suffix}", site="at", whole_sites=True)
    for site in range(10):
        held = [[row["y"] for row in share if row["site"] == str(site)] for share in found]
        assert [rows for rows in held if rows] == [np.flatnonzero(sites == site).tolist()]
    assert max(map(len, found)) <= 300 * np.ceil(10 / len(found))


def test_files_are_balanced_and_opened_only_by_their_rank(folder, monkeypatch):
    from distreg.io.read import rows as reading

    sizes = [100, *[10] * 10]
    write_texts({f"s{n}/d.csv": "x,y\n" + "1,2\n" * size for n, size in enumerate(sizes)})
    opened, open_table = [], reading.open_table
    monkeypatch.setattr(reading, "open_table", lambda *a: opened.append(a[0]) or open_table(*a))
    found = shares("s*/d.csv")
    counts = Counter(row["site"] for share in found for row in share)
    assert counts == {f"s{n}/d": size for n, size in enumerate(sizes)}
    assert max(map(len, found)) == 100
    assert set(opened) == {f"{row['site']}.csv" for row in found[world().rank]}


def test_a_pattern_gives_each_rank_its_file(folder):
    size = world().size
    write_texts({f"s-{rank}.csv": f"x,y\n1,{rank}\n" for rank in range(size)})
    expected = [[{"site": f"s-{rank}", "x": 1, "y": rank}] for rank in range(size)]
    assert shares("s-{rank}.csv") == expected
    write_texts({f"s-{size}.csv": "x,y\n"})
    with pytest.raises(InputError, match=f"s-{size}.csv would be left out"):
        shares("s-{rank}.csv")


@pytest.fixture
def two_hosts(folder, monkeypatch):
    """Put odd and even ranks on hosts of their own, each with its own d.csv."""

    def place(even, odd):
        write_texts({"h0/d.csv": even, "h1/d.csv": odd})
        on_root(lambda: os.utime("h1/d.csv", (1, 1)))
        monkeypatch.setattr(socket, "gethostname", lambda: f"h{world().rank % 2}")
        monkeypatch.chdir(socket.gethostname())

    return place


def test_one_path_with_other_rows_on_each_host(two_hosts):
    two_hosts("x,y\n1,2\n", "x,y\n1,3\n")
    with pytest.raises(InputError, match=r"not the same on hosts h0 and h1.*--node-local"):
        shares("d.csv")
    found = shares("d.csv", source={"node_local": True})
    assert [(row["site"], row["y"]) for share in found for row in share] == [
        ("h0:d", 2),
        ("h1:d", 3),
    ]


def test_copies_of_one_file_on_each_host_count_once(two_hosts):
    two_hosts("x,y\n1,2\n", "x,y\n1,2\n")
    assert sum(map(len, shares("d.csv"))) == 1
    with pytest.raises(InputError, match="count its rows twice"):
        shares("d.csv", source={"node_local": True})


def test_a_fault_in_the_last_part_has_its_row_in_the_whole_file(folder):
    write_texts({"a.csv": "x,y\n" + "1,2\n" * ROWS + "low,2\n"})
    with pytest.raises(InputError, match=rf"a.csv, row {ROWS + 2} .*'x' holds .*not a number"):
        shares("a.csv")


def test_random_tables_give_the_frames_own_fit_in_every_format(folder, monkeypatch):
    frame, codes = random_table(seed=world().size)
    on_root(lambda: [write(frame, name) for name, write in WRITERS.items()])
    monkeypatch.setattr(checksums, "PIECE_BYTES", 1000)
    options = {"y": "y", "sites": "clinic", "categorical": codes, "drop_incomplete": True}
    expected = distreg.fit(data=frame, comm=MPI.COMM_SELF, **options)
    share = frame[world().rank :: world().size]
    assert_same_fit(distreg.fit(data=share, **options), expected)
    for name in WRITERS:
        assert_same_fit(fit := distreg.fit(data=name, **options), expected)
        assert fit.changed_inputs() == []


def test_the_parts_of_a_folder_stay_together_for_a_method_that_needs_whole_sites(folder):
    on_root(lambda: [WRITERS["parts"](table(seed), f"site-{seed}") for seed in range(2)])
    held = [Counter(row["site"] for row in share) for share in shares("site-*", whole_sites=True)]
    assert list(filter(None, held)) == [{"site-0": 120}, {"site-1": 120}]


@pytest.mark.parametrize("callers", ["all", "last", "collective"])
def test_saving_from_any_ranks(folder, callers):
    comm = world()
    curve = distreg.isotonic(np.arange(200.0) + comm.rank, np.arange(200.0) % 9)
    if callers != "last" or comm.rank == comm.size - 1:
        curve.save("out", comm=comm if callers == "collective" else None)
        assert np.array_equal(distreg.load("out").estimate, curve.estimate)
    comm.Barrier()
    assert not list(folder.glob("out/.*"))
