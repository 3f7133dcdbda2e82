"""A least-squares solution and its covariance as the arrays of a model string, and back."""

import numpy as np

from ..design.design import Design
from ..numerics.clusters import adjust, canonical
from ..numerics.covariance import Covariance, CovarianceType
from ..numerics.cr2 import ClusterDf
from ..numerics.rank import without_spare_rows
from ..numerics.solution import Refinement, Solution, checked, solve, with_refinement
from ..numerics.triangle import Triangle, norms
from .stored import Stored, expect

_SLACK = 1e-6
_MOST_CLUSTER_BYTES = 2**21


def store_solution(stored: Stored, triangle: Triangle, solution: Solution) -> None:
    factor, aliased = triangle.r, solution.aliased
    stored.fields |= {"aliased": aliased, "whole": sorted(triangle.integer_columns)}
    # Even without an intercept the factor has the constant, on which a kept column can depend.
    may_be_kept = not solution.has_intercept and solution.residual_df
    if places := range(1, len(factor) - 1) if may_be_kept else aliased:
        factor = without_spare_rows(triangle, places, solution.rounding)
    stored.put_triangles(factor=factor)
    stored.put(
        centre=triangle.centre,
        log_precision=np.array([triangle.log_precision]),
        inherited=triangle.inherited_rounding,
        noise=triangle.rounding,
        coefficients=solution.coefficients,
    )
    if solution.refinement is not None:
        stored.put(refined_basis=solution.refinement.basis, refined_factor=solution.refinement.r)


def restore_solution(stored: Stored, design: Design, n: int) -> tuple[Triangle, Solution]:
    width, intercept = design.width, design.terms.intercept
    aliased, whole = (frozenset(stored.field(name, list[int])) for name in ("aliased", "whole"))
    triangle = Triangle(
        stored.triangle("factor", width),
        stored.array("centre", width),
        n,
        stored.array("log_precision", 1).item(),
        whole,
        stored.optional("inherited", width),
        stored.optional("noise", width),
    )
    kept = sorted(set(range(width)[design.coefficient_columns]) - aliased)
    expect(triangle.r[0, 0] and not triangle.centre[0], "its constant is not one")
    expect(aliased <= set(range(1, width - 1)) and len(kept) <= n, "its rank is impossible")
    expect(whole <= set(range(width)), "it marks a column that it does not have")
    solution, size = checked(solve(triangle, intercept, kept)), len(kept) + 1
    if (basis := stored.optional("refined_basis", width, size)) is not None:
        refinement = Refinement(basis, stored.array("refined_factor", size, size + width))
        solution = checked(with_refinement(solution, refinement))
    # Another machine's arithmetic may differ in the last digits, but no more.
    stated = stored.array("coefficients", len(design.names))
    reach = norms(solution.loadings[solution.coefficient_columns, :-1], 1)
    slack = reach * (
        solution.residual_rounding + _SLACK * solution.centred_norms[-1]
    ) + _SLACK * abs(stated)
    agrees = (abs(solution.coefficients - stated) <= slack).all() and np.isfinite(reach).all()
    expect(agrees, "its coefficients do not follow from its factor")
    return triangle, solution


def store_covariance(stored: Stored, covariance: Covariance) -> None:
    stored.fields["covariance"] = covariance.kind
    df, unknown = covariance.cluster_df, covariance.leverage_one
    if df is not None and unknown is not None:
        unknown = canonical(unknown[None])[0]
    stored.put(df=np.array([covariance.df], float), unknown=unknown)
    stored.put_triangles(robust=covariance.root, excess=covariance.overlap_root)
    if df is not None:
        stored.put(cluster_bounds=df.bounds)
        size = sum(batch.rows.nbytes for batch in df.batches)
        if size <= _MOST_CLUSTER_BYTES and not df.is_condensed:
            # A short cluster's factor is its very rows, which must not leave the service.
            factors = (canonical(batch.rows) for batch in df.batches)
            stored.put(**{f"clusters_{k}": factor for k, factor in enumerate(factors)})


def restore_covariance(stored: Stored, solution: Solution) -> Covariance:
    kind, (df,), rank = (
        stored.field("covariance", CovarianceType),
        stored.counts("df", 1),
        solution.rank,
    )
    factor, excess = (
        stored.triangle(name, rank) if name in stored.arrays else None
        for name in ("robust", "excess")
    )
    unknown = stored.optional("unknown", None, rank)
    expect(df == solution.residual_df or kind in ("cluster", "CR1"), "its df are wrong")
    expect(kind != "classical" or factor is None, "it has two covariances")
    cluster_df = None
    if (bounds := stored.optional("cluster_bounds", 2, rank, rank)) is not None:
        names = [name for name in stored.arrays if name.startswith("clusters_")]
        batches = [stored.array(name, None, None, None) for name in names]
        widths = {rows.shape[2] for rows in batches}
        fit = all(rows.size and max(rank, rows.shape[1]) <= rows.shape[2] for rows in batches)
        is_whole = fit and len(widths) == 1 and sum(map(len, batches)) == df + 1
        expect(is_whole or not batches, "its clusters do not suit it")
        cluster_df = ClusterDf(df + 1, bounds, [adjust(rows)[0] for rows in batches])
    return Covariance(kind, df, factor, unknown, excess, cluster_df)
