"""The answers to questions about a model, as text: means, tests, comparisons and posteriors."""

from collections.abc import Mapping

from ..analyses.compare import Comparison
from ..analyses.hypotheses import Tests
from ..analyses.means import Means
from ..analyses.posterior import PosteriorSummary
from ..analyses.ttest import MeanComparison
from ..design.grid import Held, Value
from ..numerics.distributions import Alternative
from ..tables.labels import spell
from .typeset import Columns, df, document, number, p_value, share, table, tails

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
_T_TEST: Columns = [("t value", "statistic", lambda t: number(t, 4)), ("df", "df", df)]


def means_text(result: Means) -> str:
    question, response = result.question, result.response
    shared = [*_estimates(question.level), *_T_TEST, ("p-value", "p_value", p_value)]
    names = [[_value(value) for value in row.at.values()] for row in result.means]
    heading = (
        f"Slopes of {response} along {question.slope}" if question.slope else f"Means of {response}"
    )
    sections = [[f"Formula: {result.model.design.terms.text}"]]
    sections.append([f"{heading}:", *table(list(result.grid.axes), names, result.means, shared)])
    if result.grid.held:
        held = (f"  {name}: {_held(value)}" for name, value in result.grid.held.items())
        sections.append(["Held, or averaged with these shares:", *held])
    if rows := result.comparisons:

        def side(at: Mapping[str, Value]) -> str:
            return ", ".join(_value(at[name]) for name in question.of)

        names = [
            [
                *(_value(row.at[name]) for name in question.by),
                f"{side(row.at)} - {side(row.versus)}",
            ]
            for row in rows
        ]
        headings = [*question.by, ", ".join(question.of)]
        adjusted: Columns = [("Adjusted", "adjusted_p_value", p_value)] * (
            question.adjust != "none"
        )
        within = f", within each {', '.join(question.by)}." if question.by else "."
        lines = table(headings, names, rows, [*shared, *adjusted])
        sections.append(["Differences:", *lines, _CONTROLS[question.adjust] + within])
        if question.relative:
            low, high = tails(question.level)
            lifts = (("Change", "relative"), (low, "relative_low"), (high, "relative_high"))
            lines = table(headings, names, rows, [(*lift, share) for lift in lifts])
            sections.append(["Relative to the earlier one:", *lines])
    return document(sections, result.notices)


def tests_text(result: Tests, alternative: Alternative, level: float, is_adjusted: bool) -> str:
    columns = [*_estimates(level, alternative), *_T_TEST, ("p-value", "p_value", p_value)]
    columns += [("Adjusted", "adjusted_p_value", p_value)] * is_adjusted
    lines = table([""], [[test.hypothesis] for test in result.tests], result.tests, columns)
    joint = result.joint
    first, second = map(df, joint.f_df)
    heading = (
        f"Each against the alternative that its left side {_RELATIONS[alternative]} its right:"
    )
    together = f"All together: F = {number(joint.f_statistic, 4)} on {first} and {second} DF"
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
        ("log BF", "log_bayes_factor", lambda value: number(value, 4)),
        ("Df", "df", df),
        ("F value", "f_statistic", lambda value: number(value, 4)),
        ("Den Df", "df_denominator", df),
        ("Chisq", "chi_squared", lambda value: number(value, 4)),
        ("p-value", "p_value", p_value),
    ]
    lines = table([""], [[str(place + 1)] for place in range(len(models))], models, columns)
    heading = f"On {result.n:,} rows, each tested against the one before:"
    return document([formulas, [heading, *lines]], result.notices)


def ttest_text(result: MeanComparison, mu: float, alternative: Alternative, level: float) -> str:
    title, what = _T_TESTS[result.method]
    columns = [*_estimates(level, alternative), *_T_TEST, ("p-value", "p_value", p_value)]
    lines = table([""], [[what]], [result], columns)
    ending = [
        f"Alternative: the true value {_RELATIONS[alternative]} {number(mu, 15)}",
        f"Cohen's d: {number(result.cohens_d, 4)}",
    ]
    return document([[title], lines, ending], result.notices)


def posterior_text(result: PosteriorSummary, level: float) -> str:
    posterior, sigma, (low, high) = result.model.posterior, result.sigma, tails(level)
    fields = ("mean", "sd", "cred_low", "cred_high", "prob_positive")
    columns = [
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


def _estimates(level: float, alternative: Alternative = "two-sided") -> Columns:
    low, high = tails(level, 2 if alternative == "two-sided" else 1)
    ends = {"greater": [(low, "conf_low")], "less": [(high, "conf_high")]}
    return [
        ("Estimate", "estimate", number),
        ("Std. Error", "std_error", lambda value: number(value, 4)),
        *(
            (*end, lambda value: number(value, 5))
            for end in ends.get(alternative, ends["greater"] + ends["less"])
        ),
    ]


def _value(value: Value) -> str:
    return number(value, 10) if isinstance(value, float) else spell(value)


def _held(value: Held) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{level} {share(part)}" for level, part in value.items())
    return _value(value)
