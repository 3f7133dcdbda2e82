"""The designs of the docs' table of coverage, in a few draws each."""

import pytest

from tests.properties.coverage import (
    COMPARED,
    DESIGNS,
    NOISES,
    compare_covers,
    false_alarms,
    new_level_covers,
    outcomes,
)


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: design.title)
def test_an_interval_covers_or_says_that_it_cannot(api, design):
    shares = outcomes(api, design, design.quick_draws)
    assert 1 - shares["misses"] >= design.least
    assert shares["null"] in (0, 1)


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("noise", NOISES)
def test_a_sound_model_seldom_draws_a_warning(api, noise, is_mixed):
    assert false_alarms(api, 100, NOISES[noise], is_mixed) <= 0.02


@pytest.mark.parametrize(("groups", "least"), [("4 even groups", 0.92), ("6 uneven groups", 0.89)])
def test_a_fixed_term_is_seldom_found_in_a_few_groups_by_chance(api, groups, least):
    assert compare_covers(api, 100, COMPARED[groups]) >= least


def test_a_new_levels_prediction_interval_covers(api):
    assert new_level_covers(api, 60) >= 0.92
