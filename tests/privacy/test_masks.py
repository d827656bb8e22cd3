"""Masked sums, with all ranks played in one process, against exact arithmetic."""

import itertools
import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from distreg import RankError
from distreg.network.digits import Digits, Window
from distreg.network.masks import Masks, neighbours
from distreg.network.sums import MaskedSums


class Ranks:
    def __init__(self, size):
        masks, self.tree = [Masks(rank) for rank in range(size)], SimpleNamespace(turn=0)
        for each in masks:
            each.agree([other.public_key for other in masks])
        self.sums = [MaskedSums(each, self.tree, size) for each in masks]
        self.sent = []  # for each turn, each rank's first block

    def add(self, values, name="test"):
        pairs = zip(self.sums, values, strict=True)
        total = self._turn(sums.start(name, [mine]) for sums, mine in pairs)
        again = lambda windows: self._turn(sums.again(windows) for sums in self.sums)  # noqa: E731
        return self.sums[0].finish(total, again)[0]

    def _turn(self, lazy_parts):
        self.tree.turn += 1
        first, *others = parts = list(lazy_parts)
        self.sent.append([part.blocks[0].copy() for part in parts])
        for other in others:
            first.add(other)
        return first


def looks_random(words):
    counts = np.bincount(np.ascontiguousarray(words).view(np.uint8), minlength=256)
    return stats.chisquare(counts).pvalue > 1e-9


@pytest.mark.parametrize("size", [2, 3, 9, 40])
@pytest.mark.parametrize("spread", [0, 30, 1000], ids="ranks differ by 2**{}".format)
def test_the_error_is_that_of_one_more_rounding_at_every_scale(size, spread):
    rng = np.random.default_rng(size)
    exponents = rng.integers(-1080, 1015, 300) - rng.integers(0, spread + 1, (size, 300))
    values = np.ldexp(rng.normal(size=(size, 300)), exponents)
    exact = np.array([math.fsum(column) for column in values.T])
    error = np.abs(Ranks(size).add(values) - exact)
    assert np.all(error <= 2.0**-51 * np.abs(values).sum(axis=0))


def test_the_ends_of_the_doubles():
    most, least = np.finfo(float).max, 5e-324
    values = [[most, most, -most, least, least, 0.0], [0, most, -most, least, -least, -0.0]]
    assert Ranks(2).add(values).tolist() == [most, np.inf, -np.inf, 2 * least, 0, 0]


def test_whole_numbers_are_exact_and_equal_entries_stay_equal():
    rng = np.random.default_rng(0)
    counts, reals = rng.integers(-(2**49), 2**49, (5, 1000)), rng.normal(size=(5, 1000))
    total = Ranks(5).add(np.hstack([counts, reals, reals, -reals])).reshape(4, -1)
    assert np.array_equal(total[0], counts.sum(axis=0))
    assert np.array_equal(total[1], total[2]) and np.array_equal(total[1], -total[3])


def test_a_rerun_has_new_masks_and_the_same_total():
    values, first, second = np.random.default_rng(0).normal(size=(3, 5000)), Ranks(3), Ranks(3)
    assert np.array_equal(first.add(values), second.add(values))
    assert len(first.sent) == 1
    assert looks_random(first.sent[0][1] - second.sent[0][1])


def test_every_sum_short_of_all_ranks_looks_random_and_so_does_its_change():
    ranks = Ranks(4)
    for _ in range(2):
        ranks.add(np.zeros((4, 2000)))
    first, second = np.array(ranks.sent)
    assert not first.sum(axis=0).any()
    for count in (1, 2, 3):
        for some in map(list, itertools.combinations(range(4), count)):
            assert looks_random(first[some].sum(axis=0))
            assert looks_random((first - second)[some].sum(axis=0))


@pytest.mark.parametrize("odd", [1e200, 1e-200, np.nan])
def test_a_total_that_lacks_one_rank_shows_nothing_of_the_others(odd):
    ranks, values = Ranks(3), np.ones((3, 2000))
    values[1, 0] = odd
    ranks.add(values)
    assert len(ranks.sent) == 2
    assert looks_random(np.sum(ranks.sent[0], axis=0)[100:])


def test_short_messages_learn_the_scale_from_each_other():
    ranks = Ranks(2)
    assert np.all(ranks.add(np.full((2, 2000), 2.0**200), "first") == 2.0**201)
    assert np.all(ranks.add(np.full((2, 3000), 2.0**100), "second") == 2.0**101)
    assert len(ranks.sent) == 3


def test_a_large_value_hides_the_digits_of_a_small_one():
    rng = np.random.default_rng(0)
    large, small, ranks = 1e20 * rng.normal(size=50), rng.normal(size=50), Ranks(3)
    ranks.add([np.zeros(50), large, small])
    bits, places = Digits(3, None).bits, Window.usual(50).places
    rows = np.sum(ranks.sent[-1], axis=0)[-50 * len(places) :].reshape(-1, 50).tolist()
    units = [Fraction(2) ** (bits * place) for place in places]
    totals = [sum(map(Fraction.__mul__, units, digits)) for digits in zip(*rows, strict=True)]
    guesses = np.array([float(total - Fraction(float(total))) for total in totals])
    assert np.allclose(list(map(float, totals)), large)
    assert not np.isclose(guesses, small, rtol=0.01).any()


def test_masks_that_do_not_cancel_are_noticed():
    ranks = Ranks(3)
    ranks.sums[2] = Ranks(3).sums[2]
    with pytest.raises(RankError, match="did not cancel"):
        ranks.add(np.ones((3, 4)))


@pytest.mark.parametrize("size", [3, 4, 5, 8, 33, 1024])
def test_few_neighbours_keep_the_ring_whole_without_any_one_rank(size):
    assert len(neighbours(0, size)) <= math.log2(size) + 1
    assert all(0 in neighbours(other, size) for other in neighbours(0, size))
    reached, edge = {0, 1}, {1}  # rank 0 looks on, and no path goes through it
    while edge:
        edge = set().union(*(neighbours(rank, size) for rank in edge)) - reached
        reached |= edge
    assert len(reached) == size
