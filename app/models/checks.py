"""Checks of whether the fitted rows speak clearly against their model.

The pass that finds the residuals' quantiles also adds up a few sums, from which each check makes
its test. A check warns only if that test is clear and the fault matters: the remedy must change a
standard error or an estimate by a good part of that error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betainc

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.design import INTERCEPT
from ..design.frame import ModelFrame, Rows
from ..errors import Notice, quoted
from ..numerics.covariance import Covariance, CovarianceType
from ..tables.table import Selection
from .inference import LeastSquaresInference
from .model import Model
from .robust import autocorrelated, heteroskedastic

_CLEAR_P_VALUE = 0.001
_LEAST_CHANGE = 0.2
"""A fault matters if it moves a standard error or an estimate by this share of that error."""
_MANY_ROWS = 200_000
"""Of more rows than this, a test reads a sample."""
_SAMPLE_SPACING = 11.0902
"""Not a whole number, so that a sample meets every year of a panel, however many there are."""
_INDEPENDENT = ("classical", "HC0", "HC1", "HC2", "HC3")
"""The covariances that take each row's noise to be independent of the others'."""
_MOST_TURNS_PER_ROW, _LEAST_STEPS_PER_TURN = 0.1, 3
"""A column that is sorted within groups turns back only between them: seldom, and by a long way."""
_LEAST_ROWS_PER_LAG = 4
"""With more lags than this allows, HAC's errors shrink again."""

# The columns whose cross-products are summed for least squares. The fitted value is centred.
_FITTED, _RESIDUAL, _NEXT_RESIDUAL, _ABS_FITTED, _ABS_RESIDUAL, _ONE = range(6)


def is_clear(p_value: float, n_tests: int = 1) -> bool:
    """Whether a p-value, which may be the least of several, is too small to be chance."""
    return p_value * n_tests < _CLEAR_P_VALUE


def matters(change: float) -> bool:
    """`change` is in standard errors."""
    return abs(change) >= _LEAST_CHANGE


def rows_to_read(frame: ModelFrame, n: int) -> Selection:
    """The rows of a block that a test reads, out of n in all. A sample leaves out the last."""
    if n <= _MANY_ROWS or frame.frequencies is not None:
        return slice(None)
    return np.arange(0, frame.n - 1, _SAMPLE_SPACING).astype(int)


@dataclass
class Checks:
    """The checks of one model. A model that has none gets this base class."""

    model: Model

    def read(self, block: Floats, frame: ModelFrame) -> tuple[Floats, Any]:
        """The weighted residuals of a block, which is overwritten, and its sums for the tests."""
        return frame.weighting.equalised(self.model.residuals(block, frame)), None

    def warnings(self, block_sums: Sequence[Any], rows: Rows) -> list[Notice]:
        """What the checks find, from each block's sums. Only a clear test reads `rows` again."""
        return []


def checks_of(model: Model) -> Checks:
    inference = model.inference
    if not isinstance(inference, LeastSquaresInference):
        from .mixed_checks import MixedChecks  # late, so that a plain fit starts quickly

        return MixedChecks(model)
    if model.noise.is_perfect or inference.covariance.kind not in _INDEPENDENT:
        return Checks(model)
    mean_response = model.triangle.centre.item(-1)
    if model.effects is not None:  # They were swept out of the triangle, and the mean with them.
        mean_response += model.mean_effect(np.zeros(len(model.design.names)))
    return _NoiseChecks(model, inference.covariance.kind, mean_response)


@dataclass
class _NoiseChecks(Checks):
    """Whether the noise of least squares is even, and independent from one row to the next.

    The spread is that of absolute residuals, as one outlier's square could speak for all the rows.
    """

    kind: CovarianceType
    mean_response: float

    def read(self, block: Floats, frame: ModelFrame) -> tuple[Floats, Floats]:
        """The sums are the cross-products of the six columns, in units of σ."""
        chosen = rows_to_read(frame, self.model.triangle.n)
        fitted, residuals = self._fitted_and_residuals(block, frame, chosen)
        weighted = frame.weighting.equalised(residuals)
        columns = np.zeros((6, len(fitted)))
        columns[_FITTED], columns[_RESIDUAL] = fitted, weighted[chosen]
        if frame.frequencies is None:  # With them, rows have no order.
            following = weighted[1:][chosen]
            columns[_NEXT_RESIDUAL, : len(following)] = following
        columns /= self.model.noise.sigma
        np.abs(columns[:_NEXT_RESIDUAL], out=columns[_ABS_FITTED:_ONE])
        columns[_ONE] = 1
        counted = columns if frame.frequencies is None else columns * frame.frequencies
        return weighted, counted.dot(columns.T)

    def _fitted_and_residuals(
        self, block: Floats, frame: ModelFrame, chosen: Selection
    ) -> tuple[Floats, Floats]:
        """The centred fitted values of the chosen rows, and the residuals of all."""
        model = self.model
        if model.design.terms.n_instrumented:
            # An instrumented column holds some of the noise, so only its first stage's fit is used.
            assert model.projection is not None
            whitened = model.projection.whiten(block, frame)
            return whitened[chosen, :-1] @ model.solution.projections[:, -1], whitened[:, -1]
        centred = block[:, -1][chosen] - self.mean_response
        residuals = model.residuals(block, frame)
        return centred - residuals[chosen], residuals

    def warnings(self, block_sums: Sequence[Floats], rows: Rows) -> list[Notice]:
        sums = sum(block_sums[1:], block_sums[0]).tolist()
        notices = []
        if self.kind == "classical" and is_clear(_glejser_p_value(sums), n_tests=2):
            notices += self._uneven_noise(rows)
        serial = _correlation(sums, _RESIDUAL, _NEXT_RESIDUAL)
        could_be_series = serial > 0 and self.model.effects is None
        if could_be_series and is_clear(_serial_p_value(serial, n=sums[_ONE][_ONE])):
            notices += self._serial_correlation(serial, rows)
        return notices

    def _uneven_noise(self, rows: Rows) -> list[Notice]:
        assert self.model.projection is not None
        # HC3 needs each row's leverage, which many absorbed effects put out of reach.
        kind: CovarianceType = "HC3" if self.model.effects is None else "HC1"
        change = self._change_under(heteroskedastic(self.model.projection, rows, kind))
        if change is None:
            return []
        message = (
            "The residuals spread more widely at some fitted values than at others, so the"
            " standard errors and p-values cannot be trusted. Fit again with"
            f' `covariance: "{kind}"`, which allows for that, and makes {change}.'
        )
        return [Notice("uneven_noise", message)]

    def _serial_correlation(self, correlation: float, rows: Rows) -> list[Notice]:
        assert self.model.projection is not None
        if self._is_sorted_by_response(rows):
            return []
        lags = _suitable_lags(correlation, self.model.triangle.n)
        change = self._change_under(autocorrelated(self.model.projection, rows, lags))
        if change is None:
            return []
        message = (
            f"Neighbouring rows have similar residuals (their correlation is {correlation:.2f}), so"
            " the standard errors and p-values cannot be trusted. If the rows are in time order,"
            f' fit again with `covariance: "HAC"` and `lags: {lags}`, which makes {change}.'
            " If they come in groups, such as people or sites, name that column as `cluster`."
            " If they are sorted by a predictor, the formula may lack a curve."
        )
        return [Notice("serial_correlation", message)]

    def _is_sorted_by_response(self, rows: Rows) -> bool:
        """A series with a trend also mostly rises, but has small falls or a predictor for time."""

        def step(block: Floats, frame: ModelFrame) -> Floats:
            """`(5, width)`: each column's rises, falls and ties, and its total rise and fall."""
            moves = np.diff(block, axis=0)
            summands = [moves > 0, moves < 0, moves == 0, moves.clip(min=0), -moves.clip(max=0)]
            return np.array([summand.sum(axis=0) for summand in summands])

        sums = sum(over_blocks(self.model.design, rows, step), np.zeros(()))
        rises, falls, ties, total_rise, total_fall = sums
        n_turns = np.minimum(rises, falls)
        has_time = (n_turns + ties == 0)[:-1].any()
        backward, forward = sorted([total_rise[-1], total_fall[-1]])
        turns_per_row = n_turns[-1] / self.model.triangle.n
        turns_far = backward >= _LEAST_STEPS_PER_TURN * turns_per_row * forward
        return bool(turns_per_row < _MOST_TURNS_PER_ROW and turns_far and not has_time)

    def _change_under(self, covariance: Covariance) -> str | None:
        """The greatest change in a standard error, in words. None if none matters."""
        model, contrasts = self.model, self.model.design.contrasts()
        remedied = LeastSquaresInference(model.design, model.solution, covariance)
        ratios = remedied.estimate(contrasts).std_error / model.estimate(contrasts).std_error
        changes = zip(model.design.names, (ratios - 1).tolist(), strict=True)
        large = {name: change for name, change in changes if matters(change)}
        if not large:
            return None
        # Few readers care for the intercept, so it is named only if nothing else changes.
        name = max(large, key=lambda name: (name != INTERCEPT, abs(large[name])))
        direction = "larger" if large[name] > 0 else "smaller"
        return f"the standard error of {quoted(name)} {abs(large[name]):.0%} {direction}"


def _correlation(sums: list[list[float]], first: int, second: int) -> float:
    """Of two columns, from the cross-products of all. It is 0 if either is constant."""
    totals = sums[_ONE]
    first_mean, second_mean = totals[first] / totals[_ONE], totals[second] / totals[_ONE]
    first_sum_sq = sums[first][first] - first_mean * totals[first]
    second_sum_sq = sums[second][second] - second_mean * totals[second]
    if not (first_sum_sq > 0 and second_sum_sq > 0):
        return 0.0
    product = sums[first][second] - first_mean * totals[second]
    return product / math.sqrt(first_sum_sq * second_sum_sq)


def _glejser_p_value(sums: list[list[float]]) -> float:
    """The lesser of two: for a spread that grows along the fitted values, and towards both ends."""
    along = _correlation(sums, _FITTED, _ABS_RESIDUAL)
    outward = _correlation(sums, _ABS_FITTED, _ABS_RESIDUAL)
    # With skewed noise the fit's own error moves the absolute values, as if there were fewer rows.
    effective_n = sums[_ONE][_ONE] / (1 + _correlation(sums, _RESIDUAL, _ABS_RESIDUAL) ** 2)
    return math.erfc(max(abs(along), abs(outward)) * math.sqrt(effective_n / 2))


def _serial_p_value(correlation: float, n: float) -> float:
    """The one-sided t-test. Fitting a mean lowers the residuals' correlation by about 1/n."""
    unexplained = max(1 - (correlation + 1 / n) ** 2, 0)
    return float(betainc(n / 2, 0.5, unexplained)) / 2


def _suitable_lags(correlation: float, n: int) -> int:
    """Andrews's (1991) choice for Bartlett's kernel, if the noise is autoregressive of order 1."""
    persistence = 2 * correlation / max(1 - correlation**2, 1 / n)
    return min(math.ceil(1.1447 * (persistence**2 * n) ** (1 / 3)), n // _LEAST_ROWS_PER_LAG)
