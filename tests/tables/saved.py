"""One small table, ways to save it, and its fit by plain least squares."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.service import answer, column

FORMULA = "y ~ x + city"
TABLE = pd.DataFrame(
    {
        "x": [1.5, -2.25, 3.0, 1204.5, 5.75, 6.0, 7.125, 8.5],
        "city": ["Köln", "New York", "Köln", "New York"] * 2,
        "y": [2.1, 3.9, -6.2, 7.8, 10.1, 12.2, 13.5, 17.25],
    }
)
DESIGN = np.column_stack([np.ones(8), TABLE.x, TABLE.city == "New York"])
ESTIMATES = np.linalg.lstsq(DESIGN, TABLE.y)[0]


def assert_is_the_fit(result):
    terms = [row["term"] for row in result["coefficients"]]
    assert terms == ["(Intercept)", "x", "city[New York]"]
    assert column(result["coefficients"], "estimate") == pytest.approx(ESTIMATES, rel=1e-10)
    assert (result["summary"]["n"], result["summary"]["n_dropped"]) == (8, 0)


def read_back(api, content, name="x", **options):
    """A column as it is read: the mean of y = 0 + 1 x, with no noise to speak of."""
    options |= {"formula": f"drawn ~ I({name})", "coefficients": "[0, 1]", "sigma": 1}
    return answer(api.send_file("/simulate", content, **options))["mean"]


def one_column(cells, separator=";"):
    return f"id{separator}x\n" + "".join(f"r{k}{separator}{cell}\n" for k, cell in enumerate(cells))


def as_xlsx(rows, **other_sheets):
    book = openpyxl.Workbook()
    for title, content in {None: rows, **other_sheets}.items():
        sheet = book.create_sheet(title) if title else book.active
        for row in content:
            sheet.append(row)
    return written(book.save)


def as_parquet(table, **options):
    return written(lambda file: pq.write_table(pa.table(table), file, **options))


def as_arrow(table, writer=pa.ipc.new_stream, compression=None):
    table = pa.table(table)

    def write(file):
        options = pa.ipc.IpcWriteOptions(compression=compression)
        with writer(file, table.schema, options=options) as stream:
            stream.write_table(table)

    return written(write)


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


ROWS = [list(TABLE), *TABLE.to_numpy().tolist()]
CSV = TABLE.to_csv(index=False)
FORMATS = {
    "csv": CSV.encode(),
    "xlsx": written(lambda file: TABLE.to_excel(file, index=False, engine="openpyxl")),
    "parquet": as_parquet(TABLE),
    "plain parquet": as_parquet(TABLE, compression=None, data_page_version="2.0"),
    "arrow stream": as_arrow(TABLE),
    "arrow file": as_arrow(TABLE, pa.ipc.new_file, "lz4"),
}


def write_ods(rows, path):
    """A cell of None is merged with the one above it."""

    def cell(value, below):
        if value is None:
            return "<table:covered-table-cell/>"
        kind = (
            'office:value-type="string" office:string-value'
            if isinstance(value, str)
            else 'office:value-type="float" office:value'
        )
        span = ' table:number-rows-spanned="2"' if below is None else ""
        return f'<table:table-cell{span} {kind}="{value}"/>'

    lines = [
        f"<table:table-row>{''.join(map(cell, row, next_row))}</table:table-row>"
        for row, next_row in zip(rows, [*rows[1:], rows[0]], strict=True)
    ]
    sheet = f'<table:table table:name="Data">{"".join(lines)}</table:table>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f"<office:spreadsheet>{sheet}</office:spreadsheet>")
