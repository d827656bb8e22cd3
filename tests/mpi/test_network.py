import math
import os
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest
from mpi4py import MPI

import distreg
from distreg import InputError, RankError
from distreg.network import Network, link, recording

pytestmark = pytest.mark.mpi(min_size=2)

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
LAST = SIZE - 1


@pytest.fixture(autouse=True)
def the_next_job_is_in_step():
    yield
    with Network() as net:
        assert net.sum("test", 1) == SIZE


def powers(local, highest=2):
    return [local**power for power in range(1, highest + 1)]


def fail_on(rank, local):
    return [1 / (RANK - rank)]


def joined(pair):
    return pair[0] + pair[1]


@pytest.mark.parametrize("masked", [True, False])
def test_sums_and_counts_traffic(masked):
    with recording() as exchanges, Network() as net:
        net.meet(net.gather("set-up", net.introduction()), masked)
        net.fewest_rows = 7
        total = net.sum("test", np.full((2, 3), RANK + 1))
    assert np.array_equal(total, np.full((2, 3), SIZE * (SIZE + 1) / 2))
    assert [(each.name, each.masked, each.fewest_rows) for each in exchanges] == [
        ("set-up", False, None),
        ("test", masked, 7),
    ]
    parts = MPI.COMM_WORLD.allreduce(sum(each.bytes_sent for each in exchanges))
    assert net.exchanges == 2
    assert net.bytes_sent == parts + sum(each.bytes_broadcast for each in exchanges)


def test_sums_are_masked_without_being_told():
    with recording() as exchanges, Network() as net:
        net.sum("test", 1)
    assert exchanges[-1].masked


def test_array_order_may_differ_between_ranks():
    matrix = np.arange(60_000.0).reshape(200, 300)
    with Network() as net:
        total, nothing = net.sum_each("test", np.asfortranarray(matrix) if RANK else matrix, [])
    assert np.array_equal(total, SIZE * matrix) and nothing.shape == (0,)


def test_masked_sums_keep_every_scale_and_then_remember_it():
    def values(rank):
        rng = np.random.default_rng(rank)
        return rng.normal(size=40_000) * 10.0 ** np.append(np.zeros(39_400), np.arange(-300, 300))

    every = np.array([values(rank) for rank in range(SIZE)])
    with Network() as net:
        net.greet()
        total, first = net.sum("test", every[RANK]), net.exchanges
        assert np.array_equal(net.sum("test", every[RANK]), total)
    assert (first, net.exchanges) == (3, 4)
    exact = np.array([math.fsum(column) for column in every.T])
    assert np.all(np.abs(total - exact) <= 2.0**-51 * np.abs(every).sum(axis=0))


def test_masked_sums_keep_nan_and_infinity():
    mine = {0: [np.nan, np.inf, 1, np.inf, 1], LAST: [1, 1, -np.inf, -np.inf, 1]}.get(RANK, [1] * 5)
    with Network() as net:
        total = net.sum("test", mine)
    assert np.array_equal(total, [np.nan, np.inf, -np.inf, np.nan, SIZE], equal_nan=True)


@pytest.mark.parametrize("method", ["global", "scdl", "sadl"])
@pytest.mark.parametrize("unit", [1, 1e-60, 1e60])
def test_masks_change_no_fit_in_any_units(method, unit):
    data = distreg.simulate(100, 1, 8, seed=RANK)
    X, y = data.X * np.geomspace(1 / unit, unit, 8), data.y * unit
    masked, plain = (
        distreg.fit(X, y, None, method, min_count=1, federated=federated)
        for federated in (True, False)
    )
    assert np.abs((masked.estimate - plain.estimate) / plain.std_error).max() < 1e-6
    np.testing.assert_allclose(masked.std_error, plain.std_error, rtol=1e-6)
    assert masked.bytes_sent > plain.bytes_sent
    assert unit != 1 or masked.exchanges <= plain.exchanges + 1


def test_gather_broadcast_and_share_out():
    with Network() as net:
        assert net.gather("test", RANK) == list(range(SIZE))
        assert net.on_root("test", lambda: RANK) == 0
        parts = net.share_out("test", 5, lambda tasks: list(range(5))[tasks])
    assert [task for part in parts for task in part] == list(range(5))
    assert net.exchanges == 3


def test_a_led_job_runs_at_the_root_with_one_exchange_for_each_question():
    def work():
        assert RANK == 0
        sums = net.ask("powers", partial(powers, highest=3))
        return sums, net.collect("list", int), net.collect("text", str, joined)

    with Network() as net:
        net.greet()
        with recording() as exchanges:
            sums, by_rank, text = net.lead("result", work, local=RANK)
    assert sums == [sum(rank**power for rank in range(SIZE)) for power in (1, 2, 3)]
    assert (by_rank, text) == (list(range(SIZE)), "".join(map(str, range(SIZE))))
    assert [each.name for each in exchanges] == ["powers", "list", "text", "result"]


@pytest.mark.parametrize("rank", [0, LAST])
def test_an_error_in_a_task_is_raised_on_all(rank):
    kind = ZeroDivisionError if rank == RANK else RankError
    with pytest.raises(kind, match="division by zero"), Network() as net:
        net.lead("test", lambda: net.ask("test", partial(fail_on, rank)), None)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda net: net.ask("test", lambda local: [1]), "pickle"),
        (lambda net: net.collect("test", type, lambda pair: 0), "pickle"),
        (lambda net: threading.Lock(), "pickle"),
        (lambda net: net.sum("inner", 1), "'inner' began inside another"),
    ],
)
def test_misuse_at_the_root_is_raised_on_all(work, message):
    with pytest.raises(Exception, match=message), Network() as net:
        net.lead("test", lambda: work(net), None)


@pytest.mark.parametrize("exchanges_after", [0, 2])
def test_bad_input_on_one_rank_is_raised_on_all(exchanges_after):
    with pytest.raises(InputError, match="only here"), Network() as net:
        if RANK == 1:
            raise InputError("only here")
        for _ in range(exchanges_after):
            net.lead("test", lambda: net.ask("test", powers), 1)


@pytest.mark.parametrize("failing", [0, LAST])
def test_an_error_ends_jobs_that_other_ranks_have_gone_deeper_into(failing):
    with pytest.raises((KeyError, RankError), match="lost"), Network():
        if failing == RANK:
            raise KeyError("lost")
        with Network() as inner:
            inner.gather("test", 1)


STRAYS = {
    "another sum": lambda net: net.sum("other", [1, 2]),
    "another shape": lambda net: net.sum("usual", [1, 2, 3]),
    "a led job": lambda net: net.lead("other", lambda: net.ask("test", powers), 1),
    "a list": lambda net: net.gather("other", np.zeros(100_000)),
    "the end": lambda net: None,
}


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize("rank", [0, LAST])
def test_ranks_at_different_exchanges_raise(stray, rank):
    with pytest.raises(RankError, match="out of step"), Network() as net:
        net.greet()
        STRAYS[stray](net) if rank == RANK else net.sum("usual", [1, 2])


def test_settings_must_agree():
    with pytest.raises(InputError, match=r"level is 0\.9 on rank 0"), Network() as net:
        net.agree({"edges": np.arange(3), "level": 0.95 if RANK else 0.9})


def test_fold_combines_every_rank_in_order():
    with Network() as net:
        assert net.fold("test", [RANK], joined) == list(range(SIZE))


def test_an_error_in_folds_combine_is_raised_on_all():
    def join(pair):
        if LAST in pair[1]:
            raise InputError("cannot join")
        return joined(pair)

    with pytest.raises(InputError, match="cannot join"), Network() as net:
        net.fold("test", [RANK], join)


def test_the_callers_own_messages_are_left_alone():
    comm = MPI.COMM_WORLD.Dup()
    request = comm.isend("mine", (RANK - 1) % SIZE)
    with Network(comm) as net:
        assert net.sum("test", 1) == SIZE
    assert comm.recv() == "mine"
    request.wait()
    comm.Free()


def test_waiting_ranks_sleep():
    with Network() as net:
        net.greet()
        start = time.process_time()
        net.on_root("test", lambda: time.sleep(0.5))
        assert time.process_time() - start < 0.1


def test_probes_of_a_slow_rank_leave_the_job_alone(monkeypatch):
    monkeypatch.setattr(link, "PROBE_SECONDS", 0.007)
    with Network() as net:
        for slow in (0, LAST):
            time.sleep(0.05 * (slow == RANK))
            assert np.all(net.sum("test", np.ones(20_000)) == SIZE)


def test_an_interrupt_of_a_waiting_rank_ends_the_job_on_all():
    def slow():
        time.sleep(0.1)
        os.kill(waiting, signal.SIGINT)
        time.sleep(0.1)

    kind = KeyboardInterrupt if RANK == LAST else RankError
    with pytest.raises(kind), Network() as net:
        waiting = net.gather("test", os.getpid())[LAST]
        net.on_root("test", slow)
        net.sum("test", 1)
