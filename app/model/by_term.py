"""One number for each design column, however the caller chose to write them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..arrays import Floats
from ..errors import Problem, counted, listing, unknown_name

ByTerm = float | Sequence[float] | Mapping[str, float]


def in_design_order(given: ByTerm, names: Sequence[str], field: str) -> Floats:
    if isinstance(given, float | int):
        return np.full(len(names), float(given))
    if isinstance(given, Mapping):
        spellings = {"".join(name.split()): name for name in names}
        known = set(names)
        values = {
            key if key in known else spellings.get("".join(key.split()), key): value
            for key, value in given.items()
        }
        for key in values:
            if key not in known:
                raise unknown_name("term", key, names)
        if absent := [name for name in names if name not in values]:
            raise Problem("missing_term", f"`{field}` gives no number for {listing(absent)}.")
        given = [values[name] for name in names]
    if len(given) != len(names):
        detail = f"`{field}` has {counted(len(given), 'number')}, for {len(names)} design columns:"
        raise Problem("lengths_differ", f"{detail} {listing(names)}.")
    return np.array(given, float)
