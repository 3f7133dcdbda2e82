"""A mixed model's study before it is run: its precision at the true Λ, and refits of responses.

A contrast of variance v has Satterthwaite's df, 2 / Var(log v), where the variances' covariance is
the inverse of their expected information under REML.

A study of another size is m copies of these rows. In each copy one grouping has new levels, as do
those nested in it, and the other groupings' levels are shared. Rotate the copies into their sum and
m - 1 differences, which are independent. The sum over √m is this study with √m X, and with m times
the shared variances. A difference has no X and no shared effects. So with information I,

    v(m) = v(sum) / m          I(m) = I(sum, by REML) + (m - 1) I(difference, by ML)

These are exact for whole m, and serve for the numbers of levels between.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from ...arrays import Floats, Integers
from ..sample_size import MOST_ROWS, PowerCurves
from ..triangle import norms
from .bounds import enclosing_levels
from .products import Products, by_level, runs
from .search import Point, Space, no_residual

_NO_INFORMATION = 1e-10
"""An eigenvalue of the information, scaled to a unit diagonal, that could be rounding alone."""
_FEWEST_DF = 0.1
"""With fewer df a critical value is over 10^12, and there is in effect no test."""
_LARGEST_SHARED_VARIANCE = 1e11
"""The most that m times a shared variance may be, over σ². Beyond it the equations lose digits."""
_NO_SPREAD = 1e-8
"""A level's singular value of Z that counts as zero, as a share of its largest."""


class _SumOfCopies(NamedTuple):
    """What the sum of the copies tells."""

    std_errors: Floats
    """Those of the p coefficients."""
    gradients: Floats
    """Those of each coefficient's log v, by log σ² and each parameter: `(p, n_parameters + 1)`."""
    information: Floats


class Copies:
    """The precision of studies that have any number of levels of one grouping."""

    def __init__(
        self, products: Products, roots: Sequence[Floats], loadings: Floats, grouping: int
    ) -> None:
        """`roots` are the groupings' blocks of Λ on the user's columns, and `grouping` is an index.

        `loadings`, `(p, rank)`, are sigma times each coefficient as a whitened contrast of the
        ordinary fit.
        """
        self.n_levels = products.groupings[grouping].n_levels
        self._loadings = loadings @ products.to_ordinary[:-1, :-1]
        space = Space(products, reml=True)
        self._truth = space.at(block_diag(*map(np.linalg.solve, products.to_effects, roots)))
        are_shared = [grouping not in enclosing_levels(products, i) for i in range(len(roots))]
        self._is_shared = np.repeat(are_shared, [layout.q for layout in products.groupings])
        self.shared = [layout.name for layout in compress(products.groupings, are_shared)]
        """The names of the groupings whose levels stay as they are."""
        shared_variance = np.square(self._truth.sds[self._is_shared]).max(initial=1)
        most_copies = _LARGEST_SHARED_VARIANCE / shared_variance if self.shared else math.inf
        self.most_levels = math.floor(min(most_copies, MOST_ROWS / products.n) * self.n_levels)

        own_sds = np.where(self._is_shared, 0, self._truth.sds)
        difference = _computable(Point(Space(products, reml=False), self._truth.axes, own_sds))
        # A difference tells of σ², which comes first, and of the variances that are not shared.
        is_informed = np.append(True, ~self._is_shared[space.rows])
        self._difference_information = difference.information * np.outer(is_informed, is_informed)
        self._sum = cache(self._sum_of)

    def precision(self, n_levels: float) -> tuple[Floats, Floats]:
        """Each coefficient's standard error and df. The df are NaN if the levels are too few."""
        copies = n_levels / self.n_levels
        total = self._sum(copies if self.shared else 1.0)
        information = total.information + (copies - 1) * self._difference_information
        return total.std_errors / math.sqrt(copies), _df(total.gradients, information)

    def _sum_of(self, copies: float) -> _SumOfCopies:
        truth = self._truth
        sds = np.where(self._is_shared, truth.sds * math.sqrt(copies), truth.sds)
        point = _computable(Point(truth.space, truth.axes, sds))
        vcov_root = point.criterion.whitening[:-1, :-1]
        whitened = self._loadings @ vcov_root
        std_errors = norms(whitened, 1)
        directions = whitened / std_errors[:, None]
        derivatives = point.criterion.derivatives
        decreases = np.linalg.inv(vcov_root) @ derivatives.information_decreases @ vcov_root
        by_parameter = ((directions @ decreases) * directions).sum(axis=2).T
        gradients = np.column_stack([np.ones(len(directions)), by_parameter])
        return _SumOfCopies(std_errors, gradients, point.information)


def _computable(point: Point) -> Point:
    if point.deviance == math.inf:
        raise no_residual()
    return point


def _df(gradients: Floats, information: Floats) -> Floats:
    """Satterthwaite's df, from twice Fisher's information. They are NaN where no test exists."""
    scales = np.sqrt(np.abs(information.diagonal()))
    scales[scales == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(information / np.outer(scales, scales))
    if eigenvalues[0] < -_NO_INFORMATION:
        return np.full(len(gradients), np.nan)
    # Variances that cannot be told apart leave v alone. If v does depend on them, the df vanish.
    squares = np.square((gradients / scales) @ eigenvectors)
    df = 1 / (squares / eigenvalues.clip(_NO_INFORMATION)).sum(axis=1)
    return np.where(df > _FEWEST_DF, df, np.nan)


@dataclass(frozen=True, eq=False)
class GroupCurves(PowerCurves):
    """Power by the number of levels of one grouping."""

    copies: Copies
    indices: Integers
    """Where these coefficients are among those of `copies`."""

    def select(self, indices: list[int]) -> Self:
        return replace(self, coefficients=self.coefficients[indices], indices=self.indices[indices])

    def precision_at(self, sizes: Floats) -> tuple[Floats, Floats]:
        sizes, indices = np.broadcast_arrays(sizes, self.indices)
        std_errors, df = np.empty((2, *sizes.shape))
        for size in np.unique(sizes):
            here = sizes == size
            all_errors, all_df = self.copies.precision(size)
            std_errors[here], df[here] = all_errors[indices[here]], all_df[indices[here]]
        return std_errors, df

    def _bracket(self, target: float) -> tuple[Floats, Floats]:
        """Doubles the size, since more levels can cost df, and power may then fall again."""
        too_few = np.full(len(self.indices), float(self.untestable_size))
        enough, is_short = too_few + 1, self.has_effect
        while True:
            is_short &= (enough < self.copies.most_levels) & ~(self.at(enough) >= target)
            if not is_short.any():
                return too_few, enough
            too_few[is_short] = enough[is_short]
            enough[is_short] = np.minimum(2 * enough[is_short], self.copies.most_levels)


class ResponseProducts:
    """Puts other responses in the place of that in some products, and shares all else.

    In each level of the first grouping, Z = QR with R in the stack. So a response has Q'y in the
    stack, and what Q leaves of it belongs to the remainder.
    """

    def __init__(
        self, products: Products, x: Floats, z: Sequence[Floats], codes: Sequence[Integers]
    ) -> None:
        """`x` is the ordinary fit's whitened design, `(n, rank)`. Each grouping has its `codes`,
        and in `z` the user's columns, `(n, q)`. All the rows are weighted.
        """
        # The new responses are noise about zero, and keep their units.
        to_ordinary = block_diag(products.to_ordinary[:-1, :-1], 1)
        self._products = products._replace(to_ordinary=to_ordinary)
        self._x = x @ to_ordinary[:-1, :-1]
        z = list(map(np.matmul, z, products.to_effects))
        n_levels = [layout.n_levels for layout in products.groupings]
        inverses = np.linalg.pinv(products.stack_z.transpose(2, 0, 1), _NO_SPREAD)
        q_rows = np.einsum("na,nab->nb", z[0], inverses[codes[0]])
        self._q = by_level(q_rows, codes[0], n_levels[0])
        self._z = list(map(by_level, z, codes, n_levels))

    def products(self, responses: Floats) -> Iterator[Products]:
        """The products for each of the weighted responses, which are `(n, n_responses)`."""
        shared, stages = self._products, self._products.stages
        in_stack = self._q.T @ responses
        left = responses - self._q @ in_stack
        remainders = np.vstack([self._x.T @ left, np.einsum("nr,nr->r", left, left)])
        stage_members = runs(len(stage.groupings) for stage in stages)
        z_sums = {
            (index, len(stages)): np.vstack([z.T @ responses for z in self._z[members]])
            for index, members in enumerate(stage_members[1:], 1)
        }
        for response in range(responses.shape[1]):
            remainder = _with_last_column(shared.remainder, remainders[:, response])
            remainder[-1] = remainder[:, -1]
            cross_products = dict(shared.cross_products)
            for pair, sums in z_sums.items():
                cross_products[pair] = _with_last_column(cross_products[pair], sums[:, response])
            yield shared._replace(
                stack_xy=_with_last_column(shared.stack_xy, in_stack[:, response]),
                remainder=remainder,
                cross_products=cross_products,
            )


def _with_last_column(matrix: Floats, column: Floats) -> Floats:
    replaced = matrix.copy(order="K")
    replaced[:, -1] = column
    return replaced
