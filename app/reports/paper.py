"""Several fits as a paper's table: in text, Markdown, HTML and LaTeX, or as cells for CSV.

The cells are written once, as plain text. Each form then escapes every cell, so that a user's
names cannot become markup.
"""

import html
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..analyses.tabulate import Figure, TabulateOptions, Tabulation, TermAcrossFits
from ..errors import Notice, printable
from .typeset import aligned, document

_LEAST_SIGNIFICANT_DIGITS = 2
_LARGEST_IN_FULL = 1e15  # Past this a float has no decimals, and its digits would fill the line.

# Besides its punctuation, Markdown makes a link of whatever looks like an address.
_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|&~$^@{}]|:(?=//)|(?<=www)\.", re.IGNORECASE)
_LATEX_SIGNS = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*-"}  # These can join the `\\` or the dash before them.
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        '"': r'\texttt{"}',
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "²": "$^2$",
    }
)
_STARRED_NUMBER = re.compile(r"(\(?-?\d+(?:\.\d+)?(?:e[+-]\d+)?\)?)(\**)", re.ASCII)
_EXPONENT = re.compile(r"e(?:\+|(-))0*(\d+)")

Line = list[str]
"""A label, and then a cell for each fit."""


@dataclass
class PaperTable:
    """The table's cells as they are printed. A line is a label, and then a cell for each fit."""

    header: list[Line]
    """The fits' names, and their responses."""
    body: list[Line]
    """Two lines for each term: its starred estimates, and their standard errors in brackets."""
    footer: list[Line]
    """The statistics of each fit as a whole."""
    note: str
    """What the brackets and stars mean."""


def paper_table(result: Tabulation, options: TabulateOptions) -> PaperTable:
    thresholds = options.star_thresholds
    body = []
    for row in result.coefficients:
        estimates, errors = _rounded(row, options.digits)
        stars = ["*" * _n_stars(p_value, thresholds) for p_value in row.p_value]
        body.append([row.term, *map(operator.add, estimates, stars)])
        body.append(["", *(f"({error})" if error else "" for error in errors)])
    legend = [f"{'*' * count} p < {bound:g}" for count, bound in enumerate(thresholds, 1)]
    return PaperTable(
        header=[["", *result.names], ["", *result.responses]],
        body=body,
        footer=_footer(result, options.digits),
        note=f"Standard errors in brackets. {', '.join(legend)}".rstrip(),
    )


def spreadsheet_lines(result: Tabulation, options: TabulateOptions) -> list[Line]:
    """The table with bare numbers, since a spreadsheet would read `(0.039)` as negative."""
    lines = [["term", *result.names], ["Response", *result.responses]]
    for row in result.coefficients:
        estimates, errors = _rounded(row, options.digits)
        lines += [[row.term, *estimates], [f"{row.term} (std. error)", *errors]]
        if options.star_thresholds:
            lines.append([f"{row.term} (p-value)", *(_cell(p, ".3g") for p in row.p_value)])
    return lines + _footer(result, options.digits)


def _rounded(row: TermAcrossFits, digits: int) -> tuple[list[str], list[str]]:
    """The cells of a term's estimates, and those of their errors."""
    pairs = zip(row.estimate, row.std_error, strict=True)
    forms = [_number_form(estimate, error, digits) for estimate, error in pairs]
    return list(map(_cell, row.estimate, forms)), list(map(_cell, row.std_error, forms))


def _n_stars(p_value: float | None, thresholds: list[float]) -> int:
    return 0 if p_value is None else sum(p_value < bound for bound in thresholds)


def _footer(result: Tabulation, digits: int) -> list[Line]:
    lines = []
    for row in result.statistics:
        forms = [_number_form(value, None, digits) for value in row.values]
        lines.append([row.label, *map(_cell, row.values, forms)])
    return lines


def _number_form(value: Figure, error: float | None, digits: int) -> str:
    """The format of a value and its error: `digits` decimals, unless those would show nothing."""
    if not isinstance(value, float):
        return ""
    resolution = error if error is not None and math.isfinite(error) else value
    is_lost = resolution != 0 and round(resolution, digits) == 0
    if is_lost or abs(value) > _LARGEST_IN_FULL:
        # The value keeps as many digits as it takes to reach those of its error.
        n_digits_above_error = math.log10(max(abs(value / (resolution or value)), 1))
        return f".{min(_LEAST_SIGNIFICANT_DIGITS + math.ceil(n_digits_above_error), 15)}g"
    return f"z.{digits}f"


def _cell(value: Figure, form: str) -> str:
    """Blank for what a fit does not have, and NA for what it could not estimate."""
    if value is None:
        return ""
    return "NA" if isinstance(value, float) and math.isnan(value) else format(value, form)


def paper_text(table: PaperTable, notices: Iterable[Notice]) -> str:
    lines = aligned(zip(*table.header, *table.body, *table.footer, strict=True), n_left=1)
    rule = "-" * max(map(len, lines))
    lines.insert(len(table.header) + len(table.body), rule)
    lines.insert(len(table.header), rule)
    return document([[*lines, rule, table.note]], notices)


def paper_markdown(table: PaperTable) -> str:
    def escape(cell: str) -> str:
        if _STARRED_NUMBER.fullmatch(cell):  # Stars that end a cell open no emphasis.
            return cell
        return _MARKDOWN_SIGNS.sub(r"\\\g<0>", printable(cell))

    rows = (*table.header, *table.body, *table.footer)
    lines = [f"| {' | '.join(map(escape, row))} |" for row in rows]
    lines.insert(1, "| :--- |" + " :---: |" * (len(table.header[0]) - 1))
    return "\n".join([*lines, "", escape(table.note), ""])


def paper_html(table: PaperTable) -> str:
    def section(tag: str, lines: Sequence[Line], cell: str) -> list[str]:
        start = '<tr><th scope="row" style="text-align: left; font-weight: normal">'
        rows = []
        for label, *cells in lines:
            written = "".join(f"<{cell}>{_html_text(text)}</{cell}>" for text in cells)
            rows.append(f"{start}{_html_text(label)}</th>{written}</tr>")
        return [f'<{tag} style="border-block: 1px solid">', *rows, f"</{tag}>"]

    lines = [
        '<table style="border-collapse: collapse; text-align: center" cellpadding="4">',
        f'<caption style="caption-side: bottom">{_html_text(table.note)}</caption>',
        *section("thead", table.header, "th"),
        *section("tbody", table.body, "td"),
        *section("tbody", table.footer, "td"),
        "</table>\n",
    ]
    return "\n".join(lines)


def _html_text(cell: str) -> str:
    # A notebook would run what lies between two dollars as mathematics, unless a tag parts them.
    return html.escape(printable(cell)).replace("$", "<span>$</span>")


def paper_latex(table: PaperTable) -> str:
    def section(lines: Iterable[Line], escape: Callable[[str], str]) -> list[str]:
        return [" & ".join(map(escape, line)) + r" \\" for line in lines]

    n_fits = len(table.header[0]) - 1
    lines = [
        rf"\begin{{tabular}}{{l{'c' * n_fits}}}",
        r"\toprule",
        *section(table.header, _latex_text),
        r"\midrule",
        *section(table.body, _latex_cell),
        r"\midrule",
        *section(table.footer, _latex_cell),
        r"\bottomrule",
        rf"\multicolumn{{{n_fits + 1}}}{{l}}{{\footnotesize {_latex_text(table.note)}}} \\",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex_text(cell: str) -> str:
    return printable(cell).translate(_LATEX_SIGNS)


def _latex_cell(cell: str) -> str:
    """A number is set as mathematics, for its minus sign and its raised stars."""
    match = _STARRED_NUMBER.fullmatch(cell)
    if match is None:
        return _latex_text(cell)
    number, stars = _EXPONENT.sub(r" \\times 10^{\1\2}{}", match[1]), match[2]
    return f"${number}^{{{stars}}}$" if stars else f"${number}$"
