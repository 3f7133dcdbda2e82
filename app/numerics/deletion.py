"""The residuals that a cluster's rows would have if the fit had left that cluster out.

In whitened coordinates the normal equations are the identity. Leaving out a cluster with the
weighted rows U and residuals e takes U'U from them, so the coefficients fall by (I - U'U)⁻¹ U'e,
which is also U'(I - UU')⁻¹ e. No refit is needed (Cook and Weisberg, Residuals and Influence).

The largest absorbed factor has no columns, but its equations are diagonal. Eliminating a level is
the same as giving the cluster one more row: its sums at that level, over the root of the weight
that the level has outside the cluster.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Integers
from .rank import LEVERAGE_ONE
from .triangle import scaled_rows


class AbsorbedLevels(NamedTuple):
    """A factor whose dummies are in the model, and are orthogonal to the whitened columns."""

    codes: Integers
    """`(n,)`: each row's level."""
    total_weights: Floats
    """`(n_levels,)`: each level's weight over all the fitted rows."""


def deleted_residuals(
    whitened: Floats, weights: Floats, clusters: Integers, levels: AbsorbedLevels | None
) -> Floats | None:
    """`(n,)`, unweighted. None if the other clusters cannot predict the rows of some cluster.

    `whitened`, `(n, k + 1)`, has all the rows of some clusters, unweighted, with their residuals
    last. `clusters` numbers those clusters from 0, without a gap.
    """
    rows, cluster_of_row = scaled_rows(whitened, weights), clusters
    if levels is not None:
        n_levels = len(levels.total_weights)
        cells, cell_of_row = np.unique(clusters * n_levels + levels.codes, return_inverse=True)
        cluster_of_cell, level_of_cell = np.divmod(cells, n_levels)
        total_weights = levels.total_weights[level_of_cell]
        inside_weights = np.bincount(cell_of_row, weights)
        if (inside_weights > LEVERAGE_ONE * total_weights).any():
            return None
        outside_weights = total_weights - inside_weights
        by_column = [np.bincount(cell_of_row, weights * column) for column in whitened.T]
        sums = np.array(by_column, float).T
        rows = np.vstack([rows, scaled_rows(sums, 1 / outside_weights)])
        cluster_of_row = np.concatenate([clusters, cluster_of_cell])
    falls = _coefficient_falls(rows, cluster_of_row)
    if falls is None:
        return None
    residuals = _after_fall(whitened, falls[clusters])
    if levels is not None:
        residuals += (_after_fall(sums, falls[cluster_of_cell]) / outside_weights)[cell_of_row]
    return residuals


def _after_fall(whitened: Floats, falls: Floats) -> Floats:
    """Each row's residual once the coefficients have fallen by its row of `falls`."""
    return np.asarray(whitened[:, -1] + np.einsum("ij,ij->i", whitened[:, :-1], falls))


def _coefficient_falls(rows: Floats, cluster_of_row: Integers) -> Floats | None:
    """`(n_clusters, k)`, or None if some direction rests on one cluster alone.

    Clusters of one size are solved as a batch, by whichever form has the smaller matrix.
    """
    k = rows.shape[1] - 1
    order, sizes = cluster_of_row.argsort(), np.bincount(cluster_of_row)
    starts, falls = sizes.cumsum() - sizes, np.empty((len(sizes), k))
    for size in np.unique(sizes).tolist():
        members = np.flatnonzero(sizes == size)
        batch = rows[order[starts[members, None] + np.arange(size)]]
        columns, residuals = batch[..., :-1], batch[..., -1:]
        hat = columns @ columns.mT if size < k else columns.mT @ columns
        may_be_singular = hat.trace(axis1=1, axis2=2) > LEVERAGE_ONE
        if (np.linalg.eigvalsh(hat[may_be_singular]) > LEVERAGE_ONE).any():
            return None
        remaining = np.eye(min(size, k)) - hat
        if size < k:
            falls[members] = (columns.mT @ np.linalg.solve(remaining, residuals))[..., 0]
        else:
            falls[members] = np.linalg.solve(remaining, columns.mT @ residuals)[..., 0]
    return falls
