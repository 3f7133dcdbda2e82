"""Columns that pass through a request unused, and come back with the type that they came in."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ..arrays import Floats
from ..errors import Problem, quoted, unknown_name
from .json_table import JsonTable, Values, as_json_values
from .table import LARGEST_EXACT_INTEGER, Column, ColumnSpec, Numbers, Sheet, Table, is_complete

if TYPE_CHECKING:
    from .sheets import FileSheet

_TIME_UNITS: tuple[Any, ...] = ("D", "s", "ms", "us", "ns")


class KeptColumn(NamedTuple):
    """A column of JSON values or, from a Parquet or Arrow file, an Arrow array as it was stored."""

    values: Any
    is_date: bool = False
    """Whether the JSON values are the ISO text of what a file held as dates."""

    def as_json(self) -> Values:
        if isinstance(self.values, list | np.ndarray):
            return cast(Values, as_integers(self.values))
        return _arrow_as_json(self.values)

    def as_arrow(self) -> Any:
        """An Arrow array, or a list if the values share no type."""
        import pyarrow as pa

        if not isinstance(self.values, list | np.ndarray):
            return self.values
        values = self.as_json()
        if isinstance(values, list) and len(set(map(type, values)) - {type(None)}) != 1:
            return values
        try:
            array = pa.array(values, from_pandas=True)
        except OverflowError:  # An id has more than 64 bits.
            return values
        if not self.is_date:
            return array
        has_times = any("T" in text for text in filter(None, values))
        return array.cast(pa.timestamp("ms") if has_times else pa.date32())


def read_keeping(
    sheet: Sheet, specs: dict[str, ColumnSpec], keep: Sequence[str]
) -> tuple[Table, dict[str, KeptColumn]]:
    """The table of `specs`, and beside it the columns of `keep`."""
    if not keep:
        return sheet.read(specs), {}
    if isinstance(sheet, JsonTable):
        table = sheet.read(specs)
        return table, _kept_from_json(sheet, keep, table.n)
    stored = cast("FileSheet", sheet).as_stored(keep)
    table = _read_file(sheet, specs, [name for name in keep if name not in stored])
    if any(len(array) != table.n for array in stored.values()):  # Rows of totals were left out.
        stored, table = {}, _read_file(sheet, specs, keep)
    kept = {}
    for name in keep:
        kept[name] = KeptColumn(stored[name]) if name in stored else _kept(table.columns[name])
    return table, kept


def _kept(column: Column) -> KeptColumn:
    return KeptColumn(as_json_values(column), is_date=column.kind == "date")


def _arrow_as_json(array: Any) -> list[Any]:
    """An Arrow array as JSON's values, with dates and times as ISO text."""
    import pyarrow as pa

    if pa.types.is_dictionary(array.type) and pa.types.is_temporal(array.type.value_type):
        array = array.cast(array.type.value_type)
    if not pa.types.is_temporal(array.type):
        return list(array.to_pylist())
    if getattr(array.type, "tz", None):
        return [moment and moment.isoformat() for moment in array.to_pylist()]
    times = array.to_numpy()
    present = times[~np.isnat(times)]
    # The coarsest unit that loses nothing is used, since pandas stores its days as midnights.
    unit = next(unit for unit in _TIME_UNITS if (present.astype(f"M8[{unit}]") == present).all())
    return [None if text == "NaT" else text for text in np.datetime_as_string(times, unit).tolist()]


def as_integers(values: Values) -> Any:
    """An array of whole numbers and NaNs as integers and nulls. Other values stay as they are.

    A text file, or a long list in JSON, is read as floats, but an id should not come back as 7.0.
    """
    if isinstance(values, list):
        return values
    if ((values > np.floor(values)) | (abs(values) >= LARGEST_EXACT_INTEGER)).any():
        return values
    return with_nulls(np.nan_to_num(values).astype(np.int64), values)


def with_nulls(converted: Any, values: Floats) -> Any:
    """Booleans and integers have no NaN, so `converted` becomes a list if `values` has one."""
    if is_complete(values):
        return converted
    return np.where(np.isnan(values), np.array(None), converted).tolist()


def _read_file(sheet: Sheet, specs: dict[str, ColumnSpec], keep: Sequence[str]) -> Table:
    """The table with the columns of `keep` too. An id keeps its leading zeros and its digits."""
    only_kept = dict.fromkeys(set(keep) - specs.keys(), ColumnSpec(tolerant=True, use="bare"))
    table = sheet.read(specs | only_kept)
    long_ids = {}
    for name in only_kept:
        kept = table.columns[name]
        if isinstance(kept, Numbers) and (np.abs(kept.values) >= LARGEST_EXACT_INTEGER).any():
            long_ids[name] = ColumnSpec("category")
    if long_ids:
        table = sheet.read(specs | only_kept | long_ids)
    # A column that is only passed on need not be readable as numbers, so long as no cell is lost.
    for name, problem in table.unreadable.items():
        if table.columns[name].missing().all():
            raise problem
    return table


def _kept_from_json(sheet: JsonTable, names: Sequence[str], n: int) -> dict[str, KeptColumn]:
    kept = sheet.as_sent(names, n)
    for name in names:
        if n and name not in sheet.names:
            raise unknown_name("column", name, sheet.names)
        if name not in kept:
            detail = f"To be kept, {quoted(name)} needs a plain value for each of the {n:,} rows."
            raise Problem("bad_column", detail)
    return {name: KeptColumn(values) for name, values in kept.items()}
