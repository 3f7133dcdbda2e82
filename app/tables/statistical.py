"""The files of Stata, SPSS and SAS. pyreadstat reads the chosen columns as lists of Python values.

It makes declared missing values None. A column may give labels to its numbers, which are its codes.
"""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyreadstat

from ..settings import settings
from .header import ColumnNames
from .labels import as_categories, relabelled, spell
from .missing import without_declared_numbers
from .reading import Cells
from .sheets import (
    MOST_LABEL_COLUMNS,
    FileSheet,
    RawColumn,
    check_cells,
    check_expansion,
    to_cells,
    unreadable_as,
)
from .table import ColumnSpec, Conventions, Numbers, row_number

_READERS: dict[str, Any] = {
    "Stata": pyreadstat.read_dta,
    "SPSS": pyreadstat.read_sav,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}
_ERRORS = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError)
_ENCODING_ADVICE = "If it is old and has accented letters, set `encoding`."


class StatisticalSheet(FileSheet):
    def __init__(
        self,
        content: bytes,
        program: str,
        conventions: Conventions,
        needed: Sequence[str],
        optional: Sequence[str],
    ) -> None:
        self._content, self._program = content, program
        self.conventions = conventions._replace(origin="typed")
        _, self._metadata = self._read(metadataonly=True)
        self.header = ColumnNames(self._metadata.column_names, needed, optional)

    def cells(self, specs: Mapping[str, ColumnSpec]) -> Iterator[Cells]:
        metadata = self._metadata
        types, widths = metadata.readstat_variable_types, metadata.variable_storage_width
        used = [metadata.column_names[index] for index in self.header.indices(specs)]
        texts = [name for name in metadata.column_names if types[name] == "string"]
        names = list(dict.fromkeys(used + texts[:MOST_LABEL_COLUMNS])) or metadata.column_names[:1]
        # A compressed file may hold far more than it seems to, and need not state its length.
        n = metadata.number_rows or 0
        check_cells(n, len(used))
        check_expansion(n * sum(widths[name] for name in used if types[name] == "string"))
        most_rows = int(settings().max_cells) // max(len(used), 1)
        lists, _ = self._read(usecols=names, row_limit=most_rows + 1)
        n = len(lists[names[0]])
        check_cells(n, len(used))
        series = {name: _series(lists.pop(name), types[name]) for name in names}
        labels = metadata.variable_value_labels
        yield to_cells(
            specs,
            used=[
                _with_labels(series[name], labels.get(name, {}), spec, self.conventions)
                for name, spec in zip(used, specs.values(), strict=True)
            ],
            label_columns=[series[name] for name in texts[:MOST_LABEL_COLUMNS]],
            n=n,
            locate=row_number,
            conventions=self.conventions,
        )

    def _read(self, **options: Any) -> Any:
        read, encoding = _READERS[self._program], self.conventions.encoding
        with unreadable_as(f"{self._program} data", *_ERRORS, advice=_ENCODING_ADVICE):
            file = io.BytesIO(self._content)
            return read(file, output_format="dict", encoding=encoding, **options)


def _series(values: list[Any], stored_type: str) -> pl.Series:
    series = pl.Series(values, dtype=pl.String if stored_type == "string" else None, strict=False)
    is_single = stored_type == "float" and series.dtype.is_float()  # A date may be stored so too.
    return series.cast(pl.Float32) if is_single else series


def _with_labels(
    series: pl.Series, labels: Mapping[Any, str], spec: ColumnSpec, conventions: Conventions
) -> RawColumn:
    """The column as categories in the order of their codes, if each value has a label.

    It keeps its codes where the request needs numbers, or lists the codes as its levels.
    """
    needs_numbers = spec.kind == "numeric" or (
        spec.kind is None and spec.use in ("value", "response")
    )
    if not labels or needs_numbers or not series.dtype.is_numeric():
        return series
    numbers = Numbers(series.cast(pl.Float64).to_numpy(), complete=not series.has_nulls())
    column = as_categories(without_declared_numbers(numbers, conventions))
    label_of_code = {spell(code): label for code, label in labels.items()}
    lists_codes = set(spec.levels).issuperset(column.labels)
    if lists_codes or not all(code in label_of_code for code in column.labels):
        return series
    return relabelled(column, map(label_of_code.get, column.labels))._replace(ordered=True)
