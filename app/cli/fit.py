"""leastwise fit"""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

_NOT_FIT_OPTIONS = ("arguments", "as_json", "scheduler")


def fit(
    context: Context,
    arguments: Annotated[
        list[str],
        Argument(
            metavar="FORMULA FILE",
            help="A formula, then CSV or Parquet files. With --like, files alone.",
        ),
    ],
    level: Annotated[
        float | None, Option(help="The level of intervals and tests.  [default: 0.95]")
    ] = None,
    covariance: Annotated[str | None, Option(help="classical, HC0 to HC3, cluster or HAC.")] = None,
    cluster: Annotated[str | None, Option(help="The column that names each row's cluster.")] = None,
    lags: Annotated[
        int | None, Option(help="For HAC: how many rows apart errors may be correlated.")
    ] = None,
    weights: Annotated[str | None, Option(help="The column of precision weights.")] = None,
    frequencies: Annotated[str | None, Option(help="The column of whole counts.")] = None,
    missing: Annotated[str | None, Option(help="drop or error.  [default: drop]")] = None,
    levels: Annotated[
        str | None, Option(help='Levels in order, as JSON: {"arm": ["a", "b"]}.')
    ] = None,
    include: Annotated[
        list[str] | None, Option(help="vcov, anova or diagnostics. May be repeated.")
    ] = None,
    anova_type: Annotated[int | None, Option(help="1 or 2.  [default: 2]")] = None,
    like: Annotated[str | None, Option(help="A model string whose frozen design to reuse.")] = None,
    decimal: Annotated[
        str | None, Option(help="The decimal mark, where a file leaves a doubt.")
    ] = None,
    date_order: Annotated[
        str | None, Option(help="dmy or mdy, where a file leaves a doubt.")
    ] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
    as_json: Annotated[
        bool, Option("--json", help="Print the answer that /fit would give.")
    ] = False,
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address, or 'local'.")] = None,
) -> None:
    """Fit a model to local files of any size, with no server."""
    from ..errors import Problem
    from ..model.arithmetic import compute

    options = {
        name: value for name, value in context.params.items() if name not in _NOT_FIT_OPTIONS
    }
    if like is None:
        options["formula"], *arguments = arguments
    try:
        output = compute(_report, options, list(map(Path, arguments)), as_json, scheduler)
    except Problem as problem:
        print(f"leastwise: {_with_flags(problem.detail)}", file=sys.stderr)
        raise Exit(1) from None
    sys.stdout.buffer.write(output)


def _with_flags(detail: str) -> str:
    """The engine names an option as a request spells it."""
    return re.sub(
        r"`(\w+)`",
        lambda match: (
            f"--{match[1].replace('_', '-')}" if match[1] in fit.__annotations__ else match[0]
        ),
        detail,
    )


def _report(
    options: dict[str, Any], paths: list[Path], as_json: bool, scheduler: str | None
) -> bytes:
    from ..api.endpoints.fit import FitRequest, answer, as_text
    from ..api.forms import typed_options
    from ..api.replies import to_json
    from ..api.validation import validate
    from ..batch.executors import executor_for
    from ..batch.fitting import fit_files
    from ..errors import Problem

    if not paths:
        raise Problem("bad_form", "Name one or more files after the formula.")
    listed = (
        (name, value if isinstance(value, list | tuple) else [value])
        for name, value in options.items()
    )
    pairs = [(name, str(value)) for name, values in listed for value in values if value is not None]
    request = validate(FitRequest, typed_options(pairs, FitRequest))
    fit_options = request.options()
    _, specification = request.rows(file=b"")
    if scheduler is not None:  # its workers may have been started in another folder
        paths = [path.absolute() for path in paths]
    with executor_for(scheduler) as executor:
        result = fit_files(paths, request.conventions(), specification, fit_options, executor)
    return to_json(answer(request, result)) + b"\n" if as_json else as_text(request, result)
