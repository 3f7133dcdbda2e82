"""A simulation as a table: the rows as they came, and the response that was drawn for them."""

import numpy as np

from ..tables.json_table import JsonTable, Values, is_column
from ..tables.plain import plain_values
from .simulation import Simulation


def dataset_columns(simulation: Simulation) -> dict[str, Values]:
    design, sheet, table = simulation.scenario[:3]
    if isinstance(sheet, JsonTable):
        # A column that the model does not use, such as an id, stays with its rows.
        columns = {name: sheet.values(name) for name in table.columns}
        columns = {
            name: values for name, values in sheet.columns.items() if _is_flat(values, table.n)
        } | columns
    else:
        columns = {name: plain_values(column) for name, column in table.columns.items()}
    return columns | {design.terms.drawn_name: simulation.responses[0]}


def _is_flat(values: Values, n: int) -> bool:
    if not is_column(values) or len(values) != n:
        return False
    return isinstance(values, np.ndarray) or not {list, dict} & set(map(type, values))
