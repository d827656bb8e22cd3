import pickle

import numpy as np
import pytest
from mpi4py import MPI

from distreg import InputError
from distreg.network import Network
from tests.io.files import set_up

pytestmark = pytest.mark.mpi(min_size=2)

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size


def test_shared_labels_get_one_slot_and_no_name_is_sent(monkeypatch):
    sent, reveal = [], Network.reveal

    def watched(net, name, value, *others, **options):
        sent.append(pickle.dumps(value))
        return reveal(net, name, value, *others, **options)

    monkeypatch.setattr(Network, "reveal", watched)
    names = [f"secret {RANK}", f"secret pair {RANK // 2}", "secret of all"]
    X, y = np.random.default_rng(RANK).normal(size=(2, 30))
    with Network() as net:
        groups = set_up(X, y, net=net, cluster=names * 10).groups["cluster"]
    assert net.exchanges == 2 and b"secret" not in b"".join(sent)
    held = WORLD.allgather(dict(zip(groups.labels, groups.slots, strict=True)))
    holders = {
        name: [at for at, each in enumerate(held) if name in each] for e in held for name in e
    }
    slots = {
        each[name] for name, at in holders.items() if len(at) > 1 for each in held if name in each
    }
    assert slots == set(range(groups.shared)) and groups.shared == 1 + RANKS // 2
    assert groups.count == len(holders)
    for name, slot, is_first in zip(groups.labels, groups.slots, groups.first, strict=True):
        assert (slot >= 0, is_first) == (len(holders[name]) > 1, holders[name][0] == RANK)


@pytest.mark.parametrize("role", ["cluster", "absorb"])
def test_label_with_few_rows_outside_one_rank_is_refused_only_if_federated(role):
    X, y = np.random.default_rng(RANK).normal(size=(2, 30))
    labels = ["of rank 0"] * 30 if RANK == 0 else [f"of rank {RANK}"] * 29 + ["of rank 0"]
    labels[-1] = labels[-1] if RANK < 2 else labels[0]
    table = {"x": X, "y": y, "ward": labels}
    options = {"data": table, role: "ward" if role == "cluster" else ["ward"]}
    with Network() as net:
        assert sum(set_up(["x"], "y", net=net, **options).sites.sizes) == 30 * RANKS
    with pytest.raises(InputError, match=r"1 level\(s\) of 'ward'"), Network() as net:
        set_up(["x"], "y", net=net, federated=True, **options)
