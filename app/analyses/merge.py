"""Fits of separate rows, reported as the fit of them all."""

from collections.abc import Sequence

from ..design.design import Design
from ..design.frame import Omissions
from ..errors import Notice, quoted
from ..models.merging import merge_shards
from .fit import Fit, ReportOptions, report


def merge_models(strings: Sequence[str], options: ReportOptions) -> Fit:
    model = merge_shards(strings)
    notices = Omissions(model.data.n_dropped).warnings()
    notices += _frozen_transforms(model.design, model.data.inputs.n)
    if len(set(strings)) < len(strings):
        message = "A model was given twice, so its rows count twice."
        notices.append(Notice("duplicate_model", message))
    return report(model, options, notices)


def _frozen_transforms(design: Design, n: int) -> list[Notice]:
    others = [(text, one) for text, one in design.learned.items() if one.count != n]
    if not others:
        return []
    constants = "; ".join(f"{quoted(text)} has {one.constants()}" for text, one in others[:10])
    message = "Some transforms learned from other rows, which changes the coefficients' meaning:"
    return [Notice("frozen_transform", f"{message} {constants}.")]
