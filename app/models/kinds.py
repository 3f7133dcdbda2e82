"""The kinds of single fit: their names in a model string, and which of them a formula asks for.

Each loads at first use, since all of them would add a sixth to a plain fit on the command line.
"""

from functools import cache

from ..design.reading import ModelData
from ..errors import Problem
from ..formula.terms import Formula, Terms
from .estimation import Estimator, fit_linear
from .linear import LinearModel
from .model import Model


@cache
def kinds() -> dict[str, type[Model]]:
    from .absorbed.model import AbsorbedModel
    from .bayesian import BayesianModel
    from .mixed.model import MixedModel

    return {model.kind: model for model in (LinearModel, BayesianModel, MixedModel, AbsorbedModel)}


def check_method(data: ModelData, estimator: Estimator) -> None:
    if estimator.method is not None and not data.design.terms.random:
        detail = "`method` applies only to a formula with a random term, such as (1 | g)."
        raise Problem("bad_option", detail)


def require_columns(terms: Terms, purpose: str, instead: str) -> None:
    """Refuses a formula with effects that have no design columns and no distribution."""
    if terms.absorbed:
        detail = f"{purpose} takes no absorbed effects. Write the factors as predictors,"
        raise Problem("absorbed_model", f"{detail} or {instead}.")


def require_one_variance(terms: Formula | Terms, purpose: str, instead: str) -> None:
    if terms.random:
        raise Problem("mixed_model", f"{purpose} takes no random terms. {instead}.")


def fit_model(data: ModelData, estimator: Estimator) -> LinearModel:
    check_method(data, estimator)
    if data.design.terms.random:
        from .mixed.fitting import fit_mixed

        return fit_mixed(data, estimator)
    if data.design.terms.absorbed:
        from .absorbed.fitting import fit_absorbed

        return fit_absorbed(data, estimator)
    return fit_linear(data, estimator)
