"""leastwise fit"""

import gc
import sys
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from ..errors import Problem

# The engine has the same lists, but importing it would make help slow. mypy keeps them in step.
Covariance = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "CR1", "HAC"]


class Extra(StrEnum):
    VCOV = "vcov"
    ANOVA = "anova"
    DIAGNOSTICS = "diagnostics"
    EFFECTS = "effects"


def fit(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="FORMULA FILE",
            help="A formula, then CSV, Excel, Parquet or Arrow files. With --like, files alone.",
        ),
    ],
    level: Annotated[float, Option(help="The level of intervals and tests.")] = 0.95,
    covariance: Annotated[Covariance | None, Option(help="The estimator of the errors.")] = None,
    cluster: Annotated[
        str | None, Option(help="The column that names each row's cluster, or two as 'a + b'.")
    ] = None,
    lags: Annotated[
        int | None, Option(min=0, help="For HAC: how many rows apart errors may be correlated.")
    ] = None,
    method: Annotated[
        Literal["reml", "ml"] | None, Option(help="For random terms: reml unless given.")
    ] = None,
    weights: Annotated[
        str | None, Option(help="The column of precision weights, or an expression.")
    ] = None,
    frequencies: Annotated[str | None, Option(help="The column of whole counts.")] = None,
    missing: Annotated[
        Literal["drop", "error"], Option(help="What to do about a row with a missing value.")
    ] = "drop",
    levels: Annotated[
        str | None, Option(help='Levels in order, as JSON: {"arm": ["a", "b"]}.')
    ] = None,
    include: Annotated[list[Extra] | None, Option(help="What to add. May be repeated.")] = None,
    anova_type: Annotated[int, Option(min=1, max=3, help="The type of the ANOVA.")] = 2,
    by: Annotated[
        list[str] | None, Option(help="Fit each group of this column. May be repeated.")
    ] = None,
    adjust: Annotated[
        Literal["none", "holm", "bonferroni", "fdr"],
        Option(help="For many fits: how to adjust each term's p-values."),
    ] = "none",
    like: Annotated[str | None, Option(help="A model string whose frozen design to reuse.")] = None,
    decimal: Annotated[
        Literal[".", ","] | None, Option(help="The decimal mark, where a file leaves a doubt.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None,
        Option(help="The order of dates, where a file leaves a doubt."),
    ] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
    encoding: Annotated[str | None, Option(help="The encoding of text files.")] = None,
    missing_values: Annotated[
        list[str] | None, Option(help="A text or number that means missing. May be repeated.")
    ] = None,
    spellings: Annotated[
        str | None,
        Option(help='Of labels spelt alike, those to keep, as JSON: {"sex": ["Male"]}.'),
    ] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the answer that /fit or /fit-many would give.")
    ] = False,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address, or 'local'.")] = None,
) -> None:
    """Fit a model to local files of any size, with no server."""
    # The engine loads here, so that help comes at once. It makes many objects and no garbage, and
    # looking among them for some, now and on the way out, would add a quarter to a small fit.
    gc.disable()
    from ..settings import use_one_blas_thread

    use_one_blas_thread()
    from ..analyses.fit import FitOptions, ReportOptions
    from ..analyses.fit import fit as fit_one
    from ..batch.executors import executor_for
    from ..batch.fitting import fit_files
    from ..design.reading import Learning, Specification, model_data
    from ..design.roles import RoleOptions
    from ..design.variables import read_formula
    from ..formula.terms import is_several
    from ..models.estimation import choose_estimator
    from ..numerics.floating import compute
    from ..reports.text import many_text, summary_text
    from ..tables.table import Conventions

    gc.freeze()
    gc.enable()

    def specify() -> Specification:
        roles, drop = RoleOptions(weights, frequencies, cluster).checked(), missing == "drop"
        if like is None:
            return Specification(read_formula(arguments[0]), roles, _labels("levels", levels), drop)
        if levels is not None:
            raise Problem("bad_form", "`levels` is fixed by the model.")
        from ..models.strings import decode

        return decode(like).specification(roles, drop)

    def report() -> bytes:
        specification = specify()
        if not 0 < level < 1:
            raise Problem("bad_option", "`level` lies between 0 and 1, as 0.95.")
        estimator = choose_estimator(specification, covariance, lags, method)
        is_many = by or (like is None and is_several(read_formula(arguments[0]).response))
        if (is_many and include) or (not is_many and adjust != "none"):
            detail = "`include` is for one fit, and `adjust` for many: with `by` or cbind()."
            raise Problem("bad_option", detail)
        if not as_json and (unseen := {Extra.VCOV, Extra.EFFECTS}.intersection(include or ())):
            raise Problem("bad_option", f"--include {min(unseen)} is printed only with --json.")
        if not (paths := [Path(name) for name in (arguments[1:] if like is None else arguments)]):
            raise Problem("bad_form", "Name one or more files after the formula.")
        if scheduler is not None:  # its workers may have been started in another folder
            paths = [path.absolute() for path in paths]
        marks, kept = tuple(missing_values or ()), _labels("spellings", spellings)
        conventions = Conventions(decimal, date_order, sheet, encoding, marks, kept)
        learning: Learning[Any] = model_data
        options = ReportOptions(level, [extra.value for extra in include or ()], anova_type)
        fit_rows: Callable[[Any], Any] = partial(fit_one, options=FitOptions(estimator, options))
        if is_many:
            from ..analyses.fit_many import many_fits
            from ..design.responses import many_data

            specification, learning = specification._replace(by=tuple(by or ())), many_data
            fit_rows = partial(many_fits, estimator=estimator, level=level, adjust=adjust)
        with executor_for(scheduler) as executor:
            result = fit_files(paths, conventions, specification, learning, fit_rows, executor)
        if as_json:
            return _as_json(result, is_many=bool(is_many))
        return (many_text(result) if is_many else summary_text(result)).encode()

    try:
        sys.stdout.buffer.write(compute(report))
    except Problem as problem:
        print(f"leastwise: {_with_flags(problem.detail)}", file=sys.stderr)
        raise Exit(1) from None


def _labels(option: str, text: str | None) -> dict[str, tuple[str, ...]]:
    """An option that lists labels by column."""
    if text is None:
        return {}
    from pydantic import TypeAdapter, ValidationError

    from ..api.fields.rows import ListedLevels, given_levels

    try:
        return given_levels(TypeAdapter(ListedLevels).validate_json(text))
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ")
        detail = f'`{option}` is JSON, as {{"arm": ["a", "b"]}}: {fault}.'
        raise Problem("bad_option", detail) from None


def _as_json(result: Any, *, is_many: bool) -> bytes:
    from ..api.endpoints.fits import fit_answer, fit_many_answer
    from ..api.replies import to_json

    answer = fit_many_answer if is_many else fit_answer
    return to_json(answer(None, result)) + b"\n"


def _with_flags(detail: str) -> str:
    """The engine names an option as a request spells it."""
    for name in fit.__annotations__:
        detail = detail.replace(f"`{name}`", f"--{name.replace('_', '-')}")
    return detail
