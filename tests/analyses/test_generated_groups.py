"""Generators that make grouped designs: `per` and `crossed`."""

import pandas as pd
import pytest

import leastwise

MEAN = {"formula": "y ~ 1", "coefficients": [0], "sigma": 1, "seed": 1}


def drawn(api, data, **options):
    return pd.DataFrame(api.call("/simulate", **MEAN, data=data, **options)["dataset"]["data"])


def test_each_level_gets_one_value_whatever_the_order_of_the_columns(api):
    data = {
        "arm": {"levels": ["a", "b"], "shares": [1, 2], "per": "school"},
        "size": {"distribution": "normal", "per": "class"},
        "school": {"groups": 6, "per": "class"},
        "class": {"groups": 12},
    }
    rows = drawn(api, data, n=60)
    assert list(rows) == [*data, "y"]
    schools, classes = rows.groupby("school"), rows.groupby("class")
    assert schools["arm"].nunique().tolist() == [1] * 6
    assert sorted(schools["arm"].first()) == list("aabbbb")
    assert schools["class"].nunique().tolist() == [2] * 6
    assert classes["size"].nunique().tolist() == [1] * 12
    assert rows["size"].nunique() == 12


def test_crossed_labels_take_turns_and_steps_can_follow_them(api):
    data = {
        "subject": {"groups": 4},
        "visit": {"groups": 3, "crossed": True},
        "month": {"start": 0, "stop": 18, "step": 6, "per": "visit"},
    }
    rows = drawn(api, data, n=12)
    assert rows["visit"].tolist() == ["g1", "g2", "g3"] * 4
    assert rows["month"].tolist() == [0, 6, 12] * 4
    assert pd.crosstab(rows["subject"], rows["visit"]).to_numpy().tolist() == [[1] * 3] * 4


def test_a_listed_column_has_its_levels_in_order_and_a_row_without_one_gets_no_value(api):
    data = {"id": [10, 9, None, 10], "x": {"start": 1, "stop": 3, "per": "id"}}
    assert drawn(api, data)["x"].fillna(0).tolist() == [2, 1, 0, 2]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"x": {"levels": [1, 2], "per": "shcool"}, "school": {"groups": 2}}, "'school'"),
        ({"x": {"levels": [1, 2], "per": "x"}}, "circle"),
        ({"x": {"groups": 2, "per": "z"}, "z": {"groups": 2, "per": "x"}}, "circle"),
        ({"x": {"groups": 3, "per": "z"}, "z": {"groups": 2}}, "2 levels of 'z'"),
        ({"x": {"start": 0, "stop": 3, "per": "z"}, "z": {"groups": 2}}, "3 values"),
        ({"x": {"groups": 2, "per": "z"}, "z": [1, 2]}, "'z' has 2 values"),
    ],
)
def test_a_per_that_cannot_be_followed_is_refused(api, data, words):
    assert words in api.refused("/simulate", **MEAN, data=data, n=6)


def test_the_client_sends_the_column_that_a_generator_reads():
    data = {"school": list("aaabbbcccddd"), "arm": {"levels": [0, 1], "per": "school"}}
    answer = leastwise.Client().power("y ~ arm", data, coefficients=[0, 1], sigma=1, replicates=2)
    assert answer.terms[1].std_error == pytest.approx((1 / 6 + 1 / 6) ** 0.5)
