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

from ..arrays import Floats, Integers
from ..design.blocks import over_blocks
from ..design.frame import ModelFrame, Rows
from ..errors import Notice, quoted
from ..numerics.covariance import Covariance, CovarianceType
from .inference import LeastSquaresInference
from .model import Model
from .robust import autocorrelated, heteroskedastic

_CLEAR_P_VALUE = 0.001
_LEAST_CHANGE = 0.2
"""A fault matters if it moves a standard error or an estimate by this share of that error."""
_MANY_ROWS, _STRIDE = 200_000, 11
"""Of more rows than this, a test reads every 11th. Few designs repeat with that period."""
_INDEPENDENT = ("classical", "HC0", "HC1", "HC2", "HC3")
"""The covariances that take each row's noise to be independent of the others'."""
_SORTED_SHARE = 0.1
"""Rows are sorted by a column, perhaps within a few groups, if fewer than this share go back."""
_LEAST_ROWS_PER_LAG = 4
"""With more lags than this allows, HAC's errors shrink again."""

# The columns that are summed for least squares: the centred fitted value, the residual, the next
# row's residual, the absolute values of the first two, and 1.
_FITTED, _RESIDUAL, _NEXT, _FAR, _SIZE, _ONE = range(6)


def is_clear(p_value: float, n_tests: int = 1) -> bool:
    """Whether a p-value, which may be the least of several, is too small to be chance."""
    return p_value * n_tests < _CLEAR_P_VALUE


def matters(change: float) -> bool:
    """`change` is in standard errors."""
    return abs(change) >= _LEAST_CHANGE


def stride_for(n: int, frame: ModelFrame) -> int:
    """How far apart the rows are that a test reads, if it could read n observations in all."""
    return _STRIDE if n > _MANY_ROWS and frame.frequencies is None else 1


@dataclass
class Checks:
    """The checks of one model. This class has none, and only reads the residuals."""

    model: Model

    def read(self, block: Floats, frame: ModelFrame) -> tuple[Floats, Any]:
        """The weighted residuals of a block, which is overwritten, and its sums for the tests."""
        return frame.weighting.whitened(self.model.residuals(block, frame)), None

    def warnings(self, block_sums: Sequence[Any], rows: Rows) -> list[Notice]:
        """Only a test that is clear reads the rows again."""
        return []


def checks_of(model: Model) -> Checks:
    inference = model.inference
    if not isinstance(inference, LeastSquaresInference):
        from .mixed_checks import MixedChecks  # at first use, as the grouped estimators load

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

    A residual's size is used and not its square, so that no outlier speaks for all the rows.
    """

    kind: CovarianceType
    mean_response: float

    def read(self, block: Floats, frame: ModelFrame) -> tuple[Floats, Floats]:
        """The sums are the cross-products of the six columns, in units of σ."""
        stride = stride_for(self.model.triangle.n, frame)
        fitted, residuals = self._split(block, frame, stride)
        weighted = frame.weighting.whitened(residuals)
        columns, following = np.zeros((6, len(fitted))), weighted[1::stride]
        columns[_FITTED], columns[_RESIDUAL] = fitted, weighted[::stride]
        if frame.frequencies is None:  # With them, rows have no order.
            columns[_NEXT, : len(following)] = following
        columns /= self.model.noise.sigma
        np.abs(columns[:_NEXT], out=columns[_FAR:_ONE])
        columns[_ONE] = 1
        counted = columns if frame.frequencies is None else columns * frame.frequencies
        return weighted, counted.dot(columns.T)

    def _split(self, block: Floats, frame: ModelFrame, stride: int) -> tuple[Floats, Floats]:
        """The centred fitted values of the rows that are read, and the residuals of all."""
        model = self.model
        if model.design.terms.n_instrumented:
            # An instrumented column holds some of the noise, so only its first stage's fit is used.
            assert model.projection is not None
            whitened = model.projection.whiten(block, frame)
            return whitened[::stride, :-1] @ model.solution.projections[:, -1], whitened[:, -1]
        centred = block[::stride, -1] - self.mean_response
        residuals = model.residuals(block, frame)
        return centred - residuals[::stride], residuals

    def warnings(self, block_sums: Sequence[Floats], rows: Rows) -> list[Notice]:
        sums, notices = sum(block_sums[1:], block_sums[0]).tolist(), []
        n = sums[_ONE][_ONE]
        if self.kind == "classical":
            # Glejser's test, for a spread that grows along the fitted values or towards both ends.
            along, outward = _correlation(sums, _FITTED, _SIZE), _correlation(sums, _FAR, _SIZE)
            # With skewed noise the fit's own error moves the sizes, as if there were fewer rows.
            effective_n = n / (1 + _correlation(sums, _RESIDUAL, _SIZE) ** 2)
            if is_clear(_p_value(max(abs(along), abs(outward)), effective_n), n_tests=2):
                notices += self._uneven_noise(rows)
        serial = _correlation(sums, _RESIDUAL, _NEXT)
        if serial > 0 and self.model.effects is None and is_clear(_p_value(serial, n) / 2):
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
            f"Neighbouring rows have like residuals (their correlation is {correlation:.2f}), so"
            " the standard errors and p-values cannot be trusted. If the rows are in time order,"
            f' fit again with `covariance: "HAC"` and `lags: {lags}`, which makes {change}.'
            " If they come in groups, such as people or sites, name that column as `cluster`."
            " If they are sorted by a predictor, the formula may lack a curve."
        )
        return [Notice("serial_correlation", message)]

    def _is_sorted_by_response(self, rows: Rows) -> bool:
        """A series that only rises is not so sorted, if a predictor such as its time shows that."""

        def step(block: Floats, frame: ModelFrame) -> Integers:
            later, earlier = block[1:], block[:-1]
            moves = np.array([later > earlier, later < earlier, later == earlier])
            return np.asarray(moves.sum(axis=1))

        rises, falls, ties = np.sum(list(over_blocks(self.model.design, rows, step)), axis=0)
        reversals = np.minimum(rises, falls)
        has_time = (reversals + ties == 0)[:-1].any()
        return bool(reversals[-1] < _SORTED_SHARE * self.model.triangle.n and not has_time)

    def _change_under(self, covariance: Covariance) -> str | None:
        """The greatest change in a standard error, in words. None if it does not matter."""
        model, contrasts = self.model, self.model.design.contrasts()
        remedied = LeastSquaresInference(model.design, model.solution, covariance)
        ratios = remedied.estimate(contrasts).std_error / model.estimate(contrasts).std_error
        changes = np.nan_to_num(np.abs(ratios - 1))
        if not matters(changes.max(initial=0)):
            return None
        index = changes.argmax()
        name = quoted(model.design.names[index])
        return f"the standard error of {name} {ratios[index]:.2f} times as large"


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


def _p_value(correlation: float, n: float) -> float:
    """Two-sided, for n pairs."""
    return math.erfc(abs(correlation) * math.sqrt(n / 2))


def _suitable_lags(correlation: float, n: int) -> int:
    """Andrews's (1991) choice for Bartlett's kernel, if the noise is autoregressive of order 1."""
    persistence = 2 * correlation / max(1 - correlation**2, 1 / n)
    return min(math.ceil(1.1447 * (persistence**2 * n) ** (1 / 3)), n // _LEAST_ROWS_PER_LAG)
