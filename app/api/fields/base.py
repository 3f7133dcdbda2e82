"""The bases of every request and answer, and the fields that several of them have."""

import reprlib
from dataclasses import is_dataclass, replace
from textwrap import indent
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, field_serializer

from ...analyses.options import Options, Whole
from ...errors import Notice
from ...reports.typeset import column_table, document

_SHOWN_ROWS = 30


class _Abridger(reprlib.Repr):
    def repr_instance(self, value: object, level: int) -> str:
        """Shortens subclasses of lists and dicts too, which is what the client's tables are."""
        if isinstance(value, list):
            return self.repr_list(value, level)
        if isinstance(value, dict):
            return self.repr_dict(value, level)
        return super().repr_instance(value, level)


_ABRIDGED = _Abridger()
_ABRIDGED.maxlist = _ABRIDGED.maxdict = _SHOWN_ROWS
_ABRIDGED.maxstring = 100
_ABRIDGED.maxother = 100_000  # A nested answer has already abridged its own fields.


def with_plain_lists(value: Any) -> Any:
    """A field's value with a list in place of each of the client's `Entries`, at any depth."""
    if hasattr(value, "as_list"):
        return list(map(with_plain_lists, value.as_list()))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: with_plain_lists(v) for name, v in vars(value).items()})
    return value


class Request(Options):
    """All that a caller sends: rows or a model, a question's options, and how to draw a picture."""


class Answer(BaseModel):
    """A field with a default is sent only when it is set."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    @field_serializer("*", mode="wrap")
    def _dump(self, value: Any, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # An annotation of the result would replace each field's type in the OpenAPI document.
        return dump(with_plain_lists(value))

    def __repr__(self) -> str:
        """One field to a line, with long lists and model strings cut short for a prompt."""
        lines = [
            f"\n{name}={_ABRIDGED.repr(with_plain_lists(value))},"
            for name, value in vars(self).items()
            if name in self.model_fields_set
        ]
        return f"{type(self).__name__}({indent(''.join(lines), '    ')}\n)"

    def __str__(self) -> str:
        """The fields to read, with the first rows of each table under its headings."""
        sections, singles = [], []
        for name, value in vars(self).items():
            if hasattr(value, "flat_columns"):
                sections.append(_table_lines(name, value.flat_columns()))
            elif value is not None and name != "warnings":
                singles.append(f"{name}: {_ABRIDGED.repr(with_plain_lists(value))}")
        return document([*sections, singles], vars(self).get("warnings", [])).rstrip()


def _table_lines(title: str, columns: dict[str, Any]) -> list[str]:
    """Columns with nothing to show are left out, and so is a table that has no others."""
    shown = {}
    for name, values in columns.items():
        cells = [_plain_cell(value) for value in values[:_SHOWN_ROWS]]
        if any(cell is not None for cell in cells):
            shown[name] = cells
    if not shown:
        return []
    n = max(map(len, columns.values()))
    extent = f", the first {_SHOWN_ROWS} of {n:,} rows" if n > _SHOWN_ROWS else ""
    return [f"{title}{extent}:", *column_table({}, shown)]


def _plain_cell(value: Any) -> Any:
    return value if isinstance(value, str | int | float | None) else str(value)


Names = Annotated[list[str], Field(fail_fast=True)]
ModelString = Annotated[
    str, Field(description="The `model` string of an earlier answer, exactly as it came.")
]
UsedSeed = Annotated[int, Field(description="The seed that gives this result again.")]
Warnings = Annotated[
    list[Notice],
    Field(description="Such things as why a value is null. Empty for clean data."),
]


class PictureRequest(Request):
    width: Annotated[int, Field(ge=300, le=1_000), Whole] = 640
    """For a picture: its width in points. A PNG has two pixels to the point."""


class RowsPictureRequest(PictureRequest):
    predictor: str | None = None
    """For a picture: the column along its x axis. The first numeric predictor unless given."""
    group: str | None = None
    """For a picture: the categorical column to colour by. The first that fits unless given."""


class TermsPictureRequest(PictureRequest):
    terms: Names | None = None
    """For a picture that goes term by term: the names of the coefficients to show."""
