"""The checks of a federated regression. Each is made on counts, before the sums that it guards."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from distreg.arrays import Floats, Indices
from distreg.checks import some
from distreg.disclosure import counts
from distreg.regression.disclosure import groups
from distreg.regression.disclosure.leverage import find_leverage_directions
from distreg.regression.inference.wanted import Wanted
from distreg.regression.sample.crew import Crew
from distreg.regression.sample.gram import PartialGram
from distreg.regression.sample.guard import Guard
from distreg.regression.sample.loss import Loss, Point
from distreg.regression.sample.own_rows import OwnRows, Placement
from distreg.regression.sample.runs import BATCH_CELLS
from distreg.regression.sample.sample import Sample
from distreg.regression.sample.standardise import standardise
from distreg.regression.sample.units import Model

DROP_TERMS = "merge those levels, or drop one of those terms"
SADL_REMEDY = "use method='sadl' with precision='site'"


class FederatedGuard(Guard):
    def __init__(self, crew: Crew, response: str, slopes: list[str]) -> None:
        self.crew, self.policy = crew, crew.policy
        self.column_names, self.term_names = [response, *slopes], ["intercept", *slopes]
        self.row_count, self.product_count = math.inf, 0  # the fewest, and the most, so far
        self.modes: groups.Modes | None = None  # of all rows
        self.has_small_overlap, self.middle_entry_count = False, 0

    def check_counts(self, view: int) -> None:
        crew, min_count, is_fold = self.crew, self.policy.min_count, self.modes is not None
        row_counts = groups.evaluate_counts(crew, view, _count_rows, np.sum)
        self.row_count = min(self.row_count, *filter(None, row_counts))
        self.check_products(self.product_count)
        modes = self.modes = self.modes or groups.find_modes(crew, view)
        where = "in a fold of the cross-validation" if is_fold else "in all, or outside one rank"
        remedies = ["use the default tuning"] if is_fold else []
        if len(thin := modes.columns[groups.find_thin_columns(crew, view, modes)]):
            names = some([self.column_names[column] for column in np.unique(thin)])
            cause = f"too few rows of {names} differ from the rest, {where}"
            remedies += ["merge those levels, or drop those terms"] * bool(thin.all())
            raise self.policy.make_refusal(cause, *remedies)
        cells = groups.find_small_cells(crew, view, modes.coded_columns, has_intercept=True)
        if cells.shape[0]:
            self.refuse_terms(cells.indices, f"singles out too few rows, {where}", *remedies)
        if not is_fold and len(np.unique(modes.columns[modes.columns > 0])) > 1:
            count, evaluate = (
                partial(groups.count_overlaps, modes),
                partial(_check_pairs, min_count),
            )
            verdicts = np.array(groups.evaluate_counts(crew, view, count, evaluate))
            self.has_small_overlap, width = bool(verdicts[:, 0].any()), len(self.term_names)
            self.middle_entry_count = verdicts[0, 1] + (width - verdicts[0, 2]) * width

    def check_local_leverage(self, view: int) -> None:
        """Refuse continuous columns that are collinear in all of a rank's rows but one."""
        assert self.modes is not None
        width = len(self.term_names)
        columns = np.setdiff1d(np.arange(1, width), self.modes.columns)
        task = self.crew.task(view, _find_local_leverage, width, np.append(0, columns))
        if len(terms := np.concatenate(self.crew.net.collect("local leverage", task))):
            self.refuse_terms(terms, "singles out one row of a rank")

    def refuse_terms(self, terms: Indices, cause: str, *remedies: str) -> None:
        names = some([self.term_names[term] for term in np.unique(terms)])
        raise self.policy.make_refusal(f"a combination of {names} {cause}", *remedies, DROP_TERMS)

    def check_products(self, column_count: int) -> None:
        self.product_count = max(self.product_count, column_count)
        if self.row_count < self.product_count + self.policy.min_count:
            cause = f"some sums would have only {self.row_count:.0f} row(s) outside one rank"
            if not self.product_count:
                raise self.policy.make_refusal(cause, "leave those rows out")
            cause += f", and the products of {self.product_count:,} terms would span them"
            raise self.policy.make_refusal(cause, "fit fewer terms", SADL_REMEDY)

    def check_magnitudes(self, view: int, mean: Floats | None) -> None:
        power = 1 if mean is None else 4
        is_dominated = self._find_dominated(
            view, partial(_read_columns, len(self.column_names), mean, power), power
        )
        names = [self.column_names[column] for column in np.flatnonzero(is_dominated[:-1])]
        if is_dominated[-1]:
            raise self.policy.make_refusal("one weight dominates every sum", "cap the weights")
        if names:
            remedies = ["correct or transform those columns, as by a logarithm"]
            remedies += [SADL_REMEDY + ", if it is a gross error"] * (not is_dominated[1:].any())
            cause = f"an extreme value of {some(names)} would dominate its sums"
            raise self.policy.make_refusal(cause, *remedies)

    def check_scores(self, sample: Sample, point: Point) -> None:
        if self._find_dominated(sample.view, partial(_read_scores, point), power=3).any():
            raise self.policy.make_refusal(
                "one residual would dominate the sums for the variances",
                "correct or transform the response",
                SADL_REMEDY,
            )

    def check_reciprocals(self, sample: Sample, max_response: float) -> None:
        if self._find_dominated(sample.view, partial(_read_reciprocals, max_response), 1).any():
            raise self.policy.make_refusal(
                f"a value of {self.column_names[0]!r} that is very near the end of its range would "
                "dominate a sum of reciprocals",
                "round the response to fewer decimals",
            )

    def allows_step(self, sample: Sample, coef: Floats, loss: Loss, since: Point) -> bool:
        """After a step that overshoots, one row's exponential can be the whole gradient."""
        if not loss.is_smooth:
            return True
        bound = counts.DOMINANCE_RATIO * max(since.scale, since.curvature)
        return not sample.total("large scores", _count_large_scores, coef, loss, bound)[0]

    def check_information(self, sample: Sample, point: Point) -> None:
        """Near separation, the rows beside the boundary carry all of the curvature."""
        if not point.loss.is_smooth or point.rise > 0 or not sample.intercept:
            return
        mean = sample.moments.mean[:1]
        null_curvature = point.loss.curvature(mean, np.array([point.loss.link(mean[0])]), 0.0)[0]
        if sample.size * point.curvature < self.policy.min_count * null_curvature / 2:
            raise self.policy.make_refusal(
                "the terms separate the response, and sums would rest on the rows at the boundary",
                "drop the terms that predict the response perfectly",
            )

    def restrict_covariance(self, wanted: Wanted, tested: Indices, needs_all: bool) -> Wanted:
        """Where two terms overlap in few rows, the whole sandwich would show their residuals."""
        if not self.has_small_overlap:
            return wanted
        joint = wanted.joint if needs_all else tested
        # The root has one equation for each entry, and one in the residuals' sum of squares.
        equation_count = len(wanted.targets) + math.comb(len(joint), 2) + 1
        if equation_count >= self.middle_entry_count or len(joint) == len(self.term_names):
            raise self.policy.make_refusal(
                "two terms overlap in too few rows, whose residuals the variances would show",
                "do without covariance=True and simultaneous=True" if needs_all else DROP_TERMS,
            )
        return replace(wanted, joint=joint)

    def _find_dominated(
        self, view: int, read: Callable[[OwnRows], Iterator[Floats]], power: int
    ) -> np.ndarray:
        evaluate = partial(counts.find_dominated, power=power, min_count=self.policy.min_count)
        count = partial(_count_magnitudes, read)
        return np.any(groups.evaluate_counts(self.crew, view, count, evaluate), axis=0)


def _count_rows(rows: OwnRows) -> Floats:
    return np.array([float(sum(map(len, groups.iterate_weighted_runs(rows))))])


def _check_pairs(min_count: int, gram: Floats) -> tuple[bool, int, int]:
    """Also return the indicators' nonzero entries in the sandwich's middle, and their number."""
    entry_count = 1 + np.count_nonzero(np.triu(gram[1:, 1:]))
    return counts.has_small_overlap(gram, min_count), int(entry_count), len(gram)


def _find_local_leverage(rows: OwnRows, width: int, columns: Indices) -> Indices:
    if len(columns) < 3 or _count_rows(rows) < 2 * len(columns):
        return columns[:0]
    model = Model(True, np.ones(width, bool))
    sample = standardise(Crew.alone(OwnRows(rows.runs, Placement())), 0, model)
    columns = columns[sample.active[columns]]
    return find_leverage_directions(sample, PartialGram(sample), columns, True).nonzero()[1]


def _count_magnitudes(read: Callable[[OwnRows], Iterator[Floats]], rows: OwnRows) -> Floats:
    """The first block is empty, and gives the shape on a rank with no rows."""
    blocks = read(rows)
    return sum(map(counts.count_magnitudes, blocks), counts.count_magnitudes(next(blocks)))


def _read_columns(width: int, mean: Floats | None, power: int, rows: OwnRows) -> Iterator[Floats]:
    """Iterate over the response, the terms and the constant, scaled for their weighted `power`."""
    yield np.empty((0, width + 1))
    for long_run in groups.iterate_weighted_runs(rows):
        for run in long_run.cut(BATCH_CELLS // width + 1):
            constant = np.full(len(run), float(mean is None))
            values = np.column_stack([run.y, run.x[run.start : run.start + len(run)], constant])
            if mean is not None:
                values[:, :-1] -= mean
            values *= run.weights[:, None] ** (1 / power)
            yield values


def _read_scores(point: Point, rows: OwnRows) -> Iterator[Floats]:
    yield np.empty((0, 1))
    for batch in rows.batches():
        scores = batch.weights * point.loss.score(batch.y, batch.eta(point.coef))
        yield scores[:, None] * (rows.units.size / point.noise)


def _read_reciprocals(max_response: float, rows: OwnRows) -> Iterator[Floats]:
    yield np.empty((0, 2))
    for run in groups.iterate_weighted_runs(rows):
        distances = np.abs(run.y[:, None] - [0, max_response])
        yield run.weights[:, None] / np.where(distances > 0, distances, np.inf)


def _count_large_scores(rows: OwnRows, coef: Floats, loss: Loss, bound: float) -> list[float]:
    scores = (batch.weights * loss.score(batch.y, batch.eta(coef)) for batch in rows.batches())
    return [sum(int(np.count_nonzero(np.abs(batch) > bound)) for batch in scores)]
