"""The designs of the docs' table of coverage, in a few draws each."""

import pytest

from tests.properties.coverage import DESIGNS, outcomes


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: design.title)
def test_an_interval_covers_or_says_that_it_cannot(api, design):
    shares = outcomes(api, design, design.quick_draws)
    assert 1 - shares["misses"] >= design.least
    assert shares["null"] in (0, 1)
