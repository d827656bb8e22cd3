import pytest

import distreg
from distreg.network import recording

METHODS = ["global", "scdl", "scdl-all", "sadl"]


def largest_message(data, method, **options):
    with recording() as exchanges:
        distreg.fit(data.X, data.y, data.sites, method, **options)
    return max(exchange.bytes_sent for exchange in exchanges)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{}, {"tau": "efficient"}, {"lam": "cv", "targets": [0]}])
def test_no_message_grows_with_the_rows(method, options):
    small, large = (
        largest_message(distreg.simulate(rows, 2, 20), method, **options) for rows in (600, 10_000)
    )
    assert large - small < 2_000  # less than one byte for each added row


def test_scdl_sends_no_square_matrix_with_the_sites_precision():
    assert largest_message(distreg.simulate(300, 3, 150), "scdl", precision="site") < 8 * 150**2 / 4


@pytest.mark.parametrize(("method", "most"), [("global", 20), ("sadl", 8)])
@pytest.mark.parametrize("errors", ["normal", "t3", "lognormal"])
def test_a_small_fit_takes_few_exchanges(method, most, errors):
    data = distreg.simulate(300, 5, 40, errors)
    exchange_count = distreg.fit(data.X, data.y, data.sites, method, min_count=1).exchanges
    assert exchange_count <= most
    # Suppression adds the search for modal values and for rows of high leverage.
    assert distreg.fit(data.X, data.y, data.sites, method).exchanges == exchange_count + 2
