"""What a model remembers of its predictors: their ranges, means and levels' shares."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from .blocks import level_codes
from .design import Design
from .frame import ModelFrame


class InputSummary(NamedTuple):
    """Rows count by their frequencies. Precision weights play no part."""

    n: int
    ranges: Floats
    """The least and then the greatest value of each of the design's `ranged_inputs`."""
    means: Floats | None
    """Of the same inputs. None in a model of format 1, as are the counts."""
    counts: Floats | None
    """The rows at each level of each of the design's `factors`, end to end."""

    def level_counts(self, design: Design) -> dict[str, Floats]:
        """By the text of each factor."""
        if self.counts is None or not design.factors:
            return {}
        texts = [factor.text for factor in design.factors]
        ends = np.cumsum([len(design.levels[text]) for text in texts])
        return dict(zip(texts, np.split(self.counts, ends[:-1]), strict=True))

    def is_outside(self, design: Design, block: Floats, frame: ModelFrame) -> Mask:
        """Whether each new row has a predictor beyond its fitted range."""
        values = input_values(design, block, frame).T
        outside: Mask = np.logical_or.reduce(
            (values < self.ranges[0]) | (values > self.ranges[1]), 1
        )
        return outside


def summarise_inputs(design: Design, block: Floats, frame: ModelFrame) -> InputSummary:
    values, frequencies = input_values(design, block, frame), frame.frequencies
    n = frame.weighting.count(frame.n)
    ranges = np.array((np.minimum.reduce(values, 1), np.maximum.reduce(values, 1)))
    means = values.dot((block[:, 0] if frequencies is None else frequencies) / n)
    counts = [
        np.bincount(
            level_codes(factor, design, frame), frequencies, len(design.levels[factor.text])
        )
        for factor in design.factors
    ]
    return InputSummary(
        n, ranges, means, np.concatenate(counts, dtype=float) if counts else means[:0]
    )


def merge_inputs(parts: Sequence[InputSummary]) -> InputSummary:
    if len(parts) == 1:
        return parts[0]
    sizes, ranges, means, counts = zip(*parts, strict=True)
    n, extremes = sum(sizes), np.array([np.min(ranges, 0)[0], np.max(ranges, 0)[1]])
    if any(part.means is None for part in parts):
        return InputSummary(n, extremes, None, None)
    return InputSummary(n, extremes, np.divide(sizes, n) @ np.array(means), np.sum(counts, 0))


def input_values(design: Design, block: Floats, frame: ModelFrame) -> Floats:
    """One row for each of the design's `ranged_inputs`."""
    if not design.derived_terms and len(design.ranged_inputs) == design.width - 2:
        return block.T[1:-1]  # already gathered, and in cache
    values = [frame.columns[name][0] for name in design.ranged_inputs]
    return np.array(values, float).reshape(-1, len(block))
