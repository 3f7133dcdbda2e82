"""What each kind of model keeps in its string. docs/model-string.md describes the same.

The names in a string are part of its format, and never change. The keys of a layout are the names
of a record's attributes, and must follow when those are renamed. In a mixed model's shapes, `q` is
the number of effects that a level has, and `k` the number of variance parameters.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from ..arrays import Floats
from ..design.centring import NO_CENTRING, centring_calls, design_of_fit
from ..design.design import Design
from ..design.inputs import InputSummary
from ..design.random_terms import random_designs
from ..design.sums import inputs_without_columns
from ..limits import enforce_limit, require_worker
from ..numerics.batch_covariance import WIDEST_CR2
from ..numerics.batch_solution import FitBatch
from ..numerics.covariance import Covariance
from ..numerics.mixed import estimates as mixed
from ..numerics.mixed.between import LevelDf
from ..numerics.mixed.bounds import ShiftBounds
from ..numerics.quartic import quartic_size
from ..numerics.rank import without_spare_rows
from ..numerics.solution import Refinement, Solution, checked, solve, with_refinement
from ..numerics.summary import VarianceMethod
from ..numerics.triangle import Triangle, norms
from ..tables.table import ColumnSpec, Kind
from .absorbed_effects import AbsorbedEffects, FactorEffects
from .codec import Array, Contents, Field, Layout, Number, expect, refusing_damage
from .grouped import MOST_INLINE_FITS, Grouped
from .inference import LeastSquaresInference
from .instruments import InstrumentedInference, InstrumentTests
from .mixed_posterior import PosteriorEffects
from .model import DataSummary, Model, Predictor
from .posterior import PosteriorInference, with_prior
from .random_effects import FittedGrouping, RandomEffects, by_group
from .satterthwaite import SatterthwaiteInference
from .stored_covariance import read_covariance, write_covariance
from .stored_design import response_fields, restore_responses
from .stored_posterior import read_mixture, read_prior, write_mixture, write_prior

_INPUTS: Layout = {
    "ranges": Array("ranges", (2, "n_ranged")),
    "means": Array("means", ("n_ranged",), optional=True),
    "counts": Array("level_counts", ("n_levels",), optional=True),
    "weighted": Array("weighted_means", ("n_weighted",), optional=True),
}
_WEIGHTS: Layout = {"weighted": Field("weighted", bool), "weights": Field("weights", str | None)}
_TRIANGLE: Layout = {
    "r": Array("factor", ("width", "width"), upper=True),
    "centre": Array("centre", ("width",)),
    "log_precision": Number("log_precision"),
    "inherited_rounding": Array("inherited", ("width",), optional=True),
    "rounding": Array("noise", ("width",), optional=True),
}
_REFINEMENT: Layout = {
    "basis": Array("refined_basis", ("width", "n_coordinates")),
    "r": Array("refined_factor", ("n_coordinates", "n_coordinates_and_columns")),
}
_ABSORBED: Layout = {
    "total_norm": Number("total_length"),
    "column_means": Array("column_means", ("width",)),
    "column_root": Array("column_root", ("p_and_1", "p_and_1"), optional=True, upper=True),
    "relation": Array("relation", ("width",), optional=True),
}
_ABSORBED_FACTOR: Layout = {
    "effects": Array("effects_{}", ("n_levels",)),
    "links": Array("links_{}", ("n_levels",), optional=True),
    "implied": Array("implied_{}", ("n_levels",), optional=True),
    "error_variances": Array("error_variances_{}", ("n_levels",), optional=True),
}
_FIXED_EFFECTS: Layout = {
    "correction": Array("correction", ("n_coordinates", "n_coordinates")),
    "vcov_jacobian": Array("wobbles", (None, "rank", "rank")),
    "sigma_jacobian": Array("sigma_jacobian", ("k",), optional=True),
}
_LEVEL_DF: Layout = {
    "between": Array("between_{}", ("rank", "rank")),
    "df": Number("between_{}_df", is_count=True),
}
_CONDITIONAL_MODES: Layout = {
    "root": Array("factor_{}_root", ("q", "q")),
    "modes": Array("factor_{}_modes", ("q", "n_levels")),
    "variances": Array("factor_{}_variances", ("q", "q", "n_levels")),
    "shifts": Array("factor_{}_shifts", ("rank", "q", "n_levels"), optional=True),
    "jacobian": Array("factor_{}_jacobian", ("k", "q", "q"), optional=True),
}
_SHIFT_BOUNDS: Layout = {
    "reliabilities": Array("factor_{}_reliabilities", ("q", "q", "n_levels")),
    "common": Array("factor_{}_common_shift", ("rank", "q")),
    "spread": Array("factor_{}_spread", ("q", "q")),
}
_BATCH: Layout = {
    "r": Array("factors", ("width", "width", "n_fits"), upper=True),
    "bases": Array("bases", ("p_and_y", "p_and_y", "n_fits"), optional=True, upper=True),
    "refined_r": Array("refined", ("p_and_y", "p_and_y", "n_fits"), optional=True, upper=True),
    "covariance_roots": Array("robust", ("p", "p", "n_fits"), optional=True, upper=True),
    "n_clusters": Array("clusters", ("n_fits",), optional=True),
    "quartics": Array("quartics", ("n_quartic_terms", "n_fits"), optional=True),
}

_MOST_DRIFT = 1e-6
"""How far another machine's arithmetic may move a coefficient, as a share of its scale."""


def write_model(contents: Contents, model: Predictor) -> None:
    """Adds all but the design."""
    data = model.data
    contents.arrays["rows"] = np.array((data.inputs.n, data.n_dropped), float)
    contents.write(_WEIGHTS, data)
    contents.write(_INPUTS, data.inputs)
    if isinstance(model, Grouped):
        _write_grouped(contents, model)
    else:
        _write_fit(contents, model.require_single_fit())


def read_model(contents: Contents, design: Design) -> Predictor:
    """Raises `ValueError` if the contents do not agree with each other or with the design."""
    n, n_dropped = contents.counts("rows", 2).tolist()
    n_ranged, n_levels = len(design.ranged_inputs), sum(map(len, design.levels.values()))
    n_weighted = 1 + n_ranged + len(design.terms.offsets)
    sizes = {"n_ranged": n_ranged, "n_levels": n_levels, "n_weighted": n_weighted}
    inputs = InputSummary(n=n, **contents.read(_INPUTS, **sizes))
    expect(n, "it has no rows")
    expect((inputs.ranges[0] <= inputs.ranges[1]).all(), "a range ends before it starts")
    expect((inputs.means is None) == (inputs.counts is None), "it has too few numbers")
    expect(inputs.counts is None or (inputs.counts >= 0).all(), "a count is negative")
    data = DataSummary(inputs=inputs, n_dropped=n_dropped, **contents.read(_WEIGHTS))
    if contents.field("kind", str) == "many":
        return _read_grouped(contents, design, data)
    return _read_fit(contents, design, data)


def _write_fit(contents: Contents, model: Model) -> None:
    contents.fields["kind"] = model.kind
    inference, effects = model.inference, model.effects
    if isinstance(inference, InstrumentedInference):
        _write_instrumented(contents, model.triangle, inference)
    elif isinstance(inference, LeastSquaresInference):
        _write_solution(contents, model.triangle, inference.solution)
        write_covariance(contents, inference.covariance)
    elif isinstance(inference, PosteriorInference):
        _write_solution(contents, model.triangle, inference.solution)
        write_covariance(contents, Covariance("classical", inference.solution.residual_df))
        write_prior(contents, inference.posterior.prior, model.design)
    if isinstance(effects, AbsorbedEffects):
        _write_absorbed(contents, effects)
    elif isinstance(effects, RandomEffects):
        _write_solution(contents, model.triangle, effects.population.ordinary)
        _write_random(contents, effects)
    if isinstance(effects, PosteriorEffects):
        write_mixture(contents, effects)


def _read_fit(contents: Contents, design: Design, data: DataSummary) -> Model:
    kind = contents.field("kind", str)
    expect((kind == "instrumented") == bool(design.terms.n_instrumented), "its kind is wrong")
    if kind == "instrumented":
        return _read_instrumented(contents, design, data)
    expect(kind in ("linear", "posterior", "absorbed", "mixed"), "no release has its kind")
    expect((kind == "absorbed") == bool(design.terms.absorbed), "its kind and formula differ")
    if kind != "posterior":
        expect((kind == "mixed") == bool(design.terms.random), "its kind and formula differ")
    triangle, solution = _read_solution(contents, design, data.inputs.n)
    if kind == "absorbed":
        return _read_absorbed(contents, design, solution).model(data, triangle)
    if design.terms.random:
        effects = _read_random(contents, design, solution)
        if kind == "posterior":
            effects = read_mixture(contents, effects, triangle)
        return effects.model(data, triangle)
    inference = LeastSquaresInference(design, solution, read_covariance(contents, solution))
    model = Model.without_effects(inference, data, triangle)
    return with_prior(model, read_prior(contents, design)) if kind == "posterior" else model


# Least squares.


def _write_solution(contents: Contents, triangle: Triangle, solution: Solution) -> None:
    # Where a column depends on earlier ones, QR leaves a spare row that could reveal a row of data.
    # Without an intercept the triangle still has the constant, on which a kept column may depend.
    dependent: Sequence[int] = solution.aliased
    if not solution.has_intercept and solution.residual_df:
        dependent = range(1, len(triangle.r) - 1)
    if dependent:
        triangle = triangle._replace(r=without_spare_rows(triangle, dependent, solution.rounding))
    contents.write(_TRIANGLE, triangle)
    contents.fields["aliased"] = solution.aliased
    contents.fields["whole"] = sorted(triangle.integer_columns)
    contents.arrays["coefficients"] = solution.coefficients
    if solution.refinement is not None:
        contents.write(_REFINEMENT, solution.refinement)


def _read_solution(contents: Contents, design: Design, n: int) -> tuple[Triangle, Solution]:
    """Solves the stored triangle again, with the columns that were aliased when it was fitted."""
    width = design.width
    aliased = set(contents.field("aliased", list[int]))
    integer_columns = frozenset(contents.field("whole", list[int]))
    triangle = Triangle(
        n=n, integer_columns=integer_columns, **contents.read(_TRIANGLE, width=width)
    )
    kept = sorted(set(range(width)[design.coefficient_columns]) - aliased)
    expect(triangle.r[0, 0] and not triangle.centre[0], "its constant is not one")
    expect(aliased <= set(range(1, width - 1)) and len(kept) <= n, "its rank is impossible")
    expect(integer_columns <= set(range(width)), "it marks a column that it does not have")
    solution = checked(solve(triangle, design.terms.intercept, kept))
    if "refined_basis" in contents.arrays:
        # The kept columns and the residual have one each. So, since format 3, have the aliased.
        n_coordinates = contents.array("refined_basis", width, None).shape[1]
        expect(n_coordinates - len(kept) - 1 in (0, len(aliased)), "an array has the wrong size")
        refinement = contents.read(
            _REFINEMENT,
            width=width,
            n_coordinates=n_coordinates,
            n_coordinates_and_columns=n_coordinates + width,
        )
        solution = checked(with_refinement(solution, Refinement(**refinement)))
    _check_coefficients(solution, contents.array("coefficients", len(design.names)))
    return triangle, solution


def _check_coefficients(solution: Solution, stored: Floats) -> None:
    """Another machine's arithmetic may change the last digits of the coefficients, but no more."""
    sensitivity = norms(solution.loadings[solution.coefficient_columns, :-1], 1)
    response_drift = solution.residual_rounding + _MOST_DRIFT * solution.centred_norms[-1]
    allowed = sensitivity * response_drift + _MOST_DRIFT * abs(stored)
    agree = (abs(solution.coefficients - stored) <= allowed).all() and np.isfinite(allowed).all()
    expect(agree, "its coefficients do not follow from its triangle")


# Absorbed effects.


def _write_absorbed(contents: Contents, effects: AbsorbedEffects) -> None:
    contents.arrays["absorbed"] = np.array([effects.slopes.solution.absorbed_rank], float)
    contents.write(_ABSORBED, effects)
    for index, factor in enumerate(effects.factors):
        contents.write_grouping(f"group_{index}", factor.grouping)
        contents.write(_ABSORBED_FACTOR, factor, index)


def _read_absorbed(contents: Contents, design: Design, solution: Solution) -> AbsorbedEffects:
    solution = solution._replace(absorbed_rank=contents.counts("absorbed", 1).item())
    expect(solution.absorbed_rank and solution.residual_df >= 0, "its rank is impossible")
    factors = []
    for index, names in enumerate(design.terms.absorbed):
        grouping = contents.read_grouping(f"group_{index}")
        expect(grouping.names == names, "its factors are not those of its formula")
        arrays = contents.read(_ABSORBED_FACTOR, index, n_levels=grouping.size)
        factors.append(FactorEffects(grouping=grouping, **arrays))
    effects = AbsorbedEffects(
        slopes=LeastSquaresInference(design, solution, read_covariance(contents, solution)),
        factors=factors,
        **contents.read(_ABSORBED, width=design.width, p_and_1=design.width - 1),
    )
    expect(effects.total_norm >= 0, "a norm is negative")
    expect(bool(solution.aliased) == (effects.relation is not None), "it has too few numbers")
    return effects


# Instruments. The second stage is a fit of its own, whose names begin with `projected_`.


def _write_instrumented(
    contents: Contents, triangle: Triangle, inference: InstrumentedInference
) -> None:
    solution, second_stage = inference.solution, Contents({}, {})
    _write_solution(contents, triangle, solve(triangle, solution.has_intercept, solution.kept))
    _write_solution(second_stage, inference.projected, solution)
    contents.add("projected_", second_stage)
    write_covariance(contents, inference.covariance)
    contents.fields["instruments"] = inference.tests


def _read_instrumented(contents: Contents, design: Design, data: DataSummary) -> Model:
    from .instrumented_fit import instrumented_model  # Other strings need not load it.

    triangle, _ = _read_solution(contents, design, data.inputs.n)
    projected, solution = _read_solution(contents.under("projected_"), design, data.inputs.n)
    effects = _read_absorbed(contents, design, solution) if design.terms.absorbed else None
    if effects is not None:
        solution = effects.slopes.solution
    tests: InstrumentTests = contents.field("instruments", InstrumentTests)
    expect(solution.rank or not tests.slope_errors, "it tests a coefficient that it lacks")
    covariance = read_covariance(contents, solution)
    inference = InstrumentedInference(design, solution, covariance, projected, tests)
    return instrumented_model(inference, effects, data, triangle)


# Random effects.


def _write_random(contents: Contents, effects: RandomEffects) -> None:
    population = effects.population
    contents.fields |= {"method": population.method, "identified": effects.is_identified}
    figures = [effects.sigma, population.log_likelihood, effects.mean_variance]
    contents.arrays["figures"] = np.array(figures)
    contents.write(_FIXED_EFFECTS, population.fixed)
    for index, levels in enumerate(population.fixed.level_dfs):
        contents.write(_LEVEL_DF, levels, index)
    contents.arrays["error_variance"] = np.array([effects.mean_error_variance], float)
    for index, fitted in enumerate(effects.fitted_groupings):
        contents.write_grouping(f"factor_{index}", fitted.grouping)
        modes, bounds = fitted.effects, fitted.shift_bounds
        if bounds is not None and not effects.keeps_level_means:
            modes = modes._replace(shifts=None)
            contents.write(_SHIFT_BOUNDS, bounds, index)
        contents.write(_CONDITIONAL_MODES, modes, index)
    for (first, second), ranges in effects.correlation_ranges.items():
        contents.arrays[f"correlations_{first}_{second}"] = ranges
    for (first, second), shared in effects.shareable_covariances().items():
        contents.arrays[f"shared_{first}_{second}_pairs"] = shared.pairs.astype(float)
        contents.arrays[f"shared_{first}_{second}"] = shared.covariances


def _read_random(contents: Contents, design: Design, ordinary: Solution) -> RandomEffects:
    rank, method = ordinary.rank, contents.field("method", VarianceMethod)
    sigma, log_likelihood, mean_variance = contents.array("figures", 3).tolist()
    expect(sigma > 0 and mean_variance >= 0 and ordinary.residual_df, "a variance is not positive")
    k = len(contents.array("wobbles", None, rank, rank))
    level_dfs: list[LevelDf] = []
    while f"between_{len(level_dfs)}" in contents.arrays:
        level_dfs.append(LevelDf(**contents.read(_LEVEL_DF, len(level_dfs), rank=rank)))
    error_variance = None
    if "error_variance" in contents.arrays:
        error_variance = contents.array("error_variance", 1).item()
    fixed = mixed.FixedEffects(
        level_dfs=level_dfs,
        sigma=sigma,
        df=ordinary.residual_df if method == "reml" else ordinary.n,
        **contents.read(_FIXED_EFFECTS, k=k, rank=rank, n_coordinates=rank + 1),
    )
    expect((fixed.correction[-1] == np.eye(rank + 1)[-1]).all(), "its residual is not one")
    population = SatterthwaiteInference(
        design=design, ordinary=ordinary, fixed=fixed, method=method, log_likelihood=log_likelihood
    )
    expect(np.isfinite(population.solution.loadings).all(), "a number is not finite")
    groupings = _read_random_groupings(contents, design, rank, k)
    cross_covariances, correlation_ranges = _read_pairs_of_groupings(contents, groupings)
    return RandomEffects(
        population=population,
        fitted_groupings=groupings,
        cross_covariances=cross_covariances,
        correlation_ranges=correlation_ranges,
        mean_variance=mean_variance,
        mean_error_variance=error_variance,
        is_identified=contents.field("identified", bool),
        keeps_level_means=all(fitted.effects.shifts is not None for fitted in groupings),
    )


def _read_random_groupings(
    contents: Contents, design: Design, rank: int, k: int
) -> list[FittedGrouping]:
    unread = by_group(random_designs(design))
    groupings = []
    for index in range(len(unread)):
        grouping = contents.read_grouping(f"factor_{index}")
        expect(grouping.names in unread, "its groups and its formula differ")
        terms = unread.pop(grouping.names)
        q = sum(len(term.names) for term in terms)
        sizes = {"q": q, "n_levels": grouping.size, "rank": rank, "k": k}
        effects = mixed.ConditionalModes(**contents.read(_CONDITIONAL_MODES, index, **sizes))
        bounds = None
        if effects.shifts is None:
            bounds = ShiftBounds(**contents.read(_SHIFT_BOUNDS, index, **sizes))
        expect((effects.variances.diagonal() > 0).all(), "a variance is not positive")
        groupings.append(FittedGrouping(grouping, terms, effects, bounds))
    return groupings


def _read_pairs_of_groupings(
    contents: Contents, groupings: Sequence[FittedGrouping]
) -> tuple[dict[tuple[int, int], mixed.CrossCovariances], dict[tuple[int, int], Floats]]:
    """The covariances of their effects, and the ranges of their correlations, where kept."""
    covariances, ranges = {}, {}
    for (i, first), (j, second) in combinations(enumerate(groupings), 2):
        name, sizes = f"shared_{i}_{j}", (len(first.effects.root), len(second.effects.root))
        if name in contents.arrays:
            pairs = contents.indices(f"{name}_pairs", first.grouping.size * second.grouping.size)
            values = contents.array(name, *sizes, len(pairs))
            covariances[i, j] = mixed.CrossCovariances(pairs, values)
        if f"correlations_{i}_{j}" in contents.arrays:
            ranges[i, j] = contents.array(f"correlations_{i}_{j}", 2, *sizes)
    return covariances, ranges


# Many fits.


def _write_grouped(contents: Contents, fits: Grouped) -> None:
    contents.fields["kind"] = fits.kind
    contents.fields["responses"] = [response_fields(design) for design in fits.designs[1:]]
    contents.fields["key_kinds"] = [spec.kind for spec in fits.key_specs.values()]
    if fits.grouping is not None:
        contents.write_grouping("by", fits.grouping)
    for name, array in (("centring", fits.centring), ("fit_means", fits.input_means)):
        if array.size:
            contents.arrays[name] = array
    batch = fits.batch
    contents.arrays |= {"counts": fits.counts, "fit_ranges": fits.ranges}
    contents.arrays["centres"] = batch.centres[1:]  # the constant's is always 0
    if len(batch.fit_numbers) < len(fits.counts):
        contents.arrays["batch"] = batch.fit_numbers.astype(float)
    contents.write(_BATCH, batch)
    if fits.singles:
        _write_singles(contents, fits.singles)


def _read_grouped(contents: Contents, design: Design, data: DataSummary) -> Grouped:
    responses = contents.field("responses", list[Any])
    grouping = contents.read_grouping("by") if "by" in contents.fields else None
    n_fits = (1 + len(responses)) * (1 if grouping is None else grouping.size)
    enforce_limit("max_fits", n_fits, "Fits")
    if len(responses) > MOST_INLINE_FITS:
        require_worker()
    counts = contents.counts("counts", n_fits).astype(float)
    keys = () if grouping is None else grouping.names
    key_kinds = contents.field("key_kinds", list[Kind])
    designs = [design, *restore_responses(design, responses)]
    n_calls = max(len(centring_calls(design)) for design in designs)
    centring = _array_or_empty(contents, "centring", n_calls, len(NO_CENTRING), n_fits)
    expect((centring[:, -1] > 0).all(), "a deviation is not positive")
    n_means = len(inputs_without_columns(design))
    fits = Grouped(
        design=design,
        data=data,
        designs=designs,
        centring=centring,
        grouping=grouping,
        key_specs={key: ColumnSpec(kind) for key, kind in zip(keys, key_kinds, strict=True)},
        counts=counts,
        ranges=contents.array("fit_ranges", 2, len(design.ranged_inputs), n_fits),
        input_means=_array_or_empty(contents, "fit_means", n_means, n_fits),
        batch=_read_batch(contents, design, counts),
        singles={},
    )
    if "singles" in contents.fields:
        fits = replace(fits, singles=_StoredSingles(contents, fits))
    expect(np.isfinite(fits.solved_batch.loadings).all(), "a triangle is singular")
    return fits


def _array_or_empty(contents: Contents, name: str, *shape: int) -> Floats:
    """The array, or if the string lacks it, one with nothing along its first axis."""
    return contents.array(name, *shape) if name in contents.arrays else np.empty((0, *shape[1:]))


def _read_batch(contents: Contents, design: Design, counts: Floats) -> FitBatch:
    """`counts` has the rows of every fit, whether it is in the batch or not."""
    if "batch" not in contents.arrays:
        numbers = np.arange(len(counts))
    elif contents.arrays["batch"].size:
        numbers = contents.indices("batch", len(counts))
    else:
        numbers = np.empty(0, np.intp)
    p, n_fits = len(design.names), len(numbers)
    expect((counts[numbers] >= p).all(), "a fit has too few rows")
    expect(p <= WIDEST_CR2 or "quartics" not in contents.arrays, "its df are too wide")
    expect(("bases" in contents.arrays) == ("refined" in contents.arrays), "it has too few numbers")
    centres = contents.array("centres", design.width - 1, n_fits)
    sizes = {"p": p, "p_and_y": p + 1, "width": design.width, "n_quartic_terms": quartic_size(p)}
    return FitBatch(
        fit_numbers=numbers,
        centres=np.vstack([np.zeros(n_fits), centres]),
        **contents.read(_BATCH, n_fits=n_fits, **sizes),
    )


def _write_singles(contents: Contents, singles: Mapping[int, Model]) -> None:
    """Each fit that was made alone keeps its own header. Their numbers go end to end."""
    fit_numbers = sorted(singles)
    headers, numbers = [], []
    for fit_number in fit_numbers:
        single = Contents({}, {})
        _write_fit(single, singles[fit_number])
        headers.append(single.header())
        numbers.append(single.numbers())
    contents.fields["singles"] = headers
    contents.arrays["single_fits"] = np.array(fit_numbers, float)
    contents.arrays["single_ends"] = np.cumsum([0, *map(len, numbers)], dtype=float)
    contents.arrays["single_numbers"] = np.concatenate(numbers)


class _StoredSingles(Mapping[int, Model]):
    """The fits that were made alone, by number. Each is read, and checked, when first needed."""

    def __init__(self, contents: Contents, fits: Grouped) -> None:
        self._fits = fits
        self._models: dict[int, Model] = {}
        expect("single_numbers" in contents.arrays, "it has too few numbers")
        numbers = contents.arrays["single_numbers"].ravel()
        pieces = np.split(numbers, contents.indices("single_ends", len(numbers) + 1))[1:-1]
        headers = contents.field("singles", list[dict[str, Any]])
        fit_numbers = contents.indices("single_fits", len(fits.counts)).tolist()
        self._packed = dict(zip(fit_numbers, zip(headers, pieces, strict=True), strict=True))

    def __getitem__(self, fit_number: int) -> Model:
        if len(self) > MOST_INLINE_FITS:
            require_worker()
        if fit_number not in self._models:
            fits, (header, numbers) = self._fits, self._packed[fit_number]
            n, ranges = int(fits.counts[fit_number]), fits.ranges[..., fit_number]
            inputs = InputSummary(n=n, ranges=ranges, means=None, counts=None)
            design = design_of_fit(fits.designs, fits.centring, fit_number)
            with refusing_damage():
                contents = Contents.unpack(header, numbers.tobytes())
                expect(n, "a fit has no rows")
                expect(contents.field("kind", str) != "posterior", "a fit is a posterior")
                model = _read_fit(contents, design, fits.data._replace(inputs=inputs))
            self._models[fit_number] = model
        return self._models[fit_number]

    def __contains__(self, fit_number: object) -> bool:
        return fit_number in self._packed

    def __iter__(self) -> Iterator[int]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)
