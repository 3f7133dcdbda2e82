"""The prior on a mixed model's variances, and the parameters in which it is integrated.

The prior is stated on standard columns, which are the same in any units. There each sd over sigma
is half-Cauchy(0, 1), and each term's correlation matrix is uniform. The parameters are the logs of
those ratios, and the inverse tanh of the partial correlations: that of effects i and j, given the
effects before j. These range freely, and under the prior they are independent (Lewandowski,
Kurowicka and Joe, 2009). Each has the density sech(t)^2a / B(½, a), where a is ½ for a ratio, and
(k - j) / 2 for a partial correlation in a term of k effects, with j counted from 0.

The parameters lie at the `parameter_positions` of each grouping's block of Λ, the ratios on the
diagonal, and the groupings are in the order of the stages.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from ...arrays import Floats
from ..mixed.products import Products, parameter_positions, runs

_FARTHEST = 40.0
"""A parameter is held within this. The prior has no mass to speak of beyond it."""
_FIRST_SHRINKAGE = 1.0
"""A start adds this many levels' worth of independent variance, which takes it off the boundary."""


class StandardColumns(NamedTuple):
    """How one grouping's columns of Z are made standard. Both arrays are `(q,)`."""

    centres: Floats
    """What is taken from each column. It is 0 unless the column is correlated with an intercept."""
    scales: Floats
    """What each is then divided by, times the root of the mean weight."""


class VariancePrior:
    def __init__(self, products: Products, columns: Sequence[StandardColumns]) -> None:
        self.groupings = groupings = products.groupings
        self.positions = [parameter_positions(grouping.terms) for grouping in groupings]
        self.spans = runs(map(len, self.positions))
        """Where each grouping's parameters lie among them all."""
        self._to_user: list[Floats] = []
        """Takes each grouping's effects on standard columns to those on the user's: `(q, q)`."""
        shapes, is_ratio = [], []
        for grouping, standard, positions in zip(groupings, columns, self.positions, strict=True):
            to_user, term_ends = np.eye(grouping.q), np.empty(grouping.q)
            for span in grouping.term_spans:
                to_user[span.start, span] -= standard.centres[span]
                term_ends[span] = span.stop
            self._to_user.append(to_user / standard.scales)
            for row, column in positions:
                is_ratio.append(row == column)
                shapes.append(0.5 if row == column else (term_ends[column] - column) / 2)
        pairs = zip(products.to_effects, self._to_user, strict=True)
        self._to_products = [np.asarray(np.linalg.solve(*pair)) for pair in pairs]
        """The same, to effects on the columns of `Products`."""
        self.shapes, self.is_ratio = np.array(shapes), np.array(is_ratio)

    def log_density(self, parameters: Floats) -> Floats:
        """The prior's log density at `(k, n_parameters)`."""
        sizes = np.abs(parameters)
        log_sech = math.log(2) - sizes - np.log1p(np.exp(-2 * sizes))
        return np.asarray(log_sech @ (2 * self.shapes) - betaln(0.5, self.shapes).sum())

    def user_roots(self, points: Floats) -> list[Floats]:
        """Each grouping's block of Λ on the user's columns, at each point: `(k, q, q)`."""
        return self._roots(points, self._to_user)

    def product_roots(self, points: Floats) -> list[Floats]:
        """The same, on the columns of `Products`."""
        return self._roots(points, self._to_products)

    def _roots(self, points: Floats, to_columns: Sequence[Floats]) -> list[Floats]:
        roots, by_parameter = [], points.clip(-_FARTHEST, _FARTHEST).T
        for transform, positions, span in zip(to_columns, self.positions, self.spans, strict=True):
            root = np.zeros((*transform.shape, len(points)))
            # Each partial correlation takes its share of what is left of the row's unit length.
            remaining = np.ones(len(points))
            for (row, column), values in zip(positions, by_parameter[span], strict=True):
                if row == column:
                    root[row, row] = remaining
                    root[row] *= np.exp(values)
                    remaining = np.ones(len(points))
                else:
                    root[row, column] = remaining * np.tanh(values)
                    remaining = remaining / np.cosh(values)
            roots.append(np.moveaxis(np.tensordot(transform, root, 1), 2, 0))
        return roots

    def near(self, fitted_roots: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Parameters close to a fit's blocks of Λ on the user's columns, and their rough sds."""
        parameters, sds = [], []
        for index, grouping in enumerate(self.groupings):
            root = np.linalg.solve(self._to_user[index], fitted_roots[index])
            covariance = root @ root.T
            # This is the variance with which one level's rows measure its effect.
            error_variances = 1 / np.square(self._to_products[index]).sum(axis=0)
            added = (covariance.diagonal() + error_variances) * _FIRST_SHRINKAGE / grouping.n_levels
            lower = np.linalg.cholesky(covariance + np.diag(added))
            for row, column in self.positions[index]:
                if row == column:
                    parameters.append(math.log(math.hypot(*lower[row])))
                else:
                    rest = math.hypot(*lower[row, column + 1 :])
                    parameters.append(math.asinh(lower[row, column] / rest))
                sds.append(1 / math.sqrt(grouping.n_levels))
        return np.array(parameters), np.array(sds)
