"""The endpoint that sets fits side by side for a paper: /tabulate."""

from collections.abc import Callable

from ...analyses.tabulate import (
    StatisticAcrossFits,
    TabulateOptions,
    Tabulation,
    TermAcrossFits,
    tabulate,
)
from ...reports import paper
from .. import media
from ..endpoint import Endpoint, View
from ..examples import MODEL, PENGUINS, Fitted
from ..fields.base import Answer, Request, Warnings
from ..fields.tables import Entries


class TabulateRequest(TabulateOptions, Request):
    """Single fits, and how to show them."""


class TabulateAnswer(Answer):
    """The fits side by side, as numbers and as printed cells."""

    names: list[str]
    """The heading of each fit's column."""
    responses: list[str]
    """What each fit explains."""
    coefficients: Entries[TermAcrossFits]
    """One entry for each term that is shown."""
    statistics: Entries[StatisticAcrossFits]
    """The fits' effects, covariances, rows and R²."""
    table: paper.PaperTable
    """The same, rounded and starred."""
    warnings: Warnings

    def __str__(self) -> str:
        return paper.paper_text(self.table, self.warnings)

    def _repr_html_(self) -> str:
        """The table, as a notebook shows it."""
        return paper.paper_html(self.table)


def _tabulate(request: TabulateRequest, _: bytes | None) -> Tabulation:
    """Sets fits side by side as a paper does, with each estimate over its standard error.

    It needs only their model strings. Ask for LaTeX (which uses booktabs), Markdown or HTML.
    """
    return tabulate(request)


def _as_text(request: TabulateRequest, result: Tabulation) -> str:
    return paper.paper_text(paper.paper_table(result, request), result.notices)


def _as_csv(request: TabulateRequest, result: Tabulation) -> bytes:
    from ...reports import tabular  # It loads polars.

    return tabular.lines_as_csv(paper.spreadsheet_lines(result, request))


def _markup_view(write: Callable[[paper.PaperTable], str]) -> View[TabulateRequest, Tabulation]:
    return lambda request, result: write(paper.paper_table(result, request))


TABULATE = Endpoint(
    path="/tabulate",
    summary="Set fits side by side, for a paper",
    request=TabulateRequest,
    compute=_tabulate,
    answer=TabulateAnswer,
    answer_fields=lambda request, result: {"table": paper.paper_table(result, request)},
    views={
        media.TEXT: _as_text,
        media.CSV: _as_csv,
        media.MARKDOWN: _markup_view(paper.paper_markdown),
        media.HTML: _markup_view(paper.paper_html),
        media.LATEX: _markup_view(paper.paper_latex),
    },
    examples={
        "With and without a control": {
            "models": [Fitted({"formula": "mass ~ flipper", "data": PENGUINS}), MODEL],
            "names": ["Alone", "With sex"],
        }
    },
)
