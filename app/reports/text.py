"""The summary that a statistician knows from R."""

from collections.abc import Iterable, Sequence

from ..analyses.anova import AnovaRow
from ..analyses.diagnostics import Diagnostics
from ..analyses.fit import Coefficient, Fit
from ..analyses.fit_many import ManyFits
from ..errors import counted, printable
from ..models.mixed.factors import VarianceComponent
from ..numerics.summary import Summary
from .typeset import aligned, df, document, number, p_value, tails

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def summary_text(fit: Fit) -> str:
    summary = fit.summary
    sections = [[f"Formula: {printable(fit.model.design.terms.text)}"]]
    if summary.method:
        sections[0] += _likelihood(summary, summary.method)
    if summary.residual_quantiles is not None:
        heading = "Weighted residuals:" if fit.model.data.weighted else "Residuals:"
        quantiles = [number(value, 4) for value in summary.residual_quantiles]
        sections.append([heading, *aligned([["Min", "1Q", "Median", "3Q", "Max"], quantiles], 0)])
    if components := fit.model.description().get("random"):
        sections.append(_random_effects(components, summary))
    if factors := fit.model.description().get("absorbed"):
        sizes = (f"{printable(one.group)} ({counted(one.n_levels, 'level')})" for one in factors)
        sections[0].append(f"Absorbed: {', '.join(sizes)}")
    kind = "CR2" if summary.covariance == "cluster" else summary.covariance
    robust = "" if kind == "classical" else f" ({kind} standard errors)"
    sections.append(
        [f"Coefficients{robust}:", *_coefficients(fit.coefficients, summary), "---", _LEGEND]
    )
    sections.append(_overall(summary))
    if anova := fit.extras.get("anova"):
        sections.append(_anova(anova))
    if checks := fit.extras.get("diagnostics"):
        sections.append(_diagnostics(checks))
    return document(sections, fit.notices)


def many_text(fits: ManyFits) -> str:
    """A line for each coefficient of each fit."""
    table = fits.long_table()
    labels = [*list(table)[: len(fits.keys()) + 2], "status"]
    columns = [[name, *table[name]] for name in labels] + [["n", *map(str, table["n"])]]
    for name in fits.figures:
        write = p_value if name.endswith("p_value") else number
        columns.append([name, *map(write, table[name].tolist())])
    lines = aligned(list(zip(*columns, strict=True)), len(labels))
    return document([[f"Formula: {printable(fits.model.design.terms.text)}"], lines], fits.notices)


def _coefficients(coefficients: Sequence[Coefficient], summary: Summary) -> list[str]:
    rows = [["", "Estimate", "Std. Error", *tails(summary.level)]]
    for row in coefficients:
        ends = number(row.conf_low, 5), number(row.conf_high, 5)
        rows.append([row.term, number(row.estimate), number(row.std_error, 4), *ends])
    columns = {"t value": [number(row.statistic, 4) for row in coefficients]}
    if any(row.df != summary.df_residual for row in coefficients):
        columns["df"] = [df(row.df) for row in coefficients]
    columns["Pr(>|t|)"] = [p_value(row.p_value) for row in coefficients]
    for heading, cells in columns.items():
        for line, cell in zip(rows, [heading, *cells], strict=True):
            line.append(cell)
    stars = ["", *(_stars(row.p_value) for row in coefficients)]
    return [f"{line} {mark}".rstrip() for line, mark in zip(aligned(rows, 1), stars, strict=True)]


def _likelihood(summary: Summary, method: str) -> list[str]:
    figures = (number(one, 7) for one in (summary.log_likelihood, summary.aic, summary.bic))
    return [
        f"Linear mixed model fit by {method.upper()}, with Satterthwaite's df",
        "Log likelihood: {}, AIC: {}, BIC: {}".format(*figures),
    ]


def _random_effects(components: Sequence[VarianceComponent], summary: Summary) -> list[str]:
    """Each effect's correlations with those above it follow its standard deviation."""
    rows = [["Groups", "Name", "Variance", "Std.Dev."]]
    for one in components:
        for place, (name, sd) in enumerate(zip(one.terms, one.sd, strict=True)):
            rows.append(["" if place else one.group, name, number(sd * sd, 5), number(sd, 5)])
            if any(any(row[:index]) for index, row in enumerate(one.correlation)):
                rows[0][4:] = ["Corr"]
                rows[-1] += [number(round(r or 0, 3), 3) for r in one.correlation[place][:place]]
    sigma = summary.sigma or 0
    rows.append(["Residual", "", number(sigma * sigma, 5), number(sigma, 5)])
    width = max(map(len, rows))
    table = aligned([row + [""] * (width - len(row)) for row in rows], 2)
    groups = "; ".join(dict.fromkeys(f"{one.group}, {one.n_levels}" for one in components))
    sizes = f"Number of rows: {summary.n}, groups: {printable(groups)}"
    return ["Random effects:", *map(str.rstrip, table), sizes]


def _overall(summary: Summary) -> list[str]:
    about = "" if summary.baseline == "mean" else " (about zero)"
    sigma, plain, adjusted, statistic = (
        number(value, 4)
        for value in (summary.sigma, summary.r_squared, summary.adj_r_squared, summary.f_statistic)
    )
    lines = [
        f"Residual standard error: {sigma} on {summary.df_residual} degrees of freedom",
        f"Multiple R-squared{about}: {plain}, Adjusted R-squared: {adjusted}",
    ]
    if summary.method:
        both = number(summary.conditional_r_squared, 4)
        lines = [f"Marginal R-squared: {plain}, Conditional R-squared: {both}"]
    if summary.within_r_squared is not None:
        lines.append(f"Within R-squared: {number(summary.within_r_squared, 4)}")
    if summary.f_df is not None:
        (first, second), chance = summary.f_df, p_value(summary.f_p_value)
        lines.append(f"F-statistic: {statistic} on {first} and {df(second)} DF, p-value: {chance}")
    return lines


def _anova(anova: Iterable[AnovaRow]) -> list[str]:
    rows = [["", "Df", "Sum Sq", "F value", "Den Df", "Pr(>F)"]]
    for row in anova:
        test = [number(row.f_statistic, 4), df(row.df_denominator), p_value(row.p_value)]
        test = [""] * len(test) if test[-1] == "NA" else test
        rows.append([row.term, str(row.df), number(row.sum_sq), *test])
    return ["Analysis of variance:", *map(str.rstrip, aligned(rows, 1))]


def _diagnostics(checks: Diagnostics) -> list[str]:
    lines = []
    for name, test in (
        ("Breusch-Pagan", checks.breusch_pagan),
        ("Jarque-Bera", checks.jarque_bera),
    ):
        if test is not None:
            statistic, chance = number(test.statistic, 4), p_value(test.p_value)
            lines.append(f"{name}: {statistic} on {test.df} DF, p-value: {chance}")
    lines.append(f"Durbin-Watson: {number(checks.durbin_watson, 4)}")
    return [*lines, f"Condition number: {number(checks.condition_number, 4)}"]


def _stars(chance: float | None) -> str:
    return next((mark for bound, mark in _STARS if chance is not None and chance < bound), "")
