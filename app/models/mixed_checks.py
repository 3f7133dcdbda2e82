"""The checks of a mixed model: that a fixed slope is the same in every level, and between them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, chdtrc

from ..arrays import Floats, Integers
from ..design.design import Design
from ..design.frame import ModelFrame, Rows
from ..design.grouping import Grouping
from ..errors import Notice, quoted
from ..numerics.triangle import Weighting
from ..tables.table import Selection
from .checks import Checks, is_clear, matters, stride_for
from .model import Model
from .random_effects import FittedGrouping, RandomEffects

_MOST_LEVELS = 500
"""So many levels show any variation of a slope that matters, so the others are not read."""
_MOST_TERM_COLUMNS = 4
"""A term with more columns than this could hardly be given random slopes."""
_MOST_SLOPES = 12
"""Each slope takes three sums over the rows, so only so many of the formula's first are checked."""
_NO_SHARE = 1e-8
"""A share of a sum of squares that could be rounding alone."""


class _FixedSlopes(NamedTuple):
    """The main effects that a model takes to be the same at all the levels of a grouping."""

    grouping: Grouping
    terms: list[str]
    """The term of each column."""
    columns: list[int]
    """Their indices in a block."""

    @property
    def spacing(self) -> int:
        """How far apart the levels are that are read."""
        return math.ceil(self.grouping.size / _MOST_LEVELS)


class _Sample(NamedTuple):
    """The rows of a block that are read for one grouping."""

    rows: Selection
    codes: Integers
    n_levels: int
    predictors: Floats
    """The slopes' columns: `(k, n)`."""
    weighting: Weighting


class _LevelSums(NamedTuple):
    """Weighted sums over the rows that were read, where e is the residual over σ."""

    counts: Floats
    """The observations at each level."""
    by_level: Floats
    """The sums of c, c² and ce for each column c of [1, k slopes, e]: `(3, k + 2, n_levels)`."""


class _Finding(NamedTuple):
    p_value: float
    change: float
    """How far the remedy would move an estimate or its error, in standard errors."""
    name: str
    group: str


class MixedChecks(Checks):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert isinstance(model.effects, RandomEffects)
        self._effects = model.effects
        candidates = (_fixed_slopes(model.design, each) for each in model.effects.fitted_groupings)
        self._fixed_slopes = [slopes for slopes in candidates if slopes.columns]

    def read(self, block: Floats, frame: ModelFrame) -> tuple[Floats, list[_LevelSums]]:
        samples = [self._sample(slopes, block, frame) for slopes in self._fixed_slopes]
        residuals, sigma = self.model.residuals(block, frame), self.model.noise.sigma
        sums = [_level_sums(sample, residuals[sample.rows] / sigma) for sample in samples]
        return frame.weighting.whitened(residuals), sums

    def _sample(self, slopes: _FixedSlopes, block: Floats, frame: ModelFrame) -> _Sample:
        triangle, spacing, n_levels = self.model.triangle, slopes.spacing, slopes.grouping.size
        stride = stride_for(triangle.n // spacing, frame)
        rows: Selection = slice(None, None, stride)
        codes = slopes.grouping.codes(frame)[rows]
        if spacing > 1:
            chosen = np.flatnonzero((np.arange(n_levels) % spacing == 0)[codes])
            rows, codes = stride * chosen, codes[chosen] // spacing
        # At a norm of 1, the columns' squares stay in range whatever their units.
        scaled = (block[rows] - triangle.centre) / self.model.solution.centred_norms
        return _Sample(
            rows=rows,
            codes=codes,
            n_levels=min(n_levels, _MOST_LEVELS),
            predictors=scaled.T[slopes.columns],
            weighting=frame.take(rows).weighting,
        )

    def warnings(self, block_sums: Sequence[list[_LevelSums]], rows: Rows) -> list[Notice]:
        notices = []
        varying = _worst(list(self._varying_slopes(block_sums)))
        if varying is not None:
            message = (
                f"The effect of {quoted(varying.name)} differs between the levels of"
                f" {quoted(varying.group)}, but the model gives them all the same one, so its"
                " standard error and p-value are too small. Give it a random slope, as in"
                f" ({varying.name} | {varying.group})."
            )
            notices.append(Notice("slopes_vary", message))
        confounded = _worst(list(self._confounded_slopes()))
        if confounded is not None:
            message = (
                f"The effect of {quoted(confounded.name)} within the levels of"
                f" {quoted(confounded.group)} differs from that between them, and its estimate is a"
                " blend of the two. For the effect within a level, take out the random terms and"
                f" end the formula with | {confounded.group}. For both effects, add a predictor"
                " that holds each level's mean of it."
            )
            notices.append(Notice("group_confounding", message))
        return notices

    def _varying_slopes(self, block_sums: Sequence[list[_LevelSums]]) -> Iterator[_Finding]:
        solution = self.model.solution
        for slopes, by_block in zip(self._fixed_slopes, zip(*block_sums, strict=True), strict=True):
            sums = _LevelSums._make(map(sum, zip(*by_block, strict=True)))
            loadings = solution.loadings[slopes.columns, :-1]
            variances = np.square(loadings * solution.centred_norms[slopes.columns, None]).sum(1)
            share_read = sums.counts.sum() / solution.n
            p_values, changes = _test_slopes(
                sums, variances / share_read, share_read * slopes.spacing
            )
            for p_value, change, term in zip(p_values, changes, slopes.terms, strict=True):
                yield _Finding(p_value, change, name=term, group=slopes.grouping.name)

    def _confounded_slopes(self) -> Iterator[_Finding]:
        names = self.model.design.names
        for grouping, tests in zip(self._effects.groupings, self._effects.mundlak, strict=True):
            for p_value, change, name in zip(tests.p_value, tests.change, names, strict=True):
                yield _Finding(p_value, change, name=name, group=grouping.name)


def _fixed_slopes(design: Design, fitted: FittedGrouping) -> _FixedSlopes:
    varying = {label for term in fitted.terms for label in term.design.terms.labels}
    terms: list[str] = []
    columns: list[int] = []
    for term in design.layout:
        is_simple = len(term.codings) == 1 and len(term.columns) <= _MOST_TERM_COLUMNS
        if is_simple and term.label not in varying:
            terms += [term.label] * len(term.columns)
            columns += term.columns
    return _FixedSlopes(fitted.grouping, terms[:_MOST_SLOPES], columns[:_MOST_SLOPES])


def _level_sums(sample: _Sample, residuals: Floats) -> _LevelSums:
    """`residuals` are over σ."""
    columns = np.ones((len(sample.predictors) + 2, len(residuals)))
    columns[1:-1], columns[-1] = sample.predictors, residuals
    weights = sample.weighting.weights()
    weighted = columns if weights is None else columns * weights
    products = [*weighted, *(weighted * columns), *(weighted * residuals)]
    sums = np.array([np.bincount(sample.codes, each, sample.n_levels) for each in products], float)
    counts = np.bincount(sample.codes, sample.weighting.frequencies, sample.n_levels)
    return _LevelSums(counts.astype(float), sums.reshape(3, len(columns), -1))


def _test_slopes(sums: _LevelSums, variances: Floats, level_share: float) -> tuple[Floats, Floats]:
    """The p-value of the F that the levels' residuals have no slopes, and the error's change.

    `variances`, `(k,)`, are those that the coefficients would have from the rows that were read,
    over σ². `level_share` is the share of a level's rows that were read. The variance of the slopes
    is estimated by moments, as in DerSimonian and Laird's meta-analysis.
    """
    totals, squares, by_residual = sums.by_level
    weights = totals[0]
    means = totals / np.where(weights > 0, weights, 1)
    within = squares - means * totals
    varies = (within > _NO_SHARE * squares)[1:-1]
    information = within[1:-1] * varies
    scores = (by_residual - means * totals[-1])[1:-1]
    explained = np.where(varies, scores**2 / information, 0).sum(axis=1)

    level_dfs = np.maximum(sums.counts - 1, 0)
    within_df, slopes_df = level_dfs.sum(), varies.sum(axis=1) - 1
    # Other random effects shrink the residuals, which then understate the noise.
    rss = max(within[-1].sum(), within_df)
    can_be_tested = (slopes_df > 0) & (within_df > slopes_df + 1)
    remaining_df = np.where(can_be_tested, within_df - slopes_df, np.nan)
    p_values = betainc(remaining_df / 2, slopes_df / 2, 1 - explained / rss)
    if not is_clear(np.fmin.reduce(p_values)):
        return p_values, np.zeros(len(p_values))
    # F takes outliers for slopes, so a test that allows each level its own noise must agree.
    p_values = np.maximum(p_values, _robust_p_values(explained, within[-1] * varies, level_dfs))

    noise, total = (rss - explained) / remaining_df, information.sum(axis=1)
    typical = np.square(information).sum(axis=1) / total
    slopes_variance = (explained - slopes_df * noise) / (total - typical)
    # The slopes' variance weighs less if the coefficient's error is not all from within levels.
    share = np.minimum(variances * total, 1 / (variances * total))
    return p_values, np.sqrt(1 + share * (noise - 1 + slopes_variance * typical / level_share)) - 1


def _robust_p_values(explained: Floats, level_rss: Floats, level_dfs: Floats) -> Floats:
    """Given each level's RSS, `(k, n_levels)`, the share of it that a slope explains is a beta.

    Their sum is taken as a multiple of chi-squared with the same mean and variance.
    """
    means = level_rss / np.maximum(level_dfs, 1)
    mean = means.sum(axis=1)
    variance = np.square(means) @ (2 * np.maximum(level_dfs - 1, 0) / (level_dfs + 2))
    scale = variance / (2 * mean)
    return np.asarray(chdtrc(mean / scale, explained / scale))


def _worst(findings: Sequence[_Finding]) -> _Finding | None:
    """The greatest fault that is clear and matters. A p-value of NaN is no test."""
    tested = [finding for finding in findings if not math.isnan(finding.p_value)]
    faults = [
        finding
        for finding in tested
        if is_clear(finding.p_value, len(tested)) and matters(finding.change)
    ]
    return max(faults, key=lambda fault: abs(fault.change), default=None)
