"""The summary that a statistician knows from R."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

from ..analyses.anova import AnovaRow
from ..analyses.diagnostics import Diagnostics
from ..analyses.fit import Coefficient, Fit
from ..errors import counted
from ..numerics.floating import compute
from ..numerics.summary import Summary
from .typeset import aligned, brief, df, document, estimates, number, p_value, table

if TYPE_CHECKING:  # the command line does not load the kinds of model that it is not fitting
    from ..analyses.fit_many import ManyFits
    from ..models.mixed.factors import VarianceComponent

_QUANTILES = ("Min", "1Q", "Median", "3Q", "Max")
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def summary_text(fit: Fit) -> str:
    # The client shows a fit from outside the engine, where a NaN would raise numpy's warning.
    summary, groups = fit.summary, compute(fit.model.description)
    sections = [[f"Formula: {fit.model.design.terms.text}"]]
    if summary.method:
        sections[0] += _likelihood(summary, summary.method)
    if summary.residual_quantiles is not None:
        heading = "Weighted residuals:" if fit.model.data.weighted else "Residuals:"
        quantiles = zip(_QUANTILES, map(brief, summary.residual_quantiles), strict=True)
        sections.append([heading, *aligned(quantiles, 0)])
    if components := groups.get("random"):
        sections.append(_random_effects(components, summary))
    if factors := groups.get("absorbed"):
        sizes = (f"{one.group} ({counted(one.n_levels, 'level')})" for one in factors)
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


def many_text(fits: "ManyFits") -> str:
    """A line for each coefficient of each fit."""
    long = fits.long_table()
    labels = [*list(long)[: len(fits.keys()) + 2], "status"]
    columns = [[name, *long[name]] for name in labels] + [["n", *map(str, long["n"])]]
    for name in fits.figures:
        write = p_value if name.endswith("p_value") else number
        columns.append([name, *map(write, long[name].tolist())])
    lines = aligned(columns, len(labels))
    return document([[f"Formula: {fits.model.design.terms.text}"], lines], fits.notices)


def _coefficients(rows: Sequence[Coefficient], summary: Summary) -> list[str]:
    columns = estimates(summary.level)
    if any(row.df != summary.df_residual for row in rows):
        columns.append(("df", "df", df))
    columns.append(("Pr(>|t|)", "p_value", p_value))
    lines = table([""], [[row.term] for row in rows], rows, columns, "NA")
    stars = ["", *(_stars(row.p_value) for row in rows)]
    return [f"{line} {mark}".rstrip() for line, mark in zip(lines, stars, strict=True)]


def _likelihood(summary: Summary, method: str) -> list[str]:
    figures = (number(one, 7) for one in (summary.log_likelihood, summary.aic, summary.bic))
    return [
        f"Linear mixed model fit by {method.upper()}, with Satterthwaite's df",
        "Log likelihood: {}, AIC: {}, BIC: {}".format(*figures),
    ]


def _random_effects(components: Sequence["VarianceComponent"], summary: Summary) -> list[str]:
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
    groups = "; ".join(dict.fromkeys(f"{one.group}, {one.n_levels}" for one in components))
    lines = aligned(zip_longest(*rows, fillvalue=""), 2)
    return ["Random effects:", *lines, f"Number of rows: {summary.n}, groups: {groups}"]


def _overall(summary: Summary) -> list[str]:
    about = "" if summary.baseline == "mean" else " (about zero)"
    sigma, plain, adjusted = map(brief, (summary.sigma, summary.r_squared, summary.adj_r_squared))
    lines = [
        f"Residual standard error: {sigma} on {summary.df_residual} degrees of freedom",
        f"Multiple R-squared{about}: {plain}, Adjusted R-squared: {adjusted}",
    ]
    if summary.method:
        both = brief(summary.conditional_r_squared)
        lines = [f"Marginal R-squared: {plain}, Conditional R-squared: {both}"]
    if summary.within_r_squared is not None:
        lines.append(f"Within R-squared: {brief(summary.within_r_squared)}")
    if summary.f_df is not None:
        first, second = summary.f_df
        statistic, chance = brief(summary.f_statistic), p_value(summary.f_p_value)
        lines.append(f"F-statistic: {statistic} on {first} and {df(second)} DF, p-value: {chance}")
    return lines


def _anova(anova: Sequence[AnovaRow]) -> list[str]:
    rows = [["", "Df", "Sum Sq", "F value", "Den Df", "Pr(>F)"]]
    for row in anova:
        test = [brief(row.f_statistic), df(row.df_denominator), p_value(row.p_value)]
        test = [""] * len(test) if test[-1] == "NA" else test
        rows.append([row.term, str(row.df), number(row.sum_sq), *test])
    return ["Analysis of variance:", *aligned(zip(*rows, strict=True), 1)]


def _diagnostics(checks: Diagnostics) -> list[str]:
    lines = []
    for name, test in (
        ("Breusch-Pagan", checks.breusch_pagan),
        ("Jarque-Bera", checks.jarque_bera),
    ):
        if test is not None:
            statistic, chance = brief(test.statistic), p_value(test.p_value)
            lines.append(f"{name}: {statistic} on {test.df} DF, p-value: {chance}")
    lines.append(f"Durbin-Watson: {brief(checks.durbin_watson)}")
    return [*lines, f"Condition number: {brief(checks.condition_number)}"]


def _stars(chance: float | None) -> str:
    return next((mark for bound, mark in _STARS if chance is not None and chance < bound), "")
