"""Each answer as plain text. A fit's is the summary that a statistician knows from R."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from ..errors import Notice, counted, listing
from ..numerics.floating import compute
from ..tables.labels import spell
from .typeset import (
    TextColumn,
    aligned,
    column_table,
    df_text,
    document,
    estimate_columns,
    four_digits,
    interval_headings,
    number,
    p_text,
    percentage,
    share_text,
    table,
)

if TYPE_CHECKING:  # The command line starts sooner for not loading analyses that it does not run.
    from ..analyses.anova import AnovaRow
    from ..analyses.compare import Comparison
    from ..analyses.describe import Description, Input
    from ..analyses.diagnostics import Diagnostics
    from ..analyses.fit import Coefficient, Fit
    from ..analyses.fit_many import ManyFits
    from ..analyses.hypotheses import Tests
    from ..analyses.invert import InvertOptions
    from ..analyses.means import Means
    from ..analyses.posterior import (
        CoefficientPosterior,
        CorrelationPosterior,
        PosteriorSummary,
        SdPosterior,
        VariancePosterior,
    )
    from ..analyses.power import Power, PowerOptions
    from ..analyses.predict import Prediction
    from ..analyses.ttest import MeanComparison
    from ..design.grid import Held, Value
    from ..models.instruments import Instruments
    from ..models.random_effects import VarianceComponent
    from ..numerics.distributions import Alternative
    from ..numerics.summary import Summary

_QUANTILES = ("Min", "1Q", "Median", "3Q", "Max")
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_STARS_LEGEND = "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_ANOVA_TYPES = {
    1: "I (each term after those before it)",
    2: "II (each term after all that do not contain it)",
    3: "III (each term averaged over the other factors)",
}
_MOST_LEVELS_LISTED = 8
_ADJUSTMENTS = {
    "tukey": "Intervals and adjusted p-values are Tukey's",
    "holm": "Adjusted p-values are Holm's, and intervals Bonferroni's",
    "bonferroni": "Intervals and adjusted p-values are Bonferroni's",
    "fdr": "Adjusted p-values are Benjamini and Hochberg's, and intervals Bonferroni's",
    "none": "Nothing is adjusted for there being several",
}
_T_TESTS = {
    "one-sample": ("One-sample t-test", "mean of x"),
    "paired": ("Paired t-test", "mean of x - y"),
    "pooled": ("Two-sample t-test with a pooled variance", "mean of x - mean of y"),
    "welch": ("Welch's two-sample t-test", "mean of x - mean of y"),
}
_RELATIONS = {"two-sided": "differs from", "less": "is less than", "greater": "is greater than"}
_DF, _P_VALUE = TextColumn("df", "df", df_text), TextColumn("p-value", "p_value", p_text)


def summary_text(fit: Fit) -> str:
    # The client shows a fit from outside the engine, where a NaN would raise numpy's warning.
    summary, description = fit.summary, compute(fit.model.description)
    header = [f"Formula: {fit.model.design.terms.text}"]
    if summary.method:
        header += [
            f"Linear mixed model fit by {summary.method.upper()}, with Satterthwaite's df",
            f"Log likelihood: {number(summary.log_likelihood, 7)},"
            f" AIC: {number(summary.aic, 7)}, BIC: {number(summary.bic, 7)}",
        ]
    if description.get("absorbed"):
        sizes = [
            f"{factor.group} ({counted(factor.n_levels, 'level')})"
            for factor in description["absorbed"]
        ]
        header.append(f"Absorbed: {', '.join(sizes)}")
    sections = [header]
    if summary.residual_quantiles is not None:
        heading = "Weighted residuals:" if fit.model.data.weighted else "Residuals:"
        quantiles = zip(_QUANTILES, map(four_digits, summary.residual_quantiles), strict=True)
        sections.append([heading, *aligned(quantiles, n_left=0)])
    sections += _estimates(fit.coefficients, summary, description | fit.extras)
    if fit.extras.get("anova"):
        sections.append(_anova(fit.extras["anova"], fit.extras["anova_type"]))
    if fit.extras.get("diagnostics"):
        sections.append(_diagnostics(fit.extras["diagnostics"]))
    return document(sections, fit.notices)


def _estimates(
    coefficients: Sequence[Coefficient], summary: Summary, fields: Mapping[str, Any]
) -> list[list[str]]:
    """The sections that a fit and its description share. `fields` are the answer's other ones."""
    sections = [_coefficients(coefficients, summary), _goodness_of_fit(summary)]
    if fields.get("random"):
        sections.insert(0, _random_effects(fields["random"], summary))
    if fields.get("instruments"):
        sections.append(_instruments(fields["instruments"], summary.level))
    return sections


def _random_effects(components: Sequence[VarianceComponent], summary: Summary) -> list[str]:
    """The variances as lme4 prints them: each effect's correlations with those above follow it."""
    rows = [["Groups", "Name", "Variance", "Std.Dev."]]
    for component in components:
        lower_triangle = [row[:index] for index, row in enumerate(component.correlation)]
        for index, (name, sd) in enumerate(zip(component.terms, component.sd, strict=True)):
            rows.append(["" if index else component.group, name, number(sd * sd, 5), number(sd, 5)])
            if any(map(any, lower_triangle)):
                rows[-1] += [number(round(value or 0, 3), 3) for value in lower_triangle[index]]
    if max(map(len, rows)) > len(rows[0]):
        rows[0].append("Corr")
    sigma = summary.sigma or 0
    rows.append(["Residual", "", number(sigma * sigma, 5), number(sigma, 5)])
    sizes = dict.fromkeys(f"{component.group}, {component.n_levels}" for component in components)
    lines = aligned(zip_longest(*rows, fillvalue=""), n_left=2)
    return ["Random effects:", *lines, f"Number of rows: {summary.n}, groups: {'; '.join(sizes)}"]


def _coefficients(rows: Sequence[Coefficient], summary: Summary) -> list[str]:
    covariance = "CR2" if summary.covariance == "cluster" else summary.covariance
    clusters = "" if summary.cluster is None else f", clustered by {summary.cluster}"
    if summary.rival_cluster is not None:
        clusters += f" or {summary.rival_cluster}, whichever is wider"
    errors = "" if covariance == "classical" else f" ({covariance} standard errors{clusters})"
    columns = estimate_columns(summary.level)
    if any(row.df != summary.df_residual for row in rows):
        columns.append(_DF)
    columns.append(_P_VALUE._replace(heading="Pr(>|t|)"))
    headings, *lines = table([("", [row.term for row in rows])], rows, columns, missing="NA")
    lines = [
        f"{line} {_stars(row.p_value)}".rstrip() for line, row in zip(lines, rows, strict=True)
    ]
    return [f"Coefficients{errors}:", headings, *lines, "---", _STARS_LEGEND]


def _stars(p_value: float | None) -> str:
    return next((stars for bound, stars in _STARS if p_value is not None and p_value < bound), "")


def _goodness_of_fit(summary: Summary) -> list[str]:
    r_squared = share_text(summary.r_squared)
    if summary.method:
        conditional = share_text(summary.conditional_r_squared)
        lines = [f"Marginal R-squared: {r_squared}, Conditional R-squared: {conditional}"]
    else:
        sigma, adjusted = four_digits(summary.sigma), share_text(summary.adj_r_squared)
        baseline = "" if summary.baseline == "mean" else " (about zero)"
        lines = [
            f"Residual standard error: {sigma} on {summary.df_residual} degrees of freedom",
            f"Multiple R-squared{baseline}: {r_squared}, Adjusted R-squared: {adjusted}",
        ]
    if summary.within_r_squared is not None:
        lines.append(f"Within R-squared: {share_text(summary.within_r_squared)}")
    if summary.f_df is not None:
        lines.append(f"F-statistic: {_test(summary.f_statistic, summary.f_df, summary.f_p_value)}")
    return lines


def _instruments(instruments: Instruments, level: float) -> list[str]:
    lines = ["Two-stage least squares:"]
    for stage in instruments.first_stage:
        test = _test(stage.f_statistic, stage.f_df, stage.p_value)
        lines.append(f"First-stage F for {stage.term}: {test}")
    anderson_rubin, sargan = instruments.anderson_rubin, instruments.sargan
    if anderson_rubin is not None:
        ends = f"{four_digits(anderson_rubin.conf_low)} to {four_digits(anderson_rubin.conf_high)}"
        interval = f"{percentage(level)} interval: {ends}"
        lines.append(f"Anderson-Rubin {interval}, p-value: {p_text(anderson_rubin.p_value)}")
    if sargan is not None:
        lines.append(f"Sargan: {_test(sargan.statistic, [sargan.df], sargan.p_value)}")
    return lines


def _test(statistic: float | None, df: Iterable[float | None], p_value: float | None) -> str:
    """A test as R words it, such as "4.2 on 2 and 57 DF, p-value: 0.02"."""
    degrees = " and ".join(map(df_text, df))
    return f"{four_digits(statistic)} on {degrees} DF, p-value: {p_text(p_value)}"


def _anova(anova: Sequence[AnovaRow], anova_type: int) -> list[str]:
    rows = [["", "Df", "Sum Sq", "F value", "Den Df", "Pr(>F)"]]
    for row in anova:
        test = [four_digits(row.f_statistic), df_text(row.df_denominator), p_text(row.p_value)]
        if test[-1] == "NA":  # A row without a test, such as the residuals', is left blank.
            test = [""] * len(test)
        rows.append([row.term, str(row.df), number(row.sum_sq), *test])
    heading = f"Analysis of variance, type {_ANOVA_TYPES[anova_type]}:"
    return [heading, *aligned(zip(*rows, strict=True), n_left=1)]


def _diagnostics(checks: Diagnostics) -> list[str]:
    tests = {"Breusch-Pagan": checks.breusch_pagan, "Jarque-Bera": checks.jarque_bera}
    lines = [
        f"{name}: {_test(test.statistic, [test.df], test.p_value)}"
        for name, test in tests.items()
        if test is not None
    ]
    lines.append(f"Durbin-Watson: {four_digits(checks.durbin_watson)}")
    return [*lines, f"Condition number: {four_digits(checks.condition_number)}"]


def many_text(fits: ManyFits) -> str:
    """A line for each coefficient of each fit."""
    values = fits.long_table()
    # The table starts with the keys, the response and the term.
    labels = [*list(values)[: len(fits.keys()) + 2], "status"]
    columns = [[name, *values[name]] for name in labels]
    columns.append(["n", *map(str, values["n"])])
    for name in fits.figures:
        write = p_text if name.endswith("p_value") else number
        columns.append([name, *map(write, values[name].tolist())])
    lines = aligned(columns, n_left=len(labels))
    return document([[f"Formula: {fits.model.design.terms.text}"], lines], fits.notices)


def means_text(result: Means) -> str:
    question, rows = result.question, result.means
    along = f" along {question.slope}" if question.slope else ""
    heading = f"{result.estimand.capitalize()} of {result.response or 'each response'}{along}:"
    names = _fit_names(rows) + [(name, _values_of(name, rows)) for name in result.grid.axes]
    lines = table(names, rows, _t_test_columns(question.level))
    sections = [[f"Formula: {result.model.design.terms.text}"], [heading, *lines]]
    others = dict.fromkeys(result.grid.averaged, "as in the rows")
    others |= {name: _held(value) for name, value in result.grid.held.items()}
    if others:
        lines = [f"  {name}: {value}" for name, value in others.items()]
        sections.append(["Held, or averaged over:", *lines])
    if result.comparisons:
        sections += _differences(result)
    return document(sections, result.notices)


def _differences(result: Means) -> list[list[str]]:
    """The sections that compare means: their differences, and any relative changes."""
    question, rows = result.question, result.comparisons or []

    def name_of(at: Mapping[str, Value]) -> str:
        return ", ".join(_value(at[name]) for name in question.of_names)

    names = _fit_names(rows) + [(name, _values_of(name, rows)) for name in question.by_names]
    pairs = [f"{name_of(row.at)} - {name_of(row.versus)}" for row in rows]
    names.append((", ".join(question.of_names), pairs))
    columns = _t_test_columns(question.level, is_adjusted=question.adjustment != "none")
    runs = [heading for heading, _ in names[:-1]]
    scope = ""
    if runs and question.adjustment != "none":
        extent = "within each" if question.adjustment == "tukey" else "across every"
        scope = f", {extent} {', '.join(runs)}"
    adjustment = f"{_ADJUSTMENTS[question.adjustment]}{scope}."
    sections = [["Differences:", *table(names, rows, columns), adjustment]]
    if question.relative:
        low, high = interval_headings(question.level)
        columns = [
            TextColumn("Change", "relative", percentage),
            TextColumn(low, "relative_low", percentage),
            TextColumn(high, "relative_high", percentage),
        ]
        heading = f"Changes in {result.relative_of}, relative to the earlier:"
        sections.append([heading, *table(names, rows, columns)])
    return sections


def _fit_names(rows: Sequence[Any]) -> list[tuple[str, list[str]]]:
    """The columns that say which of many fits each row is from."""
    if rows[0].key is None:
        return []
    keys = [(name, [row.key[name] for row in rows]) for name in rows[0].key]
    return [*keys, ("response", [row.response for row in rows])]


def _values_of(predictor: str, rows: Sequence[Any]) -> list[str]:
    return [_value(row.at[predictor]) for row in rows]


def _value(value: Value) -> str:
    return number(value, 10) if isinstance(value, float) else spell(value)


def _held(value: Held) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{level} {percentage(share)}" for level, share in value.items())
    return _value(value)


def _t_test_columns(
    level: float, alternative: Alternative = "two-sided", *, is_adjusted: bool = False
) -> list[TextColumn]:
    columns = [*estimate_columns(level, alternative), _DF, _P_VALUE]
    if is_adjusted:
        columns.append(TextColumn("Adjusted", "adjusted_p_value", p_text))
    return columns


def tests_text(result: Tests, alternative: Alternative, level: float, is_adjusted: bool) -> str:
    relation, joint = _RELATIONS[alternative], result.joint
    heading = f"Each against the alternative that its left side {relation} its right:"
    columns = _t_test_columns(level, alternative, is_adjusted=is_adjusted)
    names = [*_fit_names(result.tests), ("", [test.hypothesis for test in result.tests])]
    sections = [[heading, *table(names, result.tests, columns)]]
    if joint is not None:
        test = _test(joint.f_statistic, joint.f_df, joint.p_value)
        sections.append([f"All together: F = {test}"])
    return document(sections, result.notices)


def ttest_text(result: MeanComparison, mu: float, alternative: Alternative, level: float) -> str:
    title, estimand = _T_TESTS[result.method]
    lines = table([("", [estimand])], [result], _t_test_columns(level, alternative))
    ending = [
        f"Alternative: the true value {_RELATIONS[alternative]} {number(mu, 15)}",
        f"Cohen's d: {four_digits(result.cohens_d)}",
    ]
    return document([[title], lines, ending], result.notices)


def comparison_text(result: Comparison) -> str:
    formulas = {str(index): model.formula for index, model in enumerate(result.models, 1)}
    columns = [
        TextColumn("Res.Df", "df_residual", df_text),
        TextColumn("RSS", "rss", number),
        TextColumn("AIC", "aic", number),
        TextColumn("BIC", "bic", number),
        TextColumn("CV RMSE", "cv_rmse", number),
        TextColumn("log BF", "log_bayes_factor", four_digits),
        TextColumn("Df", "df", df_text),
        TextColumn("F value", "f_statistic", four_digits),
        TextColumn("Den Df", "df_denominator", df_text),
        TextColumn("Chisq", "chi_squared", four_digits),
        _P_VALUE,
    ]
    heading = f"On {result.n:,} rows, each tested against the one before:"
    sections = [
        [f"Model {index}: {formula}" for index, formula in formulas.items()],
        [heading, *table([("", list(formulas))], result.models, columns)],
    ]
    if any(model.chi_squared is not None for model in result.models):
        likelihoods = "AIC, BIC and Chisq are from fits by maximum likelihood, and not REML."
        sections.append([likelihoods, "A row that has an F takes its p-value from it."])
    return document(sections, result.notices)


def posterior_text(result: PosteriorSummary, level: float) -> str:
    sigma = result.sigma
    median = number(sigma.median, 5)
    ends = f"{number(sigma.cred_low, 5)} to {number(sigma.cred_high, 5)}"
    overall = [f"Sigma: median {median}, {percentage(level)} credible interval {ends}"]
    if result.prior_kind != "reference":
        name = "Free energy" if result.is_variational else "Log evidence"
        overall.append(f"{name}: {number(result.log_evidence)}")
    sections = [
        [f"Formula: {result.model.design.terms.text}", f"Prior: {result.prior_kind}"],
        _posterior_coefficients(result.coefficients, level),
        _posterior_variances(result.random, level),
        overall,
        [f"P({row.question}) = {number(row.probability)}" for row in result.probabilities],
    ]
    return document(sections, result.notices)


def _posterior_coefficients(rows: Sequence[CoefficientPosterior], level: float) -> list[str]:
    low, high = interval_headings(level)
    columns = [
        TextColumn("Mean", "mean", number),
        TextColumn("SD", "sd", number),
        TextColumn(low, "cred_low", number),
        TextColumn(high, "cred_high", number),
        TextColumn("P(> 0)", "prob_positive", number),
    ]
    return [
        "Posterior of the coefficients:",
        *table([("", [row.term for row in rows])], rows, columns),
    ]


def _posterior_variances(terms: Sequence[VariancePosterior], level: float) -> list[str]:
    if not terms:
        return []
    rows = [["Groups", "Parameter", "Median", *interval_headings(level)]]
    for term in terms:
        names = [f"sd({name})" for name in term.terms]
        names += [f"cor({', '.join(pair.terms)})" for pair in term.correlation]
        intervals: list[SdPosterior | CorrelationPosterior] = [*term.sd, *term.correlation]
        for name, row in zip(names, intervals, strict=True):
            figures = map(four_digits, (row.median, row.cred_low, row.cred_high))
            rows.append([term.group if name == names[0] else "", name, *figures])
    return ["Posterior of the random effects:", *aligned(zip(*rows, strict=True), n_left=2)]


def prediction_text(result: Prediction, figures: Mapping[str, Any], level: float) -> str:
    kept = {name: column.as_json() for name, column in result.kept.items()}
    heading = f"Predictions of {result.response}, with {percentage(level)} intervals:"
    sections = [
        [f"Formula: {result.model.design.terms.text}"],
        [heading, *column_table(kept, figures)],
    ]
    score = result.score
    if score is not None:
        line = f"Score on {counted(score.n, 'row')}: RMSE {four_digits(score.rmse)}"
        if score.coverage is not None:
            line += f", share inside the prediction interval {share_text(score.coverage)}"
        sections.append([line])
    return document(sections, result.notices)


def solutions_text(
    columns: Mapping[str, Any], options: InvertOptions, notices: Iterable[Notice]
) -> str:
    ends = "intervals" if options.alternative == "two-sided" else "bounds on one side"
    heading = (
        f"The {options.solve_for} that gives each reading, with {percentage(options.level)} {ends}"
        f" from the {options.interval} band:"
    )
    return document([[heading, *column_table({}, columns)]], notices)


def power_text(result: Power, options: PowerOptions) -> str:
    def columns(*names: str) -> list[str]:
        figures = {name: [getattr(term, name) for term in result.terms] for name in names}
        return column_table({"term": [term.term for term in result.terms]}, figures)

    tests = "tests" if options.alternative == "two-sided" else "one-sided tests"
    heading = (
        f"Power with {counted(result.n, 'row')}, for {tests} at {percentage(1 - options.level)}"
        f" and a target of {percentage(options.target_power)}:"
    )
    sizes = ["n_for_power", "groups_for_power"] if result.grouping else ["n_for_power"]
    sections = [[heading, *columns("std_error", "df", "power", "detectable_effect", *sizes)]]
    if result.replicates:
        heading = f"By refitting {counted(result.replicates, 'replicate')}, seed {result.seed}:"
        refits = columns("rejection_rate", "coverage", "mean_estimate", "sd_estimate")
        sections.append([heading, *refits])
    return document(sections, result.notices)


def description_text(result: Description, level: float) -> str:
    fields = result.fields
    header = [f"Formula: {fields['formula']}", f"Kind: {fields['kind']}"]
    if fields["weights"] is not None:
        header.append(f"Weights: {fields['weights'].expression or 'a list'}")
    inputs = [
        [column.name, column.role, column.kind, _fitted_values(column)]
        for column in fields["inputs"]
    ]
    headings = ["Input", "Role", "Kind", "Fitted values"]
    sections = [header, aligned(zip(headings, *inputs, strict=True), n_left=len(headings))]
    if "summary" in fields:
        sections += _estimates(fields["coefficients"], fields["summary"], fields)
    elif "coefficients" in fields:
        sections.append(_posterior_coefficients(fields["coefficients"], level))
        sections.append(_posterior_variances(fields.get("random", ()), level))
    return document(sections, result.notices)


def _fitted_values(column: Input) -> str:
    if column.levels is not None:
        return listing(column.levels, _MOST_LEVELS_LISTED)
    if column.low_date is not None:
        return f"{column.low_date} to {column.high_date}"
    return "" if column.low is None else f"{number(column.low)} to {number(column.high)}"
