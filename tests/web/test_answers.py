"""The formula and the picks on the page, and the answers that follow from them."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from playwright.sync_api import expect
from scipy import stats
from statsmodels.stats.multicomp import pairwise_tukeyhsd

from tests.web.user import (
    beside,
    csv,
    expect_estimate,
    expect_plot,
    fit,
    load,
    pick,
    predict,
    press,
    row_of,
)

_random = np.random.default_rng(3)
PEOPLE = pd.DataFrame(
    {
        "x": np.tile([1.0, 2, 3, 4, 5, 6], 4),
        "age": _random.integers(20, 60, 24),
        "wage": _random.integers(10, 40, 24),
        "g": np.repeat(list("abcd"), 6),
    }
).assign(y=lambda rows: rows.x + np.repeat([10, 14, 11, 19], 6) + _random.normal(size=24))


def shown(value, digits=4):
    return f"{value:#.{digits}g}".replace("-", "−")


@pytest.fixture
def page(visit, server):
    with visit(server, refusals=[422], may_restart=True) as opened:
        load(opened, PEOPLE.to_csv(index=False))
        yield opened


def test_picks_edit_the_typed_formula(page):
    formula = page.locator("#formula")
    formula.fill("log(y) ~ poly(x, 2) * g")
    page.get_by_label("wage as predictor").check()
    expect(formula).to_have_value("log(y) ~ poly(x, 2) * g + wage")
    expect(page.locator("[name=predictor]:checked")).to_have_count(3)
    page.get_by_label("y as response").focus()
    for expected in ("x ~ g + wage", "age ~ poly(x, 2) * g + wage", "wage ~ poly(x, 2) * g"):
        page.keyboard.press("ArrowDown")
        expect(formula).to_have_value(expected)
    pick(page, "y")
    expect(formula).to_have_value("log(y) ~ poly(x, 2) * g + wage")
    page.get_by_label("g as predictor").uncheck()
    expect(formula).to_have_value("log(y) ~ poly(x, 2) + wage")


def test_a_removed_column_is_not_asked_for_and_a_fault_is_shown(page):
    for formula, fault in (("y ~ x +", "ends too soon"), ("y ~ agee", "Did you mean 'age'?")):
        fit(page, formula)
        expect(beside(page, "#formula")).to_contain_text(fault)
    fit(page, "y ~ . - age")
    expect(page.locator("#new-values label span")).to_have_text(["x", "wage", "g"])
    expect(page.locator("[aria-invalid], [role=alert]:visible")).to_have_count(0)


def test_a_small_table_is_fitted_again_at_each_change(page):
    pick(page, "y", "x")
    expect(page.locator("#fitted-formula")).to_have_text("y ~ x")
    predict(page, x="2")
    expect(page.locator("#predicted-at")).to_have_text("For x = 2")
    page.locator("[name=covariance]").select_option("HC3")
    robust = smf.ols("y ~ x", PEOPLE).fit(cov_type="HC3")
    expect(row_of(page, "x").nth(1)).to_have_text(shown(robust.bse["x"]))
    expect(page.locator("#fitted-how")).to_contain_text("robust (HC3)")
    page.locator("#formula").fill("y ~ log(x)")
    curve = smf.ols("y ~ np.log(x)", PEOPLE).fit().params
    expect(page.locator("#prediction dd").first).to_have_text(shown(curve @ [1, np.log(2)]))
    page.locator("[name=x]").fill("3")
    expect(page.locator("#prediction")).to_be_empty()
    page.locator("#formula").fill("y ~ log(x) + ag")  # half typed, so no fault is shown
    expect(page.locator("#stale")).to_contain_text("Out of date")
    expect(page.locator("#fitted-formula")).to_have_text("y ~ log(x)")
    expect(page.locator("#fit-error")).to_have_count(0)
    expect(page.locator("#formula")).to_be_focused()


def test_a_large_table_waits_to_be_fitted(page):
    load(page, csv(x=[1, 2, 3] * 4000, y=[1, 2, 4] * 4000), "large.csv")
    press(page, "Fit the model")
    expect_estimate(page, "x", "1.5000")
    page.locator("#formula").fill("x ~ y")
    expect(page.locator("#stale")).to_contain_text("Out of date")
    expect(page.locator("#fitted-formula")).to_have_text("y ~ x")
    expect(page.locator("#questions")).to_have_attribute("inert", "")
    press(page, "Fit")
    expect_estimate(page, "y", shown(9 / 14, 5))
    expect(page.locator("#stale")).to_be_empty()


def test_number_codes_become_categories_with_a_chosen_reference(page):
    means = PEOPLE.groupby("x").y.mean()
    pick(page, "y", "x")
    page.get_by_label("Use x as").select_option("categories")
    expect_estimate(page, "factor(x)[2]", shown(means[2] - means[1]))
    page.get_by_label("Reference level of x").select_option("4")
    expect_estimate(page, "factor(x)[2]", shown(means[2] - means[4]))
    page.locator("#formula").fill("y ~ g + factor(x)")
    expect(page.locator("#fitted-formula")).to_have_text("y ~ g + factor(x)")
    expect_estimate(page, "factor(x)[2]", shown(means[2] - means[4]))
    page.get_by_label("Use x as").select_option("numbers")
    expect_estimate(page, "x", shown(np.polyfit(PEOPLE.x, PEOPLE.y, 1)[0]))
    expect(page.get_by_label("Reference level of x")).to_have_count(0)


def test_each_coefficient_has_its_probability_of_being_positive(page):
    fit(page, "y ~ age + wage")
    for choice, kind, words in (("", "nonrobust", "the"), ("HC3", "HC3", "the approximate")):
        page.locator("[name=covariance]").select_option(choice)
        known = smf.ols("y ~ age + wage", PEOPLE).fit(cov_type=kind)
        for term in ("age", "wage"):
            probability = stats.t.cdf(known.tvalues[term], known.df_resid)
            expect(row_of(page, term).last).to_have_text(f"{probability:.1%}")
        expect(page.locator("#significance")).to_contain_text(f"is {words} probability")
    fit(page, "y ~ age + I(2 * age)")
    expect(row_of(page, "I(2 * age)").last).to_have_text("\N{EN DASH}")


def test_a_logged_response_is_answered_on_its_original_scale(page):
    known = smf.ols("np.log(y) ~ g", PEOPLE).fit()
    log_median = known.params @ [1, 1, 0, 0]
    fit(page, "log(y) ~ g")
    predict(page, g="b")
    expect(page.locator("#prediction div").first).to_have_text(
        f"Predicted y (median){shown(np.exp(log_median))}"
    )
    press(page, "Compare")
    expect(row_of(page, "b", "#means").first).to_have_text(shown(np.exp(log_median)))
    rise = 100 * np.expm1(known.params["g[T.b]"])
    expect(row_of(page, "b against a", "#differences").first).to_have_text(f"+{shown(rise)}%")
    page.locator("#predict-scale").select_option("log(y)")
    expect(page.locator("#prediction dd").first).to_have_text(shown(log_median))
    expect(row_of(page, "b", "#means").first).to_have_text(shown(log_median))


def test_the_table_is_copied_as_markdown_or_latex(page):
    known = smf.ols("y ~ x", PEOPLE).fit()
    fit(page, "y ~ x")
    for name, sign in (("Markdown", "| x "), ("LaTeX", r"\toprule")):
        page.get_by_role("radio", name=name).check()
        press(page, f"Copy as {name}")
        expect(page.locator("#copied")).to_have_text("Copied.")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert sign in copied
        assert f"{known.params['x']:.3f}" in copied
        assert f"({known.bse['x']:.3f})" in copied


def test_means_are_averaged_over_the_rows(page):
    known = smf.ols("y ~ g * np.log(age)", PEOPLE).fit()
    fit(page, "y ~ g * log(age)")
    press(page, "Compare")
    average = known.predict(PEOPLE.assign(g="b")).mean()
    expect(row_of(page, "b", "#means").first).to_have_text(shown(average))
    expect(page.locator("#held")).to_contain_text("averaged over age")


def test_advice_names_only_what_the_page_has(page):
    for formula, words in (
        ("cbind(y, wage) ~ x", "for each response. Here a formula has one response."),
        ("y ~ factor(x, 2)", "Choose the first level under the formula."),
        ("y ~ factor(0 * x)", "Leave it out."),
        ("y ~ g:factor(x):factor(age):factor(wage)", "the limit is 2,000."),
    ):
        fit(page, formula)
        expect(page.locator("#fit-error")).to_contain_text(words)
        expect(page.locator("#fit-error")).not_to_contain_text(re.compile("`|/fit"))
    random, x = np.random.default_rng(1), np.linspace(1, 10, 200)
    rows = pd.DataFrame({"x": x, "y": np.cumsum(random.normal(size=200) * x**2)})
    load(page, rows.to_csv(index=False), "series.csv")
    fit(page, "y ~ x")
    advice = page.locator("#fit-warnings li", has_text="time order")
    expect(advice).to_contain_text(re.compile(r"Standard errors set to HAC and \d+ lags"))
    expect(page.locator("#fit-warnings")).not_to_contain_text(re.compile("`|covariance"))
    advice.get_by_role("button", name="Standard errors").click()
    page.locator(":focus").select_option("HAC")
    page.get_by_label("Lags").fill("7")
    press(page, "Fit")
    correction = {"maxlags": 7, "use_correction": True}
    known = smf.ols("y ~ x", rows).fit(cov_type="HAC", cov_kwds=correction)
    expect(row_of(page, "x").nth(1)).to_have_text(shown(known.bse["x"]))


def test_instruments_can_be_typed(page):
    fit(page, "y ~ 1 | wage ~ x")
    slope = PEOPLE.y.cov(PEOPLE.x) / PEOPLE.wage.cov(PEOPLE.x)
    expect_estimate(page, "wage", shown(slope))
    expect(page.locator("#fitted-how")).to_contain_text("two-stage")
    strength = smf.ols("wage ~ x", PEOPLE).fit().fvalue
    expect(page.locator("#groups div").first).to_have_text(
        f"First-stage F of wage{shown(strength)}"
    )
    expect(page.locator("#fit-warnings")).to_contain_text("Use Anderson and Rubin")
    expect(page.locator("#groups div").last).to_contain_text("Anderson and Rubin")
    expect_plot(page, "Fit")


def test_a_time_is_asked_for_in_utc(page):
    times = [f"2024-03-01T{hour}:00:00+02:00" for hour in (10, 11, 12, 13)]
    load(page, csv(when=times, y=[0.9, 2.1, 3.1, 3.9]), "times.csv")
    page.get_by_label(re.compile(r"when .*UTC")).fill("2024-03-01T09:00")  # the second row's
    press(page, "Predict")
    expect(page.locator("#prediction dd").first).to_have_text("2.000")


def test_a_typed_number_has_one_meaning_or_is_refused(page):
    line = smf.ols("y ~ x", PEOPLE).fit().params
    fit(page, "y ~ x")
    predict(page, x="1,5")
    expect(page.locator("#prediction dd").first).to_have_text(shown(line @ [1, 1.5]))
    for text in ("1,500", "1 500", "1.2.3"):
        predict(page, x=text)
        assert "thousands" in page.locator("[name=x]").evaluate("box => box.validationMessage")
        expect(page.locator("#prediction")).to_be_empty()
    predict(page, x="9")
    warnings = page.locator("#predict-warnings")
    expect(warnings).to_have_text("x = 9 is outside its fitted range, 1 to 6.")


def test_dates_are_asked_for_and_shown_as_dates(page):
    sown = ["2024-03-01", "2024-03-11", "2024-03-21", "2024-03-31"]
    ripe = ["2024-07-03", "2024-07-09", "2024-07-19", "2024-08-02"]  # 122 days on, give or take 2
    load(page, csv(sown=sown, ripe=ripe), "crops.csv")
    fit(page, "ripe ~ sown")
    expect(page.locator("[name=sown]")).to_have_attribute("type", "date")
    predict(page, sown="2024-04-01")
    expect(page.locator("#prediction dd").first).to_have_text("2024-08-01")
    expect(page.locator("#predict-warnings")).to_contain_text("2024-03-01 to 2024-03-31")


def test_every_level_is_offered_and_more_digits_are_there(page):
    levels = [f"place {number:03}" for number in range(142)]
    y = [number + noise for noise in (-0.13, 0.13) for number in range(142)]
    load(page, csv(place=levels * 2, y=y), "places.csv")
    fit(page, "y ~ place")
    expect(page.locator("[name=place] option")).to_have_text(["Choose…", *levels])
    r_squared = 1 - 0.13**2 / np.var(y)
    expect(page.locator("#summary dd").nth(1)).to_have_text(f"{r_squared:.6f}")
    page.get_by_label("Digits").select_option("10")
    expect(page.locator("#summary dd").nth(1)).to_have_text(f"{r_squared:.10f}")


def test_a_grouping_column_is_clustered_absorbed_or_random(page):
    # In a balanced design, all three have the slope of the fit with dummies.
    dummies, formula = smf.ols("y ~ x + g", PEOPLE).fit(), page.locator("#formula")
    pick(page, "y", "x")
    page.get_by_label("Grouping column").select_option("g")
    expect(page.locator("#fitted-how")).to_contain_text("clustered by g")
    slopes = [np.polyfit(rows.x, rows.y, 1)[0] for _, rows in PEOPLE.groupby("g")]
    expect(row_of(page, "x").nth(1)).to_have_text(shown(np.std(slopes, ddof=1) / 2))
    fit(page, "y ~ x + (1 | g)")  # which takes no clusters
    expect(page.locator("#fitted-how")).to_contain_text("mixed model")
    page.get_by_label("Clustered.").check()
    expect(formula).to_have_value("y ~ x")
    page.get_by_label("Random.").check()
    expect(formula).to_have_value("y ~ x + (1 | g)")
    variance = PEOPLE.groupby("g").y.mean().var() - dummies.scale / 6
    expect(page.locator("#groups dd")).to_have_text(["4 groups", shown(variance**0.5)])
    expect(row_of(page, "x").last).to_have_text("> 99.9%")
    page.get_by_role("radio", name="Groups", exact=True).check()
    expect_plot(page, "Groups")
    predict(page, x="3.5")
    expect(page.locator("#prediction dd").first).to_have_text(shown(PEOPLE.y.mean()))
    page.get_by_label("Absorbed.").check()
    expect(formula).to_have_value("y ~ x | g")
    expect(page.locator("#groups")).to_have_text("Absorbed, by g4 groups")
    expect_plot(page, "Groups")
    expect(row_of(page, "x").nth(1)).to_have_text(shown(dummies.bse["x"]))
    expect_estimate(page, "x", shown(dummies.params["x"]))
    predict(page, x="3.5", g="b")
    expect(page.locator("#prediction dd")).to_have_text([shown(PEOPLE.y[6:12].mean())])


def test_without_an_intercept_r_squared_says_that_it_is_about_zero(page):
    fit(page, "y ~ 0 + x")
    share = smf.ols("y ~ 0 + x", PEOPLE).fit().rsquared
    expect(page.locator("#summary div").nth(1)).to_have_text(f"R² about zero{share:.3f}")


def test_the_levels_of_a_category_are_compared(page):
    tukey = pairwise_tukeyhsd(PEOPLE.y, PEOPLE.g)
    fit(page, "y ~ g")
    press(page, "Compare")
    expect(row_of(page, "b", "#means").first).to_have_text(shown(PEOPLE.y[6:12].mean()))
    interval = " to ".join(map(shown, tukey.confint[1]))
    cells = [shown(tukey.meandiffs[1]), interval, shown(tukey.pvalues[1], 2)]
    expect(row_of(page, "c − a", "#differences")).to_have_text(cells)
    expect(page.locator("#adjustment")).to_contain_text("Tukey")


def test_from_the_reference_level_p_and_the_interval_agree(page):
    # Holm's p for b would be significant, beside an interval that holds zero.
    y = [mean + noise for mean in (0, 1.5, 5) for noise in (-1, -1, 0, 1, 1)]
    rows = pd.DataFrame({"arm": np.repeat(list("abc"), 5), "y": y})
    known = smf.ols("y ~ arm", rows).fit()
    p, (low, high) = known.pvalues["arm[T.b]"], known.conf_int(0.05 / 2).loc["arm[T.b]"]
    assert p < 0.05 < 2 * p
    load(page, rows.to_csv(index=False), "arms.csv")
    page.locator("[name=compare]").select_option("reference")
    press(page, "Compare")
    cells = ["1.500", f"{shown(low)} to {shown(high)}", shown(2 * p, 2)]
    expect(row_of(page, "b − a", "#differences")).to_have_text(cells)
    expect(page.locator("#differences strong")).to_have_text(["c − a"])
    expect(page.locator("#adjustment")).to_contain_text("Bonferroni")
