import pytest
from mpi4py import MPI

import distreg
from tests.storage.forms import assert_one_fit, coded_table

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.filterwarnings("ignore")]

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


@pytest.mark.parametrize("method", ["global", "scdl"])
def test_every_form_gives_the_fit_of_one_rank(method, monkeypatch):
    forms, y, sites = coded_table(RANKS)
    alone = {
        form: distreg.fit(forms[form], y, sites, method, comm=MPI.COMM_SELF)
        for form in ("dense", "factors")
    }
    monkeypatch.setattr("distreg.data.memory.LARGE_CELLS", 0)
    mine = sites % RANKS == RANK
    # Last, the ranks differ in how they store their rows.
    for form in ("factors", "csr", "int8", ["csr", "dense"][RANK % 2]):
        fit = distreg.fit(forms[form][mine], y[mine], sites[mine], method)
        assert_one_fit(fit, alone.get(form, alone["dense"]))
