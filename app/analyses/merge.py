"""Fits of separate rows, reported as the fit of them all."""

from collections.abc import Sequence

from ..design.design import Design
from ..design.frame import Omissions
from ..errors import Notice, quoted
from ..models.merging import merge_shards
from .fit import Fit, ReportOptions, report

_MOST_TRANSFORMS_NAMED = 10


def merge_models(strings: Sequence[str], options: ReportOptions) -> Fit:
    model = merge_shards(strings)
    notices = Omissions(model.data.n_dropped).warnings()
    notices += _frozen_transforms(model.design, model.data.inputs.n)
    if len(set(strings)) < len(strings):
        message = "A model was given twice, so its rows count twice."
        notices.append(Notice("duplicate_model", message))
    return report(model, options, notices)


def _frozen_transforms(design: Design, n: int) -> list[Notice]:
    """A warning of the transforms, such as `center(x)`, that did not learn from all `n` rows."""
    frozen = [
        f"{quoted(text)} has {transform.constants()}"
        for text, transform in design.learned.items()
        if transform.count != n
    ]
    if not frozen:
        return []
    message = "Some transforms learned from other rows, which changes the coefficients' meaning:"
    named = frozen[:_MOST_TRANSFORMS_NAMED]
    if len(frozen) > len(named):
        named.append(f"and {len(frozen) - len(named):,} more")
    return [Notice("frozen_transform", f"{message} {'; '.join(named)}.")]
