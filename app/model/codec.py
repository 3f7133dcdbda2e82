"""The model string. docs/model-string.md gives its layout."""

import binascii
import re
import zlib

import orjson
from pydantic import TypeAdapter

from app.budget import claim
from app.cache import cached
from app.design.blueprint import Blueprint
from app.errors import Problem
from app.formula.syntax import Misplaced
from app.model.frozen_design import Inconsistent, expect, freeze_design, thaw_design
from app.model.frozen_fit import Contents, freeze_fit, thaw_fit
from app.model.model import Model

VERSION = 1

_PREFIX = f"lw{VERSION}".encode()
_TO_URL, _FROM_URL = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")
_CONTENTS = TypeAdapter(Contents)


def encode(model: Model) -> str:
    contents, numbers = freeze_fit(model)
    body = _head(model.blueprint, contents) + _text(numbers)
    return (b"%b.%08x" % (body, zlib.crc32(body))).decode()


def _weigh(model: Model) -> int:
    squares = 16 if model.posterior or model.solution.refinement else 9
    grid = 0 if model.posterior is None else 3 * model.posterior.means.nbytes
    return 5_000 + 2 * model.blueprint.size + squares * model.triangle.factor.nbytes + grid


@cached(_weigh)
def decode(string: str) -> Model:
    claim(memory=16 * len(string), work=20 * len(string))
    body = _verified(string)
    try:
        prefix, design, contents, numbers = body.split(b".")
        expect(prefix == _PREFIX, "no release has its format")
        blueprint = thaw_design(_bytes(design))
        expect(len(design) + len(contents) < blueprint.size, "it is padded")
        return thaw_fit(blueprint, _CONTENTS.validate_json(_bytes(contents)), _bytes(numbers))
    except (ValueError, Misplaced, ArithmeticError) as error:
        fault = error if isinstance(error, Inconsistent) else "a part is malformed"
        raise Problem("bad_model", f"The model is inconsistent: {fault}. Fit it again.") from None


def _verified(string: str) -> bytes:
    """All before the checksum."""
    version = re.match(r"lw([0-9]{1,6})\.", string)
    if version is None or not string.isascii():
        raise Problem("bad_model", "This is not a model. Send the `model` of an answer, whole.")
    if int(version[1]) > VERSION:
        detail = f"The model is from a newer Leastwise: format {version[1]}, not {VERSION}."
        raise Problem("newer_model", detail)
    body, _, checksum = string.encode().rpartition(b".")
    if checksum != b"%08x" % zlib.crc32(body):
        raise Problem("bad_model", "The model was cut short or altered. Send it as it came.")
    return body


@cached(lambda head: 1_000 * len(head))  # an entry keeps its blueprint alive
def _head(blueprint: Blueprint, contents: Contents) -> bytes:
    parts = freeze_design(blueprint), orjson.dumps(contents._asdict())
    return b".".join([_PREFIX, *map(_text, parts), b""])


def _text(data: bytes) -> bytes:
    return binascii.b2a_base64(data, newline=False).translate(_TO_URL, b"=")


def _bytes(text: bytes) -> bytes:
    padded = text.translate(_FROM_URL) + b"=" * (-len(text) % 4)
    return binascii.a2b_base64(padded, strict_mode=True)
