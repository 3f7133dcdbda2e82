"""The model string. docs/model-string.md gives its layout."""

import binascii
import re
import zlib

import orjson
from pydantic import TypeAdapter

from ..budget import claim
from ..cache import cached
from ..design.design import Design
from ..errors import Problem
from ..formula.syntax import Misplaced
from .frozen_design import Inconsistent, expect, freeze_design, thaw_design
from .frozen_fit import Contents, freeze_fit, thaw_fit
from .model import Model

VERSION = 1

_PREFIX = f"lw{VERSION}".encode()
_TO_URL, _FROM_URL = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")
_CONTENTS = TypeAdapter(Contents)


def encode(model: Model) -> str:
    contents, numbers = freeze_fit(model)
    body = _head(model.design, contents) + _text(numbers)
    return (b"%b.%08x" % (body, zlib.crc32(body))).decode()


def _weigh(model: Model) -> int:
    squares = 16 if model.posterior or model.solution.refinement else 9
    grid = 0 if model.posterior is None else 3 * model.posterior.means.nbytes
    return 5_000 + 2 * model.design.size + squares * model.triangle.factor.nbytes + grid


@cached(_weigh)
def decode(string: str) -> Model:
    claim(memory=16 * len(string), work=20 * len(string))
    body = _verified(string)
    try:
        prefix, head, contents, numbers = body.split(b".")
        expect(prefix == _PREFIX, "no release has its format")
        design = thaw_design(_bytes(head))
        expect(len(head) + len(contents) < design.size, "it is padded")
        return thaw_fit(design, _CONTENTS.validate_json(_bytes(contents)), _bytes(numbers))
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


@cached(lambda head: 1_000 * len(head))  # an entry keeps its design alive
def _head(design: Design, contents: Contents) -> bytes:
    parts = freeze_design(design), orjson.dumps(contents._asdict())
    return b".".join([_PREFIX, *map(_text, parts), b""])


def _text(data: bytes) -> bytes:
    return binascii.b2a_base64(data, newline=False).translate(_TO_URL, b"=")


def _bytes(text: bytes) -> bytes:
    padded = text.translate(_FROM_URL) + b"=" * (-len(text) % 4)
    return binascii.a2b_base64(padded, strict_mode=True)
