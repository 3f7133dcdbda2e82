"""The model string. docs/model-string.md gives its layout."""

import binascii
import math
import re
import struct
import zlib
from typing import Annotated

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from app.arrays import Floats
from app.budget import claim
from app.cache import cached
from app.design.blueprint import Blueprint
from app.errors import Problem
from app.formula.syntax import Misplaced
from app.model.estimation import checked
from app.model.frozen_design import freeze, thaw
from app.model.model import Model
from app.model.priors import posterior_of
from app.regression.bayes.posterior import Method, Prior, PriorKind
from app.regression.covariance import Covariance, Estimator
from app.regression.solution import Refinement, Solution, solve, with_refinement
from app.regression.triangle import Triangle, lengths, upper_mask

VERSION = 1

_PREFIX = f"lw{VERSION}".encode()
_TO_URL, _FROM_URL = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")
_COUNTS = struct.Struct("<4d")


class _Contents(BaseModel):
    """What the numbers hold."""

    model_config = ConfigDict(extra="forbid", strict=True)

    weighted: bool
    covariance: Estimator
    aliased: set[int]
    whole: frozenset[int]
    refined: bool
    robust: bool
    unknown: Annotated[int, Field(ge=0)]
    prior: tuple[PriorKind, Method] | None


def encode(model: Model) -> str:
    blueprint, triangle, ranges, n_dropped, weighted, solution, covariance, posterior = model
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
    counts = _COUNTS.pack(triangle.n, n_dropped, df, triangle.log_precision)
    numbers = b"".join([counts, *map(np.ndarray.tobytes, parts)])
    head = _head(
        blueprint,
        weighted,
        estimator,
        tuple(solution.aliased),
        tuple(sorted(triangle.whole)),
        solution.refinement is not None,
        robust is not None,
        0 if unknown is None else len(unknown),
        prior and (prior.kind, prior.method),
    )
    body = head + _text(numbers)
    return (b"%b.%08x" % (body, zlib.crc32(body))).decode()


def _weigh(model: Model) -> int:
    copies = 16 if model.posterior or model.solution.refinement else 9
    grid = 0 if model.posterior is None else 3 * model.posterior.means.nbytes
    return 5_000 + 2 * model.blueprint.size + copies * model.triangle.factor.nbytes + grid


@cached(_weigh)
def decode(string: str) -> Model:
    claim(memory=16 * len(string), work=20 * len(string))
    version = re.match(r"lw([0-9]{1,6})\.", string)
    if version is None or not string.isascii():
        raise Problem(
            "bad_model", "This is not a model. Send the `model` string of an answer, whole."
        )
    if int(version[1]) > VERSION:
        detail = f"The model is from a newer Leastwise: format {version[1]}, not {VERSION}."
        raise Problem("newer_model", detail)
    body, _, checksum = string.encode().rpartition(b".")
    if checksum != b"%08x" % zlib.crc32(body):
        raise Problem(
            "bad_model", "The model was cut short or altered. Send it exactly as it came."
        )
    try:
        prefix, design, contents, numbers = body.split(b".")
        if prefix != _PREFIX or len(contents) > 100_000:
            raise ValueError("its parts are not those of its format")
        blueprint = thaw(_bytes(design))
        if len(design) > 2 * blueprint.size:
            raise ValueError("its design is padded")
        values = _Numbers(np.frombuffer(_bytes(numbers)))
        return _model(blueprint, _Contents.model_validate_json(_bytes(contents)), values)
    except (ValueError, Misplaced, ArithmeticError) as error:
        fault = "a part is malformed"
        if type(error) is ValueError and not isinstance(error, ValidationError):
            fault = str(error)[:100]
        raise Problem("bad_model", f"The model is inconsistent: {fault}. Fit it again.") from None


class _Numbers:
    def __init__(self, values: Floats) -> None:
        if not np.isfinite(values).all():
            raise ValueError("a number is not finite")
        self.rest = values.astype(float)

    def take(self, *shape: int) -> Floats:
        count = math.prod(shape)
        if count > len(self.rest):
            raise ValueError("it has too few numbers")
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken.reshape(shape)

    def take_triangle(self, width: int) -> Floats:
        packed = self.take(width * (width + 1) // 2)
        matrix = np.zeros((width, width), order="F")
        matrix[upper_mask(width)] = packed
        return matrix


def _model(blueprint: Blueprint, contents: _Contents, numbers: _Numbers) -> Model:
    width = blueprint.width
    *counts, log_precision = numbers.take(4).tolist()
    if not all(0 <= count < 2**53 and count % 1 == 0 for count in counts):
        raise ValueError("a count is not a whole number")
    n, n_dropped, df = map(int, counts)
    centre, ranges = numbers.take(width), numbers.take(2, len(blueprint.ranged_inputs))
    factor = numbers.take_triangle(width)
    inherited = numbers.take(width) if blueprint.transforms else None
    triangle = Triangle(factor, centre, n, log_precision, contents.whole, inherited)
    if not n or centre[0] or not triangle.factor[0, 0] or (ranges[0] > ranges[1]).any():
        raise ValueError("its columns' centres or ranges are impossible")
    claim(work=(4 if contents.aliased or not blueprint.terms.intercept else 1) * width**3)
    solution = _solution(blueprint, contents, triangle, numbers)
    rank, is_clustered = solution.rank, contents.covariance == "cluster"
    robust = numbers.take_triangle(rank) if contents.robust else None
    unknown = numbers.take(min(contents.unknown, width), rank) if contents.unknown else None
    if (df != solution.residual_df and not is_clustered) or (
        contents.robust and contents.covariance == "classical"
    ):
        raise ValueError("its covariance does not suit its fit")
    covariance = Covariance(contents.covariance, df, robust, unknown)
    model = Model(blueprint, triangle, ranges, n_dropped, contents.weighted, solution, covariance)
    prior = None
    if contents.prior is not None:
        kind, method = contents.prior
        mean, prior_width = numbers.take(2, 0 if kind == "reference" else len(blueprint.names))
        first, second = (0, 0) if kind == "reference" else numbers.take(2).tolist()
        prior = Prior(kind, method, mean, prior_width, (first, second))
    if len(numbers.rest):
        raise ValueError("it has too many numbers")
    return model if prior is None else posterior_of(model, prior)


def _solution(
    blueprint: Blueprint, contents: _Contents, triangle: Triangle, numbers: _Numbers
) -> Solution:
    width, intercept = blueprint.width, blueprint.terms.intercept
    kept = [
        place for place in range(0 if intercept else 1, width - 1) if place not in contents.aliased
    ]
    if (
        not contents.aliased <= set(range(1, width - 1))
        or not contents.whole <= set(range(width))
        or len(kept) > triangle.n
    ):
        raise ValueError("its rank does not suit its design")
    solution = checked(solve(triangle, intercept, kept))
    stated = numbers.take(len(blueprint.names))
    if contents.refined:
        basis, factor = (
            numbers.take(width, len(kept) + 1),
            numbers.take(len(kept) + 1, len(kept) + 1 + width),
        )
        solution = with_refinement(solution, Refinement(basis, factor))
    # Another machine's arithmetic may differ in the last digits, but no more.
    slack = lengths(solution.loadings[solution.design, :-1], 1) * (
        solution.residual_noise + 1e-6 * solution.spread[-1]
    )
    agrees = np.abs(solution.coefficients - stated) <= slack + 1e-6 * np.abs(stated)
    if not agrees.all() or not np.isfinite(solution.loadings).all():
        raise ValueError("its coefficients do not follow from its factor")
    return checked(solution)


@cached(lambda head: 1_000 * len(head))  # an entry keeps its blueprint alive
def _head(blueprint: Blueprint, *contents: object) -> bytes:
    """The parts before the numbers. `contents` are the fields of `_Contents`, in order."""
    named = dict(zip(_Contents.model_fields, contents, strict=True))
    return b".".join([_PREFIX, _text(freeze(blueprint)), _text(orjson.dumps(named)), b""])


def _packed(triangle: Floats) -> Floats:
    return triangle[upper_mask(len(triangle))]


def _text(data: bytes) -> bytes:
    return binascii.b2a_base64(data, newline=False).translate(_TO_URL, b"=")


def _bytes(text: bytes) -> bytes:
    return binascii.a2b_base64(
        text.translate(_FROM_URL) + b"=" * (-len(text) % 4), strict_mode=True
    )
