"""A typed column as the JSON values that would be read as the same column."""

import numpy as np

from .json_table import Values
from .labels import BOOLEANS
from .table import Categories, Column

_MILLISECONDS_PER_DAY = 86_400_000


def plain_values(column: Column) -> Values:
    if isinstance(column, Categories):
        labels: list[str | bool | None] = [*column.labels, None]
        if all(label.lower() in BOOLEANS for label in column.labels):
            labels = [*(label.lower() == "true" for label in column.labels), None]
        return list(map(labels.__getitem__, column.codes.tolist()))
    if column.kind == "numeric":
        return column.values
    times = np.round(column.values * _MILLISECONDS_PER_DAY).astype("datetime64[ms]")
    texts = np.datetime_as_string(times, "ms" if (column.values % 1 > 0).any() else "D")
    return [None if text == "NaT" else text.removesuffix(".000") for text in texts.tolist()]
