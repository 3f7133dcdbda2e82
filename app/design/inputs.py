"""What a model remembers of its inputs: their ranges, their means and their levels' counts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from .blocks import level_codes
from .design import Design
from .frame import ModelFrame
from .variables import numeric


class InputSummary(NamedTuple):
    """A summary of the fitted rows, which count by their frequencies but not their precision."""

    n: int
    ranges: Floats
    """`(2, k)`: the least and the greatest value of each of the design's k `ranged_inputs`."""
    means: Floats | None
    """`(k,)`, or None in a model string of format 1."""
    counts: Floats | None
    """The observations at each level, for each factor in turn. None in format 1."""
    weighted: Floats | None = None
    """The mean weight, and then the weighted mean of each ranged input and of each offset.

    It is None if there are no precisions and no offsets, and in formats 1 and 2.
    """

    def level_counts(self, design: Design) -> dict[str, Floats]:
        """The `counts` of each factor, by the factor's text."""
        if self.counts is None or not design.factors:
            return {}
        texts = [factor.text for factor in design.factors]
        ends = np.cumsum([len(design.levels[text]) for text in texts])
        return dict(zip(texts, np.split(self.counts, ends[:-1]), strict=True))

    def is_outside(self, design: Design, block: Floats, frame: ModelFrame) -> Mask:
        """Whether each new row has an input beyond its fitted range."""
        values = input_values(design, block, frame).T
        is_beyond = (values < self.ranges[0]) | (values > self.ranges[1])
        is_outside: Mask = np.logical_or.reduce(is_beyond, axis=1)
        return is_outside


def summarise_inputs(design: Design, block: Floats, frame: ModelFrame) -> InputSummary:
    values, frequencies = input_values(design, block, frame), frame.frequencies
    n = frame.weighting.count(frame.n)
    shares = (block[:, 0] if frequencies is None else frequencies) / n  # column 0 is all ones
    counts = []
    for factor in design.factors:
        n_levels = len(design.levels[factor.text])
        counts.append(np.bincount(level_codes(factor, design, frame), frequencies, n_levels))
    return InputSummary(
        n=n,
        ranges=np.array((np.minimum.reduce(values, axis=1), np.maximum.reduce(values, axis=1))),
        means=values.dot(shares),
        counts=np.concatenate(counts, dtype=float) if counts else np.empty(0),
        weighted=_weighted_means(design, values, shares, frame),
    )


def _weighted_means(
    design: Design, values: Floats, shares: Floats, frame: ModelFrame
) -> Floats | None:
    if frame.precision is None and not design.terms.offsets:
        return None
    weights = shares if frame.precision is None else shares * frame.precision
    mean_weight = weights.sum()
    shares = weights / mean_weight
    offsets = [numeric(offset, frame, design.learned) @ shares for offset in design.terms.offsets]
    return np.array([mean_weight, *values.dot(shares), *offsets])


def merge_inputs(summaries: Sequence[InputSummary]) -> InputSummary:
    if len(summaries) == 1:
        return summaries[0]
    sizes = [summary.n for summary in summaries]
    n = sum(sizes)
    ranges = np.array([summary.ranges for summary in summaries])
    widest = np.array([ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)])
    if any(summary.means is None for summary in summaries):
        return InputSummary(n=n, ranges=widest, means=None, counts=None)
    means = np.divide(sizes, n) @ np.array([summary.means for summary in summaries])
    counts = np.array([summary.counts for summary in summaries]).sum(axis=0)
    weighted = None
    if all(summary.weighted is not None for summary in summaries):
        each = np.array([summary.weighted for summary in summaries])
        weights = np.divide(sizes, n) * each[:, 0]
        weighted = np.append(weights.sum(), weights / weights.sum() @ each[:, 1:])
    return InputSummary(n=n, ranges=widest, means=means, counts=counts, weighted=weighted)


def input_values(design: Design, block: Floats, frame: ModelFrame) -> Floats:
    """The values of the design's k `ranged_inputs`, of shape `(k, n)`."""
    if not design.derived_terms and len(design.ranged_inputs) == design.width - 2:
        return block.T[1:-1]  # the block has just these columns, and is still in the cache
    values = [frame.array(name) for name in design.ranged_inputs]
    return np.array(values, float).reshape(-1, len(block))
