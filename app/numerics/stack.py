"""Each level's rows reduced to a small triangle, for all the levels at once.

A block is laid out as for a single triangle, with the constant first. Each level keeps the first
rows of its own triangle, and what they leave of the later columns is pooled. The levels lie along
the last axis, so that numpy's loops are long. Each has its own centre, so an offset costs no
digits, even one that differs from level to level.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from ..arrays import Floats, Integers
from ..parallel import map_parts
from .triangle import Triangle, Weighting, find_integer_columns, positive_diagonal, upper_factor

_MOST_SWEEPS = 6
"""Beyond this many rows to a level, one call of LAPACK for each beats sweeping the columns."""
_CACHED_CELLS = 2**16


class Stack(NamedTuple):
    levels: Integers
    """The codes of the levels that have rows, in rising order."""
    r: Floats
    """By row, column and level: the first rows of each level's R. A pivot is never negative."""
    centre: Floats
    """By column and level: 0 for the constant, and about the level's mean for the rest."""
    counts: Floats
    """Each level's rows, counting frequencies."""
    remainder: Floats
    """One R for what the levels' rows leave of the later columns."""
    log_precision: float = 0.0
    integer_columns: frozenset[int] = frozenset()

    def about(self, centre: Floats) -> Floats:
        """`factor`, had the columns of every level been shifted by this one centre."""
        factor = self.r.copy()
        factor[0] += factor[0, 0] * (self.centre - centre[:, None])
        return factor

    def pooled(self) -> Triangle:
        """The triangle of all the rows, whatever their level."""
        mass = np.square(self.r[0, 0])
        centre = self.centre @ (mass / mass.sum())
        rest = np.zeros((len(centre), len(self.remainder)))
        rest[len(self.r) :] = self.remainder.T
        factor = _tall_factor(np.hstack([*self.about(centre), rest]))
        return Triangle(
            factor, centre, int(self.counts.sum()), self.log_precision, self.integer_columns
        )


def reduce_levels(block: Floats, codes: Integers, weighting: Weighting, depth: int) -> Stack:
    """Keeps `depth` rows for each level. Overwrites `block`, which is laid out by column."""
    levels, places = present_levels(codes)
    whole = find_integer_columns(block, block[0])
    columns = block.T[1:]
    origin = _shift_to_origin(columns, places, len(levels))
    mass = weighting.weights()
    counts = np.bincount(places, weighting.frequencies).astype(float)
    total = counts if weighting.precision is None else np.bincount(places, mass).astype(float)
    first_row, centre = _centre(columns, places, mass, total, origin)
    if mass is not None:
        columns *= np.sqrt(mass)
    factor, remainder = _triangularise(first_row, columns, places, depth)
    precision = weighting.precision
    log_precision = 0.0 if precision is None else weighting.total(np.log(precision))
    return Stack(levels, factor, centre, counts, remainder, log_precision, whole)


def merge_stacks(stacks: Iterable[Stack]) -> Stack:
    """Of one stack or more. Each waits until there are enough to be worth a pass."""
    pending: list[Stack] = []
    waiting = 0
    for stack in stacks:
        pending.append(stack)
        waiting += stack.r.size
        if waiting > 4 * max(pending[0].r.size, _CACHED_CELLS):
            pending = [_merged(pending)]
            waiting = pending[0].r.size
    return _merged(pending)


def present_levels(codes: Integers) -> tuple[Integers, Integers]:
    """The distinct codes in rising order, and each row's place among them."""
    if (last := codes.max()) == codes[0] == codes.min():
        return codes[:1], np.zeros_like(codes)
    if last > 8 * len(codes):
        return np.unique(codes, return_inverse=True)
    seen = np.bincount(codes) > 0
    return np.flatnonzero(seen), codes if seen.all() else (seen.cumsum() - 1)[codes]


def summing(places: Integers, weights: Floats, count: int) -> csc_array:
    """The matrix that takes a value for each row to the weighted sum for each level."""
    # scipy does not check the places, and would write outside its arrays.
    assert not len(places) or 0 <= places.min() <= places.max() < count
    return csc_array((weights, places, np.arange(len(places) + 1)), (count, len(places)))


class LevelSums:
    """For each of some groupings, a running sum by column and level."""

    Part = list[tuple[Integers | slice, Floats]]

    def __init__(self, width: int, sizes: Sequence[int]) -> None:
        self.totals = [np.zeros((width, size)) for size in sizes]

    @staticmethod
    def part(
        columns: Floats, codes: Sequence[Integers], weights: Floats | None, sizes: Sequence[int]
    ) -> Part:
        """What one block adds. It is no larger than the block, however many levels there are."""
        weights = np.ones(columns.shape[1]) if weights is None else weights
        found: LevelSums.Part = []
        for places, count in zip(codes, sizes, strict=True):
            levels: Integers | slice = slice(None)
            if count > len(places):
                levels, places = present_levels(places)
                count = len(levels)
            matrix = summing(places, weights, count)
            found.append((levels, np.array([matrix @ column for column in columns])))
        return found

    def add(self, part: Part) -> None:
        for total, (levels, sums) in zip(self.totals, part, strict=True):
            total[:, levels] += sums


def _merged(stacks: Sequence[Stack]) -> Stack:
    """A level's first row stands for its mean, with its mass. Its other rows are centred."""
    if len(stacks) == 1:
        return stacks[0]
    levels, places = present_levels(np.concatenate([stack.levels for stack in stacks]))
    factor = np.concatenate([stack.r for stack in stacks], axis=2)
    means = np.concatenate([stack.centre[1:] for stack in stacks], axis=1)
    depth, roots = len(factor), factor[0, 0]
    origin = _shift_to_origin(means, places, len(levels))
    means += factor[0, 1:] / roots
    total = _level_sums(roots**2, places, len(levels))
    first_row, centre = _centre(means, places, roots**2, total, origin)
    means *= roots
    columns = np.hstack([means, *factor[1:, 1:]]) if depth > 1 else means
    factor, remainder = _triangularise(first_row, columns, np.tile(places, depth), depth)
    return Stack(
        levels,
        factor,
        centre,
        np.bincount(places, np.concatenate([stack.counts for stack in stacks])).astype(float),
        _tall_factor(np.hstack([remainder.T, *(stack.remainder.T for stack in stacks)])),
        math.fsum(stack.log_precision for stack in stacks),
        frozenset.intersection(*(stack.integer_columns for stack in stacks)),
    )


def _shift_to_origin(columns: Floats, places: Integers, count: int) -> Floats:
    """Takes one of its own rows from each level. Unlike a mean, that is free of rounding."""
    chosen = np.empty(count, np.intp)
    chosen[places] = np.arange(len(places))

    def shift(place: int) -> Floats:
        origin: Floats = columns[place].take(chosen)
        columns[place] -= origin.take(places)
        return origin

    return np.array(map_parts(shift, range(len(columns)), columns.size))


def _centre(
    columns: Floats, places: Integers, mass: Floats | None, total: Floats, origin: Floats
) -> tuple[Floats, Floats]:
    """Takes each level's mean from its rows. Gives its triangle's first row, and its centre."""
    count = origin.shape[1]
    first_row, centre = np.ones((len(columns) + 1, count)), np.zeros((len(columns) + 1, count))

    def subtract_mean(place: int) -> None:
        column, start = columns[place], origin[place]
        mean = _level_sums(column if mass is None else column * mass, places, count) / total
        column -= mean.take(places)
        centre[place + 1] = start + mean
        first_row[place + 1] = (start - centre[place + 1]) + mean  # what that sum rounded away

    map_parts(subtract_mean, range(len(columns)), columns.size)
    first_row *= np.sqrt(total)
    return first_row, centre


def _level_sums(values: Floats, places: Integers, count: int) -> Floats:
    if count == 1:  # as for many responses without groups
        return np.asarray(values.sum(keepdims=True))
    sums = np.zeros(count)
    np.add.at(sums, places, values)  # quicker than np.bincount
    return sums


def _triangularise(
    first_row: Floats, columns: Floats, places: Integers, depth: int
) -> tuple[Floats, Floats]:
    """The levels' further rows and the remainder, from centred and weighted columns."""
    factor = np.zeros((depth, *first_row.shape))
    factor[0] = first_row
    if first_row.shape[1] == 1:
        triangle = positive_diagonal(_tall_factor(columns))
        factor[1:, 1:, 0] = triangle[: depth - 1]
        return factor, triangle[depth - 1 :, depth - 1 :]
    reduce = _sweep if depth <= _MOST_SWEEPS else _factor_each
    return factor, _tall_factor(reduce(columns, places, factor[1:, 1:]))


def _sweep(columns: Floats, places: Integers, factor: Floats) -> Floats:
    """Modified Gram-Schmidt, whose R is as good as Householder's. Gives what is left."""
    count = factor.shape[2]
    for pivot, row in enumerate(factor):
        scale, unit = 1.0, columns[pivot]
        if not 1e-20 < unit @ unit < 1e20:  # its squares must neither overflow nor underflow
            scale = np.abs(unit).max() or 1.0
            unit = unit / scale
        length = np.sqrt(_level_sums(unit * unit, places, count))
        row[pivot] = length * scale
        length[length == 0] = np.inf
        for later in range(pivot + 1, len(columns)):
            row[later] = _level_sums(unit * columns[later], places, count) / length
            part = (row[later] / length).take(places)
            part *= unit
            columns[later] -= part
    return columns[len(factor) :]


def _factor_each(columns: Floats, places: Integers, factor: Floats) -> Floats:
    """The same by Householder's QR of each level."""
    depth, width, count = factor.shape
    rows = np.vstack([columns.T, np.zeros(width)])
    left = [np.zeros((width - depth, 0))]
    for levels, members in padded_batches(places, count, width):
        found = np.asarray(np.linalg.qr(rows[members], mode="r"))
        found *= np.where(found.diagonal(0, 1, 2) < 0, -1.0, 1.0)[:, :, None]
        factor[: found.shape[1], :, levels] = found[:, :depth].transpose(1, 2, 0)
        if depth < width:
            left.append(found[:, depth:, depth:].reshape(-1, width - depth).T)
    return np.hstack(left) if depth < width else left[0]


def padded_batches(places: Integers, count: int, width: int) -> Iterator[tuple[Integers, Integers]]:
    """Levels of about one size, and a table of their rows in which -1 fills the gaps."""
    by_level = summing(places, np.ones(len(places)), count).tocsr()
    sizes = np.diff(by_level.indptr)
    is_small = count * int(sizes.max()) * width < _CACHED_CELLS // 4
    classes = np.zeros(count) if is_small else np.ceil(3 * np.log2(sizes))
    for size_class in np.unique(classes):
        alike = np.flatnonzero(classes == size_class)
        steps = np.arange(sizes[alike].max())
        batch = max(4 * _CACHED_CELLS // (len(steps) * width), 1)
        for levels in np.split(alike, range(batch, len(alike), batch)):
            members = by_level.indices.take(by_level.indptr[levels, None] + steps, mode="clip")
            yield levels, np.where(steps < sizes[levels, None], members, -1)


def _tall_factor(columns: Floats) -> Floats:
    """The R of these columns, a cached piece at a time."""
    width, count = columns.shape
    if not width or not count:
        return np.zeros((width, width))
    size = max(_CACHED_CELLS // width, 8 * width)
    if count <= size:
        return upper_factor(columns.T)

    def piece(start: int) -> Floats:
        return upper_factor(columns[:, start : start + size].copy().T).T

    return _tall_factor(np.hstack(map_parts(piece, range(0, count, size), columns.size)))
