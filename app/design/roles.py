"""The columns that weigh and group the rows, and the choice of the rows that can be used."""

from collections.abc import Callable, Collection
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Floats, Mask
from ..errors import Problem, quoted, unknown_name
from ..formula.parser import parse
from ..formula.syntax import Misplaced, Name, Node, column, label, names_in
from ..formula.terms import Combination, combinations
from ..tables.table import ColumnSpec, Numbers, Table
from .frame import HeldRows, ModelFrame, Omissions
from .functions import learners, transform_of
from .variables import PI, check_variable, numeric

_MOST_ROWS = 2.0**53
_NUMERIC, _LABELS = ColumnSpec("numeric"), ColumnSpec("category")


class Roles(NamedTuple):
    """What the request says of each row, apart from the formula."""

    weights: Node | None = None
    frequencies: str | None = None
    clusters: tuple[Combination, ...] = ()
    by: tuple[str, ...] | None = None
    """For many fits: the columns that name the groups. Each fit drops its own incomplete rows."""

    @property
    def specs(self) -> dict[str, ColumnSpec]:
        """How to read the columns, unless the formula uses them too."""
        numbers = [] if self.weights is None else names_in(self.weights)
        numbers += [] if self.frequencies is None else [self.frequencies]
        labels = [name for combination in self.clusters for name in combination]
        labels += self.by or ()
        return dict.fromkeys(labels, _LABELS) | dict.fromkeys(numbers, _NUMERIC)


class RoleOptions(NamedTuple):
    """The same as text. Only the table can tell whether `a + b` is a sum or a column's name."""

    weights: str | None = None
    frequencies: str | None = None
    cluster: str | None = None

    def checked(self) -> Self:
        """Empty text, as an unset shell variable gives, would otherwise pass for no option."""
        if "" in self:
            role = self._fields[self.index("")]
            raise Problem("bad_option", f"`{role}` must name a column, but is empty.")
        return self

    def column_names(self) -> tuple[list[str], list[str]]:
        """Those that the table must have, and those that it may have."""
        texts = [text for text in self if text is not None]
        if not texts:
            return [], []
        trees = {text: _expression(text) for text in texts if text != self.frequencies}
        maybe = [name for text, tree in trees.items() if tree for name in (text, *names_in(tree))]
        return [text for text in texts if not trees.get(text)], maybe

    def has_weights(self, names: Collection[str]) -> bool:
        """Whether a table with these names has all that the weights need."""
        if self.weights is None or self.weights in names:
            return self.weights is not None
        tree = _expression(self.weights)
        return tree is not None and set(names_in(tree)) <= {PI, *names}

    def resolved(self, names: Collection[str]) -> Roles:
        weights, cluster = (
            None if text is None else _as_meant(text, names)
            for text in (self.weights, self.cluster)
        )
        if weights is not None:
            _check_weights(weights)
        return Roles(weights, self.frequencies, () if cluster is None else _clusters(cluster))


def listed_column(role: str) -> str:
    """The name of the column that holds a role's values, when they came as a list."""
    return f"({role})"


def remembered_weights(text: str, roles: Roles) -> str | None:
    """What a model keeps of the `weights` that it was sent. None if they came as a list."""
    if text == listed_column("weights"):
        return None
    # A column named n-obs goes in backticks, or new rows with n and obs would give a difference.
    return roles.weights.text if isinstance(roles.weights, Name) and _expression(text) else text


def complete_rows(table: Table, roles: Roles, drop: bool = True) -> HeldRows:
    """Leaves out rows of zero weight, and drops (or refuses) the rest that lack a value."""
    columns = table.columns
    frame = ModelFrame(columns, range(table.n), table.locate, table.from_file)
    ignored, n_weightless = None, 0
    if roles.weights is not None or roles.frequencies is not None:
        precision, counts = precision_weights(table, roles.weights), _counts(table, roles)
        frame = frame._replace(precision=precision, frequencies=counts)
        zeros = [values == 0 for values in (precision, counts) if values is not None]
        ignored = np.any(zeros, axis=0) if any(zero.any() for zero in zeros) else None
        n_weightless = 0 if precision is None else int(zeros[0].sum())
    incomplete = [name for name, column in columns.items() if not column.complete]
    if drop and roles.by is not None:
        incomplete = [name for name in incomplete if name in roles.by]
    if not incomplete and ignored is None:
        return HeldRows(frame, table.n, Omissions(0, (), table.notices))
    counted = np.ones(table.n, bool) if ignored is None else ~ignored
    dropped, lacking = np.zeros(table.n, bool), []
    for name in incomplete:
        if (missing := columns[name].missing() & counted).any():
            if not drop:
                place = table.locate(int(missing.argmax()))
                detail = f"Column {quoted(name)} has no value on {place}."
                raise Problem("missing_value", f"{detail} Fill it in, or set `missing` to drop.")
            dropped |= missing
            lacking.append(name)
    n_dropped = int(dropped.sum())
    if frame.frequencies is not None:
        n_dropped = int(np.nan_to_num(frame.frequencies[dropped], nan=1).sum())
    omissions = Omissions(n_dropped, tuple(lacking), table.notices, n_weightless)
    return HeldRows(frame.take(np.flatnonzero(counted & ~dropped)), table.n, omissions)


def rows_with(table: Table, names: Collection[str], optional: Collection[str] = ()) -> HeldRows:
    """The rows that have a value in each of these columns. `optional` ones come as they are."""
    if beside := [name for name in optional if name in table.columns]:
        rows = rows_with(table, names)
        places = np.asarray(rows.frame.positions, np.intp)
        columns = rows.frame.columns | {name: table.columns[name].take(places) for name in beside}
        return rows._replace(frame=rows.frame._replace(columns=columns))
    if len(table.columns) > len(names):
        columns = table.columns
        table = table._replace(columns={name: columns[name] for name in names if name in columns})
    return complete_rows(table, Roles())


def precision_weights(table: Table, weights: Node | None, strict: bool = True) -> Floats | None:
    """One for each row, with NaN where an input is missing. `strict` is as for `numeric`."""
    if weights is None:
        return None
    return _checked(table, weights, "A weight is zero or more", lambda values: values < 0, strict)


def _counts(table: Table, roles: Roles) -> Floats | None:
    if roles.frequencies is None:
        return None
    rule, name = "A frequency is a whole count", column(roles.frequencies)
    counts = _checked(table, name, rule, lambda values: (values < 0) | (values % 1 > 0))
    if np.nansum(counts) >= _MOST_ROWS:
        raise Problem("bad_weight", "The frequencies add up to more than 2^53 rows.")
    return counts


def _checked(
    table: Table, node: Node, rule: str, is_wrong: Callable[[Floats], Mask], strict: bool = True
) -> Floats:
    name = quoted(label(node))
    if not isinstance(node, Name):
        rows = rows_with(table, set(names_in(node)))
        values = rows.scattered(numeric(node, rows.frame, {}, strict))
    elif isinstance(found := table.columns[node.name], Numbers):
        values = found.values
    else:
        raise Problem("bad_weight", f"{rule}, but the column {name} is text.")
    if (wrong := is_wrong(values)).any():
        row = int(wrong.argmax())
        detail = f"{rule}, but {name} is {values[row]:g} on {table.locate(row)}."
        raise Problem("bad_weight", detail)
    return values


def _expression(text: str) -> Node | None:
    """None for text that can only be a column's name."""
    if text in map(listed_column, RoleOptions._fields):
        return None
    try:
        tree = parse(text)
    except Misplaced:
        return None
    return tree if set(names_in(tree)) - {text, PI} else None


def _as_meant(text: str, names: Collection[str]) -> Node:
    if text in names or (tree := _expression(text)) is None:
        return column(text)
    if absent := [name for name in names_in(tree) if name not in names and name != PI]:
        is_misspelt_name = len(absent) == len(names_in(tree)) > 1
        raise unknown_name("column", text if is_misspelt_name else absent[0], names)
    return tree


def _check_weights(weights: Node) -> None:
    try:
        check_variable(weights)
        if transform_of(weights).width > 1:
            raise Misplaced(weights.position, "a row has one weight, but this gives several.")
        for call in learners(weights):
            raise Misplaced(call.position, "a weight depends on its own row alone.")
    except Misplaced as fault:
        raise fault.within(weights.text, "weights") from None


def _clusters(tree: Node) -> tuple[Combination, ...]:
    try:
        found = combinations(tree)
        if len(found) > 2:
            raise Misplaced(0, "there are one or two ways to cluster, as firm + year.")
    except Misplaced as fault:
        raise fault.within(tree.text, "cluster") from None
    return found
