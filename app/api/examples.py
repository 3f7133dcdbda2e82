"""What the endpoints' examples are made of. Every example succeeds as it stands."""

from dataclasses import dataclass
from typing import Any

Example = dict[str, Any]


@dataclass
class Fitted:
    """Stands for the model string that /fit gives for a request."""

    request: Example


PENGUINS: dict[str, list[Any]] = {
    "mass": [3750, 3800, 3950, 3450, 3650, 4500, 5200, 5350, 4800, 5700],
    "flipper": [181, 186, 195, 193, 190, 211, 217, 221, 209, 230],
    "sex": ["male", "female"] * 2 + ["female", "female", "male", "male", "female", "male"],
}
CSV = "mass,flipper,sex\n" + "".join(
    f"{mass},{flipper},{sex}\n" for mass, flipper, sex in zip(*PENGUINS.values(), strict=True)
)
NEW_ROWS = {"flipper": [200, 215], "sex": ["female", "male"]}


def _every_other_penguin(first: int) -> dict[str, list[Any]]:
    return {name: PENGUINS[name][first::2] for name in ("mass", "flipper")}


COURSE = {  # These are made up. Invitations went out by lot, and not everyone did as invited.
    "invited": [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1],
    "attended": [0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 1, 1, 1, 1, 1, 1],
    "score": [52, 48, 55, 50, 46, 57, 53, 68, 44, 61, 64, 58, 66, 60, 63, 69],
}
FIT_REQUEST: Example = {"formula": "mass ~ flipper + sex", "data": PENGUINS}
MODEL = Fitted(FIT_REQUEST)
SHARDS = [
    Fitted({"formula": "mass ~ flipper", "data": _every_other_penguin(first)}) for first in (0, 1)
]
STUDY_REQUEST: Example = {
    "formula": "mass ~ flipper",
    "data": {"flipper": {"start": 170, "stop": 230, "step": 10}},
    "coefficients": [0, 0.19],
    "sigma": 2,
    "seed": 1,
}
