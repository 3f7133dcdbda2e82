"""The columns that weigh and group the rows, and the choice of the rows that can be used."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np

from ..arrays import Floats, Mask
from ..errors import Problem, quoted, unknown_name
from ..formula.syntax import Misplaced, Name, Node, column, label, names_in, parse
from ..formula.terms import Combination, Terms, combinations
from ..tables.table import ColumnSpec, Numbers, Table, is_complete
from .frame import HeldRows, ModelFrame, Omissions
from .transforms import learners, transform_of
from .variables import PI, check_variable, numeric

_MAX_OBSERVATIONS = 2.0**53  # a float counts exactly up to here
_WEIGHT_RULE = "A weight is zero or more"
_FREQUENCY_RULE = "A frequency is a whole count"
_SD_RULE = "A `within_sd` is zero or more"

AS_NUMBERS, AS_LABELS = ColumnSpec("numeric"), ColumnSpec("category")


class Roles(NamedTuple):
    """The columns that a request uses outside its formula."""

    weights: Node | None = None
    """A column or an expression that gives each row's precision."""
    frequencies: str | None = None
    clusters: tuple[Combination, ...] = ()
    by: tuple[str, ...] | None = None
    """For many fits, the columns that name the groups. Each fit drops its own incomplete rows."""
    within_sd: str | None = None
    """If each row is the mean of `frequencies` observations, the column of their sample sd."""
    cell_mean: str | None = None
    """With `within_sd`, the column of those means, which is the response."""

    def for_terms(self, formulas: Sequence[Terms]) -> Self:
        """The roles with their `cell_mean`. Refuses formulas that need the single observations."""
        if self.within_sd is None:
            return self
        response = formulas[0].response
        if not isinstance(response, Name):
            detail = (
                f"`within_sd` needs one bare column as the response, not {quoted(response.text)}."
            )
            raise Problem("bad_option", f"{detail} Transform the values before they are averaged.")
        inputs = [name for terms in formulas for name in terms.predictor_names + terms.group_names]
        if response.name in (*inputs, *self.specs):
            detail = f"With `within_sd`, {quoted(response.name)} holds the means of the response,"
            raise Problem("bad_option", f"{detail} so it can have no other use.")
        return self._replace(cell_mean=response.name)

    @property
    def specs(self) -> dict[str, ColumnSpec]:
        """How to read each of the columns, unless the formula uses it too."""
        groupings = [name for names in (*self.clusters, self.by or ()) for name in names]
        specs = dict.fromkeys(groupings, AS_LABELS)
        if self.weights is not None:
            specs |= dict.fromkeys(names_in(self.weights), AS_NUMBERS)
        if self.frequencies is not None:
            specs[self.frequencies] = AS_NUMBERS
        if self.within_sd is not None:
            specs[self.within_sd] = AS_NUMBERS
        return specs


class RoleOptions(NamedTuple):
    """The roles as text. Only a table's names can tell whether `a + b` is a sum or one column."""

    weights: str | None = None
    frequencies: str | None = None
    cluster: str | None = None
    within_sd: str | None = None

    def checked(self) -> Self:
        """Refuses empty text, as an unset shell variable gives, which would pass for no option."""
        if "" in self:
            role = self._fields[self.index("")]
            raise Problem("bad_option", f"`{role}` must name a column, but is empty.")
        if self.within_sd is not None and self.frequencies is None:
            detail = "`within_sd` needs `frequencies`: how many observations each row is a mean of."
            raise Problem("bad_option", detail)
        return self

    def column_names(self) -> tuple[list[str], list[str]]:
        """The columns that the table must have, and those that it may have."""
        needed, optional = [], []
        for text in self:
            if text is None:
                continue
            expression = None if text in (self.frequencies, self.within_sd) else _expression(text)
            if expression is None:
                needed.append(text)
            else:
                optional += [text, *names_in(expression)]
        return needed, optional

    def has_weights(self, names: Collection[str]) -> bool:
        """Whether there are weights, and a table with these names has all that they need."""
        if self.weights is None:
            return False
        if self.weights in names:
            return True
        expression = _expression(self.weights)
        return expression is not None and set(names_in(expression)) <= {PI, *names}

    def resolved(self, names: Collection[str]) -> Roles:
        """The roles in a table with these names."""
        weights = None if self.weights is None else _column_or_expression(self.weights, names)
        cluster = None if self.cluster is None else _column_or_expression(self.cluster, names)
        if weights is not None:
            _check_weights(weights)
        clusters = () if cluster is None else _clusters(cluster)
        return Roles(
            weights=weights,
            frequencies=self.frequencies,
            clusters=clusters,
            within_sd=self.within_sd,
        )


def listed_column(role: str) -> str:
    """The name of the column that holds a role's values, when they came as a list."""
    return f"({role})"


def remembered_weights(text: str, roles: Roles) -> str | None:
    """What a model keeps of the `weights` that it was sent, or None if they came as a list."""
    if text == listed_column("weights"):
        return None
    # A column named n-obs goes in backticks, or new rows with n and obs would give a difference.
    return roles.weights.text if isinstance(roles.weights, Name) and _expression(text) else text


def complete_rows(table: Table, roles: Roles, drop: bool = True) -> HeldRows:
    """The rows that have a weight above zero and no missing value.

    Unless `drop` is true, a missing value on a row that has weight is refused. With `within_sd`,
    they come back as rows that stand for the observations.
    """
    if roles.within_sd is None:
        return _complete_rows(table, roles, drop=drop)
    assert roles.frequencies is not None
    assert roles.cell_mean is not None
    sd = _within_sd(table, roles.within_sd, _frequencies(table, roles.frequencies))
    table = table._replace(columns=table.columns | {roles.within_sd: sd})
    rows = _complete_rows(table, roles, drop=drop)
    return rows._replace(frame=_split_cells(rows.frame, roles.cell_mean, roles.within_sd))


def _within_sd(table: Table, name: str, counts: Floats) -> Numbers:
    """The cells' sds. A single observation has none, which must not count as a missing value."""
    sd = _numbers_in(table, name, _SD_RULE)
    _check_rule(_SD_RULE, sd < 0, name, sd, table)
    sd = np.where(counts == 1, 0, sd)
    return Numbers(sd, complete=is_complete(sd))


def _split_cells(cells: ModelFrame, mean_name: str, sd_name: str) -> ModelFrame:
    """Two rows for each cell, one above its mean and one below, which share out its count.

    They have the cell's count, mean and sum of squares. No estimate or covariance depends on
    anything else of the responses of rows that are otherwise alike, so every estimator gives the
    fit of the observations. The two rows' own residuals belong to no observation.
    """
    counts = cells.frequencies
    assert counts is not None
    if not isinstance(cells.columns[mean_name], Numbers):
        detail = f"With `within_sd`, {quoted(mean_name)} holds means, so it must be numbers."
        raise Problem("bad_column", detail)
    is_split = counts > 1
    cell_of_row = np.repeat(np.arange(cells.n), np.where(is_split, 2, 1))
    is_upper = np.diff(cell_of_row, prepend=-1) == 0  # the second row of a cell
    rows, count = cells.take(cell_of_row), counts[cell_of_row]
    frequencies = np.where(is_upper, np.floor(count / 2), np.ceil(count / 2))
    distances = rows.array(sd_name) * np.sqrt((1 - 1 / count) * (count / frequencies - 1))
    # Many fits keep their incomplete rows until later, and those have no distance.
    deviations = np.nan_to_num(np.where(is_upper, distances, -distances))
    means = rows.columns[mean_name]
    assert isinstance(means, Numbers)
    responses = means._replace(values=means.values + deviations)
    return rows._replace(columns=rows.columns | {mean_name: responses}, frequencies=frequencies)


def _complete_rows(table: Table, roles: Roles, *, drop: bool) -> HeldRows:
    frame = ModelFrame(
        columns=table.columns,
        positions=range(table.n),
        locate=table.locate,
        from_file=table.from_file,
        precision=precision_weights(table, roles.weights),
        frequencies=None if roles.frequencies is None else _frequencies(table, roles.frequencies),
    )
    incomplete = [name for name, column in table.columns.items() if not column.complete]
    if drop and roles.by is not None:
        incomplete = [name for name in incomplete if name in roles.by]
    weights = [values for values in (frame.precision, frame.frequencies) if values is not None]
    if not incomplete and all(values.all() for values in weights):
        return HeldRows(frame, table.n, Omissions(notices=table.notices))

    has_weight = np.ones(table.n, bool)
    for values in weights:
        has_weight &= values != 0
    is_dropped, names_with_gaps = np.zeros(table.n, bool), []
    for name in incomplete:
        is_missing = table.columns[name].missing() & has_weight
        if not is_missing.any():
            continue
        if not drop:
            row = table.locate(int(is_missing.argmax()))
            detail = f"Column {quoted(name)} has no value on {row}."
            raise Problem("missing_value", f"{detail} Fill it in, or set `missing` to drop.")
        is_dropped |= is_missing
        names_with_gaps.append(name)
    n_dropped = is_dropped.sum()
    if frame.frequencies is not None:  # a row with no frequency counts once
        n_dropped = np.nan_to_num(frame.frequencies[is_dropped], nan=1).sum()
    omissions = Omissions(
        n_dropped=int(n_dropped),
        columns=tuple(names_with_gaps),
        notices=table.notices,
        n_weightless=0 if frame.precision is None else int((frame.precision == 0).sum()),
    )
    return HeldRows(frame.take(np.flatnonzero(has_weight & ~is_dropped)), table.n, omissions)


def rows_with(table: Table, names: Collection[str], optional: Collection[str] = ()) -> HeldRows:
    """The rows that have a value in each named column. `optional` columns come along, with gaps."""
    columns = table.columns
    if len(columns) > len(names):
        table = table._replace(columns={name: columns[name] for name in names if name in columns})
    rows = complete_rows(table, Roles())
    optional = [name for name in optional if name in columns]
    if not optional:
        return rows
    positions = np.asarray(rows.frame.positions, np.intp)
    extra = {name: columns[name].take(positions) for name in optional}
    return rows._replace(frame=rows.frame._replace(columns=rows.frame.columns | extra))


def precision_weights(table: Table, weights: Node | None, strict: bool = True) -> Floats | None:
    """Each row's precision, with NaN where an input is missing. `strict` is as for `numeric`."""
    if weights is None:
        return None
    if isinstance(weights, Name):
        precision = _numbers_in(table, weights.name, _WEIGHT_RULE)
    else:
        rows = rows_with(table, set(names_in(weights)))
        precision = rows.on_input_rows(numeric(weights, rows.frame, {}, strict=strict))
    _check_rule(_WEIGHT_RULE, precision < 0, label(weights), precision, table)
    return precision


def _frequencies(table: Table, name: str) -> Floats:
    frequencies = _numbers_in(table, name, _FREQUENCY_RULE)
    is_wrong = (frequencies < 0) | (frequencies % 1 > 0)
    _check_rule(_FREQUENCY_RULE, is_wrong, name, frequencies, table)
    if np.nansum(frequencies) >= _MAX_OBSERVATIONS:
        raise Problem("bad_weight", "The frequencies add up to more than 2^53 rows.")
    return frequencies


def _numbers_in(table: Table, name: str, rule: str) -> Floats:
    numbers = table.columns[name]
    if not isinstance(numbers, Numbers):
        raise Problem("bad_weight", f"{rule}, but the column {quoted(name)} is text.")
    return numbers.values


def _check_rule(rule: str, is_wrong: Mask, name: str, values: Floats, table: Table) -> None:
    if is_wrong.any():
        row = int(is_wrong.argmax())
        detail = f"{rule}, but {quoted(name)} is {values[row]:g} on {table.locate(row)}."
        raise Problem("bad_weight", detail)


def _expression(text: str) -> Node | None:
    """The text as an expression of columns, or None if it can only be one column's name."""
    if text in map(listed_column, RoleOptions._fields):
        return None
    try:
        tree = parse(text)
    except Misplaced:
        return None
    return tree if set(names_in(tree)) - {text, PI} else None


def _column_or_expression(text: str, names: Collection[str]) -> Node:
    """The column of this name if the table has one, or else the text as an expression."""
    expression = None if text in names else _expression(text)
    if expression is None:
        return column(text)
    used = names_in(expression)
    absent = [name for name in used if name not in names and name != PI]
    if absent:
        # If none of several names is a column, the whole text was probably meant as one name.
        is_one_name = len(absent) == len(used) > 1
        raise unknown_name("column", text if is_one_name else absent[0], names)
    return expression


def _check_weights(weights: Node) -> None:
    try:
        check_variable(weights)
        if transform_of(weights).width > 1:
            raise Misplaced(weights.position, "a row has one weight, but this gives several.")
        learning_calls = list(learners(weights))
        if learning_calls:
            raise Misplaced(learning_calls[0].position, "a weight depends on its own row alone.")
    except Misplaced as fault:
        raise fault.within(weights.text, "weights") from None


def _clusters(tree: Node) -> tuple[Combination, ...]:
    try:
        clusters = combinations(tree)
        if len(clusters) > 2:
            raise Misplaced(0, "there are one or two ways to cluster, as firm + year.")
    except Misplaced as fault:
        raise fault.within(tree.text, "cluster") from None
    return clusters
