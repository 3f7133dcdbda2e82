"""The options of a picture. They change nothing in the other forms of an answer."""

from typing import Annotated

from pydantic import Field

from ...model.plots.aspect import Choice
from .base import Request, Whole


class PictureRequest(Request):
    width: Annotated[int, Field(ge=300, le=1_000), Whole] = 640
    """For a picture: its width in points. A PNG has two pixels to the point."""


class PredictorPictureRequest(PictureRequest):
    predictor: str | None = None
    """For a picture: the column along its x axis. The first numeric predictor unless given."""
    group: str | None = None
    """For a picture: the categorical column to colour by. The first that fits unless given."""

    def choice(self) -> Choice:
        return Choice(self.predictor, self.group)


class TermPictureRequest(PictureRequest):
    terms: Annotated[list[str], Field(fail_fast=True)] | None = None
    """For a picture that goes term by term: the names of the coefficients to show."""
