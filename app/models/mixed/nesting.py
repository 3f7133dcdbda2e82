"""Whether one model's random terms are a special case of another's, however they are written."""

import numpy as np

from ...arrays import Floats
from ...design.design import Design
from ...design.frame import HeldRows
from ...design.grouping import learn_grouping
from ...design.random_terms import random_designs

_ROUNDING = 1e-7


def contains_variances(large: Design, small: Design, rows: HeldRows) -> bool:
    """It does if each change that `small` allows in the rows' covariance, `large` allows too.

    Those matrices have a row and a column for every row, but one random vector tells them apart.
    """
    if not small.terms.random or not large.terms.random:
        return not small.terms.random
    probe = np.random.default_rng(0).standard_normal(rows.frame.n)
    allowed, needed = _changes(large, rows, probe), _changes(small, rows, probe)
    left = needed - allowed @ np.linalg.lstsq(allowed, needed, rcond=1e-12)[0]
    return bool(np.linalg.norm(left, axis=0).max() < _ROUNDING)


def _changes(design: Design, rows: HeldRows, probe: Floats) -> Floats:
    """A unit column for each variance and covariance: its matrix times the probe."""
    found = []
    for term in random_designs(design):
        codes, columns = (
            learn_grouping(term.group, rows).codes(rows.frame),
            term.columns(rows.frame),
        )
        columns = (np.linalg.qr(columns)[0] if term.is_correlated else columns).T
        sums = [np.bincount(codes, column * probe)[codes] for column in columns]
        for first in range(len(columns)):
            seconds = range(first + 1) if term.is_correlated else [first]
            found += [
                columns[first] * sums[other] + columns[other] * sums[first] for other in seconds
            ]
    changes = np.array(found).T
    return np.asarray(changes / np.linalg.norm(changes, axis=0).clip(1e-300))
