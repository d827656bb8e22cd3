"""Likelihood-ratio bounds on an increasing curve, at every bin.

To hold bin k at a value θ, isotonise the bins on each side of it, cap the left fit at θ and floor
the right. The bounds are the values of θ at which the deviance has risen by a critical value.

One sweep of pooling adjacent violators gives the fit of every prefix, as a chain of blocks that
each point to the one before. Skew-binary jumps along a chain sum the capped blocks in logarithmic
time, so that no shape of data makes the whole quadratic.
"""

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.monotone.families import BERNOULLI, NORMAL, POISSON
from distreg.solvers.compiled import kernel

TOLERANCE = 1e-7  # of Newton's last step, which leaves an error of about its square
NEWTON_STEPS = 100  # cover any ratio of floats that matters; about four are taken

Group = tuple[float, float, float]  # weight, mean, and the deviance of its parts about that mean
Chains = tuple[Floats, Indices]

# Row k of a chain describes the last block of the fit to k bins, and the blocks that its jump
# passes over. Row 0 is the empty fit.
WEIGHT, MEAN, JUMP_WEIGHT, JUMP_MEAN, JUMP_DEVIANCE, JUMP_LAST_MEAN = range(6)
PREVIOUS, JUMP, DEPTH = range(3)


def likelihood_bounds(
    family: int, mean: Floats, weight: Floats, fit: Floats, critical: Floats
) -> Floats:
    """Return rows of lower and upper bounds about `fit`, the isotonic regression of `mean`."""
    mean, weight, fit, critical = (np.array(array) for array in (mean, weight, fit, critical))
    sides, bounds = [], np.empty((2, len(mean)))
    for sign in (1, -1):
        sides.append((np.zeros((len(mean) + 1, 6)), np.zeros((len(mean) + 1, 3), np.intp)))
        _chains(family, mean[::sign].copy(), weight[::sign].copy(), float(sign), sides[-1])
    _bounds(family, mean, weight, fit, critical, *sides, bounds)
    return bounds


@kernel
def _deviance(family: int, mean: float, theta: float) -> float:
    if family == NORMAL or mean == theta:
        return (mean - theta) ** 2
    events = mean * np.log(mean / theta) if mean > 0 else 0.0
    if family == POISSON:
        return 2 * (events - (mean - theta))
    return 2 * (events + ((1 - mean) * np.log((1 - mean) / (1 - theta)) if mean < 1 else 0.0))


@kernel
def _variance(family: int, theta: float) -> float:
    return 1.0 if family == NORMAL else theta if family == POISSON else theta * (1 - theta)


@kernel
def _mix(weight: float, mean: float, other_weight: float, other_mean: float) -> float:
    """Return the weighted mean, kept between the two in spite of rounding."""
    mixed = (weight * mean + other_weight * other_mean) / (weight + other_weight)
    return max(min(mixed, max(mean, other_mean)), min(mean, other_mean))


@kernel
def _join(family: int, one: Group, other: Group) -> Group:
    weight = one[0] + other[0]
    mean = _mix(one[0], one[1], other[0], other[1])
    if family == BERNOULLI and one[1] != other[1]:
        mean = min(mean, 1 - 1e-16)
    if family != NORMAL and one[1] != other[1]:
        mean = max(mean, 1e-300)  # rounding must not put a mixed group on the boundary
    between = one[0] * _deviance(family, one[1], mean)
    between += other[0] * _deviance(family, other[1], mean)
    return weight, mean, one[2] + other[2] + between


@kernel
def _chains(family: int, mean: Floats, weight: Floats, sign: float, chains: Chains) -> None:
    """Isotonise every prefix: increasing if `sign` is 1, and decreasing if it is -1."""
    blocks, links = chains
    for end in range(1, len(mean) + 1):
        size, level, previous = weight[end - 1], mean[end - 1], end - 1
        while previous and sign * blocks[previous, MEAN] >= sign * level:
            level = _mix(size, level, blocks[previous, WEIGHT], blocks[previous, MEAN])
            size += blocks[previous, WEIGHT]
            previous = links[previous, PREVIOUS]
        passed, last, target = (size, level, 0.0), level, previous
        near = links[previous, JUMP]
        far = links[near, JUMP]
        if near and links[previous, DEPTH] + links[far, DEPTH] == 2 * links[near, DEPTH]:
            for row in (previous, near):
                jump = blocks[row, JUMP_WEIGHT], blocks[row, JUMP_MEAN], blocks[row, JUMP_DEVIANCE]
                passed = _join(family, passed, jump)
            last, target = blocks[near, JUMP_LAST_MEAN], far
        for column, value in enumerate((size, level, passed[0], passed[1], passed[2], last)):
            blocks[end, column] = value
        links[end, PREVIOUS], links[end, JUMP] = previous, target
        links[end, DEPTH] = links[previous, DEPTH] + 1


@kernel
def _add_capped(
    family: int, held: Group, blocks: Floats, links: Indices, row: int, sign: float, theta: float
) -> Group:
    """Join to `held` the blocks of one chain that pass θ."""
    while row and sign * blocks[row, MEAN] > sign * theta:
        if sign * blocks[row, JUMP_LAST_MEAN] > sign * theta:
            more = blocks[row, JUMP_WEIGHT], blocks[row, JUMP_MEAN], blocks[row, JUMP_DEVIANCE]
            row = links[row, JUMP]
        else:
            more = blocks[row, WEIGHT], blocks[row, MEAN], 0.0
            row = links[row, PREVIOUS]
        held = _join(family, held, more)
    return held


@kernel
def _solve(family: int, held: Group, goal: float, side: float) -> float:
    """Return the θ on one side of a group's mean at which its deviance is `goal`."""
    weight, mean, within = held
    excess = max(goal - within, 0.0) / weight
    if family == NORMAL or excess == 0:
        return mean + side * np.sqrt(excess)
    if (mean <= 0 and side < 0) or (family == BERNOULLI and mean >= 1 and side > 0):
        return mean
    # The deviance is convex in the natural parameter, so Newton's steps cannot go astray.
    theta = mean + side * np.sqrt(excess * _variance(family, mean))
    if theta == mean or theta <= 0 or (family == BERNOULLI and theta >= 1):
        room = 1 - mean if family == BERNOULLI and side > 0 else mean if side < 0 else np.inf
        theta = mean + side * min(max(excess, 1e-15 * mean), room) / 2
    for _ in range(NEWTON_STEPS):
        if theta == mean or _variance(family, theta) <= 0:
            break
        step = (excess - _deviance(family, mean, theta)) / (2 * (theta - mean))
        ratio = np.exp(max(-2.0, min(step, 2.0)))
        theta *= ratio if family == POISSON else ratio / (1 - theta + theta * ratio)
        if abs(step) < TOLERANCE:
            break
    return theta


@kernel
def _bounds(
    family: int,
    mean: Floats,
    weight: Floats,
    fit: Floats,
    critical: Floats,
    before: Chains,
    after: Chains,
    bounds: Floats,
) -> None:
    count, (left, left_links), (right, right_links) = len(mean), before, after
    for k in range(count):
        own = (weight[k], mean[k], 0.0)
        block = _add_capped(family, own, left, left_links, k, 1.0, fit[k])
        block = _add_capped(family, block, right, right_links, count - 1 - k, -1.0, fit[k])
        goal = block[2] + critical[k]
        for row, side in enumerate((-1.0, 1.0)):
            # Solve with the blocks held so far, then see which blocks that θ really holds.
            inner, outer, held = fit[k], side * np.inf, block
            theta, solved = _solve(family, held, goal, side), True
            while side * inner < side * theta < side * outer:
                before = held
                held = _add_capped(family, own, left, left_links, k, 1.0, theta)
                held = _add_capped(family, held, right, right_links, count - 1 - k, -1.0, theta)
                if solved and held == before:
                    break
                if held[2] + held[0] * _deviance(family, held[1], theta) > goal:
                    outer = theta
                else:
                    inner = theta
                theta = _solve(family, held, goal, side)
                solved = side * inner < side * theta < side * outer
                if not solved:
                    theta = inner if np.isinf(outer) else (inner + outer) / 2
            bounds[row, k] = theta
