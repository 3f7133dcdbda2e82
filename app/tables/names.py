"""Matches a file's column names to those that a request asks for."""

from collections.abc import Iterable, Sequence

from ..errors import Problem, quoted, unknown_name
from .conventions import tidied
from .labels import folded


class Names:
    """A file's column names. Those asked for take the asker's spelling, whatever their case."""

    def __init__(
        self, cells: Sequence[str], needed: Sequence[str], optional: Sequence[str]
    ) -> None:
        spelt = [tidied(cell) for cell in cells]
        loose = _places([folded(name) for name in spelt])
        exact = _places(spelt)
        asked = {*needed, *optional}
        for name in (*needed, *optional):
            matches = exact.get(name) or loose.get(folded(name), [])
            matches = [
                place for place in matches if spelt[place] == name or spelt[place] not in asked
            ]
            if len(matches) > 1 and name in needed:
                raise _twice(name)
            for place in matches:
                spelt[place] = name
        self._places = _places(spelt)
        self._places.pop("", None)
        self.names = list(self._places)
        for name in needed:
            if name not in self._places:
                raise unknown_name("column", name, self.names)

    def places(self, names: Iterable[str]) -> list[int]:
        found = []
        for name in names:
            if len(self._places[name]) > 1:
                raise _twice(name)
            found += self._places[name]
        return found


def _places(names: Sequence[str]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(name, []).append(place)
    return places


def _twice(name: str) -> Problem:
    detail = f"More than one column of the file is named {quoted(name)}. Rename or remove one."
    return Problem("duplicate_name", detail)
