"""The one-sample, paired, pooled and Welch t-tests."""

from typing import Literal, NamedTuple

import numpy as np

from ..budget import claim
from ..errors import Notice, OutOfRange, Problem, counted
from ..numerics import means
from ..numerics.student import Alternative, TTest, t_test
from ..tables.json_table import Values

Method = Literal["one-sample", "paired", "pooled", "welch"]


class MeanComparison(NamedTuple):
    method: Method
    test: TTest
    df: float
    cohens_d: float
    notices: list[Notice]


def compare_means(
    method: Method, x: Values, y: Values | None, null: float, alternative: Alternative, level: float
) -> MeanComparison:
    given = [np.asarray(values, float) for values in (x, y) if values is not None]
    claim(memory=80 * len(given) * max(map(len, given)))
    masks = [~np.isnan(values) for values in given]
    if method == "paired":
        if len(masks[0]) != len(masks[1]):
            detail = f"Pairs need equal lengths, but x has {len(x)} values and y {len(masks[1])}."
            raise Problem("lengths_differ", detail)
        masks = [masks[0] & masks[1]] * 2
    samples = [values[mask] for values, mask in zip(given, masks, strict=True)]
    _check_sizes(method, [len(sample) for sample in samples])
    moments = (
        [means.differences(*samples)] if method == "paired" else list(map(means.moments, samples))
    )
    if not any(one.deviation for one in moments):
        what = "differences are" if method == "paired" else "data are"
        raise Problem(
            "constant_data", f"The {what} constant, so there is no variance to test against."
        )
    if len(moments) == 1:
        found = means.one_sample(moments[0], null)
    else:
        found = means.two_samples(moments[0], moments[1], null, pooled=method == "pooled")
    test = t_test(found.estimate, found.std_error, found.distance, found.df, level, alternative)
    if not np.isfinite(test[:3]).all():
        raise OutOfRange("The samples and `mu`")
    dropped = sum(int((~mask).sum()) for mask in masks[: len(moments)])
    noun = "pair" if method == "paired" else "value"
    notices = (
        [Notice("rows_dropped", f"Dropped {counted(dropped, noun)} with a null.")]
        if dropped
        else []
    )
    return MeanComparison(method, test, found.df, found.distance / found.deviation, notices)


def _check_sizes(method: Method, sizes: list[int]) -> None:
    is_enough = min(sizes) >= 2 or (method == "pooled" and min(sizes) == 1 and sum(sizes) > 2)
    if not is_enough:
        name = "xy"[sizes.index(min(sizes))]
        raise Problem(
            "too_few_rows",
            f"`{name}` has {counted(min(sizes), 'usable value')}, and needs at least 2.",
        )
