"""The model string: `lw3.<header>.<numbers>.<checksum>`. docs/model-string.md describes it.

A string of any released format opens. Format 2 has the same envelope as today's, and format 1 is
migrated to it here.
"""

import math
import re
import zlib
from typing import Any, NamedTuple

import orjson
import pybase64
from pydantic import NonNegativeInt, TypeAdapter

from ..cache import cached
from ..errors import Problem
from ..limits import enforce_limit
from .codec import Contents, expect, refusing_damage, split_arrays
from .layouts import read_model, write_model
from .model import Model, Predictor
from .stored_design import design_json, restore_design

FORMAT = 3

# A bound on the bytes that an opened model holds, for the cache.
_BYTES_PER_MODEL = 5_000
_BYTES_PER_CHARACTER = 30
_BYTES_PER_MATRIX_CELL = 32


class _Opened(NamedTuple):
    model: Predictor
    n_bytes: int


def encode(model: Predictor) -> str:
    design = design_json(model.response_designs[0])
    contents = Contents({"design": orjson.Fragment(design)}, {})
    write_model(contents, model)
    header = pybase64.urlsafe_b64encode(orjson.dumps(contents.header()), padded=False)
    numbers = pybase64.urlsafe_b64encode(contents.numbers().data, padded=False)
    body = b"lw%d.%b.%b" % (FORMAT, header, numbers)
    return (b"%b.%08x" % (body, zlib.crc32(body))).decode()


def decode(string: str) -> Model:
    """The single fit in a string. A string of many fits is refused."""
    return decode_predictor(string).require_single_fit()


def decode_predictor(string: str) -> Predictor:
    """The model in a string, whether it is one fit or many."""
    model = _open(string.strip()).model  # an editor leaves a newline after the string
    enforce_limit("max_columns", len(model.design.names), "Design columns")
    return model


@cached(lambda opened: opened.n_bytes)
def _open(string: str) -> _Opened:
    version, body = _verify(string)
    with refusing_damage():
        contents = _unpack(version, body)
        design = restore_design(contents.fields.get("design"))
        model = read_model(contents, design)
    n_bytes = (
        _BYTES_PER_MODEL
        + 2 * design.size
        + _BYTES_PER_CHARACTER * len(string)
        + _BYTES_PER_MATRIX_CELL * model.row_width * design.width
    )
    return _Opened(model, n_bytes)


def _verify(string: str) -> tuple[int, bytes]:
    """The string's format, and all of it that comes before the checksum."""
    prefix = re.match(r"lw([0-9]{1,6})\.", string)
    if prefix is None or not string.isascii():
        raise Problem("bad_model", "This is not a model. Send the `model` of an answer, whole.")
    if int(prefix[1]) > FORMAT:
        detail = f"The model is from a newer Leastwise: format {prefix[1]}, not {FORMAT}."
        raise Problem("newer_model", detail)
    body, _, checksum = string.encode().rpartition(b".")
    if checksum != b"%08x" % zlib.crc32(body):
        raise Problem("bad_model", "The model was cut short or altered. Send it as it came.")
    return int(prefix[1]), body


def _unpack(version: int, body: bytes) -> Contents:
    expect(version >= 1, "no release has its format")
    texts = body.split(b".")[1:]
    parts = [pybase64.b64decode(text, b"-_", validate=True, padded=False) for text in texts]
    if version == 1:
        design, flags, numbers = parts
        return _migrate_format_1(design, flags, numbers)
    header, numbers = parts
    return Contents.unpack(orjson.loads(header), numbers)


class _Format1Flags(NamedTuple):
    """The JSON list that tells which arrays a string of format 1 has."""

    weighted: bool
    covariance: str
    aliased: tuple[int, ...]
    whole: tuple[int, ...]
    refined: bool
    robust: bool
    unknown: NonNegativeInt
    prior: tuple[str, str] | None
    """For a posterior: the prior's kind, and the method."""


def _migrate_format_1(design_text: bytes, flags_text: bytes, numbers: bytes) -> Contents:
    """The arrays of format 1 come in a fixed order, with no names. This gives them their names."""
    design_fields = TypeAdapter(dict[str, Any]).validate_json(design_text)
    learned = TypeAdapter(dict[str, list[float]]).validate_python(design_fields.get("learned"))
    design_fields["learned"] = {call: _name_constants(call, learned[call]) for call in learned}
    design = restore_design(design_fields)
    flags = TypeAdapter(_Format1Flags).validate_json(flags_text)

    width, p = design.width, len(design.names)
    rank = p - len(set(flags.aliased))
    has_proper_prior = flags.prior is not None and flags.prior[0] != "reference"
    arrays = [
        ("rows", (2,), True),
        ("df", (1,), True),
        ("log_precision", (1,), True),
        ("centre", (width,), True),
        ("ranges", (2, len(design.ranged_inputs)), True),
        ("factor", (width * (width + 1) // 2,), True),
        ("inherited", (width,), bool(design.computed)),
        ("coefficients", (p,), True),
        ("refined_basis", (width, rank + 1), flags.refined),
        ("refined_factor", (rank + 1, rank + 1 + width), flags.refined),
        ("robust", (rank * (rank + 1) // 2,), flags.robust),
        ("unknown", (flags.unknown, rank), flags.unknown > 0),
        ("prior", (2, p), has_proper_prior),
        ("prior_noise", (2,), has_proper_prior),
    ]
    shapes = {name: shape for name, shape, is_present in arrays if is_present}

    fields = flags._asdict() | {"kind": "linear", "design": design_fields}
    if flags.covariance == "cluster":  # which has since come to mean CR2
        fields["covariance"] = "CR1"
    if flags.prior is not None:
        fields |= {"kind": "posterior", "prior": flags.prior[0], "method": flags.prior[1]}
    return Contents(fields, split_arrays(shapes, numbers))


def _name_constants(call: str, constants: list[float]) -> dict[str, Any]:
    """Format 1 lists a transform's count, its mean, and then each degree's norm and centre."""
    count, mean, *by_degree = constants
    norms, centres = by_degree[::2], by_degree[1::2]
    expect(count >= 1 and centres and len(norms) == len(centres), "a transform is cut short")
    named: dict[str, Any] = {"count": count, "mean": mean}
    if call.startswith("poly"):
        return named | {"degree": len(norms) - 1, "norms": norms, "centres": centres}
    named["remainder"] = centres[0]
    if call.startswith("scale"):
        named["deviation"] = norms[-1] * math.sqrt(count / (count - 1))
    return named
