"""Suppression: terms that few rows determine stay in the fit, and are reported as NaN.

Each small group of rows has a direction: the combination of terms that is zero in all other rows.
A prediction does not depend on the group unless the new row has a component in that direction.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from distreg.arrays import Floats, Indices, Mask, is_small
from distreg.data.cluster_sums import ROLE
from distreg.regression.disclosure import groups
from distreg.regression.disclosure.leverage import find_leverage_directions
from distreg.regression.inference.estimates import Estimates
from distreg.regression.prediction import DIRECTION_TOLERANCE
from distreg.regression.sample.clusters import clusters_of
from distreg.regression.sample.own_rows import OwnRows
from distreg.regression.sample.sample import Sample
from distreg.regression.stages.full_fit import allows_full_fit


@dataclass(frozen=True)
class Suppression:
    directions: Any  # CSR, with a row for each small group and a column for each term
    thin_terms: Indices  # the terms that are a small group on their own
    has_thin_response: bool

    @classmethod
    def find(cls, estimates: Estimates) -> "Suppression":
        """In a federated job the checks on counts have passed, so only leverage is left."""
        sample, crew, width = estimates.sample, estimates.sample.crew, estimates.sample.width
        parts, thin_terms = [sparse.csr_array((0, width))], np.empty(0, np.intp)
        if crew.policy.min_count == 1:
            return cls(parts[0], thin_terms, False)
        if not crew.policy.federated:
            view = 0 if sample.model.absorbed else sample.view  # the columns as they were given
            modes = groups.find_modes(crew, view)
            thin = groups.find_thin_columns(crew, view, modes)
            if 0 in modes.columns[thin]:
                return cls(sparse.eye_array(width, format="csr"), thin_terms, True)
            thin = thin[sample.intercept | (modes.values[thin] == 0)]
            thin_terms, coded = modes.columns[thin], modes.coded_columns
            constants = sparse.csr_array(-modes.values[thin, None])
            parts += [sparse.eye_array(width, format="csr")[thin_terms] + _widen(constants, width)]
            if sample.size < 2 * width:  # the fit is sparse, so thin terms do not split the others
                coded = np.setdiff1d(coded, thin_terms)
            parts += [_widen(groups.find_small_cells(crew, view, coded, sample.intercept), width)]
        known_terms = sample.mask(sparse.vstack(parts).nonzero()[1])
        leverage = find_leverage_directions(sample, estimates.gram, _select_fitted(estimates))
        parts += [sparse.csr_array(leverage[leverage[:, ~known_terms].any(axis=1)])]
        return cls(sparse.vstack(parts, format="csr"), np.unique(thin_terms), False)

    @property
    def terms(self) -> Mask:
        return np.bincount(self.directions.nonzero()[1], minlength=self.directions.shape[1]) > 0

    def combine_directions(self) -> Floats:
        """Return one direction that no row is orthogonal to by chance."""
        weights = np.random.default_rng(0).integers(1 << 10, 1 << 20, self.directions.shape[0])
        return weights / (1 << 20) @ self.directions

    def project(self, coefficients: Floats) -> Floats:
        """Remove the directions from each row of `coefficients`, which keeps other predictions."""
        is_unit = (self.directions != 0).sum(axis=1) == 1
        is_zeroed = abs(self.directions[is_unit]).sum(axis=0) > 0
        projected, terms = np.where(is_zeroed, 0.0, coefficients), self.terms & ~is_zeroed
        basis = self.directions[~is_unit][:, terms].toarray()
        projected[:, terms] -= projected[:, terms] @ np.linalg.pinv(basis) @ basis
        return projected

    def find_revealing_stages(self, sample: Sample, stages: dict[str, Floats]) -> list[str]:
        """Return the shrunken stages whose difference from the estimates would show the groups.

        It takes fewer than `min_count` such rows in all, and a stage whose other shrinkage a
        reader can undo: a refit of all reported terms, or any stage if all columns are indicators.
        """
        if not self.terms.any():
            return []
        task = sample.crew.task(0, _count_rows_along, self.combine_directions())
        (row_count,) = sample.crew.net.ask("suppressed rows", task, rows=1)
        if row_count >= sample.crew.policy.min_count:
            return []
        is_reported, moments = sample.active & ~self.terms, sample.moments
        is_reported[0] = False
        # Pearson's inequality is an equality for a column of two values.
        if np.allclose(moments.kurtosis[is_reported], moments.skewness[is_reported] ** 2 + 1):
            return [stage for stage in stages if stage != "estimate"]
        return ["sparse"] * bool(stages["sparse"][is_reported].all())


def has_exposed_cluster(sample: Sample) -> bool:
    """Among very few clusters, the covariance shows the scores of a small one."""
    policy = sample.crew.policy
    if not sample.model.clustered or policy.min_count == 1:
        return False
    clusters = clusters_of(sample)
    # The root can subtract its own clusters from the covariance, and a reader has all of it.
    in_result = clusters.count < policy.min_count
    at_root = policy.federated and 0 < clusters.count - len(clusters.labels) < policy.min_count
    if not in_result and not at_root:
        return False
    local_count, shared = sample.total("small clusters", _count_small_clusters, not in_result)
    return bool(local_count or is_small(shared, policy.min_count).any())


def _select_fitted(estimates: Estimates) -> Indices:
    """Return all columns if the fit inverts their Gram matrix, and otherwise those that matter."""
    sample = estimates.sample
    if allows_full_fit(sample, estimates.gram):
        return np.flatnonzero(sample.active)
    columns = estimates.quadratic.columns
    if sample.size < 2 * len(columns):
        columns = np.flatnonzero(sample.free | estimates.candidates)
    has_extreme_row = sample.moments.kurtosis > sample.size / 2
    return np.flatnonzero(sample.active & (sample.mask(columns) | has_extreme_row))


def _widen(directions: Any, width: int) -> Any:
    parts = directions.data, directions.indices, directions.indptr
    return sparse.csr_array(parts, (directions.shape[0], width))


def _count_rows_along(rows: OwnRows, direction: Floats) -> list[float]:
    row_count = 0
    for run in groups.iterate_weighted_runs(rows):
        components = run.get_raw_matrix().times(direction)
        row_count += int(np.count_nonzero(np.abs(components) > DIRECTION_TOLERANCE))
    return [row_count]


def _count_small_clusters(rows: OwnRows, skips_root: bool) -> list[Any]:
    """Return the rank's own small clusters, and its rows in each shared one, up to `min_count`."""
    clusters, min_count = rows.placement.groups[ROLE], rows.placement.policy.min_count
    counts, shared = np.zeros(len(clusters.slots)), np.zeros(clusters.shared)
    for run in rows.runs():
        counts += np.bincount(run.extras[ROLE].astype(np.intp), run.weights > 0, len(counts))
    shared[clusters.slots[clusters.slots >= 0]] = counts[clusters.slots >= 0].clip(max=min_count)
    is_counted = (clusters.slots < 0) & (not skips_root or rows.placement.rank > 0)
    return [np.count_nonzero(is_small(counts, min_count) & is_counted), shared]
