"""What a model string keeps of a covariance: sums over all the rows or clusters, and no more."""

import numpy as np

from ..arrays import Floats
from ..numerics.covariance import Covariance, CovarianceType
from ..numerics.cr2 import ClusterBatch, ClusterDf, TableDf, adjust
from ..numerics.quartic import WIDEST_QUARTIC, quartic_size
from ..numerics.solution import Solution
from ..numerics.wald import table_directions
from .codec import Array, Contents, Field, Layout, Number, expect

_COVARIANCE: Layout = {
    "kind": Field("covariance", CovarianceType),
    "cluster": Field("cluster", str | None),
    "df": Number("df", is_count=True),
    "root": Array("robust", ("rank", "rank"), optional=True, upper=True),
    "overlap_root": Array("excess", ("rank", "rank"), optional=True, upper=True),
    "leverage_one": Array("unknown", (None, "rank"), optional=True),
}
_CLUSTER_DF: Layout = {
    "bounds": Array("cluster_bounds", (2, "rank", "rank")),
    "quartic": Array("cluster_quartic", ("n_quartic_terms",), optional=True),
}
_MOST_RIVALS = 2


def write_covariance(contents: Contents, covariance: Covariance) -> None:
    """A rival has the same fields and arrays, whose names begin with `rival_0_` and so on."""
    _write_candidate(contents, covariance)
    for index, rival in enumerate(covariance.rivals):
        written = Contents({}, {})
        _write_candidate(written, rival)
        contents.add(f"rival_{index}_", written)


def read_covariance(contents: Contents, solution: Solution) -> Covariance:
    covariance = _read_candidate(contents, solution)
    for index in range(_MOST_RIVALS):
        prefix = f"rival_{index}_"
        if f"{prefix}robust" in contents.arrays:
            rivals = (*covariance.rivals, _read_candidate(contents.under(prefix), solution))
            covariance = covariance._replace(rivals=rivals)
    return covariance


def _write_candidate(contents: Contents, covariance: Covariance) -> None:
    if covariance.has_rough_leverage:
        contents.fields["rough_leverage"] = True
    if covariance.leverage_one is not None:
        covariance = covariance._replace(leverage_one=_symmetric_root(covariance.leverage_one))
    contents.write(_COVARIANCE, covariance)
    cluster_df = covariance.cluster_df
    if cluster_df is not None:
        contents.write(_CLUSTER_DF, cluster_df)
        if cluster_df.table is not None:
            contents.arrays["table_df"] = cluster_df.table.etas


def _read_candidate(contents: Contents, solution: Solution) -> Covariance:
    covariance = Covariance(
        has_rough_leverage="rough_leverage" in contents.fields,
        **contents.read(_COVARIANCE, rank=solution.rank),
    )
    is_clustered = covariance.kind in ("cluster", "CR1")
    expect(is_clustered or covariance.df == solution.residual_df, "its df are wrong")
    expect(covariance.kind != "classical" or covariance.root is None, "it has two covariances")
    if "cluster_bounds" not in contents.arrays:
        return covariance
    return covariance._replace(cluster_df=_read_cluster_df(contents, solution, covariance))


def _symmetric_root(directions: Floats) -> Floats:
    """The symmetric root, `(rank, rank)`, of the cross-product of some directions.

    A direction of leverage 1 can be a row of the data. This root depends only on a sum over them.
    """
    _, sizes, axes = np.linalg.svd(directions, full_matrices=False)
    return np.asarray((axes.T * sizes) @ axes)


def _read_cluster_df(contents: Contents, solution: Solution, covariance: Covariance) -> ClusterDf:
    rank, n_clusters = solution.rank, covariance.df + 1
    expect(rank, "its clusters do not suit it")
    expect(rank <= WIDEST_QUARTIC or "cluster_quartic" not in contents.arrays, "it is too wide")
    table = None
    if "table_df" in contents.arrays:
        coefficient_directions, overall_directions = table_directions(solution, covariance)
        etas = contents.array("table_df", len(coefficient_directions) + 1)
        table = TableDf(coefficient_directions, overall_directions, etas)
    return ClusterDf(
        n_clusters=n_clusters,
        batches=_read_format_2_clusters(contents, rank, n_clusters),
        table=table,
        **contents.read(_CLUSTER_DF, rank=rank, n_quartic_terms=quartic_size(rank)),
    )


def _read_format_2_clusters(contents: Contents, rank: int, n_clusters: int) -> list[ClusterBatch]:
    """A string of format 2 may have a root of each cluster's cross-product."""
    names = [name for name in contents.arrays if name.startswith("clusters_")]
    batches = [contents.array(name, None, None, None) for name in names]
    for batch in batches:
        _, n_rows, width = batch.shape
        is_sound = batch.size and max(rank, n_rows) <= width == batches[0].shape[2]
        expect(is_sound, "its clusters do not suit it")
    expect(not batches or sum(map(len, batches)) == n_clusters, "its clusters do not suit it")
    return [adjust(batch)[0] for batch in batches]
