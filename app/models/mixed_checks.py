"""The checks of a mixed model: that a fixed slope is the same in every level, and between them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, chdtrc

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.design import Design
from ..design.frame import ModelFrame, Rows
from ..design.grouping import Grouping
from ..errors import Notice, quoted
from ..formula.editing import with_absorbed_group, with_random_slope
from .checks import Checks, is_clear, matters, rows_to_read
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
_MOST_SIGMAS = 2
"""F takes outliers for slopes, so a robust test must agree, on residuals that are clipped here."""
_ROBUST_LENIENCY = 5
"""That test has less power, so its p-value may be this many times as large."""


class _FixedSlopes(NamedTuple):
    """The k columns of main effects that have no random slope in one grouping."""

    grouping: Grouping
    terms: list[str]
    """The term of each column."""
    columns: list[int]
    """Their indices in a block."""

    @property
    def level_stride(self) -> int:
        """How far apart the levels are that are read."""
        return math.ceil(self.grouping.size / _MOST_LEVELS)


class _WithinLevels(NamedTuple):
    """Each level's regressions of its residuals, over σ, on each of k columns alone."""

    information: Floats
    """`(k, n_levels)`: the column's sum of squares about the level's mean, or 0 if it is flat."""
    explained: Floats
    """`(k,)`: the sum of squares that all the levels' slopes explain."""
    level_rss: Floats
    """`(n_levels,)`: the residuals' sum of squares about the level's mean."""
    level_dfs: Floats
    """`(n_levels,)`."""


class _Finding(NamedTuple):
    p_value: float
    change: float
    """How far the remedy would move an estimate or its error, in standard errors."""
    name: str
    grouping: Grouping


class MixedChecks(Checks):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        assert isinstance(model.effects, RandomEffects)
        self._effects = model.effects
        candidates = (_fixed_slopes(model.design, each) for each in model.effects.fitted_groupings)
        self._fixed_slopes = [slopes for slopes in candidates if slopes.columns]

    def read(self, block: Floats, frame: ModelFrame) -> tuple[Floats, list[Floats]]:
        columns = [block[:, slopes.columns] for slopes in self._fixed_slopes]
        residuals = self.model.residuals(block, frame)
        sums = [
            _level_sums(self.model, slopes, predictors, residuals, frame)
            for slopes, predictors in zip(self._fixed_slopes, columns, strict=True)
        ]
        return frame.weighting.equalised(residuals), sums

    def warnings(self, block_sums: Sequence[list[Floats]], rows: Rows) -> list[Notice]:
        notices, terms = [], self.model.design.terms
        varying = _worst(list(self._varying_slopes(block_sums, rows)))
        if varying is not None:
            written, remedy = with_random_slope(terms, varying.grouping.names, varying.name)
            message = (
                f"The effect of {quoted(varying.name)} differs between the levels of"
                f" {quoted(varying.grouping.name)}, but the model gives them all the same one, so"
                " its standard error and p-value are too small. Give it a random slope: write"
                f" {remedy} in place of {written}."
            )
            notices.append(Notice("slopes_vary", message))
        confounded = _worst(list(self._confounded_slopes()))
        if confounded is not None:
            message = (
                f"The effect of {quoted(confounded.name)} within the levels of"
                f" {quoted(confounded.grouping.name)} differs from that between them, and its"
                " estimate is a blend of the two. For both effects, add a predictor that holds each"
                " level's mean of it. For the effect within a level alone, fit"
                f" {with_absorbed_group(terms, confounded.grouping.names)}"
            )
            notices.append(Notice("group_confounding", message))
        return notices

    def _varying_slopes(self, block_sums: Sequence[list[Floats]], rows: Rows) -> Iterator[_Finding]:
        for slopes, by_block in zip(self._fixed_slopes, zip(*block_sums, strict=True), strict=True):
            sums = sum(by_block[1:], by_block[0])
            within = _within_levels(sums)
            p_values, noise_variances = _f_tests(within)
            changes = np.zeros(len(p_values))
            if any(map(is_clear, p_values)):
                changes = self._error_changes(slopes, within, noise_variances, n_read=sums[0].sum())
                robust = _robust_p_values(_within_levels(self._clipped_sums(slopes, rows)))
                p_values = np.maximum(p_values, robust / _ROBUST_LENIENCY)
            for p_value, change, term in zip(p_values, changes, slopes.terms, strict=True):
                yield _Finding(p_value, change, name=term, grouping=slopes.grouping)

    def _clipped_sums(self, slopes: _FixedSlopes, rows: Rows) -> Floats:
        model = self.model

        def step(block: Floats, frame: ModelFrame) -> Floats:
            predictors = block[:, slopes.columns]
            most = _MOST_SIGMAS * model.noise.sigma / frame.weighting.equalised(np.ones(frame.n))
            clipped = model.residuals(block, frame).clip(-most, most)
            return _level_sums(model, slopes, predictors, clipped, frame)

        return np.asarray(sum(over_blocks(model.design, rows, step)))

    def _error_changes(
        self, slopes: _FixedSlopes, within: _WithinLevels, noise_variances: Floats, n_read: float
    ) -> Floats:
        """`(k,)`: the share by which a random slope would raise each coefficient's error."""
        solution, information = self.model.solution, within.information
        share_read = n_read / solution.n
        total = information.sum(axis=1)
        typical = np.square(information).sum(axis=1) / total
        # This is DerSimonian and Laird's estimate by moments, as in a meta-analysis of the levels.
        excess = within.explained - _slopes_df(within) * noise_variances
        slope_variances = excess / (total - typical)
        whole_level = typical / (share_read * slopes.level_stride)
        added_variance = noise_variances - 1 + slope_variances * whole_level
        # That counts for less if the coefficient's error is not all from within the levels.
        loadings = solution.loadings[slopes.columns, :-1]
        variances = np.square(loadings * solution.centred_norms[slopes.columns, None]).sum(axis=1)
        ratio_to_within = variances * total / share_read
        within_share = np.minimum(ratio_to_within, 1 / ratio_to_within)
        return np.asarray(np.sqrt(1 + within_share * added_variance) - 1)

    def _confounded_slopes(self) -> Iterator[_Finding]:
        names = self.model.design.names
        for grouping, tests in zip(self._effects.groupings, self._effects.mundlak, strict=True):
            for p_value, change, name in zip(tests.p_value, tests.change, names, strict=True):
                yield _Finding(p_value, change, name=name, grouping=grouping)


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


def _level_sums(
    model: Model, slopes: _FixedSlopes, predictors: Floats, residuals: Floats, frame: ModelFrame
) -> Floats:
    """`(4 + 3 k, n_levels)`: the counts, and then the weighted sums of 1, e, e², x, x² and xe.

    Here e is the residual over σ, and x is each of the k `predictors`.
    """
    level_stride = slopes.level_stride
    rows = rows_to_read(frame, model.triangle.n // level_stride)
    codes = slopes.grouping.codes(frame)[rows]
    if level_stride > 1:
        is_chosen = codes % level_stride == 0
        rows, codes = np.arange(frame.n)[rows][is_chosen], codes[is_chosen] // level_stride
    # At a norm of 1, the columns' squares stay in range whatever their units.
    centred = predictors[rows] - model.triangle.centre[slopes.columns]
    x = (centred / model.solution.centred_norms[slopes.columns]).T
    e = residuals[rows] / model.noise.sigma
    weighting, n_levels = frame.take(rows).weighting, min(slopes.grouping.size, _MOST_LEVELS)
    weights = weighting.weights()
    summands = [e, e * e, *x, *(x * x), *(x * e)]
    if weights is not None:
        summands = [weights * summand for summand in summands]
    summed = (weighting.frequencies, weights, *summands)
    return np.array([np.bincount(codes, each, n_levels) for each in summed], float)


def _within_levels(sums: Floats) -> _WithinLevels:
    counts, weights, sum_e, sum_ee = sums[:4]
    sum_x, sum_xx, sum_xe = sums[4:].reshape(3, -1, len(counts))
    weights = np.where(weights > 0, weights, 1)
    mean_x = sum_x / weights
    information = sum_xx - mean_x * sum_x
    varies = information > _NO_SHARE * sum_xx
    explained = np.square(sum_xe - mean_x * sum_e) / information
    return _WithinLevels(
        information=information * varies,
        explained=explained.sum(axis=1, where=varies),
        level_rss=sum_ee - sum_e * sum_e / weights,
        level_dfs=np.maximum(counts - 1, 0),
    )


def _slopes_df(within: _WithinLevels) -> Floats:
    """`(k,)`: the levels that have a slope, less one for the fixed slope."""
    return np.asarray((within.information > 0).sum(axis=1) - 1)


def _f_tests(within: _WithinLevels) -> tuple[Floats, Floats]:
    """Each column's p-value that no level has a slope, and the variance that such slopes leave."""
    within_df, slopes_df = within.level_dfs.sum(), _slopes_df(within)
    # Other random effects shrink the residuals, which then understate the noise.
    rss = max(within.level_rss.sum(), within_df)
    can_be_tested = (slopes_df > 0) & (slopes_df < within_df - 1)
    remaining_df = np.where(can_be_tested, within_df - slopes_df, np.nan)
    remaining = rss - within.explained
    return betainc(remaining_df / 2, slopes_df / 2, remaining / rss), remaining / remaining_df


def _robust_p_values(within: _WithinLevels) -> Floats:
    """The same test, given each level's RSS, of which the share that a slope explains is a beta.

    Their sum is taken as a multiple of chi-squared with the same mean and variance.
    """
    level_dfs = within.level_dfs
    level_means = within.level_rss * (within.information > 0) / np.maximum(level_dfs, 1)
    mean = level_means.sum(axis=1)
    variance = np.square(level_means) @ (2 * np.maximum(level_dfs - 1, 0) / (level_dfs + 2))
    scale = variance / (2 * mean)
    return np.asarray(chdtrc(mean / scale, within.explained / scale))


def _worst(findings: Sequence[_Finding]) -> _Finding | None:
    """The greatest fault that is clear and matters. A p-value of NaN is no test."""
    tested = [finding for finding in findings if not math.isnan(finding.p_value)]
    faults = [
        finding
        for finding in tested
        if is_clear(finding.p_value, len(tested)) and matters(finding.change)
    ]
    return max(faults, key=lambda fault: abs(fault.change), default=None)
