"""What `leastwise fit` does: it fits local files as /fit or /fit-many would, and gives the report.

Whatever only some fits need is imported where it is used, so that the others start sooner.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..analyses.fit import ReportOptions, fit
from ..batch.executors import executor_for
from ..batch.fitting import fit_files
from ..design.design import Levels
from ..design.reading import Learning, Specification, model_data
from ..design.roles import RoleOptions
from ..design.variables import read_formula
from ..errors import Problem, quoted
from ..formula.terms import is_cbind
from ..models.estimators import Estimator, choose_estimator
from ..reports.text import many_text, summary_text
from ..tables.table import Conventions
from .flags import Extra, FitFlags

_LABELS_EXAMPLE = '{"arm": ["a", "b"]}'


def report(flags: FitFlags) -> bytes:
    """The text or JSON that the command prints."""
    if flags.like is not None:
        flags = replace(flags, like=_text_of(flags.like))
    else:
        flags = replace(flags, arguments=[_text_of(flags.arguments[0]), *flags.arguments[1:]])
    specification = _specification(flags)
    estimator = choose_estimator(specification, flags.covariance, flags.lags, flags.method)
    if not 0 < flags.level < 1:
        raise Problem("bad_option", "`level` lies between 0 and 1, as 0.95.")
    has_cbind = flags.like is None and is_cbind(read_formula(flags.arguments[0]).response)
    if flags.by or has_cbind:
        return _report_many(flags, specification, estimator)
    return _report_one(flags, specification, estimator)


def _text_of(argument: str) -> str:
    """The argument, or for `@name` the text of that file. Linux limits an argument to 128 KiB."""
    if not argument.startswith("@"):
        return argument
    try:
        return Path(argument[1:]).read_text("utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise Problem(
            "bad_option", f"{quoted(argument)} cannot be read as text: {error}."
        ) from None


def _report_one(flags: FitFlags, specification: Specification, estimator: Estimator) -> bytes:
    if flags.adjust != "none":
        raise Problem("bad_option", "`adjust` is for many fits: with `by` or cbind().")
    include = flags.include or []
    for extra in include:
        if extra in (Extra.VCOV, Extra.EFFECTS, Extra.LEVEL_MEANS) and not flags.as_json:
            raise Problem("bad_option", f"--include {extra} is printed only with --json.")
    options = ReportOptions(
        level=flags.level, include=[extra.value for extra in include], anova_type=flags.anova_type
    )
    fit_rows = partial(fit, estimator=estimator, options=options)
    result = _fit_files(flags, specification, model_data, fit_rows)
    if not flags.as_json:
        return summary_text(result).encode()
    from ..api.endpoints.fits import FIT
    from ..api.replies import to_json

    return to_json(FIT.answer_to(None, result)) + b"\n"


def _report_many(flags: FitFlags, specification: Specification, estimator: Estimator) -> bytes:
    from ..analyses.fit_many import FitManyOptions, many_fits
    from ..design.responses import many_data

    if set(flags.include or ()) - {Extra.LEVEL_MEANS}:
        raise Problem("bad_option", "With `by` or cbind(), `include` takes only level_means.")
    specification = specification._replace(by=tuple(flags.by or ()))
    options = FitManyOptions(
        level=flags.level, adjust=flags.adjust, include=["level_means"] if flags.include else None
    )
    fit_rows = partial(many_fits, estimator=estimator, options=options)
    result = _fit_files(flags, specification, many_data, fit_rows)
    if not flags.as_json:
        return many_text(result).encode()
    from ..api.endpoints.fits import FIT_MANY
    from ..api.replies import to_json

    return to_json(FIT_MANY.answer_to(None, result)) + b"\n"


def _specification(flags: FitFlags) -> Specification:
    roles = RoleOptions(
        weights=flags.weights,
        frequencies=flags.frequencies,
        cluster=flags.cluster,
        within_sd=flags.within_sd,
    ).checked()
    drop_missing = flags.missing == "drop"
    if flags.like is None:
        formula, levels = read_formula(flags.arguments[0]), _levels(flags)
        return Specification(formula, roles=roles, levels=levels, drop_missing=drop_missing)
    if flags.levels is not None or flags.reference is not None:
        option = "reference" if flags.levels is None else "levels"
        raise Problem("bad_form", f"`{option}` is fixed by the model.")
    from ..models.strings import decode

    return decode(flags.like).specification(roles, drop_missing)


def _fit_files(
    flags: FitFlags,
    specification: Specification,
    learning: Learning[Any],
    fit_rows: Callable[[Any], Any],
) -> Any:
    file_names = flags.arguments[1:] if flags.like is None else flags.arguments
    if not file_names:
        raise Problem("bad_form", "Name one or more files after the formula.")
    paths = [Path(name) for name in file_names]
    if flags.scheduler is not None:  # its workers may have been started in another folder
        paths = [path.absolute() for path in paths]
    listed = flags.missing_values
    conventions = Conventions(
        decimal=flags.decimal,
        date_order=flags.date_order,
        sheet=flags.sheet,
        encoding=flags.encoding,
        missing_values=tuple(text for text in listed if text != "[]") if listed else None,
        summary_rows=flags.summary_rows,
        spellings=_labels("spellings", flags.spellings),
    )
    with executor_for(flags.scheduler) as executor:
        return fit_files(paths, conventions, specification, learning, fit_rows, executor)


def _levels(flags: FitFlags) -> dict[str, Levels]:
    """What --levels and --reference state of each column's levels."""
    if flags.reference is None:
        return _labels("levels", flags.levels)
    from ..api.fields.rows import ListedLevels, ReferenceLevels, given_levels

    levels = _from_json("levels", flags.levels or "{}", ListedLevels, _LABELS_EXAMPLE)
    references = _from_json("reference", flags.reference, ReferenceLevels, '{"arm": "control"}')
    return given_levels(levels, references)


def _labels(option: str, text: str | None) -> dict[str, Levels]:
    """The labels of each column, from the JSON text of --levels or --spellings."""
    if text is None:
        return {}
    from ..api.fields.rows import ListedLevels, given_levels

    return given_levels(_from_json(option, text, ListedLevels, _LABELS_EXAMPLE))


def _from_json(option: str, text: str, field_type: Any, example: str) -> Any:
    """The value of a flag that is JSON, checked as the request's field of that type would be."""
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(field_type).validate_json(text)
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise Problem("bad_option", f"`{option}` is JSON, as {example}: {fault}.") from None
