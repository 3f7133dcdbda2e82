"""center() and scale() for many fits, where each fit learns them from its own rows.

So `arm` in `y ~ arm * center(pre)` is each group's own average effect. The *centring* of all the
fits is one array, `(n_calls, 3, n_fits)`. Its first axis follows `centring_calls` of the fit's
design, and its second has a `Standardise`'s mean, remainder and deviation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest

import numpy as np

from ..arrays import Floats, Integers
from ..formula.syntax import FunctionCall
from ..numerics.stack import Stack, merge_any, reduce_levels
from ..numerics.triangle import Weighting
from .blocks import width_for_levels
from .design import Design
from .frame import ModelFrame, Rows, has_values
from .grouping import Grouping
from .transforms import Center, Standardise, learners
from .variables import numeric

NO_CENTRING = np.array([[0.0], [0.0], [1.0]])
"""The mean, remainder and deviation that leave a fit's values as they are."""


@dataclass(frozen=True, kw_only=True)
class _CenterByFit(Center):
    by_fit: Floats
    """`(3, n_fits)`."""
    fits_of_rows: Callable[[ModelFrame], Integers | range]

    def for_rows(self, frame: ModelFrame) -> Standardise:
        mean, remainder, deviation = self.by_fit.take(self.fits_of_rows(frame), axis=1)
        return Standardise(mean=mean, remainder=remainder, deviation=deviation)


def centring_calls(design: Design) -> list[FunctionCall]:
    """The calls of center() and scale(): inner ones first, and the response's last."""
    transforms = learners(*design.terms.variables, design.terms.response)
    return [call for call, transform in transforms.items() if isinstance(transform, Center)]


def design_of_fit(designs: Sequence[Design], centring: Floats, fit_number: int) -> Design:
    """`designs` has one for each response."""
    design = designs[fit_number % len(designs)]
    if not len(centring):
        return design
    learned = dict(design.learned)
    for call, constants in zip(centring_calls(design), centring, strict=False):
        mean, remainder, deviation = constants[:, fit_number].tolist()
        learned[call.text] = Standardise(mean=mean, remainder=remainder, deviation=deviation)
    return replace(design, learned=learned)


def centred(
    design: Design, centring: Floats, fits_of_rows: Callable[[ModelFrame], Integers | range]
) -> Design:
    """The design in which each row has the centring of its own fit."""
    if not len(centring):
        return design
    learned = dict(design.learned)
    for call, constants in zip(centring_calls(design), centring, strict=False):
        learned[call.text] = _CenterByFit(by_fit=constants, fits_of_rows=fits_of_rows)
    return replace(design, learned=learned)


def centred_by_group(
    designs: Sequence[Design], centring: Floats, grouping: Grouping | None, response: int
) -> Design:
    """The design of the response with this index, for rows that name their group."""
    of_response = centring[..., response :: len(designs)]
    return centred(designs[response], of_response, partial(group_codes, grouping))


def group_codes(grouping: Grouping | None, frame: ModelFrame) -> Integers:
    """Each row's group. Without a grouping, all the rows are one group."""
    return np.zeros(frame.n, np.intp) if grouping is None else grouping.codes(frame)


def learn_centring(designs: Sequence[Design], grouping: Grouping | None, rows: Rows) -> Floats:
    n_groups, n_responses = 1 if grouping is None else grouping.size, len(designs)
    centring = np.empty((0, len(NO_CENTRING), n_groups * n_responses))
    # A call may hold an earlier one, so each takes a pass of its own.
    for calls in zip_longest(*map(centring_calls, designs)):
        so_far = [centred_by_group(designs, centring, grouping, i) for i in range(n_responses)]
        step = partial(_reduce_arguments, so_far, calls, grouping)
        by_frame = rows.map(step, width_for_levels(designs[0], n_groups))
        stack = merge_any(stack for stack in by_frame if stack is not None)
        constants = NO_CENTRING.repeat(n_groups * n_responses, axis=1)
        if stack is not None:
            is_scaled = np.array([call is not None and call.function == "scale" for call in calls])
            sd = stack.r[1, 1] / np.sqrt(stack.counts - 1)
            # A column that does not vary in some fit stays at 0, and so is aliased there.
            has_sd = is_scaled[stack.levels % n_responses] & np.isfinite(sd) & (sd > 0)
            remainder = stack.r[0, 1] / stack.r[0, 0]
            constants[:, stack.levels] = stack.centre[1], remainder, np.where(has_sd, sd, 1)
        centring = np.concatenate([centring, constants[None]])
    return centring


def _reduce_arguments(
    designs: Sequence[Design],
    calls: Sequence[FunctionCall | None],
    grouping: Grouping | None,
    frame: ModelFrame,
) -> Stack | None:
    """For each fit, the triangle of a constant and the argument of its response's call."""
    groups, stacks = group_codes(grouping, frame), []
    shared: dict[str, Stack] = {}  # Responses that have every row need the work done only once.
    for response, (design, call) in enumerate(zip(designs, calls, strict=True)):
        if call is None:
            continue
        argument, has_response = call.children[0], has_values(design.response_inputs, frame)
        can_share = has_response.all() and not learners(argument)
        stack = shared.get(call.text) if can_share else None
        if stack is None:
            values = numeric(argument, frame, design.learned, strict=False)
            used = np.flatnonzero(has_response & np.isfinite(values))
            if not len(used):
                continue
            block = np.array([np.ones(len(used)), values[used]]).T
            frequencies = None if frame.frequencies is None else frame.frequencies[used]
            stack = reduce_levels(block, groups[used], Weighting(None, frequencies), depth=2)
        if can_share:
            shared[call.text] = stack
        stacks.append(stack._replace(levels=stack.levels * len(designs) + response))
    # Merged now, the responses go through the same arithmetic, so like ones get equal centrings.
    return merge_any(iter(stacks))
