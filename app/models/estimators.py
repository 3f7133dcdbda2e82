"""From rows to a model: the options of a fit, and the estimator that a formula asks for."""

from typing import NamedTuple

from ..design.reading import ModelData, Specification
from ..errors import Problem
from ..formula.terms import Terms
from ..numerics.covariance import CovarianceType
from ..numerics.summary import VarianceMethod
from .least_squares import fit_least_squares
from .model import Model


class Estimator(NamedTuple):
    """How to fit, once the rows and the design are settled."""

    covariance: CovarianceType = "classical"
    lags: int = 0
    """For HAC: how many rows apart two errors may be correlated."""
    method: VarianceMethod | None = None
    """For a mixed model: which likelihood is maximised. None stands for REML."""
    keeps_level_means: bool = False
    """For a mixed model: whether its string may hold each level's means, for exact errors."""
    may_cluster_by_absorbed: bool = False
    """Whether no covariance was asked for, so that an absorbed factor may serve as the clusters."""

    def fit(self, data: ModelData, *, is_checked: bool = False) -> Model:
        """Only a model that `is_checked` has all that the checks of `checks.py` need."""
        terms = data.design.terms
        self.check(terms)
        # The grouped estimators load at first use. They would add a sixth to the time of a plain
        # fit on the command line.
        if terms.random:
            from .mixed_fit import fit_mixed

            return fit_mixed(data, self, is_checked=is_checked)
        if terms.n_instrumented:
            from .instrumented_fit import fit_instrumented

            return fit_instrumented(data, self)
        if terms.absorbed:
            from .absorbed_fit import fit_absorbed

            return fit_absorbed(data, self)
        return fit_least_squares(data, self.covariance, self.lags)

    def check(self, terms: Terms) -> None:
        """Refuses an option that does not go with this formula."""
        if (self.method is not None or self.keeps_level_means) and not terms.random:
            option = "`level_means`" if self.keeps_level_means else "`method`"
            detail = f"{option} applies only to a formula with a random term, such as (1 | g)."
            raise Problem("bad_option", detail)
        if self.covariance != "classical" and terms.random:
            detail = "A mixed model has no robust `covariance`: its random terms model the"
            advice = "Leave out `covariance` and `cluster`, or else the random terms."
            raise Problem("bad_option", f"{detail} dependence. {advice}")


def choose_estimator(
    specification: Specification,
    covariance: CovarianceType | None,
    lags: int | None,
    method: VarianceMethod | None = None,
) -> Estimator:
    """Fills in the default covariance, and refuses options that have no meaning together."""
    has_cluster = specification.roles.cluster is not None
    kind = covariance or ("cluster" if has_cluster else "classical")
    if has_cluster and kind not in ("cluster", "CR1"):
        detail = f"With `cluster`, `covariance` is cluster or CR1. It cannot be {kind}."
    elif kind in ("cluster", "CR1") and not has_cluster:
        detail = f"The {kind} covariance needs `cluster`, which says what cluster each row is in."
    elif kind == "HAC" and lags is None:
        detail = "The HAC covariance needs `lags`: how many rows apart errors may be correlated."
    elif kind != "HAC" and lags is not None:
        detail = "`lags` applies only when `covariance` is HAC."
    elif kind == "HAC" and specification.roles.frequencies is not None:
        detail = "HAC needs rows in time order, which `frequencies` do not have. Repeat the rows."
    else:
        is_default = covariance is None and not has_cluster
        return Estimator(kind, lags or 0, method, may_cluster_by_absorbed=is_default)
    raise Problem("bad_option", detail)


def refuse_absorbed_effects(terms: Terms, purpose: str) -> None:
    if terms.absorbed:
        advice = "Write the factors as predictors, or as random terms such as (1 | firm)."
        raise Problem("absorbed_model", f"{purpose} takes no absorbed effects. {advice}")
