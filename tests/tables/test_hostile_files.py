"""Files that expand beyond the limits, and damaged ones. The server must outlive them."""

import io
import random
import re
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.service import Client, is_up, refusal, running_server
from tests.tables.saved import FORMATS, FORMULA, as_arrow, as_parquet, as_xlsx, write_ods, written

SHEET = "xl/worksheets/sheet1.xml"
LONG_TEXT = "ab" * 10_000
LONG_COLUMN = pd.DataFrame({"x": np.ones(1_500_000, "int8")})


@pytest.fixture(scope="module")
def guarded():
    with running_server(max_body_bytes=2**22, max_cells=10**6) as running:
        yield running


@pytest.fixture
def client(guarded):
    with Client(guarded.url) as client:
        yield client


def rezipped(book, changes):
    """The workbook with some members passed through a function."""

    def write(file):
        with (
            zipfile.ZipFile(io.BytesIO(book)) as old,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new,
        ):
            for name in dict.fromkeys([*old.namelist(), *changes]):
                content = old.read(name) if name in old.namelist() else b""
                new.writestr(name, changes.get(name, bytes)(content))

    return written(write)


def with_rows(rows):
    changes = {SHEET: lambda xml: xml.replace(b"</sheetData>", rows + b"</sheetData>")}
    return rezipped(as_xlsx([["x"], [1]]), changes)


def with_int128(writer):
    frame = pl.select(x=pl.repeat(1, 2 * 10**6, dtype=pl.Int128))
    return written(lambda file: getattr(frame, writer)(file, compression="zstd"))


def repeated_ods(n_rows, n_columns):
    book = written(partial(write_ods, [["x"], [1]]))
    cell = b'<table:table-cell office:value-type="float"'
    repeated = b'<table:table-row table:number-rows-repeated="%d">%b' % (n_rows, cell)
    repeated += b' table:number-columns-repeated="%d"' % n_columns
    changes = {"content.xml": lambda xml: xml.replace(b"<table:table-row>" + cell, repeated)}
    return rezipped(book, changes)


BOMBS = {
    "zip bomb": lambda: with_rows(b" " * 2**23),
    "far cell": lambda: with_rows(b'<row r="50000"><c r="Z50000"><v>1</v></c></row>'),
    "parquet rows": lambda: as_parquet({"x": pa.nulls(3 * 10**6)}),
    "parquet pages": lambda: as_parquet(
        {"x": [LONG_TEXT] * 999}, use_dictionary=False, compression="zstd"
    ),
    "arrow rows": lambda: as_arrow({"x": pa.nulls(10**9)}),
    "arrow buffers": lambda: as_arrow({"x": np.zeros(900_000)}, compression="zstd"),
    "parquet with Int128": lambda: with_int128("write_parquet"),
    "arrow file with Int128": lambda: with_int128("write_ipc"),
    "arrow stream with Int128": lambda: with_int128("write_ipc_stream"),
    "Stata rows": lambda: written(partial(LONG_COLUMN.to_stata, write_index=False)),
    "ods repeats": lambda: repeated_ods(50_000, 30),
    "csv rows": lambda: b"x\n" + b"1\n" * 1_500_000,
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_file_is_held_to_the_limits(client, name):
    response = client.send_file("/columns", BOMBS[name]())
    setting = "MAX_BODY_BYTES" if response.status_code == 413 else "MAX_CELLS"
    assert setting in refusal(response, 413 if response.status_code == 413 else 422)


def test_a_far_cell_that_is_only_formatted_is_no_bomb(client):
    book = with_rows(b'<row r="1048576"><c r="XFD1048576" s="0"/></row>')
    assert client.send_file("/columns", book).json()["n"] == 1


def deep_parquet(depth):
    """A footer, in Thrift, whose one column is a record in a record in a record..."""
    count = depth + 2
    schema = b"\x19\xfc" + bytes([count & 127 | 128, count >> 7 & 127 | 128, count >> 14])
    schema += b"\x48\x01r\x15\x02\0" + b"\x35\0\x18\x01a\x15\x02\0" * depth
    footer = b"\x15\x02" + schema + b"\x15\x02\x25\0\x18\x01x\0\x16\0\x19\x0c\0"
    return b"PAR1\x15" + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def deep_arrow(depth):
    kind = pa.int8()
    for _ in range(depth):
        kind = pa.list_(kind)
    return pa.schema({"x": kind}).serialize().to_pybytes()


@pytest.mark.parametrize(("nested", "depth"), [(deep_parquet, 20_000), (deep_arrow, 1_000)])
def test_types_cannot_nest_deep_enough_to_overflow_the_stack(client, nested, depth):
    assert client.send_file("/columns", nested(10)).json()["n"] == 0
    assert "cannot be read" in refusal(client.send_file("/columns", nested(depth)), 400)


def mutated(content, chance):
    data = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 6])):
        at = chance.randrange(len(data) or 1)
        length = chance.choice([1, 1, 1, 1, 2, 4, 8])
        patch = chance.choice([chance.randbytes(length), b"\xff" * length, b"\x7f", b"\0", b'"'])
        data[at : at + (len(patch) if chance.random() < 0.9 else length - 1)] = patch
    return bytes(data)


def damaged(name, chance):
    if name == "xlsx" and chance.random() < 0.8:
        member = chance.choice([SHEET, SHEET, "xl/workbook.xml", "xl/styles.xml"])
        return rezipped(FORMATS[name], {member: lambda xml: mutated(xml, chance)})
    return mutated(FORMATS[name], chance)


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_file_is_read_or_refused(guarded, client, name):
    chance = random.Random(name)
    for turn in range(120):
        path, options = ("/fit", {"formula": FORMULA}) if turn % 2 else ("/columns", {})
        response = client.send_file(path, damaged(name, chance), **options)
        assert response.status_code in (200, 400, 413, 422), (turn, response.text)
    assert is_up(guarded.url)
    assert not re.search("Köln|York|city", guarded.log.read_text(errors="replace"))
