"""Opens a model string of format 1, whose arrays have a fixed order and no names."""

import math
from typing import Any, NamedTuple

from pydantic import NonNegativeInt, TypeAdapter

from .stored import Stored, expect, named_arrays, restore_design


class _Contents(NamedTuple):
    weighted: bool
    covariance: str
    aliased: tuple[int, ...]
    whole: tuple[int, ...]
    refined: bool
    robust: bool
    unknown: NonNegativeInt
    prior: tuple[str, str] | None


def migrate(design_text: bytes, contents_text: bytes, data: bytes) -> Stored:
    fields = TypeAdapter(dict[str, Any]).validate_json(design_text)
    learned = TypeAdapter(dict[str, list[float]]).validate_python(fields.get("learned"))
    fields["learned"] = {call: _state(call, constants) for call, constants in learned.items()}
    design, contents = restore_design(fields), TypeAdapter(_Contents).validate_json(contents_text)
    width, size = design.width, len(design.names)
    rank = size - len(set(contents.aliased))
    has_prior = contents.prior is not None and contents.prior[0] != "reference"
    layout = [
        ("rows", (2,), True),
        ("df", (1,), True),
        ("log_precision", (1,), True),
        ("centre", (width,), True),
        ("ranges", (2, len(design.ranged_inputs)), True),
        ("factor", (width * (width + 1) // 2,), True),
        ("inherited", (width,), bool(design.computed)),
        ("coefficients", (size,), True),
        ("refined_basis", (width, rank + 1), contents.refined),
        ("refined_factor", (rank + 1, rank + 1 + width), contents.refined),
        ("robust", (rank * (rank + 1) // 2,), contents.robust),
        ("unknown", (contents.unknown, rank), contents.unknown > 0),
        ("prior", (2, size), has_prior),
        ("prior_noise", (2,), has_prior),
    ]
    shapes = {name: shape for name, shape, is_present in layout if is_present}
    header = contents._asdict() | {"kind": "linear", "design": fields}
    if contents.covariance == "cluster":
        header["covariance"] = "CR1"
    if contents.prior is not None:
        header |= {"kind": "posterior", "prior": contents.prior[0], "method": contents.prior[1]}
    return Stored(header, named_arrays(shapes, data))


def _state(call: str, constants: list[float]) -> dict[str, Any]:
    """Format 1 has the count, the mean, and then each degree's norm and centre."""
    count, mean, *steps = constants
    norms, centres = steps[::2], steps[1::2]
    expect(count >= 1 and centres and len(norms) == len(centres), "a transform is cut short")
    if call.startswith("poly"):
        named = {"count": count, "mean": mean, "norms": norms, "centres": centres}
        return {"degree": len(norms) - 1, **named}
    state = {"count": count, "mean": mean, "remainder": centres[0]}
    if call.startswith("scale"):
        state["deviation"] = norms[-1] * math.sqrt(count / (count - 1))
    return state
