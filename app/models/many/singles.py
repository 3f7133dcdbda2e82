"""The fits among many that were made one at a time, as a model string keeps them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...arrays import Floats
from ...design.design import Design
from ...design.inputs import InputSummary
from ...limits import require_worker
from ..kinds import kinds
from ..linear import LinearModel
from ..model import DataSummary
from ..stored import Stored, expect, refusing_damage

MOST_INLINE = 8
"""More fits than this, one at a time, are no longer a small request."""


def store_singles(stored: Stored, singles: Mapping[int, LinearModel]) -> None:
    headers, arrays, ends = [], [np.empty(0)], [0]
    for number in sorted(singles):
        own = Stored({"kind": singles[number].kind}, {})
        singles[number].store(own)
        headers.append(own.header())
        arrays += [array.ravel() for array in own.arrays.values()]
        ends.append(ends[-1] + sum(array.size for array in own.arrays.values()))
    if singles:
        stored.fields["singles"] = headers
        stored.put(single_fits=np.array(sorted(singles), float), single_ends=np.array(ends, float))
        stored.put(single_numbers=np.concatenate(arrays))


class StoredSingles(Mapping[int, LinearModel]):
    """Each is restored, and checked, when a new row first needs it."""

    def __init__(
        self,
        stored: Stored,
        designs: Sequence[Design],
        data: DataSummary,
        counts: Floats,
        ranges: Floats,
    ) -> None:
        self._designs, self._data, self._counts, self._ranges = designs, data, counts, ranges
        self._parts: dict[int, tuple[dict[str, Any], Floats]] = {}
        self._restored: dict[int, LinearModel] = {}
        if "singles" in stored.fields:
            headers = stored.field("singles", list[dict[str, Any]])
            numbers = stored.array("single_numbers", None, allow_nan=True)
            ends = stored.places("single_ends", len(numbers) + 1)
            parts = zip(headers, np.split(numbers, ends)[1:-1], strict=True)
            fits = stored.places("single_fits", len(counts)).tolist()
            self._parts = dict(zip(fits, parts, strict=True))

    def __getitem__(self, number: int) -> LinearModel:
        if len(self) > MOST_INLINE:
            require_worker()
        if number not in self._restored:
            with refusing_damage():
                self._restored[number] = self._restore(number)
        return self._restored[number]

    def _restore(self, number: int) -> LinearModel:
        fields, numbers = self._parts[number]
        stored = Stored.of(fields, numbers.tobytes())
        kind = kinds().get(stored.field("kind", str))
        expect(self._counts[number], "a fit has no rows")
        if kind is None or not issubclass(kind, LinearModel):
            raise ValueError
        inputs = InputSummary(int(self._counts[number]), self._ranges[..., number], None, None)
        design = self._designs[number % len(self._designs)]
        return kind.restore(design, self._data._replace(inputs=inputs), stored)

    def __contains__(self, number: object) -> bool:
        return number in self._parts

    def __iter__(self) -> Iterator[int]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)
