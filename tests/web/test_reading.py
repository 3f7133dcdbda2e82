"""How the page takes a table, and a control for each doubt about it."""

import io

import openpyxl
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.web.user import beside, csv, expect_estimate, fit, load, offer, pick, press, row_of

PASTE = """text => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text", text);
    document.body.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true}));
}"""
DROP = """text => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], "table.csv"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture
def page(visit, server):
    with visit(server, refusals=[400, 422], may_restart=True) as opened:
        yield opened


def test_a_stray_paste_and_the_reference_keep_the_work(page):
    page.evaluate(DROP, csv(x=[1, 2, 3, 4], y=[2, 5, 5, 9]))
    press(page, "Fit")
    expect_estimate(page, "x", "2.100")
    page.evaluate(PASTE, "a\tb\n1\t2\n")
    expect(page.locator("#pasted")).to_have_value("a\tb\n1\t2\n")
    with page.expect_popup() as reference:
        page.get_by_role("link", name="API reference").click()
    reference.value.close()
    expect(row_of(page, "x").first).to_be_visible()
    expect(page.locator("#stale")).to_be_empty()
    press(page, "Use this table")
    expect(page.locator("#formula")).to_have_value("b ~ a")
    expect(page.locator("#result")).to_be_hidden()


def test_cells_with_no_header_get_a_warning(page):
    page.evaluate(PASTE, "1.5\t2\n2.5\t4\n3.5\t7\n")
    expect(page.locator("#table-warnings")).to_contain_text("looks like data: '1.5', '2'")


def test_a_new_table_resets_how_it_is_read(page):
    days = ["01/02/2024", "02/02/2024", "03/02/2024"]
    load(page, csv(day=days, x=['"1,250"', '"2,250"', '"3,250"'], y=[2, 4, 7]))
    for formula, option, value in (("y ~ x", "decimal", ","), ("y ~ day", "date_order", "dmy")):
        fit(page, formula)
        expect(beside(page, f"[name={option}]")).to_be_visible()
        expect(page.locator(f"[name={option}]")).to_be_focused()
        page.locator(f"[name={option}]").select_option(value)
        press(page, "Fit")
        expect_estimate(page, formula[4:], "2.500")
    load(page, csv(x=["1.125", "2.125", "3.125"], y=[1, 2, 4]), "other.csv")
    press(page, "Fit")
    expect_estimate(page, "x", "1.500")
    expect(page.locator("[name=decimal]")).to_have_value("")
    expect(page.locator("[name=date_order]")).to_have_value("")


def test_only_a_table_of_two_columns_gets_a_guess(page):
    rows = {"Sample Number": [1, 2, 3, 4, 5], "x": [2, 1, 4, 3, 7], "arm": "ababa"}
    load(page, csv(**rows, y=[1, 3, 2, 5, 4]))
    expect(page.locator("#columns input:checked")).to_have_count(0)
    pick(page, "y", "x", "arm")
    expect(page.locator("#fitted-formula")).to_have_text("y ~ x + arm")


def test_the_guess_outlasts_a_doubt_about_the_response(page):
    load(page, csv(x=[1, 2, 3], y=['"1,250"', '"2,250"', '"4,250"']))
    press(page, "Fit")
    expect(beside(page, "[name=decimal]")).to_be_visible()
    page.locator("[name=decimal]").select_option(",")
    expect_estimate(page, "x", "1.500")
    load(page, csv(x=[1, 2, 3], y=[1, 2, 6]), "next.csv")
    expect_estimate(page, "x", "2.500")
    expect(page.locator("#formula")).to_have_value("y ~ x")


def test_labels_spelt_alike_are_joined_or_kept_apart(page):
    sexes = ["Male", "male", "Male", "female", "female", "Child"]  # the last row is dropped
    load(page, csv(sex=sexes, plot=["01", "001", *"2222"], y=[5, 11, 8, 1, 3, ""]))
    expect(page.locator("#doubts")).to_contain_text("“Male” and “male”")
    fit(page, "y ~ Sex")
    expect(page.get_by_label("Join them")).to_be_focused()
    expect(page.locator("#fit-error")).not_to_contain_text("levels")
    page.get_by_label("Join them").check()
    press(page, "Fit")
    expect_estimate(page, "sex[female]", "−6.000")
    page.get_by_label("Keep them apart").check()
    press(page, "Fit")
    expect_estimate(page, "sex[male]", "4.500")
    fit(page, "y ~ plot")
    press(page, "Use as categories")
    expect(page.locator("#doubts")).to_contain_text("“01” and “001”")
    page.locator("[name=plot][value=join]").check()
    press(page, "Fit")
    expect_estimate(page, "factor(plot)[2]", "−4.000")


def test_digits_with_a_leading_zero_can_be_numbers(page):
    load(page, csv(hour=["08", "09", "10"], y=[1, 2, 4]))
    press(page, "Fit")
    press(page, "Use as numbers")
    expect_estimate(page, "I(hour)", "1.500")


def test_a_warning_leads_to_the_missing_values(page):
    load(page, csv(x=[1, 2, "n.d.", 3, 4], note="abcde", y=[1, 2, 3, 4, -99]))
    page.locator("#table-warnings").get_by_role("button", name="Missing values").first.click()
    page.keyboard.type("n.d., -99")
    fit(page, "y ~ x")
    expect_estimate(page, "x", "1.500")
    expect(page.locator("#takeaway")).to_contain_text('missing_values=["n.d.","-99"]')


def test_an_encoding_can_be_chosen(page):
    offer(page, csv(x=[1, 2, 3], y=[1, 2, 4]).encode("utf-16-le"))
    expect(beside(page, "[name=encoding]")).to_be_visible()
    load(page, csv(доза=[1, 2, 3], y=[1, 2, 4]).encode("cp1251"), "other.csv")
    page.locator("[name=encoding]").select_option(label="Cyrillic")
    expect(page.locator("#formula")).to_have_value("y ~ доза")


def test_a_workbook_lists_its_sheets(page):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, last in (("Spring", 4), ("Autumn", 6)):
        sheet = book.create_sheet(name)
        for row in (("x", "note", "y", "note"), (1, "a", 1), (2, "b", 2), (3, "c", last)):
            sheet.append(row)
    book.save(file)
    offer(page, file.getvalue(), "book.xlsx")
    expect(beside(page, "[name=sheet]")).to_contain_text("The sheet is empty")
    expect(page.locator("[name=sheet] option")).to_have_text(["Sheet", "Spring", "Autumn"])
    for name, slope in (("Spring", "1.500"), ("Autumn", "2.500")):
        page.locator("[name=sheet]").select_option(name)
        expect(page.locator("#table-size")).to_contain_text(f"sheet “{name}”")
        fit(page, "y ~ x")
        expect_estimate(page, "x", slope)  # the repeated name is not used, so it does no harm
    load(page, csv(x=[1, 2], y=[1, 2]))
    expect(page.locator("[name=sheet]")).to_be_hidden()


def test_a_doubt_about_summary_rows_stands_beside_its_control(page):
    load(page, csv(name=["a", "b", "c", "Total"], x=[1, 2, 3, 6], y=[2, 5, 6, 4]))
    for choice, slope in (("drop", "2.000"), ("keep", "0.2143")):
        page.locator("[name=summary_rows]").evaluate(
            "control => control.closest('details').open = true"
        )
        page.locator("[name=summary_rows]").select_option("")
        fit(page, "y ~ x")
        expect(beside(page, "[name=summary_rows]")).to_contain_text("line 5")
        page.locator("[name=summary_rows]").select_option(choice)
        press(page, "Fit")
        expect_estimate(page, "x", slope)


def test_a_doubt_about_a_code_stands_beside_its_control(page):
    load(page, csv(x=[1, 2, 3, 4, 5, 99], y=[2, 4, 6, 8, 11, 5]))
    fit(page, "y ~ x")
    expect(beside(page, "[name=missing_values]")).to_contain_text("holds 99")
    expect(page.locator("#fit-error")).not_to_contain_text("[]")
    press(page, "Keep every number")
    expect_estimate(page, "x", "\N{MINUS SIGN}0.009623")
    page.locator("[name=missing_values]").fill("99")
    press(page, "Fit")
    expect_estimate(page, "x", "2.200")


def test_a_labelled_stata_column_can_be_the_response_and_text_cannot(page):
    rows = pd.DataFrame({"x": [1, 2, 3, 4], "mood": [2, 5, 5, 9], "note": list("abab")})
    labels, file = {"mood": {2: "low", 5: "fair", 9: "high"}}, io.BytesIO()
    rows.to_stata(file, write_index=False, value_labels=labels)
    load(page, file.getvalue(), "a.dta")
    pick(page, "mood", "x")
    expect_estimate(page, "x", "2.100")
    expect(page.locator("#significance")).to_contain_text("mood counts as its number code")
    pick(page, "note")
    expect(page.locator("#fit-error")).to_contain_text("must be numeric")
