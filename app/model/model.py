"""A fitted model: the value that the client keeps."""

from typing import NamedTuple

from ..arrays import Floats
from ..design.design import Design
from ..errors import Problem
from ..numerics.bayes.posterior import Posterior
from ..numerics.covariance import Covariance
from ..numerics.solution import Solution
from ..numerics.triangle import Triangle


class Model(NamedTuple):
    design: Design
    triangle: Triangle
    ranges: Floats
    """The least and then the greatest value of each of the design's `ranged_inputs`."""
    n_dropped: int
    weighted: bool
    solution: Solution
    covariance: Covariance
    posterior: Posterior | None = None

    @property
    def aliased_names(self) -> list[str]:
        return [self.design.names[index] for index in self.solution.aliased_coefficients]


def require_least_squares(model: Model, purpose: str, instead: str = "") -> None:
    if model.posterior is not None:
        detail = f"This model is a posterior, and {purpose} takes a model from /fit or /merge."
        raise Problem("posterior_model", f"{detail} {instead}".strip())


def require_classical(model: Model, purpose: str) -> None:
    if (estimator := model.covariance.estimator) != "classical":
        detail = f"The model's covariance is {estimator}, but {purpose} needs the classical one."
        raise Problem("robust_model", f"{detail} Fit it again without `covariance` or `cluster`.")
