"""The model string. docs/model-string.md gives its layout."""

import re
import zlib
from typing import NamedTuple

import numpy as np
import orjson
import pybase64

from ..cache import cached
from ..design.design import Design
from ..design.inputs import InputSummary
from ..errors import Problem
from ..limits import enforce_limit
from .format1 import migrate
from .kinds import kinds
from .many.model import ManyModel
from .model import DataSummary, Model
from .stored import Stored, design_json, expect, refusing_damage, restore_design

VERSION = 2

_KINDS = kinds() | {ManyModel.kind: ManyModel}


class _Decoded(NamedTuple):
    model: Model
    size: int
    """A bound on the bytes that it holds, for the cache."""


def encode(model: Model) -> str:
    (n, ranges, means, counts), n_dropped, weighted, weights = model.data
    design = orjson.Fragment(design_json(model.design))
    fields = {"kind": model.kind, "design": design, "weighted": weighted, "weights": weights}
    stored = Stored(fields, {"rows": np.array((n, n_dropped), float), "ranges": ranges})
    stored.put(means=means, level_counts=counts)
    model.store(stored)
    numbers = np.concatenate(list(stored.arrays.values()), axis=None, dtype="<f8").data
    body = b"lw%d.%b.%b" % (VERSION, _text(orjson.dumps(stored.header())), _text(numbers))
    return (b"%b.%08x" % (body, zlib.crc32(body))).decode()


def decode(string: str) -> Model:
    model = _decoded(string.strip()).model  # an editor leaves a newline after it
    enforce_limit("max_columns", len(model.design.names), "Design columns")
    return model


@cached(lambda decoded: decoded.size)
def _decoded(string: str) -> _Decoded:
    version, body = _verified(string)
    with refusing_damage():
        parts = [_bytes(part) for part in body.split(b".")[1:]]
        stored = migrate(*parts) if version == 1 and len(parts) == 3 else _unpacked(version, parts)
        kind = stored.field("kind", str)
        expect(kind in _KINDS, "no release has its kind")
        design = restore_design(stored.fields.get("design"))
        model = _KINDS[kind].restore(design, _data(design, stored), stored)
    derived = 32 * model.row_width * design.width
    return _Decoded(model, 5_000 + 2 * design.size + 30 * len(string) + derived)


def _verified(string: str) -> tuple[int, bytes]:
    """The format, and all before the checksum."""
    version = re.match(r"lw([0-9]{1,6})\.", string)
    if version is None or not string.isascii():
        raise Problem("bad_model", "This is not a model. Send the `model` of an answer, whole.")
    if int(version[1]) > VERSION:
        detail = f"The model is from a newer Leastwise: format {version[1]}, not {VERSION}."
        raise Problem("newer_model", detail)
    body, _, checksum = string.encode().rpartition(b".")
    if checksum != b"%08x" % zlib.crc32(body):
        raise Problem("bad_model", "The model was cut short or altered. Send it as it came.")
    return int(version[1]), body


def _unpacked(version: int, parts: list[bytes]) -> Stored:
    expect(version == VERSION, "no release has its format")
    header, data = parts
    return Stored.of(orjson.loads(header), data)


def _data(design: Design, stored: Stored) -> DataSummary:
    (n, n_dropped), size = stored.counts("rows", 2), len(design.ranged_inputs)
    ranges, means = stored.array("ranges", 2, size), stored.optional("means", size)
    counts = stored.optional("level_counts", sum(map(len, design.levels.values())))
    expect(n, "it has no rows")
    expect((ranges[0] <= ranges[1]).all(), "a range ends before it starts")
    expect((means is None) == (counts is None), "it has too few numbers")
    expect(counts is None or (counts >= 0).all(), "a count is negative")
    weighted, weights = stored.field("weighted", bool), stored.field("weights", str | None)
    return DataSummary(InputSummary(n, ranges, means, counts), n_dropped, weighted, weights)


def _text(data: bytes | memoryview) -> bytes:
    return pybase64.urlsafe_b64encode(data, padded=False)


def _bytes(text: bytes) -> bytes:
    return pybase64.b64decode(text, b"-_", validate=True, padded=False)
