"""A model's numbers as bytes with a table of contents, and back. What comes back is untrusted."""

import math
import struct
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..budget import claim
from ..design.design import Design
from ..numerics.bayes.posterior import Method, Prior, PriorKind
from ..numerics.covariance import Covariance, Estimator
from ..numerics.solution import Refinement, Solution, solve, with_refinement
from ..numerics.triangle import Triangle, lengths, upper_mask
from .estimation import checked
from .frozen_design import expect
from .model import Model
from .priors import posterior_of

_COUNTS = struct.Struct("<4d")
_SLACK = 1e-6


class Contents(NamedTuple):
    """What the numbers hold."""

    weighted: bool
    covariance: Estimator
    aliased: tuple[int, ...]
    whole: tuple[int, ...]
    refined: bool
    robust: bool
    unknown: int
    prior: tuple[PriorKind, Method] | None


def freeze_fit(model: Model) -> tuple[Contents, bytes]:
    _, triangle, ranges, n_dropped, weighted, solution, covariance, posterior = model
    estimator, df, robust, unknown = covariance
    prior = None if posterior is None else posterior.prior
    parts = [triangle.centre, ranges, _packed(triangle.factor)]
    if triangle.inherited is not None:
        parts.append(triangle.inherited)
    parts.append(solution.coefficients)
    parts += solution.refinement or ()
    if robust is not None:
        parts.append(_packed(robust))
    if unknown is not None:
        parts.append(unknown)
    if prior is not None and prior.kind != "reference":
        parts += [prior.mean, prior.width, np.array(prior.noise, float)]
    contents = Contents(
        weighted,
        estimator,
        tuple(solution.aliased),
        tuple(sorted(triangle.whole)),
        refined=solution.refinement is not None,
        robust=robust is not None,
        unknown=0 if unknown is None else len(unknown),
        prior=None if prior is None else (prior.kind, prior.method),
    )
    counts = _COUNTS.pack(triangle.n, n_dropped, df, triangle.log_precision)
    return contents, b"".join([counts, *map(np.ndarray.tobytes, parts)])


def thaw_fit(design: Design, contents: Contents, data: bytes) -> Model:
    numbers, width = _Numbers(data), design.width
    *counts, log_precision = numbers.take(4).tolist()
    expect(all(0 <= count < 2**53 and count % 1 == 0 for count in counts), "a count is not whole")
    n, n_dropped, df = map(int, counts)
    centre, ranges = numbers.take(width), numbers.take(2, len(design.ranged_inputs))
    factor = numbers.take_triangle(width)
    inherited = numbers.take(width) if design.transforms else None
    expect(n and factor[0, 0] and not centre[0], "its constant is not one")
    expect((ranges[0] <= ranges[1]).all(), "a range ends before it starts")
    triangle = Triangle(factor, centre, n, log_precision, frozenset(contents.whole), inherited)
    solution = _solution(design, contents, triangle, numbers)
    covariance = _covariance(contents, solution, df, numbers)
    prior = _prior(contents, len(design.names), numbers)
    expect(not len(numbers.rest), "it has too many numbers")
    model = Model(design, triangle, ranges, n_dropped, contents.weighted, solution, covariance)
    return model if prior is None else posterior_of(model, prior)


class _Numbers:
    def __init__(self, data: bytes) -> None:
        self.rest = np.frombuffer(data)
        expect(np.isfinite(self.rest).all(), "a number is not finite")

    def take(self, *shape: int) -> Floats:
        count = math.prod(shape)
        expect(0 <= count <= len(self.rest), "it has too few numbers")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken.reshape(shape)

    def take_triangle(self, width: int) -> Floats:
        packed = self.take(width * (width + 1) // 2)
        matrix = np.zeros((width, width), order="F")
        matrix[upper_mask(width)] = packed
        return matrix


def _solution(
    design: Design, contents: Contents, triangle: Triangle, numbers: _Numbers
) -> Solution:
    width, intercept, aliased = design.width, design.terms.intercept, set(contents.aliased)
    kept = sorted(set(range(0 if intercept else 1, width - 1)) - aliased)
    expect(
        aliased <= set(range(1, width - 1)) and len(kept) <= triangle.n, "its rank is impossible"
    )
    expect(triangle.whole <= set(range(width)), "it marks a column that it does not have")
    claim(work=(4 if aliased or not intercept else 1) * width**3)
    solution = checked(solve(triangle, intercept, kept))
    stated = numbers.take(len(design.names))
    if contents.refined:
        size = len(kept) + 1
        refinement = Refinement(numbers.take(width, size), numbers.take(size, size + width))
        solution = checked(with_refinement(solution, refinement))
    # Another machine's arithmetic may differ in the last digits, but no more.
    reach = lengths(solution.loadings[solution.design, :-1], 1)
    slack = reach * (solution.residual_noise + _SLACK * solution.spread[-1]) + _SLACK * abs(stated)
    agrees = (abs(solution.coefficients - stated) <= slack).all() and np.isfinite(reach).all()
    expect(agrees, "its coefficients do not follow from its factor")
    return solution


def _covariance(contents: Contents, solution: Solution, df: int, numbers: _Numbers) -> Covariance:
    estimator, rank = contents.covariance, solution.rank
    expect(df == solution.residual_df or estimator == "cluster", "its degrees of freedom are wrong")
    expect(estimator != "classical" or not contents.robust, "it has two covariances")
    expect(0 <= contents.unknown <= rank, "it has too many rows of leverage 1")
    robust = numbers.take_triangle(rank) if contents.robust else None
    unknown = numbers.take(contents.unknown, rank) if contents.unknown else None
    return Covariance(estimator, df, robust, unknown)


def _prior(contents: Contents, size: int, numbers: _Numbers) -> Prior | None:
    if contents.prior is None:
        return None
    kind, method = contents.prior
    if kind == "reference":
        return Prior(kind, method)
    mean, width = numbers.take(2, size)
    first, second = numbers.take(2).tolist()
    return Prior(kind, method, mean, width, (first, second))


def _packed(triangle: Floats) -> Floats:
    return triangle[upper_mask(len(triangle))]
