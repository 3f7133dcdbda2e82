"""What a question is about: a model from its string, or one just fitted to the request's rows."""

from collections.abc import Sequence
from typing import NamedTuple

from ..design.reading import ModelData
from ..errors import Notice
from ..models.estimators import Estimator
from ..models.model import Model


class Subject(NamedTuple):
    model: Model
    data: ModelData | None = None
    """The rows that the model was fitted to. None if it came as a string."""
    notices: Sequence[Notice] = ()
    """The warnings of reading and fitting the rows, which the caller has seen nowhere else."""

    @classmethod
    def fitted_to(cls, data: ModelData, estimator: Estimator) -> "Subject":
        model = estimator.fit(data)
        notices = data.notices + data.rows.omissions.warnings() + model.fitting_warnings()
        return cls(model, data, notices)
