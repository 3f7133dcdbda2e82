"""The answers to questions about a model, as text: means, tests, comparisons and posteriors."""

from collections.abc import Iterator, Mapping

from ..analyses.compare import Comparison
from ..analyses.hypotheses import Tests
from ..analyses.means import Means
from ..analyses.posterior import PosteriorSummary
from ..analyses.ttest import MeanComparison
from ..design.grid import Held, Value
from ..numerics.distributions import Alternative
from ..tables.labels import spell
from .typeset import Columns, brief, df, document, estimates, number, p_value, share, table, tails

_CONTROLS = {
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
_TEST: Columns = [("df", "df", df), ("p-value", "p_value", p_value)]
_ADJUSTED: Columns = [("Adjusted", "adjusted_p_value", p_value)]


def means_text(result: Means) -> str:
    question, response = result.question, result.response
    names = [[_value(value) for value in row.at.values()] for row in result.means]
    lines = table(list(result.grid.axes), names, result.means, estimates(question.level) + _TEST)
    heading = (
        f"Slopes of {response} along {question.slope}" if question.slope else f"Means of {response}"
    )
    sections = [[f"Formula: {result.model.design.terms.text}"], [f"{heading}:", *lines]]
    if result.grid.held:
        held = (f"  {name}: {_held(value)}" for name, value in result.grid.held.items())
        sections.append(["Held, or averaged with these shares:", *held])
    if result.comparisons:
        sections += _differences(result)
    return document(sections, result.notices)


def _differences(result: Means) -> Iterator[list[str]]:
    question, rows = result.question, result.comparisons or []

    def side(at: Mapping[str, Value]) -> str:
        return ", ".join(_value(at[name]) for name in question.of_names)

    by = question.by_names
    headings = [*by, ", ".join(question.of_names)]
    names = [
        [
            *(_value(row.at[name]) for name in by),
            f"{side(row.at)} - {side(row.versus)}",
        ]
        for row in rows
    ]
    columns = estimates(question.level) + _TEST + _ADJUSTED * (question.adjustment != "none")
    control = _CONTROLS[question.adjustment]
    control += f", within each {', '.join(question.by_names)}." if question.by_names else "."
    yield ["Differences:", *table(headings, names, rows, columns), control]
    if question.relative:
        low, high = tails(question.level)
        lifts = (("Change", "relative"), (low, "relative_low"), (high, "relative_high"))
        lines = table(headings, names, rows, [(*lift, share) for lift in lifts])
        yield ["Relative to the earlier one:", *lines]


def tests_text(result: Tests, alternative: Alternative, level: float, is_adjusted: bool) -> str:
    columns = estimates(level, alternative) + _TEST + _ADJUSTED * is_adjusted
    lines = table([""], [[test.hypothesis] for test in result.tests], result.tests, columns)
    joint = result.joint
    first, second = map(df, joint.f_df)
    heading = (
        f"Each against the alternative that its left side {_RELATIONS[alternative]} its right:"
    )
    together = f"All together: F = {brief(joint.f_statistic)} on {first} and {second} DF"
    sections = [[heading, *lines], [f"{together}, p-value: {p_value(joint.p_value)}"]]
    return document(sections, result.notices)


def comparison_text(result: Comparison) -> str:
    models = result.models
    formulas = [f"Model {place}: {model.formula}" for place, model in enumerate(models, 1)]
    columns: Columns = [
        ("Res.Df", "df_residual", df),
        ("RSS", "rss", number),
        ("AIC", "aic", number),
        ("BIC", "bic", number),
        ("log BF", "log_bayes_factor", brief),
        ("Df", "df", df),
        ("F value", "f_statistic", brief),
        ("Den Df", "df_denominator", df),
        ("Chisq", "chi_squared", brief),
        ("p-value", "p_value", p_value),
    ]
    lines = table([""], [[str(place + 1)] for place in range(len(models))], models, columns)
    heading = f"On {result.n:,} rows, each tested against the one before:"
    return document([formulas, [heading, *lines]], result.notices)


def ttest_text(result: MeanComparison, mu: float, alternative: Alternative, level: float) -> str:
    title, what = _T_TESTS[result.method]
    columns = estimates(level, alternative) + _TEST
    lines = table([""], [[what]], [result], columns)
    ending = [
        f"Alternative: the true value {_RELATIONS[alternative]} {number(mu, 15)}",
        f"Cohen's d: {brief(result.cohens_d)}",
    ]
    return document([[title], lines, ending], result.notices)


def posterior_text(result: PosteriorSummary, level: float) -> str:
    posterior, sigma, (low, high) = result.model.posterior, result.sigma, tails(level)
    fields = ("mean", "sd", "cred_low", "cred_high", "prob_positive")
    columns: Columns = [
        (*pair, number) for pair in zip(("Mean", "SD", low, high, "P(> 0)"), fields, strict=True)
    ]
    lines = table([""], [[row.term] for row in result.coefficients], result.coefficients, columns)
    ends = f"{number(sigma.cred_low, 5)} to {number(sigma.cred_high, 5)}"
    overall = [f"Sigma: median {number(sigma.median, 5)}, {share(level)} credible interval {ends}"]
    if posterior.prior.kind != "reference":
        name = "Log evidence" if posterior.ascent is None else "Free energy"
        overall.append(f"{name}: {number(posterior.log_evidence)}")
    sections = [
        [f"Formula: {result.model.design.terms.text}", f"Prior: {posterior.prior.kind}"],
        ["Posterior of the coefficients:", *lines],
        overall,
        [f"P({one.question}) = {number(one.probability)}" for one in result.probabilities],
    ]
    return document(sections, result.notices)


def _value(value: Value) -> str:
    return number(value, 10) if isinstance(value, float) else spell(value)


def _held(value: Held) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{level} {share(part)}" for level, part in value.items())
    return _value(value)
