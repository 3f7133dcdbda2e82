"""The kinds of model: their names in a model string, and which of them a formula asks for."""

from ..design.reading import ModelData
from .bayesian import BayesianModel
from .estimation import Estimator, fit_linear
from .linear import LinearModel
from .model import Model

KINDS: dict[str, type[Model]] = {model.kind: model for model in (LinearModel, BayesianModel)}


def fit_model(data: ModelData, estimator: Estimator) -> LinearModel:
    return fit_linear(data, estimator)
