"""What a question is about: a model from its string, or one just fitted to the request's rows."""

from collections.abc import Sequence
from typing import NamedTuple

from ..design.reading import ModelData
from ..errors import Notice
from ..limits import enforce_limit
from ..models.estimators import Estimator
from ..models.model import Model, Predictor

_VALUES_PER_ENTRY = 50
"""An entry of an answer is a Python object, and takes as much memory as so many plain numbers."""


class Subject(NamedTuple):
    predictor: Predictor
    """One fit, or the many of /fit-many."""
    data: ModelData | None = None
    """The rows that the model was fitted to. None if it came as a string."""
    notices: Sequence[Notice] = ()
    """The warnings of reading and fitting the rows, which the caller has seen nowhere else."""

    @property
    def model(self) -> Model:
        """The single fit. Many fits are refused."""
        return self.predictor.require_single_fit()

    @classmethod
    def fitted_to(cls, data: ModelData, estimator: Estimator) -> "Subject":
        model = estimator.fit(data)
        notices = data.notices + data.rows.omissions.warnings() + model.fitting_warnings()
        return cls(model, data, notices)


def check_entries(n_entries: int) -> None:
    """Refuses an answer with too many entries, as a question to many fits may have."""
    what = f"Entries in the answer, times {_VALUES_PER_ENTRY}"
    enforce_limit("max_generated_values", n_entries * _VALUES_PER_ENTRY, what)
