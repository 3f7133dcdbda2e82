"""center() and scale() for many fits, where each fit learns them from its own rows.

So `arm` in `y ~ arm * center(pre)` is each group's own average effect. The constants of all the
fits are one array, `(n_calls, 3, n_groups, n_responses)`. Its first axis follows `centring_calls`
of the response's design, and its second has a `Standardise`'s mean, remainder and deviation. The
last has length 1 if all the responses have the same constants.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np

from ..arrays import Floats, Integers
from ..formula.syntax import FunctionCall
from .blocks import width_for_levels
from .design import Design
from .frame import ModelFrame, Rows, has_values
from .grouping import Grouping
from .transforms import Center, Standardise, learners
from .variables import numeric

N_CONSTANTS = 3


@dataclass(frozen=True, kw_only=True)
class _CenterByRow(Center):
    choices: Floats
    """`(3, n_choices)`."""
    choose: Callable[[ModelFrame], Integers]
    """Gives the index of each row's constants."""

    def for_rows(self, frame: ModelFrame) -> Standardise:
        mean, remainder, deviation = self.choices.take(self.choose(frame), axis=1)
        return Standardise(mean=mean, remainder=remainder, deviation=deviation)


def centring_calls(design: Design) -> list[FunctionCall]:
    """The calls of center() and scale(): inner ones first, and the response's last."""
    if not design.learned:
        return []
    transforms = learners(*design.terms.variables, design.terms.response)
    return [call for call, transform in transforms.items() if isinstance(transform, Center)]


def centred(design: Design, constants: Floats) -> Design:
    """The design of one fit, whose constants are `(n_calls, 3)`."""
    learned = dict(design.learned)
    for call, figures in zip(centring_calls(design), constants.tolist(), strict=False):
        mean, remainder, deviation = figures
        learned[call.text] = Standardise(mean=mean, remainder=remainder, deviation=deviation)
    return replace(design, learned=learned)


def centred_by_row(
    design: Design, constants: Floats, choose: Callable[[ModelFrame], Integers]
) -> Design:
    """The design in which `choose` picks each row's constants from `(n_calls, 3, n_choices)`."""
    learned = dict(design.learned)
    for call, choices in zip(centring_calls(design), constants, strict=False):
        learned[call.text] = _CenterByRow(choices=choices, choose=choose)
    return replace(design, learned=learned)


def centred_by_group(
    design: Design, constants: Floats | None, grouping: Grouping | None, response: int
) -> Design:
    """The design of the response with this index, for rows that name their group."""
    if constants is None:
        return design
    by_group = constants[..., response % constants.shape[-1]]
    return centred_by_row(design, by_group, partial(group_codes, grouping))


def group_codes(grouping: Grouping | None, frame: ModelFrame) -> Integers:
    """Each row's group. Without a grouping, all the rows are one group."""
    return np.zeros(frame.n, np.intp) if grouping is None else grouping.codes(frame)


def learn_centring(
    designs: Sequence[Design], grouping: Grouping | None, rows: Rows
) -> Floats | None:
    """The constants of every fit, or None if the formula has no call that needs any."""
    n_groups = 1 if grouping is None else grouping.size
    constants = None
    # A call may hold an earlier one, so each takes a pass of its own.
    for calls in zip_longest(*map(centring_calls, designs)):
        so_far = [
            centred_by_group(design, constants, grouping, response)
            for response, design in enumerate(designs)
        ]
        step = partial(_frame_moments, so_far, calls, grouping, n_groups)
        moments = np.zeros((4, n_groups, len(designs)))
        for frame_moments in rows.map(step, width_for_levels(designs[0], n_groups)):
            moments = _merged(moments, frame_moments)
        count, mean, remainder, sum_of_squares = moments
        sd = np.sqrt(sum_of_squares / (count - 1))
        # A column that does not vary in some fit stays at 0, and so is aliased there.
        is_scaled = [call is not None and call.function == "scale" for call in calls]
        deviation = np.where(is_scaled & np.isfinite(sd) & (sd > 0), sd, 1)
        learned = np.array([[mean, remainder, deviation]])
        constants = learned if constants is None else np.concatenate([constants, learned])
    if constants is not None and (constants == constants[..., :1]).all():
        return constants[..., :1].copy()
    return constants


def _frame_moments(
    designs: Sequence[Design],
    calls: Sequence[FunctionCall | None],
    grouping: Grouping | None,
    n_groups: int,
    frame: ModelFrame,
) -> Floats:
    """`(4, n_groups, n_responses)`: the moments of each response's call on that response's rows."""
    groups = group_codes(grouping, frame)
    frequencies = np.ones(frame.n) if frame.frequencies is None else frame.frequencies
    moments = np.zeros((4, n_groups, len(designs)))
    on_every_row: dict[str, Floats] = {}
    for response, (design, call) in enumerate(zip(designs, calls, strict=True)):
        if call is None:
            continue
        argument, has_response = call.children[0], has_values(design.response_inputs, frame)
        is_shared = has_response.all() and not learners(argument)
        if is_shared and call.text in on_every_row:
            moments[..., response] = on_every_row[call.text]
            continue
        values = numeric(argument, frame, design.learned, strict=False)
        is_used = has_response & np.isfinite(values)
        moments[..., response] = _group_moments(
            values[is_used], frequencies[is_used], groups[is_used], n_groups
        )
        if is_shared:
            on_every_row[call.text] = moments[..., response]
    return moments


def _group_moments(values: Floats, frequencies: Floats, groups: Integers, n_groups: int) -> Floats:
    """`(4, n_groups)`: the count, the mean, its remainder, and the sum of squares about it."""
    count = np.bincount(groups, frequencies, n_groups)
    shares = frequencies / count[groups]
    mean = np.bincount(groups, shares * values, n_groups)
    deviations = values - mean[groups]
    remainder = np.bincount(groups, shares * deviations, n_groups)
    deviations -= remainder[groups]
    sum_of_squares = np.bincount(groups, frequencies * deviations**2, n_groups)
    return np.array([count, mean, remainder, sum_of_squares])


def _merged(first: Floats, second: Floats) -> Floats:
    """The moments of two sets of rows together, by the updates of Chan, Golub and LeVeque."""
    count, mean, remainder, sum_of_squares = first
    added_count, added_mean, added_remainder, added_squares = second
    gap = (added_mean - mean) + (added_remainder - remainder)
    added_share = added_count / np.maximum(count + added_count, 1)
    squares = sum_of_squares + added_squares + count * added_share * gap**2
    merged = [count + added_count, mean, remainder + added_share * gap, squares]
    return np.where(count > 0, np.where(added_count > 0, merged, first), second)
