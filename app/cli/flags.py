"""The arguments and flags of `leastwise fit`, which have the names and defaults of /fit's options.

They are declared here, and not derived from the request, because importing the request would add
a third to a small fit, and most of a second to --help. A test keeps the two in step.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from typer import Argument, Option

Covariance = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "CR1", "HAC"]


class Extra(StrEnum):
    """What --include can add. There are no `rows`, since the files are not held in memory."""

    VCOV = "vcov"
    ANOVA = "anova"
    DIAGNOSTICS = "diagnostics"
    EFFECTS = "effects"
    LEVEL_MEANS = "level_means"


@dataclass
class FitFlags:
    arguments: Annotated[
        list[str],
        Argument(
            metavar="FORMULA FILE",
            help="A formula, or @file to read it from a file. Then files such as CSV, Excel or"
            " Parquet. With --like, those alone.",
        ),
    ]
    level: Annotated[float, Option(help="The level of intervals and tests.")] = 0.95
    covariance: Annotated[Covariance | None, Option(help="The kind of standard errors.")] = None
    cluster: Annotated[
        str | None, Option(help="The column that names each row's cluster, or two as 'a + b'.")
    ] = None
    lags: Annotated[
        int | None, Option(min=0, help="For HAC: how many rows apart errors may be correlated.")
    ] = None
    method: Annotated[
        Literal["reml", "ml"] | None, Option(help="For random terms: reml unless given.")
    ] = None
    weights: Annotated[
        str | None, Option(help="The column of precision weights, or an expression.")
    ] = None
    frequencies: Annotated[str | None, Option(help="The column of whole counts.")] = None
    within_sd: Annotated[
        str | None, Option(help="If each row is a mean of --frequencies values: their sd's column.")
    ] = None
    missing: Annotated[
        Literal["drop", "error"], Option(help="What to do about a row with a missing value.")
    ] = "drop"
    levels: Annotated[str | None, Option(help='Levels in order, as JSON: {"arm": ["a", "b"]}.')] = (
        None
    )
    reference: Annotated[
        str | None, Option(help='The level that comes first, as JSON: {"arm": "control"}.')
    ] = None
    include: Annotated[list[Extra] | None, Option(help="What to add. May be repeated.")] = None
    anova_type: Annotated[int, Option(min=1, max=3, help="The type of the ANOVA.")] = 2
    by: Annotated[
        list[str] | None, Option(help="Fit each group of this column. May be repeated.")
    ] = None
    adjust: Annotated[
        Literal["none", "holm", "bonferroni", "fdr"],
        Option(help="For many fits: how to adjust each term's p-values."),
    ] = "none"
    like: Annotated[
        str | None, Option(help="A model string whose frozen design to reuse, or @file.")
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, Option(help="The decimal mark, where a file leaves a doubt.")
    ] = None
    date_order: Annotated[
        Literal["dmy", "mdy"] | None,
        Option(help="The order of dates, where a file leaves a doubt."),
    ] = None
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None
    encoding: Annotated[str | None, Option(help="The encoding of text files.")] = None
    missing_values: Annotated[
        list[str] | None,
        Option(help="A text or number that means missing, or '[]' for none. May be repeated."),
    ] = None
    summary_rows: Annotated[
        Literal["keep", "drop"] | None,
        Option(help="What to do with rows that may be totals, where a file leaves a doubt."),
    ] = None
    spellings: Annotated[
        str | None,
        Option(help='Of labels spelt alike, those to keep, as JSON: {"sex": ["Male"]}.'),
    ] = None
    as_json: Annotated[
        bool, Option("--json", help="Print the answer that /fit or /fit-many would give.")
    ] = False
    scheduler: Annotated[str | None, Option(help="A Dask scheduler's address, or 'local'.")] = None
